"""The boundary as a guest sees it, for every user, enforcement and way of starting."""

import os
import socket
import subprocess
import sys
import textwrap
import uuid

import pytest

from guests import PROBE_TOOLS, Guest
from harness import IS_ROOT
from host import Process, builder_of, landlock_abi, parse_status, system_call_number

NAMESPACES = ["user", "pid", "mnt", "net", "ipc", "uts"]
SCRATCH = ["/workspace", "/tmp", "/dev/shm"]
CAPABILITY_SETS = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]


def test_namespaces_are_the_sandboxs_own(guest):
    with guest.hold() as one, guest.hold() as other:
        processes = [one.program, other.program, builder_of(guest.server), Process(os.getpid())]
        for kind in NAMESPACES:
            assert len({process.namespace(kind) for process in processes} - {None}) == 4, kind
            assert one.init.namespace(kind) == one.program.namespace(kind)


def test_system_is_read_only(guest):
    paths = ["/new", "/usr/new", "/etc/new", "/etc/passwd", "/dev/new", "/.hutch/new"]
    outcomes = guest.evaluate("[attempt(write, path) for path in paths]", paths=paths)
    assert set(outcomes) <= {"EROFS", "EACCES"}


def test_only_scratch_space_is_mounted_writable(guest):
    mounts = [line.split() for line in guest.evaluate("read('/proc/self/mountinfo')").splitlines()]
    options = {fields[4]: fields[5].split(",") for fields in mounts}
    assert {path for path in options if "ro" not in options[path]} == {*SCRATCH, "/dev/pts"}
    assert [path for path in options if "nosuid" not in options[path]] == []


def test_scratch_space_starts_empty_and_is_writable(guest):
    found = guest.evaluate(
        "[(os.listdir(path), attempt(write, path + '/new')) for path in paths]", paths=SCRATCH
    )
    for names, outcome in found:
        assert [name for name in names if not name.startswith(("main.", "."))] == []
        assert outcome == "ok"


def test_program_starts_in_the_workspace(guest):
    assert guest.evaluate("os.getcwd()") == "/workspace"


def test_dev_is_minimal(guest):
    assert set(guest.evaluate("os.listdir('/dev')")) == {
        *("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"),
        *("fd", "stdin", "stdout", "stderr"),
    }


def test_devices_work(guest):
    assert guest.evaluate(
        "[attempt(write, '/dev/null'), attempt(write, '/dev/full'), attempt(os.openpty),"
        " len(open('/dev/urandom', 'rb').read(8))]"
    ) == ["ok", "ENOSPC", "ok", 8]


def test_etc_says_nothing_about_the_host(guest):
    names, passwd, hostname = guest.evaluate(
        "os.listdir('/etc'), read('/etc/passwd'), socket.gethostname()"
    )
    assert not {"shadow", "ssh", "sudoers", "machine-id", "fstab"} & set(names)
    assert guest.evaluate("read('/etc/resolv.conf')") == "nameserver 127.0.0.1\n"
    assert [line.split(":")[0] for line in passwd.splitlines()] == ["root", "sandbox", "nobody"]
    assert hostname == "sandbox"


def test_proc_hides_the_hosts_boot_line_and_symbols(guest):
    paths = ["/proc/cmdline", "/proc/kallsyms", "/proc/keys", "/proc/interrupts"]
    assert guest.evaluate("''.join(read(p) for p in paths if os.path.exists(p))", paths=paths) == ""


def test_host_files_are_invisible(guest):
    account = guest.server.account
    canary = account.write("canary", "secret")
    paths = [str(path) for path in (canary, account.data_dir, __file__, "/sys/kernel", "/run")]
    assert guest.evaluate("list(filter(os.path.lexists, paths))", paths=paths) == []


def test_host_processes_are_invisible(guest):
    pids, own, parent = guest.evaluate(
        "[int(name) for name in os.listdir('/proc') if name.isdigit()], os.getpid(), os.getppid()"
    )
    assert set(pids) - {own, parent} <= {1}


def test_host_processes_cannot_be_signalled(guest):
    pids = [guest.server.pid, builder_of(guest.server).pid, os.getpid()]
    assert guest.evaluate("[attempt(os.kill, pid, 0) for pid in pids]", pids=pids) == ["ESRCH"] * 3


def test_killing_its_process_group_harms_only_the_guest(guest):
    with guest.hold() as sibling:
        assert guest.run(guest.as_program("import os\nos.kill(0, 9)"))["exit_code"] == 137
        assert sibling.program.alive
    assert guest.evaluate("'unharmed'") == "unharmed"


def test_loopback_works(guest):
    echoed = guest.probe("""
        def probe():
            listener = socket.create_server(("localhost", 0))
            socket.create_connection(listener.getsockname()).sendall(b"hello")
            return listener.accept()[0].recv(5).decode()
    """)
    assert echoed == "hello"


def test_loopback_is_the_only_interface_up(guest):
    interfaces = guest.probe("""
        import fcntl, struct
        def probe():
            SIOCGIFFLAGS, control = 0x8913, socket.socket()
            def is_up(name):
                return fcntl.ioctl(control, SIOCGIFFLAGS, struct.pack("40s", name.encode()))[16] & 1
            return [name for _, name in socket.if_nameindex() if is_up(name)]
    """)
    assert interfaces == ["lo"]


def test_guest_has_no_privileges(guest):
    with guest.hold() as run:
        status = run.program.status
    assert {int(status[name], 16) for name in CAPABILITY_SETS} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_guest_cannot_become_root(guest):
    uid, outcome = guest.evaluate("os.getuid(), attempt(os.setuid, 0)")
    assert uid != 0
    assert outcome in ("EPERM", "EINVAL")


def test_guest_is_never_the_hosts_root(guest):
    with guest.hold() as run:
        for process in run.init, run.program:
            status = process.status
            assert "0" not in f"{status['Uid']} {status['Gid']} {status['Groups']}".split()


def test_server_and_builder_are_not_root(each_server):
    for process in Process(each_server.pid), builder_of(each_server):
        assert 0 not in process.uids
    assert int(Process(each_server.pid).status["CapPrm"], 16) == 0


def test_guests_have_uids_of_their_own_under_root(server):
    with Guest.on(server).hold() as one, Guest.on(server).hold() as other:
        uids = one.program.uids | other.program.uids | Process(server.pid).uids
    assert len(uids) == (3 if IS_ROOT else 1)


def test_unlisted_system_calls_fail_with_an_errno(guest):
    names = [
        *("add_key", "bpf", "clone3", "fsopen", "kcmp", "keyctl"),
        *("open_by_handle_at", "perf_event_open", "pidfd_getfd"),
        *("process_vm_readv", "ptrace", "userfaultfd", "vmsplice"),
    ]
    outcomes = guest.evaluate(
        "{name: attempt(system_call, number, -1, 0, 0, 0, 0) for name, number in calls.items()}",
        calls={name: system_call_number(name) for name in names},
    )
    assert outcomes == dict.fromkeys(names, "ENOSYS")


def test_set_up_system_calls_are_taken_away(guest):
    names = [
        "chroot",
        "pivot_root",
        "mount",
        "mount_setattr",
        "move_mount",
        "open_tree",
        "setns",
        "umount2",
        "unshare",
    ]
    outcomes = guest.evaluate(
        "{name: attempt(system_call, number, 0, 0, 0, 0, 0) for name, number in calls.items()}",
        calls={name: system_call_number(name) for name in names},
    )
    assert outcomes == dict.fromkeys(names, "EPERM")


def test_only_listed_socket_families_open(guest):
    families = guest.evaluate(
        "[family for family in range(64) for kind in (1, 2, 3, 5)"
        " if attempt(socket.socket, family, kind) == 'ok']"
    )
    assert set(families) - {socket.AF_INET6} == {socket.AF_UNIX, socket.AF_INET, socket.AF_NETLINK}


@pytest.mark.skipif(landlock_abi() < 2, reason="this kernel has no usable Landlock")
def test_landlock_is_in_force(guest):
    """The kernel stacks a fixed number of layers, so a guest has room for one fewer than we do."""
    source = """
        def probe():
            create_ruleset, restrict_self, no_new_privs = 444, 446, 38
            libc.prctl(no_new_privs, 1, 0, 0, 0)
            make_block_device = ctypes.byref(ctypes.c_uint64(1 << 11))
            ruleset = libc.syscall(create_ruleset, make_block_device, 8, 0)
            return sum(libc.syscall(restrict_self, ruleset, 0) == 0 for _ in range(100))
    """
    script = PROBE_TOOLS + textwrap.dedent(source) + "print(probe())"
    outside = int(subprocess.check_output([sys.executable, "-c", script]))
    assert guest.probe(source) == outside - 1


def test_host_variables_and_descriptors_do_not_leak(start_server, mode, tmp_path):
    secret = uuid.uuid4().hex
    with open(tmp_path / secret, "w") as leaked:
        server = start_server(mode=mode, env={"CANARY": secret}, pass_fds=[leaked.fileno()])
    for name in "python-fork", "pandas-fork", "node-fork", "python-exec", "bash":
        guest = Guest.on(server, name)
        seen = guest.evaluate("str(os.environ) + read('/proc/self/environ')")
        with guest.hold() as run:
            seen += run.program.read("environ") + str(run.program.descriptors())
        for hidden in secret, server.key, str(server.account.home):
            assert hidden not in seen, name


def test_no_signal_is_blocked_or_ignored_in_a_shell(each_server):
    status = parse_status(each_server.output("exec cat /proc/self/status", "bash"))
    user_signals = (1 << 31) - 1
    assert (int(status["SigBlk"], 16), int(status["SigIgn"], 16) & user_signals) == (0, 0)
