"""How a guest is confined, in a form that is the same for every sandbox of one kind."""

import contextlib
import os
import re

from host import Process, cgroup_folders

NAMESPACES = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]
STATUS = re.compile(r"Umask|Groups|Cap\w+|NoNewPrivs|Seccomp\w*|SigBlk|SigIgn")
CGROUP_LIMITS = [
    *("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "cpu.cfs_quota_us"),
    *("memory.max", "memory.swap.max", "cpu.max", "pids.max"),
]

# What only the guest can tell. It imports little, as it runs thousands of times.
PROBE = """
import _ctypes, os, sys

def read(path):
    with open(path) as file:
        return file.read()

def landlock_layers_left():
    call = _ctypes.dlsym(_ctypes.dlopen(None), "syscall")
    make_block_device = (1 << 11).to_bytes(8, sys.byteorder)
    ruleset = _ctypes.call_function(call, (444, make_block_device, 8, 0))
    return sum(_ctypes.call_function(call, (446, ruleset, 0)) == 0 for _ in range(20))

def listing(folder):
    names = sorted(name for name in os.listdir(folder) if "main." not in name)
    return [(name, os.lstat(f"{folder}/{name}").st_mode) for name in names]

print({
    "ids": (os.getresuid(), os.getresgid(), os.getgroups()),
    "maps": [read(f"/proc/self/{name}").split()[::3] for name in ("uid_map", "gid_map")],
    "setgroups": read("/proc/self/setgroups"),
    "names": (os.uname().nodename, read("/proc/sys/kernel/domainname")),
    "quotas": [read(f"/proc/sys/user/{name}") for name in sorted(os.listdir("/proc/sys/user"))],
    "cgroups": read("/proc/self/cgroup"),
    "routes": read("/proc/net/route").split(),
    "loopback": "127.0.0.1" in read("/proc/net/fib_trie"),
    "folder": os.getcwd(),
    "init is closed": not os.access("/proc/1/fd/3", os.F_OK),
    **{folder: listing(folder) for folder in ("/", "/dev", "/etc", "/.hutch", ".")},
    "packages": os.path.isdir("/node_modules") and len(os.listdir("/node_modules")),
    "landlock": landlock_layers_left(),
})
"""


def cgroup_limits(process):
    limits = {}
    for folder in cgroup_folders(process).values():
        for name in CGROUP_LIMITS:
            with contextlib.suppress(FileNotFoundError):
                limits[name] = (folder / name).read_text()
    return limits


def mounts(process):
    """Without the numbers of mounts, devices and users, or the names of disks."""
    lines = [line.split(None, 4)[4] for line in process.read("mountinfo").splitlines()]
    return sorted(re.sub(r"\b([ug]id=|shared:|master:)\d+", r"\1", line) for line in lines)


def view_from_outside(process):
    """Of a process that is stopped at the start of its guest's code."""
    builder = process
    while builder.inner_pids != [1] and builder.alive:
        builder = Process(int(builder.status["PPid"]))
    outers = [builder, Process(os.getpid())]
    return {
        **{name: value for name, value in process.status.items() if STATUS.fullmatch(name)},
        "is host's root": 0 in process.uids,
        "leads a session": process.status["NSsid"] == process.status["NSpid"],
        "shared namespaces": [
            kind
            for kind in NAMESPACES
            if process.namespace(kind) in [each.namespace(kind) for each in outers]
        ],
        "descriptors": {
            number: re.sub(r"\[\d+\]", "", target)
            for number, target in process.descriptors().items()
        },
        "rlimits": process.read("limits").splitlines(),
        "oom_score_adj": process.read("oom_score_adj"),
        "mounts": mounts(process),
        **cgroup_limits(process),
    }
