"""Each limit ends its own run, is reported by name, and keeps the output so far.

The hogs here bound themselves, so a broken limit fails a test and does not harm the host.
"""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from guests import Guest
from harness import DELEGATING_CGROUP, files, wait_until
from host import Process, cgroup_folders, cgroup_homes, cgroups_of, wait_for_death

SPIN = {
    "python": "print('so far', flush=True)\nwhile True: pass",
    "javascript": "console.log('so far'); for (;;);",
    "bash": "echo so far; while :; do :; done",
}
FLOOD = {
    "python": "while True: print('y')",
    "javascript": "const more = () => process.stdout.write('y\\n'.repeat(999), more); more();",
    "bash": "yes",
}
HOG = """
import resource, time
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
print("so far", flush=True)
held = [b"x" * (1 << 20) for _ in range(256)]
time.sleep(20)
"""


@pytest.fixture(params=["python-fork", "node-fork", "bash"])
def each_language(request, each_server):
    return Guest.on(each_server, request.param)


def outcome(reply):
    return reply["status"], (reply["error"] or {}).get("type"), reply["stdout"]


def test_endless_loop_times_out(each_language):
    reply = each_language.run(SPIN[each_language.start.language], limits={"timeout_s": 0.5})
    assert outcome(reply) == ("timeout", "timeout", "so far\n")
    assert "timeout_s" in reply["error"]["message"]


def test_timeout_cannot_be_ignored(each_server):
    code = "trap '' TERM INT HUP XCPU; echo so far; kill -STOP $$"
    reply = each_server.run(code, "bash", limits={"timeout_s": 0.5})
    assert outcome(reply) == ("timeout", "timeout", "so far\n")


def test_timeout_keeps_output_that_was_not_flushed(server):
    reply = server.run("import time\nprint('so far')\ntime.sleep(60)", limits={"timeout_s": 0.5})
    assert outcome(reply) == ("timeout", "timeout", "so far\n")


def test_cpu_limit(each_server):
    reply = each_server.run(SPIN["python"], limits={"cpu_s": 0.3})
    assert outcome(reply) == ("timeout", "cpu_limit", "so far\n")
    assert reply["usage"]["cpu_ms"] >= 300


def test_cpu_limit_counts_children(each_server):
    code = "echo so far; while :; do (for ((i = 0; i < 9999; i++)); do :; done); done"
    reply = each_server.run(code, "bash", limits={"cpu_s": 0.3})
    assert outcome(reply) == ("timeout", "cpu_limit", "so far\n")


def test_sleeping_uses_no_cpu(each_server):
    assert each_server.output("sleep 0.5; echo up", "bash", limits={"cpu_s": 0.3}) == "up\n"


def test_memory_hog(each_server):
    reply = each_server.run(HOG, limits={"memory_mb": 64})
    assert outcome(reply) == ("memory_limit", "memory_limit", "so far\n")
    assert "memory_mb" in reply["error"]["message"]


def test_javascript_memory_hog(each_server):
    code = """
        console.log("so far");
        const held = Array.from({ length: 256 }, () => Buffer.alloc(1 << 20, 1));
        setTimeout(() => held.length, 20000);
    """
    reply = each_server.run(code, "javascript", limits={"memory_mb": 64})
    assert outcome(reply) == ("memory_limit", "memory_limit", "so far\n")


def test_output_that_is_slow_to_follow_a_kill_for_memory_is_kept(server):
    """The pause stands for an init that is starved. Without cgroups, init is killed as well."""
    hog = "(hog=x; while :; do hog+=$hog; done) 2>/dev/null"
    code = f"{hog}; sleep 0.06; echo last; sleep 600"
    late = "" if server.status()["enforcement"] == "soft" else "last\n"
    replies = (server.run(code, "bash", limits={"memory_mb": 16}) for _ in range(5))
    assert ("memory_limit", "memory_limit", late) in map(outcome, replies)


def test_memory_limit_covers_all_processes_together(each_server):
    code = """
import os, time
for _ in range(4):
    if os.fork() == 0:
        held = b"x" * (40 << 20)
        time.sleep(20)
        os._exit(0)
os.wait()
raise SystemExit(1)
"""
    assert each_server.run(code, limits={"memory_mb": 64})["status"] == "memory_limit"


def test_memory_outside_any_process_is_counted_or_refused(each_server):
    code = (
        "import os\nheld = os.memfd_create('a')\nfor _ in range(128): os.write(held, bytes(2**20))"
    )
    reply = each_server.run(code, limits={"memory_mb": 64})
    soft = reply["usage"]["enforcement"] == "soft"
    assert reply["error"]["type"] == ("OSError" if soft else "memory_limit")


def test_memory_under_the_limit_is_granted_and_measured(each_server):
    reply = each_server.run("held = b'x' * (48 << 20)", limits={"memory_mb": 128})
    assert reply["status"] == "ok"
    assert 48 << 10 <= reply["usage"]["peak_memory_kb"] <= 128 << 10


def test_process_limit(each_server):
    code = """
import os, time
print("so far", flush=True)
for count in range(100):
    if os.fork() == 0:
        time.sleep(60)
"""
    reply = each_server.run(code, limits={"processes": 8})
    assert outcome(reply) == ("error", "process_limit", "so far\n")


def test_process_limit_is_exact_and_counts_threads(each_server):
    code = """
        import threading, time
        def main():
            try:
                for _ in range(100):
                    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
            except RuntimeError:
                return threading.active_count()
    """
    assert each_server.call(code, limits={"processes": 8}) == 8


def test_fork_bomb_ends_only_its_own_run(each_server):
    code = """
import os, resource, time
if not 0 <= resource.getrlimit(resource.RLIMIT_NPROC)[1] <= 300:
    resource.setrlimit(resource.RLIMIT_NPROC, (300, 300))
for generation in range(8):
    while True:
        try:
            os.fork()
            break
        except OSError:
            time.sleep(0.01)
time.sleep(60)
"""
    with Guest.on(each_server).hold() as sibling, ThreadPoolExecutor() as pool:
        bomb = pool.submit(each_server.run, code, limits={"processes": 16, "timeout_s": 1})
        assert each_server.output("echo a | cat", "bash") == "a\n"
        assert bomb.result()["error"]["type"] in ("timeout", "process_limit")
        assert sibling.program.alive


@pytest.mark.parametrize("folder", ["/workspace", "/tmp", "/dev/shm"])
def test_full_disk(each_server, folder):
    code = f"print('so far')\nopen('{folder}/big', 'wb').write(bytes(16 << 20))"
    reply = each_server.run(code, limits={"disk_mb": 4})
    assert outcome(reply) == ("error", "disk_limit", "so far\n")


def test_full_disk_in_a_shell(each_server):
    reply = each_server.run("head -c 16M /dev/zero >/tmp/big", "bash", limits={"disk_mb": 4})
    assert outcome(reply) == ("error", "disk_limit", "")


def test_input_files_count_against_the_disk(server):
    reply = server.run("print('ran')", files=files({"big": bytes(3 << 20)}), limits={"disk_mb": 1})
    assert outcome(reply) == ("error", "disk_limit", "")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "print('so far')\nheld = [open('/dev/null') for _ in range(100)]"),
        (
            "javascript",
            "console.log('so far'); for (let i = 100; i--; ) require('fs').openSync('/dev/null');",
        ),
    ],
    ids=["python", "javascript"],
)
def test_open_files_limit(each_server, language, code):
    reply = each_server.run(code, language, limits={"open_files": 64})
    assert outcome(reply) == ("error", "open_files_limit", "so far\n")


def test_guest_cannot_raise_its_limits(guest):
    assert guest.probe("""
        import resource
        def probe():
            try:
                resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
            except ValueError:
                return resource.getrlimit(resource.RLIMIT_NOFILE)
    """) == [1024, 1024]


def test_output_limit(each_language):
    reply = each_language.run(FLOOD[each_language.start.language], limits={"output_kb": 8})
    assert outcome(reply) == ("output_limit", "output_limit", "y\n" * 4096)


def test_output_limit_covers_both_streams(server):
    code = "head -c 600 /dev/zero; head -c 600 /dev/zero >&2"
    reply = server.run(code, "bash", limits={"output_kb": 1})
    assert (reply["status"], len(reply["stdout"] + reply["stderr"])) == ("output_limit", 1024)


def test_output_of_exactly_the_limit_is_allowed(server):
    assert server.output("print('x' * 1023)", limits={"output_kb": 1}) == "x" * 1023 + "\n"


def test_output_limit_covers_the_result(server):
    reply = server.run("def main(): return 'x' * 9999", arguments={}, limits={"output_kb": 1})
    assert (reply["status"], reply["result"]) == ("output_limit", None)


def test_runs_processes_die_with_it(each_server):
    with Guest.on(each_server, "bash").hold("setsid sleep 600 & (sleep 600 &)") as run:
        os.kill(run.program.pid, signal.SIGTERM)
        assert list(run.events)[-1][1]["exit_code"] == 128 + signal.SIGTERM
    assert len(run.processes) >= 4
    wait_for_death(run.processes)


def test_background_process_does_not_delay_the_reply(each_server):
    assert each_server.output("sleep 600 & echo done", "bash") == "done\n"


def test_enforcement_is_reported_truthfully(each_server, mode):
    enforcement = each_server.status()["enforcement"]
    assert each_server.run("pass")["usage"]["enforcement"] == enforcement
    with Guest.on(each_server).hold() as run:
        in_cgroup = bool(cgroup_homes(run.program))
    assert enforcement in (("cgroup v1", "cgroup v2") if in_cgroup else ("soft",))
    assert not (in_cgroup and mode.endswith("no-cgroups"))


@pytest.fixture
def cgroup_server(server):
    if server.status()["enforcement"] == "soft":
        pytest.skip("this user has no cgroups here")
    return server


def inode_of(path):
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


@pytest.mark.parametrize("name", ["python-fork", "node-fork", "bash"])
def test_cgroups_are_beneath_the_starting_one_and_removed(cgroup_server, name):
    own = cgroups_of(Process(os.getpid()))
    with Guest.on(cgroup_server, name).hold() as run:
        guests = cgroups_of(run.program)
        assert cgroups_of(run.init) == guests
        homes = cgroup_homes(run.program)
        # The next sandbox in the same slot has a new cgroup of the same name.
        leaves = [
            each for each in cgroup_folders(run.program).values() if {*each.parents} & {*homes}
        ]
        inodes = {leaf: inode_of(leaf) for leaf in leaves}
    moved = {hierarchy: path for hierarchy, path in guests.items() if path != own[hierarchy]}
    assert moved
    for hierarchy, path in moved.items():
        start = re.escape(own[hierarchy].rstrip("/")) + (r"/test-\w+" if DELEGATING_CGROUP else "")
        assert re.fullmatch(start + r"/hutch-\w{12}/realm-\d+/\d+", path)
    assert len(inodes) == len(moved) and all(inodes.values())
    wait_until(lambda: all(inode_of(leaf) != inodes[leaf] for leaf in leaves), "they are gone")


def test_cpus_caps_the_cores_a_run_keeps_busy(cgroup_server, start_server):
    server = start_server(cpus=0.25, warm=False)
    usage = server.run(SPIN["bash"], "bash", limits={"timeout_s": 1})["usage"]
    assert usage["cpu_ms"] < usage["wall_ms"] / 2


HOARD = """
import ctypes, os, signal
libc = ctypes.CDLL(None)
def hoard(take, most):
    for count in range(most):
        try:
            if take() == -1:
                return count
        except OSError:
            return count
    return most
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
watcher = libc.inotify_init()
names = (f"/tmp/{number}" for number in range(1 << 20))
def watch():
    os.mkdir(name := next(names))
    return libc.inotify_add_watch(watcher, name.encode(), 2)
taken = {
    "inotify instances": hoard(libc.inotify_init, 64),
    "inotify watches": hoard(watch, 1200),
    "terminals": hoard(os.openpty, 64),
    "signals": hoard(lambda: libc.sigqueue(os.getpid(), signal.SIGRTMIN, None), 1024),
    "inodes": hoard(lambda: os.mkdir(next(names)), 9999),
}
def main():
    return taken
"""


def test_per_user_kernel_quotas_are_capped_in_each_sandbox(each_server):
    limits = {"disk_mb": 4}
    alone = each_server.call(HOARD, limits=limits)
    most = {"inotify instances": 8, "inotify watches": 1024, "terminals": 16, "signals": 256}
    for quota, count in alone.items():
        assert 0 < count <= most.get(quota, 2048), quota
    with Guest.on(each_server).hold(HOARD, limits=limits):
        assert each_server.call(HOARD, limits=limits) == alone
