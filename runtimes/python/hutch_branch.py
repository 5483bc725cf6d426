"""Makes a context's twin: a fork with the same variables, and nothing else in common."""

from __future__ import annotations

import _socket
import _thread
import fcntl
import io
import json
import os
import stat
import sys
import time
import warnings

from hutch_channel import CHANNEL_FD, Channel
from hutch_context import FRAME_DONE, FRAME_OPEN, Context, flush_streams
from hutch_imports import import_in_context

STREAM_NUMBERS = (0, 1, 2, CHANNEL_FD)
# Allocators' helpers, which are made to survive a fork.
HARMLESS_THREADS = {"jemalloc_bg_thd"}
MAX_NAMED_THREADS = 5
DOOR_PATIENCE_S = 5


class UnsafeError(Exception):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"the context has other threads ({', '.join(names[:MAX_NAMED_THREADS])}), and a branch "
            "would inherit their locks without them; let them end, or shut their pool down"
        )


def branch(context: Context, door: str) -> None:
    """Returns in the context, and in its twin too if all goes well."""
    middle = 0
    try:
        if context.awaiter:
            context.awaiter.retire_idle_threads()
        _refuse_python_threads()
        _flush_files(context)
        middle, link = _fork_with_link()
        if middle == 0:
            _become_twin(context, door, link)
            return
        _release_twin(link)
        context.send((FRAME_DONE, '{"exit_code":0}'))
    except (UnsafeError, OSError) as error:
        kind = "threads" if isinstance(error, UnsafeError) else "fork"
        context.fail(json.dumps({"type": kind, "message": str(error)}), 1)
    if middle:
        _reap(middle)  # after the answer, since it may be slow to end


def _refuse_python_threads() -> None:
    others = sys._current_frames().keys() - {_thread.get_ident()}
    if others:
        threading = sys.modules.get("threading")
        names = {thread.ident: thread.name for thread in threading.enumerate()} if threading else {}
        raise UnsafeError(sorted(names.get(other, "unnamed") for other in others))


def _refuse_native_threads() -> None:
    """Asked after the fork, for which libraries such as OpenBLAS end their threads."""
    names = []
    for task in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        try:
            with open(f"/proc/self/task/{task}/stat", errors="replace") as file:
                name, _, fields = file.read().partition("(")[2].rpartition(")")
        except OSError:
            continue
        is_exiting = int(fields.split()[6]) & 0x4
        if name not in HARMLESS_THREADS and not is_exiting:
            names.append(f"a library's {name}")
    if names:
        raise UnsafeError(sorted(set(names)))


def _flush_files(context: Context) -> None:
    """Or both would write what is in the buffers."""
    flush_streams()
    for value in list(context.namespace.values()):
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            try:
                value.flush()
            except (OSError, ValueError):
                continue


def _fork_twice() -> int:
    """As hutch_template.fork_orphan, which an image may be unable to load, at twice the cost."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about threads, which are checked here
        middle = os.fork()
        try:
            if middle or os.fork() == 0:
                return middle
        except BaseException:
            pass  # the closed link tells the context
        os._exit(0)


def _fork_with_link() -> tuple[int, _socket.socket]:
    """The twin is an orphan, so that its parent is init, which outlives us and reaps it."""
    try:
        fork_orphan = import_in_context("hutch_template").fork_orphan
    except (ImportError, AttributeError):
        fork_orphan = _fork_twice
    ours, theirs = _socket.socketpair()
    middle = fork_orphan()
    (theirs if middle else ours).close()
    return middle, ours if middle else theirs


def _release_twin(link: _socket.socket) -> None:
    try:
        _refuse_native_threads()
        link.send(b"+", _socket.MSG_NOSIGNAL)
        # Until the twin has its own offsets, our next cell must not touch a file.
        has_answered = bool(link.recv(1))
    except ConnectionError:
        has_answered = False
    finally:
        link.close()
    if not has_answered:
        raise OSError("the sandbox has no room for another process")


def _reap(pid: int) -> None:
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        pass  # a cell has SIGCHLD ignored


def _reopen_files() -> None:
    """Gives each open file an offset of its own."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                continue
            flags = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            fresh = os.open(f"/proc/self/fd/{fd}", flags)
        except OSError:
            continue
        os.lseek(fresh, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(fresh, fd, os.get_inheritable(fd))
        os.close(fresh)


def _become_twin(context: Context, door: str, link: _socket.socket) -> None:
    try:
        if not link.recv(1):
            os._exit(0)
        os.setsid()
        _reopen_files()
        link.send(b"+")
        link.close()
        _replace_streams(door)
        context.channel = Channel()
        if context.awaiter:
            context.awaiter.renew()
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()  # random's own generator has reseeded itself
        context.send((FRAME_OPEN, "branch"))
    except BaseException:
        os._exit(1)  # the closed link, or the silence, tells of it


def _replace_streams(door: str) -> None:
    """Takes init's ends to its door, as src/guest/door.h describes."""
    channel_ends = [end.detach() for end in _socket.socketpair()]
    pairs = [os.pipe(), os.pipe()[::-1], os.pipe()[::-1], channel_ends]
    rights = b"".join(init_end.to_bytes(4, sys.byteorder) for _, init_end in pairs)
    caller = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    deadline = time.monotonic() + DOOR_PATIENCE_S
    while caller.connect_ex(f"\0{door}") and time.monotonic() < deadline:
        time.sleep(0.001)
    caller.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    caller.close()
    for number, (own_end, init_end) in zip(STREAM_NUMBERS, pairs):
        os.close(init_end)
        if own_end != number:
            os.dup2(own_end, number)
            os.close(own_end)
