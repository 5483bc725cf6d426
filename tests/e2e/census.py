"""Counts what one server's own tree of processes holds, to show that something leaked.

    before = settled_census(server)
    ...
    assert_no_leak(server, before)

A pool is kept from its second use, so do once or twice what is to be measured before counting.
"""

import contextlib
import dataclasses
import os
import re
import time
from pathlib import Path

from harness import PATIENCE_S, wait_until
from host import Process


@dataclasses.dataclass(frozen=True)
class Census:
    processes: int  # zombies too
    descriptors: int
    mounts: int  # of every mount namespace that one of the processes is in, but for the test's
    cgroups: int
    store_folders: int
    # Anonymous memory outside sandboxes. Allocators keep some, so each test judges it for itself.
    memory_kb: int = dataclasses.field(compare=False)

    def growth_since(self, before):
        names = [field.name for field in dataclasses.fields(self) if field.compare]
        changes = {name: getattr(self, name) - getattr(before, name) for name in names}
        return {name: change for name, change in changes.items() if change > 0}


def listing(folder):
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError, PermissionError):
        return []


def homes_of(server):
    """The server's hutch-* cgroups, which its keeper holds open."""
    held = [path for child in Process(server.pid).children() for path in targets(child)]
    return sorted({Path(path) for path in held if re.search(r"/hutch-[0-9a-f]{12}$", path)})


def targets(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        return list(process.descriptors().values())
    return []


def count_mounts(processes):
    members = {process.namespace("mnt"): process for process in processes}
    members.pop(Process(os.getpid()).namespace("mnt"), None)
    count = 0
    for process in members.values():
        with contextlib.suppress(OSError):  # it has just died
            count += process.read("mountinfo").count("\n")
    return count


def store_of(server, data_dir):
    return Path(data_dir or server.account.data_dir, "store")


def take_census(server, data_dir=None):
    root = Process(server.pid)
    processes = [root, *root.descendants()]
    own_depth = len(root.status.get("NSpid", "").split())
    statuses = [process.status for process in processes]
    outside = [each for each in statuses if len(each.get("NSpid", "").split()) < own_depth + 2]
    store = store_of(server, data_dir)
    return Census(
        processes=len(processes),
        descriptors=sum(len(listing(process / "fd")) for process in processes),
        mounts=count_mounts(processes),
        cgroups=sum(1 for home in homes_of(server) for _ in os.walk(home)),
        store_folders=sum(len(listing(store / shelf)) for shelf in listing(store)),
        memory_kb=sum(int(status.get("RssAnon", "0").split()[0]) for status in outside),
    )


def settled_census(server, data_dir=None):
    """Once the pools are full, and nothing has changed for a moment."""

    def steady():
        is_preparing = any(pool["preparing"] for pool in server.status()["pools"])
        time.sleep(0.1)
        if is_preparing:
            return None
        first = take_census(server, data_dir)
        time.sleep(0.2)
        return take_census(server, data_dir) == first and first

    return wait_until(steady, "the server is at rest")


def assert_no_leak(server, before, data_dir=None):
    """Waits until the server is at rest with no count above what it was. Returns that census."""
    deadline = time.monotonic() + PATIENCE_S
    while growth := (now := settled_census(server, data_dir)).growth_since(before):
        stored = [*map(str, store_of(server, data_dir).glob("*/*"))]
        assert time.monotonic() < deadline, f"leaked {growth}: {before} became {now}; {stored}"
    return now
