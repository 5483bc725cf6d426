"""The template, and what makes each of its forks start and end like a fresh interpreter."""

from __future__ import annotations

import atexit
import gc
import io
import json
import os
import sys
from functools import partial
from types import ModuleType

import hutch_template
from hutch_channel import Channel
from hutch_ending import flush_is_enough
from hutch_program import RUNTIME, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# As in src/guest/standby.h.
STANDBY_FD = 62
RENEWS = b"+"
# Python specialises a function's bytecode, which writes to it, during its first few calls.
WARM_UP_ROUNDS = 20
REHEARSAL = json.dumps(
    {
        "file": "hutch_rehearsal.py",
        "text": True,
        "figures": False,
        "env": {},
        "arguments": {"name": "row", "values": [1, 2.5, 3]},
    }
).encode()


def become_fork(preloads: list[str]) -> Callable[[Channel, int], None]:
    """Returns only in a fork, locked down in a sandbox of its own, with the way to end it."""
    for name in preloads:
        __import__(name)
    gc.freeze()  # a rehearsal inspects every object that is not frozen
    for _ in range(WARM_UP_ROUNDS):
        _rehearse()
    gc.unfreeze()
    gc.collect()
    generators = _random_generators()
    modules = _loaded_modules()
    finish = partial(_finish_quickly, atexit._ncallbacks())
    # A fork pays for a copy of each page that it touches, so as much as possible is done here.
    _forget_preloading()
    for _ in range(WARM_UP_ROUNDS):
        _become_unique(generators)
    gc.freeze()

    has_time = hutch_template.serve(modules)

    _become_unique(generators)
    if has_time:
        _rehearse()
    gc.freeze()
    return finish


def stand_by(preloads: list[str]) -> Callable[[Channel, int], None]:
    """Like become_fork where nothing can fork: this process serves one run, in its own sandbox."""
    gc.disable()  # all of this is about to be frozen
    for name in preloads:
        __import__(name)
    generators = _random_generators()
    gc.freeze()
    gc.enable()
    _rehearse()
    with open(STANDBY_FD, "r+b", buffering=0) as init:
        init.write(b"%s%s\n" % (RENEWS, _loaded_modules().encode()))
        if init.read(1) == RENEWS:
            _renew(generators)
        gc.freeze()
        init.write(b"%d\n" % os.getpid())
    return partial(_finish_quickly, atexit._ncallbacks())


def _renew(generators: list[Any]) -> None:
    """Libraries know to reseed after a fork, but not after a checkpoint is restored."""
    if os.fork():
        os._exit(0)
    os.setsid()
    _become_unique(generators)
    _forget_preloading()
    _rehearse()


def _loaded_modules() -> str:
    return " ".join({name.partition(".")[0] for name in sys.modules})


def _finish_quickly(preloaded_callbacks: int, channel: Channel, exit_code: int) -> None:
    """Does the visible part of finalisation and ends the run.

    Returns instead if only the real finalisation would be faithful. That touches every object
    inherited from the template, which takes tens of milliseconds under pandas.
    """
    threading = sys.modules.get("threading")
    if atexit._ncallbacks() > preloaded_callbacks or (threading and threading.active_count() > 1):
        channel.flush()  # more of the program is about to run, and it could end the process
    if threading:
        threading._shutdown()
    atexit._run_exitfuncs()
    is_alone = not threading or threading.active_count() == 1
    if is_alone and channel.is_ours() and flush_is_enough():
        hutch_template.finish(channel.take(), exit_code)
    gc.unfreeze()


def _rehearse() -> None:
    reader, writer = os.pipe()
    os.write(writer, len(REHEARSAL).to_bytes(4, sys.byteorder) + REHEARSAL)
    channel = Channel(reader)
    if run(channel.read_request(), channel, ModuleType("__main__"), RUNTIME) != 0:
        sys.exit("the rehearsal failed")
    channel.take()
    print(end="")
    flush_is_enough()
    del sys.modules["hutch_rehearsal"]
    os.close(reader)
    os.close(writer)


def _random_generators() -> list[Any]:
    """Every generator that a preload made, except random's own, which reseeds itself."""
    random = sys.modules.get("random")
    if not random:
        return []
    return [
        item
        for item in gc.get_objects()
        if issubclass(type(item), random.Random) and item is not random._inst
    ]


def _become_unique(generators: list[Any]) -> None:
    for generator in generators:
        generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
    if threading := sys.modules.get("threading"):
        threading.main_thread()._set_native_id()


def _forget_preloading() -> None:
    if process := sys.modules.get("multiprocessing.process"):
        vars(process)["ORIGINAL_DIR"] = os.getcwd()
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile).update(tempdir=None, _name_sequence=None)
    # The old object remembers whether the template's input could seek, and where it stood.
    raw = io.FileIO(0, closefd=False)
    raw.name = "<stdin>"
    stdin = io.TextIOWrapper(io.BufferedReader(raw), sys.stdin.encoding, sys.stdin.errors, "\n")
    vars(stdin)["mode"] = "r"
    vars(sys).update(stdin=stdin, __stdin__=stdin)
