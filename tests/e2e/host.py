"""What a server's processes and cgroups look like from outside."""

import contextlib
import ctypes
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from harness import wait_until

# The numbers on x86-64 and arm64.
SYSTEM_CALLS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "capset": (126, 91),
    "chroot": (161, 51),
    "clone": (56, 220),
    "clone3": (435, 435),
    "fsopen": (430, 430),
    "getpid": (39, 172),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "kcmp": (312, 272),
    "keyctl": (250, 219),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "pivot_root": (155, 41),
    "process_vm_readv": (310, 270),
    "ptrace": (101, 117),
    "seccomp": (317, 277),
    "setns": (308, 268),
    "setresuid": (117, 147),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
    "vmsplice": (278, 75),
}


def system_call_number(name):
    return SYSTEM_CALLS[name][["x86_64", "aarch64"].index(platform.machine())]


def system_call(name, *arguments):
    return ctypes.CDLL(None).syscall(system_call_number(name), *map(ctypes.c_long, arguments))


def landlock_abi():
    return max(system_call("landlock_create_ruleset", 0, 0, 1), 0)


def parse_status(text):
    return {name: value.strip() for name, value in re.findall(r"^(\w+):(.*)$", text, re.MULTILINE)}


@dataclass(frozen=True)
class Process:
    pid: int

    def __truediv__(self, name):
        return Path(f"/proc/{self.pid}/{name}")

    def read(self, name):
        """Empty once the process is gone."""
        try:
            return (self / name).read_text(errors="replace")
        except (FileNotFoundError, ProcessLookupError):
            return ""

    @property
    def status(self):
        return parse_status(self.read("status"))

    @property
    def command(self):
        return self.read("cmdline").split("\0")[:-1]

    @property
    def alive(self):
        return self.status.get("State", "X")[0] not in "XZ"

    @property
    def uids(self):
        return {int(uid) for uid in self.status["Uid"].split()}

    @property
    def inner_pids(self):
        """Its pid in each namespace beneath the test's."""
        own_depth = len(Process(os.getpid()).status["NSpid"].split())
        return [int(pid) for pid in self.status.get("NSpid", "").split()[own_depth:]]

    def children(self):
        return [Process(int(pid)) for pid in self.read(f"task/{self.pid}/children").split()]

    def descendants(self):
        return [each for child in self.children() for each in (child, *child.descendants())]

    def named(self, name):
        return [each for each in self.descendants() if each.command[:1] == [name]]

    def namespace(self, kind):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            return os.readlink(self / f"ns/{kind}")

    def descriptors(self):
        found = {}
        for link in (self / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found[int(link.name)] = os.readlink(link)
        return found

    def memory_holds(self, needle):
        sanitizer_shadow_size = 1 << 27
        with open(self / "mem", "rb", buffering=0) as memory:
            for span in re.findall(r"^(\w+)-(\w+) rw", self.read("maps"), re.MULTILINE):
                start, end = (int(address, 16) for address in span)
                if end - start > sanitizer_shadow_size:
                    continue
                with contextlib.suppress(OSError):
                    if needle in os.pread(memory.fileno(), end - start, start):
                        return True
        return False


def keeper_of(server):
    (keeper,) = Process(server.pid).children()
    assert keeper.command[1] == "keep"
    return keeper


def builder_of(server):
    def running():
        return [each for each in keeper_of(server).children() if each.command[1:2] == ["build"]]

    return wait_until(running, "the builder runs")[0]


def templates_of(server):
    """The builder's other children are inits, each in a pid namespace of its own."""
    return [child for child in builder_of(server).children() if len(child.inner_pids) == 1]


def sandbox_processes(server, pid_namespace):
    """Init comes first."""
    everything = Process(server.pid).descendants()
    inside = [process for process in everything if process.namespace("pid") == pid_namespace]
    return sorted(inside, key=lambda process: process.inner_pids[-1:])


def wait_for_death(processes):
    assert processes
    wait_until(lambda: not any(process.alive for process in processes), f"{processes} are dead")


def cgroups_of(process):
    """Maps each hierarchy's controllers, which are "" on v2, to the process's path in it."""
    return dict(line.split(":", 2)[1:] for line in process.read("cgroup").splitlines())


def cgroup_folders(process):
    """Like `cgroups_of`, with the folders where those paths are mounted."""
    mounts = Process(os.getpid()).read("mountinfo").splitlines()
    folders = {}
    for controllers, path in cgroups_of(process).items():
        for line in mounts:
            root, mount_point = line.split()[3:5]
            kind, *_, options = line.split(" - ")[1].split()
            v1 = kind == "cgroup" and controllers.split(",")[0] in options.split(",")
            if (v1 if controllers else kind == "cgroup2") and Path(path).is_relative_to(root):
                folders[controllers] = Path(mount_point, Path(path).relative_to(root))
    return folders


def cgroup_homes(process):
    """The hutch-* folders, one in each hierarchy, that a sandbox's process is beneath."""
    folders = map(str, cgroup_folders(process).values())
    homes = [re.match(r".*/hutch-[0-9a-f]{12}(?=/)", folder) for folder in folders]
    return [Path(home[0]) for home in homes if home]
