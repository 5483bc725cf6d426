"""Runs one Python program, or one context, in a sandbox.

python3 hutch_guest.py                        in an interpreter that init has just started
python3 hutch_guest.py --context              likewise, for a context
python3 hutch_guest.py --template MODULE...   in each fork of this process
python3 hutch_guest.py --standby MODULE...    in this process, started before there is a request
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Dict

STARTUP_MODULES = frozenset(sys.modules)


def hide_runtime() -> "Dict[str, ModuleType]":
    """Leaves sys.modules and sys.path as if this runtime had never been imported."""
    del sys.path[0]
    names = [name for name in sys.modules if name.startswith("hutch_")]
    return {name: sys.modules.pop(name) for name in names}


def main() -> None:
    # The program gets its own __main__, early enough for preloads that remember it.
    fresh = type(sys)("__main__")
    vars(fresh).update(__annotations__={}, __builtins__=sys.modules["builtins"])
    sys.modules["__main__"] = fresh

    import hutch_channel
    import hutch_imports
    import hutch_program

    forked = sys.argv[1:2] == ["--template"]
    is_context = sys.argv[1:2] == ["--context"]
    stands_by = sys.argv[1:2] == ["--standby"]
    if forked or stands_by:
        import hutch_fork
    if forked or is_context:
        import hutch_context
    runtime = hide_runtime()
    if forked:
        finish = hutch_fork.become_fork(sys.argv[2:])
    elif stands_by:
        finish = hutch_fork.stand_by(sys.argv[2:])
    else:
        hutch_imports.unload_if_shadowed(
            STARTUP_MODULES, "." if is_context else hutch_imports.WORKSPACE
        )

    channel = hutch_channel.Channel()
    request = None if is_context else channel.read_request()
    if request is None or "folder" in request:
        sys.modules.update(runtime)  # for the parts that a context loads later
        hutch_context.serve(channel, fresh, request)
    sys.path.insert(0, hutch_imports.WORKSPACE)
    exit_code = hutch_program.run(request, channel, fresh)
    if forked or stands_by:
        finish(channel, exit_code)
    channel.flush()
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
