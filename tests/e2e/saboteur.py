"""Traces a server's processes, lists the system calls of their set-up, and fails one of them.

It knows Hutch's programs by name, and nothing of what they do or in what order. A process's life is
cut into episodes: its start-up, and then whatever it does each time that it is woken. Set-up is
every start-up, and every episode that starts a process or reaches into a sandbox. A guest begins
when a sandbox execs a program that is not Hutch's, or when a fork is given its request.
"""

import collections
import contextlib
import os
import re
import signal
import subprocess
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import ptrace
from harness import PATIENCE_S
from host import Process

RUNTIME_CHANNEL_FD = 60
WAITS = {"poll", "ppoll", "epoll_wait", "epoll_pwait", "epoll_pwait2", "restart_syscall"}
READS = {"read", "recvfrom", "recvmsg"}
# A woken process that makes one of these has turned to clearing up.
TEARDOWN = {"kill", "pidfd_send_signal", "wait4", "waitid", "unlinkat", "rmdir"}
# The kernel has no way to fail these.
INFALLIBLE = {
    *("exit", "exit_group", "rt_sigreturn", "set_tid_address", "umask", "sched_yield"),
    *("getpid", "getppid", "gettid", "getuid", "geteuid", "getgid", "getegid"),
    *("brk", "setfsuid", "setfsgid"),
}
# Which argument tells one use of a call from another.
PATH_ARGUMENT = {
    **dict.fromkeys(["open", "mkdir", "mknod", "chmod", "chdir", "access", "readlink"], 0),
    **dict.fromkeys(["execve", "stat", "statfs", "getxattr", "umount2"], 0),
    **dict.fromkeys(["openat", "openat2", "mkdirat", "mknodat", "fchmodat", "faccessat"], 1),
    **dict.fromkeys(["faccessat2", "readlinkat", "newfstatat", "statx", "fchownat"], 1),
    **dict.fromkeys(["mount", "open_tree", "symlink"], 1),
    "symlinkat": 2,
    "move_mount": 3,
}
NUMBER_ARGUMENT = {"prctl": 0, "prlimit64": 1, "fcntl": 1, "ioctl": 1, "setsockopt": 2}
NAMES_THAT_VARY = re.compile(r"(?<=hutch-test-)\w+|[0-9a-z]{12,}(?<![a-z]{12})|\b\d+\b")


class Call(NamedTuple):
    role: str
    name: str
    detail: str
    after: str  # the last path that the episode named
    nth: int

    def __str__(self):
        return f"{self.role}: {self.name}({self.detail}) #{self.nth} after {self.after or 'none'}"


@dataclass
class Episode:
    is_set_up: bool = False
    has_failed: bool = False
    is_over: bool = False
    calls: list = field(default_factory=list)
    counts: collections.Counter = field(default_factory=collections.Counter)
    after: str = ""


@dataclass
class Tracee:
    process: Process
    role: str
    history: list  # the episodes that made it what it is: its ancestors', and its own start-up
    episode: Episode
    is_starting: bool = True
    is_watched: bool = True  # at each call, and not only at births and execs
    has_spoken: bool = False
    has_order: bool = False
    on_return: object = None

    @property
    def is_fork(self):
        return self.role.startswith("template's child")


@dataclass
class Guest:
    view: object
    is_fork: bool
    history: list

    @property
    def is_tainted(self):
        return any(episode.has_failed for episode in self.history)


def role_of(process):
    """None for a program that is not Hutch's."""
    program = os.path.basename(os.readlink(process / "exe"))
    if program == "hutch-builder":
        return {"keep": "keeper", "build": "builder"}[process.command[1]]
    if program.startswith("hutch"):
        return program.removeprefix("hutch-") if "-" in program else "server"
    if "--template" in process.command:
        return "template's child" if is_in_sandbox(process) else "template"
    return None


def is_in_sandbox(process):
    return len(process.inner_pids) > 1


class Saboteur:
    """Traces for the length of a `with` block. `inspect` is given each guest as it begins."""

    def __init__(self, root, inspect, target=None):
        self.root = root
        self.inspect = inspect
        self.target = target
        self.victim = None  # the process whose call was failed
        self.episodes = []
        self.guests = []
        self.tracees = {}
        self.early_stops = set()
        self.error = None
        self.is_attached = threading.Event()
        self.thread = threading.Thread(target=self.trace, daemon=True)

    def __enter__(self):
        ptrace.call_names()
        self.thread.start()
        assert self.is_attached.wait(PATIENCE_S)
        if self.error:
            raise self.error
        return self

    def __exit__(self, *_):
        self.bell.stdin.close()
        self.thread.join()
        if self.error:
            raise self.error

    @property
    def calls(self):
        """Those of set-up, in the order in which they were first made."""
        set_up = [episode for episode in self.episodes if episode.is_set_up]
        return list(dict.fromkeys(call for episode in set_up for call in episode.calls))

    def trace(self):
        """The kernel lets go of every tracee when this thread ends."""
        try:
            self.bell = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
            self.attach()
            self.is_attached.set()
            while (found := os.waitpid(-1, ptrace.OWN_TRACEES))[0] != self.bell.pid:
                self.hear(*found)
            self.bell.returncode = 0
        except BaseException as error:
            self.error = error
            self.is_attached.set()

    def attach(self):
        for process in [self.root, *self.root.descendants()]:
            # One that is dying is of no interest. If one that matters is refused, no call is found.
            with contextlib.suppress(ProcessLookupError, FileNotFoundError, PermissionError):
                if (role := role_of(process)) or process == self.root:
                    ptrace.request(ptrace.SEIZE, process.pid, 0, ptrace.OPTIONS)
                    tracee = Tracee(process, role or "other", [], self.new_episode())
                    tracee.is_starting = False
                    tracee.episode.is_set_up = role == "server"
                    tracee.episode.is_over = tracee.is_fork
                    self.tracees[process.pid] = tracee
                    ptrace.request(ptrace.INTERRUPT, process.pid)

    def new_episode(self, **fields):
        self.episodes.append(Episode(**fields))
        return self.episodes[-1]

    def hear(self, pid, status):
        if not os.WIFSTOPPED(status):
            self.tracees.pop(pid, None)
        elif pid not in self.tracees:
            self.early_stops.add(pid)  # its parent has yet to say that it was born
        else:
            try:
                self.on_stop(self.tracees[pid], os.WSTOPSIG(status), status >> 16)
            except (OSError, KeyError):
                if Process(pid).status.get("State", "").startswith("t"):
                    raise  # or else it was killed while we were looking at it

    def on_stop(self, tracee, cause, event):
        if event == ptrace.STOP_EVENT and cause != signal.SIGTRAP:
            ptrace.request(ptrace.LISTEN, tracee.process.pid)
            return
        if cause == ptrace.CALL_STOP:
            name, values = ptrace.read_stop(tracee.process.pid)
            if name:
                self.on_call(tracee, name, values)
            elif on_return := tracee.on_return:
                tracee.on_return = None
                on_return(tracee, values)
        elif event in ptrace.BIRTH_EVENTS:
            self.on_birth(tracee, Process(ptrace.newborn(tracee.process.pid)))
        elif event == ptrace.EXEC_EVENT:
            self.on_exec(tracee)
        self.resume(tracee, 0 if event or cause == ptrace.CALL_STOP else cause)

    def resume(self, tracee, pending_signal=0):
        pid = tracee.process.pid
        if tracee.role == "guest":
            del self.tracees[pid]
            how = ptrace.DETACH
        else:
            how = ptrace.STEP_TO_CALL if self.needs_each_call(tracee) else ptrace.CONTINUE
        ptrace.request(how, pid, 0, pending_signal)

    def needs_each_call(self, tracee):
        """Stops are slow, so a trial makes them only where they can matter."""
        if not tracee.is_watched or not self.target:
            return tracee.is_watched
        if tracee.is_fork or tracee.on_return:
            return True
        if self.victim:
            return tracee.episode.has_failed and not tracee.is_starting
        return self.target.role == tracee.role

    def on_birth(self, parent, process):
        parent.episode.is_set_up = True
        if is_in_sandbox(parent.process) and not parent.is_starting:
            parent.episode.is_over = True  # what follows is done beside a running guest
        role = f"{parent.role}'s child"
        if process.status.get("Tgid") != str(process.pid):
            is_ours = parent.role in ("keeper", "builder")
            role = f"{parent.role}'s thread" if is_ours else "guest"
        elif parent.role.startswith("builder") and is_in_sandbox(process):
            role = "sandbox"
        start = self.new_episode(is_set_up=True)
        child = Tracee(process, role, [*parent.history, parent.episode, start], start)
        self.tracees[process.pid] = child
        if process.pid in self.early_stops:
            self.early_stops.remove(process.pid)
            with contextlib.suppress(ProcessLookupError):
                self.resume(child)

    def on_exec(self, tracee):
        tracee.episode.is_set_up = True
        role = role_of(tracee.process)
        if not role and is_in_sandbox(tracee.process):
            self.on_guest(tracee)
            return
        tracee.history.append(tracee.episode)
        tracee.role, tracee.episode = role or "other", self.new_episode(is_set_up=True)
        tracee.history.append(tracee.episode)
        tracee.is_starting, tracee.has_spoken = True, False
        # An interpreter's own start-up is not Hutch's to answer for, nor a command line's.
        tracee.is_watched = role not in (None, "template", "server")

    def on_guest(self, tracee):
        is_fork, tracee.role = tracee.is_fork, "guest"
        namespace = tracee.process.namespace("pid")
        history = list(tracee.history)
        for other in self.tracees.values():
            if other.role in ("sandbox", "init", "service"):
                history += other.history if other.process.namespace("pid") == namespace else []
        self.guests.append(Guest(self.inspect(tracee.process), is_fork, history))

    def on_call(self, tracee, name, arguments):
        if tracee.is_fork and name in READS and arguments[0] == RUNTIME_CHANNEL_FD:
            tracee.episode.is_over = True
            tracee.on_return = lambda tracee, size: size > 0 and self.on_guest(tracee)
        if self.turn_page(tracee, name) or tracee.episode.is_over or name in INFALLIBLE:
            return
        call = self.describe(tracee, name, arguments)
        tracee.episode.calls.append(call)
        tracee.episode.is_set_up |= name == "setns" or call.detail.endswith("/ns")
        if call == self.target and not self.victim:
            self.victim, tracee.episode.has_failed = tracee.process, True
            tracee.on_return = lambda tracee, _: ptrace.fail_call(tracee.process.pid)
            if name != "close":  # which frees the descriptor even when it fails
                ptrace.skip_call(tracee.process.pid)

    def turn_page(self, tracee, name):
        """Begins and ends episodes. Returns whether the call lies between two."""
        if tracee.is_fork:
            # Reseeding comes last. What follows is the interpreter's own business.
            last = [call.name for call in tracee.episode.calls[-1:]]
            tracee.episode.is_over |= last == ["getrandom"] != [name]
        if tracee.role == "server" or tracee.is_fork:
            return False
        tracee.has_spoken |= name in ("write", "sendmsg", "sendto")
        if tracee.is_starting:
            # Init waits for its template's fork before it says that it is ready.
            if name not in WAITS or (tracee.role == "init" and not tracee.has_spoken):
                return False
            tracee.is_starting = False
        if name in WAITS:
            tracee.episode, tracee.has_order = self.new_episode(), False
            return True
        if name == "recvmsg" and not tracee.has_order:
            tracee.episode, tracee.has_order = self.new_episode(), True
        tracee.episode.is_over |= name in TEARDOWN
        return False

    def describe(self, tracee, name, arguments):
        episode, path = tracee.episode, ""
        if name in PATH_ARGUMENT:
            path = ptrace.read_text(tracee.process.pid, arguments[PATH_ARGUMENT[name]])
            path = NAMES_THAT_VARY.sub("N", path)
        detail = str(arguments[NUMBER_ARGUMENT[name]]) if name in NUMBER_ARGUMENT else path
        if tracee.role != "server":
            episode.after = path or episode.after
        kind = (tracee.role, name, detail, episode.after)
        episode.counts[kind] += 1
        return Call(*kind, episode.counts[kind])
