"""A limited cgroup beneath the test's own, for a server that is about to be abused."""

import contextlib
import os
import secrets
from pathlib import Path

import pytest

from harness import wait_until
from host import Process, cgroup_folders

CONTROLLERS = ["memory", "pids", "cpu", "cpuacct"]


def own_cgroups():
    """Maps each controller to the folder in which the test can make a cgroup that has it."""
    folders = cgroup_folders(Process(os.getpid()))
    found = {name: path for names, path in folders.items() for name in names.split(",")}
    if "" in found:
        offered = (found[""] / "cgroup.subtree_control").read_text().split()
        found |= dict.fromkeys(offered, found[""])
    return {
        name: found[name]
        for name in CONTROLLERS
        if name in found and os.access(found[name], os.W_OK)
    }


def can_enclose():
    return {"memory", "pids"} <= own_cgroups().keys()


class Enclosure:
    def __init__(self, memory_mb, processes):
        if not can_enclose():
            pytest.skip("this user cannot make a cgroup that limits memory and processes")
        name = f"enclosure-{secrets.token_hex(6)}"
        self.folders = {controller: own / name for controller, own in own_cgroups().items()}
        for folder in self.folders.values():
            folder.mkdir(exist_ok=True)
        self.memory = self.folders["memory"]
        self.is_v2 = (self.memory / "memory.max").exists()
        limit = self.memory / ("memory.max" if self.is_v2 else "memory.limit_in_bytes")
        limit.write_text(str(memory_mb << 20))
        (self.folders["pids"] / "pids.max").write_text(str(processes))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        def removed():
            for folder in set(self.folders.values()):
                for path, _, _ in os.walk(folder, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(path)
            return not any(folder.exists() for folder in self.folders.values())

        wait_until(removed, "the enclosure is empty")

    @property
    def wrapper(self):
        """Runs the command that follows inside."""
        script = 'while [ "$1" != -- ]; do echo 0 >"$1"; shift; done; shift; exec "$@"'
        entrances = {folder / "cgroup.procs" for folder in self.folders.values()}
        return ["sh", "-ec", script, "sh", *sorted(entrances), "--"]

    def inner_cgroups(self):
        return [each for top in self.folders.values() for each in top.iterdir() if each.is_dir()]

    def kernel_kb(self):
        """The kernel's own memory on behalf of what is inside, dying cgroups included."""
        if self.is_v2:
            counts = counters(self.memory / "memory.stat")
            return sum(counts[name] for name in ("slab", "percpu", "kernel_stack")) >> 10
        return int((self.memory / "memory.kmem.usage_in_bytes").read_text()) >> 10

    def cpu_s(self):
        if self.is_v2:
            return counters(self.memory / "cpu.stat")["usage_usec"] / 1e6
        folder = self.folders.get("cpuacct")
        return int((folder / "cpuacct.usage").read_text()) / 1e9 if folder else 0

    def dying_cgroups(self):
        """Memory cgroups that are removed but not yet freed. v1 counts only the whole machine's."""
        if self.is_v2:
            return counters(self.memory / "cgroup.stat")["nr_dying_descendants"]
        rows = [line.split() for line in Path("/proc/cgroups").read_text().splitlines()]
        (known,) = [int(row[2]) for row in rows if row[0] == "memory"]
        top = next(each for each in self.memory.parents if each.is_mount())
        return max(known - sum(1 for _ in os.walk(top)), 0)

    def refusals(self):
        """How often the enclosure's own memory limit was reached."""
        if self.is_v2:
            return counters(self.memory / "memory.events.local")["max"]
        return int((self.memory / "memory.failcnt").read_text())


def counters(path):
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
