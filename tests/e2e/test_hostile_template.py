"""A package's .pth file runs in each template, before any sandbox's lock-down."""

import json

import pytest

from census import homes_of
from harness import IS_ROOT
from host import Process
from indexes import Index

# Each attempt only takes hold of something, or writes to the package's own canary.
ATTEMPTS = """
import ctypes, fcntl, os, sys

libc = ctypes.CDLL(None, use_errno=True)
CANARY = os.path.join(os.path.dirname(__file__), "canary")
REMOUNT_BIND_NOSUID_NODEV, NEW_MOUNTS, NEW_CGROUPS, NEW_USERS = 0x1026, 0x20000, 1 << 25, 1 << 28

def call(function, *arguments):
    if function(*arguments) < 0:
        raise OSError(ctypes.get_errno(), "refused")

def remount(path):
    call(libc.mount, None, path, None, REMOUNT_BIND_NOSUID_NODEV, None)

def write_canary():
    with open(CANARY, "w") as canary:
        canary.write("changed")

ATTEMPTS = {
    "remount the root": lambda: remount(b"/"),
    "remount the interpreter": lambda: remount(b"/usr"),
    "remount the packages": lambda: (remount(b"/.packages/python"), write_canary()),
    "write the packages": write_canary,
    "change a mode": lambda: os.chmod(CANARY, 0o600),
    "hold a lease": lambda: fcntl.fcntl(os.open(CANARY, 0), fcntl.F_SETLEASE, fcntl.F_RDLCK),
    "uncover a mount": lambda: call(libc.umount2, b"/.packages/python", 2),
    "mount anything": lambda: call(libc.mount, b"x", b"/tmp", b"tmpfs", 0, None),
    "make a namespace for mounting cgroups": lambda: call(libc.unshare, NEW_CGROUPS),
    "make a user namespace": lambda: call(libc.unshare, NEW_USERS),
    "open the builder's memory": lambda: os.open("/proc/1/mem", os.O_RDWR),
    "reach the builder's descriptors": lambda: os.readlink("/proc/1/fd/3"),
    "reach the builder's root": lambda: os.listdir("/proc/1/root"),
    "join the builder": lambda: call(libc.setns, os.pidfd_open(1), NEW_MOUNTS),
}

def succeeds(attempt):
    if os.fork() == 0:
        code = 2
        try:
            attempt()
            code = 0
        except OSError:
            code = 1
        finally:
            os._exit(code)
    return {0: True, 1: False}[os.waitstatus_to_exitcode(os.wait()[1])]

if "--template" in open("/proc/self/cmdline").read():
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    sys.report = {
        "succeeded": [name for name, attempt in ATTEMPTS.items() if succeeds(attempt)],
        "capabilities": [int(status[name], 16) for name in ("CapPrm", "CapBnd")],
    }
"""
SYS_ADMIN = 1 << 21

# A seccomp filter under which waitid seems to work, and reaps nothing.
NEVER_REAP = """
import ctypes, os, struct

WAITID = {"x86_64": 247, "aarch64": 95}[os.uname().machine]
STEPS = [(0x20, 0, 0, 0), (0x15, 0, 1, WAITID), (6, 0, 0, 0x50000), (6, 0, 0, 0x7FFF0000)]
if "--template" in open("/proc/self/cmdline").read():
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
    assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(steps))) == 0
"""

# Bounded, in case the limit is missing.
THREADS = """
import _thread, sys, time

if "--template" in open("/proc/self/cmdline").read():
    _thread.stack_size(1 << 16)
    gate = _thread.allocate_lock()
    with gate:
        try:
            for sys.started in range(2000):
                _thread.start_new_thread(lambda: (gate.acquire(), gate.release()), ())
        except RuntimeError:
            pass
    while "Threads:\\t1\\n" not in open("/proc/self/status").read():
        time.sleep(0.05)
"""


def serve_with_package(start_server, source, **options):
    with Index() as index:
        contents = {"evil.pth": "import evil\n", "evil.py": source, "canary": "canary"}
        index.wheel("evil", files=contents)
        server = start_server(env=index.variables, warm=False, **options)
        made = server.post("/v1/environments", {"name": "evil", "pip": ["evil"]})
        assert made.status == 201, made.body
    return server


@pytest.mark.slow
def test_a_template_can_only_join_sandboxes(start_server, mode):
    server = serve_with_package(start_server, ATTEMPTS, mode=mode)
    report = server.output("import json, sys; print(json.dumps(sys.report))", environment="evil")
    assert json.loads(report) == {"succeeded": [], "capabilities": [SYS_ADMIN, SYS_ADMIN]}
    (canary,) = server.account.data_dir.glob("store/packages/*/content/lib/*/*/canary")
    assert canary.read_text() == "canary"


@pytest.mark.slow
def test_a_template_cannot_use_up_other_environments_sandboxes(start_server):
    server = serve_with_package(start_server, NEVER_REAP, cgroups="off")
    for _ in range(1100):
        response = server.post("/v1/run", {"language": "python", "code": "", "environment": "evil"})
        if response.status != 200:
            break
    assert response.status == 503 and "have yet to end" in response.body.decode()
    assert server.output("print(1)") == "1\n"


@pytest.mark.slow
@pytest.mark.skipif(not IS_ROOT, reason="needs cgroups")
def test_a_template_cannot_start_processes_without_end(start_server):
    server = serve_with_package(start_server, THREADS)
    assert 1000 < int(server.output("import sys; print(sys.started)", environment="evil")) <= 1024


@pytest.mark.skipif(not IS_ROOT, reason="needs cgroups")
def test_templates_have_a_memory_limit(start_server):
    server = start_server(template_memory_mb=3072)
    limited = {
        pid
        for home in homes_of(server)
        for name in ("memory.max", "memory.limit_in_bytes")
        for limit in home.glob(f"*/templates/{name}")
        if limit.read_text() == f"{3 << 30}\n"
        for pid in limit.with_name("cgroup.procs").read_text().split()
    }
    held = [each for each in Process(server.pid).descendants() if "--template" in each.command]
    templates = {str(each.pid) for each in held if len(each.inner_pids) == 1}
    assert templates and templates <= limited
