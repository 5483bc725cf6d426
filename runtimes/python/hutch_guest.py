"""Runs one Python program in a sandbox.

python3 hutch_guest.py                        in an interpreter that init has just started
python3 hutch_guest.py --template MODULE...   in each fork of this process
"""

import sys

STARTUP_MODULES = frozenset(sys.modules)


def hide_runtime() -> None:
    """Leaves sys.modules and sys.path as if this runtime had never been imported."""
    del sys.path[0]
    for name in [name for name in sys.modules if name.startswith("hutch_")]:
        del sys.modules[name]


def main() -> None:
    # The program gets its own __main__, early enough for preloads that remember it.
    fresh = type(sys)("__main__")
    vars(fresh).update(__annotations__={}, __builtins__=sys.modules["builtins"])
    sys.modules["__main__"] = fresh

    import hutch_channel
    import hutch_imports
    import hutch_program

    forked = sys.argv[1:2] == ["--template"]
    if forked:
        import hutch_fork
    hide_runtime()
    if forked:
        finish = hutch_fork.become_fork(sys.argv[2:])
    else:
        hutch_imports.unload_if_shadowed(STARTUP_MODULES)

    channel = hutch_channel.Channel()
    sys.path.insert(0, hutch_imports.WORKSPACE)
    exit_code = hutch_program.run(channel.read_request(), channel, fresh)
    if forked:
        finish(channel, exit_code)
    channel.flush()
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
