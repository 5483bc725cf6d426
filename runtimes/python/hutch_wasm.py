"""The runtime under wasm isolation. src/isolation/wasm/host calls these three functions in turn.

`prepare` runs once, before the snapshot is taken. `wake` runs in each sandbox before its request
comes, and `run` after. Each takes bytes and returns an integer.
"""

from __future__ import annotations

import sys

STARTUP_MODULES = frozenset([*sys.modules, "_sqlite3", "_ssl"])

import atexit
import gc
import os
import random
import socket
import time
from types import ModuleType

import hutch_imports
import hutch_program
import hutch_wasm_ssl
from hutch_channel import Channel
from hutch_ending import flush_is_enough
from hutch_wasm_lacks import ExplainingChannel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from hutch_channel import Request

# Added to the exit code; serve.c repeats them.
NEEDS_FINALISING = 1 << 8
RAN_OUT_OF_MEMORY = 1 << 9

# A page of the snapshot costs nothing until it is used, so this can be generous.
PRELOADS = """
    asyncio base64 collections copy csv dataclasses datetime decimal enum fractions functools
    hashlib heapq itertools json math pathlib pprint re sqlite3 statistics string tempfile
    textwrap traceback typing urllib.request uuid _colorize
"""
PACKAGES = "/.packages"
REHEARSAL: Request = {
    "file": "hutch_rehearsal.py",
    "text": True,
    "figures": False,
    "env": {},
    "arguments": {"name": "row", "values": [1, 2.5, 3]},
}
# Python specialises a function's bytecode, which writes to it, during its first few calls.
WARM_UP_ROUNDS = 20


def prepare(start: bytes) -> int:
    vars(sys)["_hutch_start"] = start.decode()  # for `hutch doctor`
    _supply_descriptor_calls()
    _supply_randomness_to_sqlite(__import__("_sqlite3"))
    sys.modules["_ssl"] = hutch_wasm_ssl
    for name in PRELOADS.split():
        __import__(name)
    _look_up_names_without_threads(sys.modules["asyncio"].BaseEventLoop)
    sys.path.remove(hutch_imports.RUNTIME)
    for name in [name for name in sys.modules if name.startswith("hutch_")]:
        _runtime.append(sys.modules.pop(name))
    gc.freeze()
    for _round in range(WARM_UP_ROUNDS):
        _rehearse()
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    return 0


_runtime: list[ModuleType] = []  # kept alive, though hidden from the program


def wake(has_time: bytes) -> int:
    random.seed()
    vars(sys.modules["logging"])["_startTime"] = time.time_ns()
    if has_time:
        _rehearse()
    gc.freeze()
    return 0


def run(variables: bytes) -> int:
    os.environ.clear()
    for variable in variables.split(b"\0")[:-1]:
        name, _, value = variable.partition(b"=")
        os.environb[name] = value
    sys.path.insert(0, hutch_imports.WORKSPACE)
    sys.path += _package_folders()
    hutch_imports.unload_if_shadowed(STARTUP_MODULES, hutch_imports.WORKSPACE)

    channel = ExplainingChannel()
    outcome = hutch_program.run(channel.read_request(), channel, sys.modules["__main__"])
    channel.flush()
    if channel.explanation:
        hutch_program.print_error(channel.explanation)
    if channel.ran_out_of_memory:
        return outcome | RAN_OUT_OF_MEMORY
    atexit._run_exitfuncs()
    # Finalising takes longer than most runs, as it touches every object of the snapshot.
    if flush_is_enough():
        return outcome
    gc.unfreeze()
    return outcome | NEEDS_FINALISING


def _package_folders() -> list[str]:
    """The environment's own, whichever Python they were installed for, and then the host's."""
    own = [f"{folder}/site-packages" for folder in _paths_in(f"{PACKAGES}/python/lib")]
    return own + _paths_in(f"{PACKAGES}/host")


def _paths_in(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in os.listdir(folder)] if os.path.isdir(folder) else []


def _rehearse() -> None:
    channel = Channel()
    if hutch_program.run(REHEARSAL, channel, ModuleType("__main__"), hutch_imports.RUNTIME) != 0:
        raise RuntimeError("the rehearsal failed")
    flush_is_enough()
    del sys.modules["hutch_rehearsal"]


def _supply_descriptor_calls() -> None:
    """CPython for WASI is built without these, though the host can do what they need."""

    def dup(fd: int, /) -> int:
        return os.open(f"/dev/fd/{fd}", os.O_RDONLY)

    def pipe() -> tuple[int, int]:
        reader, writer = socket.socketpair()
        return reader.detach(), writer.detach()

    vars(os).update(dup=dup, pipe=pipe)
    vars(socket).update(dup=dup)


def _supply_randomness_to_sqlite(module: Any) -> None:
    """This build of SQLite never seeds its generator, so all runs would draw the same numbers."""
    plain_connect = module.connect

    def number() -> int:
        return int.from_bytes(os.urandom(8), "little", signed=True)

    def blob(size: Any) -> bytes:
        return os.urandom(max(int(size or 1), 1))

    def connect(*arguments: Any, **options: Any) -> Any:
        connection = plain_connect(*arguments, **options)
        connection.create_function("random", 0, number)
        connection.create_function("randomblob", 1, blob)
        return connection

    module.connect = connect


def _look_up_names_without_threads(loop_class: Any) -> None:
    """The gateway answers from memory, so a lookup holds nothing up."""

    async def getaddrinfo(_loop: object, host: Any, port: Any, **hints: int) -> object:
        return socket.getaddrinfo(host, port, **hints)

    loop_class.getaddrinfo = getaddrinfo
