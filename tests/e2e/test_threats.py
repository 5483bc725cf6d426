"""One test for each way in which other sandboxes have been broken."""

import errno
import os
import platform
import signal
import socket
import stat
import termios
import textwrap
import uuid

import pytest

from guests import Frame, Guest, frame
from harness import BINARY, artifacts, b64, files, guest_python, wait_until
from host import landlock_abi, system_call_number, wait_for_death

# Denies one system call to the command that follows.
DENY = """
import ctypes, os, struct, sys
load_number, jump_if_equal, give = 0x20, 0x15, 0x06
refuse, allow = 0x50001, 0x7FFF0000
steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, int(sys.argv[1])),
         (give, 0, 0, refuse), (give, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
no_new_privs, set_seccomp, as_filter = 38, 22, 2
assert prctl(no_new_privs, 1, 0, 0, 0) == 0
assert prctl(set_seccomp, as_filter, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""


def denying(name):
    return [guest_python(), "-c", DENY, system_call_number(name)]


def test_host_does_not_follow_a_guests_link(each_server):
    canary = each_server.account.write("canary", "secret")
    code = f"ln -s {canary} file.txt; ln -s {canary.parent} folder; ln -s /etc/passwd inside.txt"
    reply = each_server.run(code + "; echo changed >file.txt", "bash")
    assert artifacts(reply) == {}
    assert {item["path"] for item in reply["skipped_artifacts"]} == {
        "file.txt",
        "folder",
        "inside.txt",
    }
    assert canary.read_text() == "secret"


def test_cli_does_not_save_artifacts_through_a_link(account):
    canary = account.write("canary", "secret")
    (account.home / "out").mkdir()
    (account.home / "out/file").symlink_to(canary)
    (account.home / "out/folder").symlink_to(account.home)
    for code in "echo changed >file", "mkdir folder; echo changed >folder/canary":
        account.hutch("run", "-", "--lang", "bash", "--artifacts", "out", stdin=code)
        assert canary.read_text() == "secret"


def test_dev_and_proc_are_built_fresh(guest):
    kinds = guest.evaluate("[os.stat(path).st_dev for path in paths]", paths=["/dev", "/proc"])
    assert not {os.stat("/dev").st_dev, os.stat("/proc").st_dev} & set(kinds)
    assert guest.evaluate("attempt(write, '/proc/self/oom_score_adj', '999')") == "EROFS"


def test_input_file_cannot_be_placed_outside_the_workspace(server):
    target = server.account.home / "planted"
    for path in str(target), f"../..{target}":
        body = {"language": "bash", "code": "", "files": files({path: "x"})}
        assert server.post("/v1/run", body).status == 400
    assert not target.exists()


def test_no_descriptor_leaks_in(guest):
    with guest.hold() as run:
        descriptors = run.program.descriptors()
    channel = descriptors.pop(60, "socket:")
    assert channel.startswith("socket:")
    if guest.start.language == "javascript":
        harmless = ("pipe:", "anon_inode:[event", "/dev/null")
        assert [name for name in descriptors.values() if not name.startswith(harmless)] == []
    else:
        script = 255
        assert descriptors.keys() - {script} == {0, 1, 2}


def test_hutchs_programs_cannot_be_overwritten(guest):
    outcomes = guest.evaluate(
        "[attempt(open, folder + '/' + name, 'ab')"
        " for folder, _, names in os.walk('/.hutch') for name in names]"
        " + [attempt(open, '/proc/1/exe', 'ab')]"
    )
    assert set(outcomes) <= {"EROFS", "EACCES", "ETXTBSY"}
    assert guest.evaluate("os.statvfs('/.hutch').f_flag & os.ST_RDONLY")


def test_callers_start_up_hooks_run_only_once_confined(each_server):
    report = "grep -E '^(CapPrm|Seccomp):' /proc/self/status; cat /proc/sys/kernel/hostname"
    hooks = {
        "hook.sh": report,
        "sitecustomize.py": f"import os; os.system({report!r})",
        "hook.js": f"require('child_process').execSync({report!r}, {{ stdio: 'inherit' }})",
    }
    for language, variables in {
        "bash": {"BASH_ENV": "/workspace/hook.sh"},
        "python": {"PYTHONPATH": "/workspace"},
        "javascript": {"NODE_OPTIONS": "--require /workspace/hook.js"},
    }.items():
        seen = each_server.output("", language, env=variables, files=files(hooks))
        assert seen.split() == ["CapPrm:", "0" * 16, "Seccomp:", "2", "sandbox"], language


def test_tenants_share_no_folder_port_or_socket(guest):
    claim = """
import socket
for folder in "/workspace", "/tmp", "/dev/shm":
    open(folder + "/claimed", "x").close()
held = [socket.create_server(("127.0.0.1", 8000)), socket.socket(socket.AF_UNIX)]
held[1].bind("\\0claimed")
"""
    with Guest.on(guest.server).hold(claim):
        reply = guest.run(guest.as_program(claim))
    assert reply["status"] == "ok", reply


def test_guest_cannot_reach_the_server(guest):
    outcome = guest.evaluate(
        "attempt(socket.create_connection, ('127.0.0.1', port))", port=guest.server.port
    )
    assert outcome == "ECONNREFUSED"


def test_there_is_no_default_key(start_server, account):
    for name in "one", "other":
        start_server(data_dir=name, env={"HUTCH_API_KEY": None}, warm=False)
    assert len({path.read_text() for path in account.home.glob("*/api-key")}) == 2


LIES = {
    "spliced result": frame(Frame.RESULT, b'1,"status":"forged"'),
    "unfinished result": frame(Frame.RESULT, b'{"a":'),
    "binary result": frame(Frame.RESULT, b'"\xff"'),
    "deep result": frame(Frame.RESULT, b"[" * 30000 + b"]" * 30000),
    "spliced error": frame(Frame.ERROR, b'{"type":"a"},"status":"forged"'),
    "mistyped error": frame(Frame.ERROR, b'{"type":1,"message":[],"traceback":{},"errno":2}'),
    "artifact": frame(Frame.ARTIFACT, b"../../forged"),
    "short exit": frame(Frame.EXIT, b"x"),
    "oversized frame": b"\xff" * 64,
}


@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize("exit_code", [0, 1])
def test_runtime_that_lies_cannot_corrupt_the_reply(server, lie, exit_code):
    code = f"import os, sys\nos.write(60, sys.stdin.buffer.read())\nos._exit({exit_code})"
    reply = server.run(code, arguments={}, stdin_base64=b64(LIES[lie]))
    assert reply["status"] in ("ok", "error")
    assert (reply["result"], reply["artifacts"]) == (None, [])
    assert all(isinstance(text, str | None) for text in (reply["error"] or {}).values())


def test_runtime_that_claims_to_have_ended_is_killed(each_server):
    with Guest.on(each_server).hold(
        f"""
        import os, signal
        signal.signal(signal.SIGUSR1, lambda *_: os.write(60, {frame(Frame.EXIT, bytes(24))!r}))
        """
    ) as run:
        os.kill(run.program.pid, signal.SIGUSR1)
        assert list(run.events)[-1][0] == "result"
        wait_for_death(run.processes)


@pytest.mark.parametrize(
    "call",
    [
        *("unshare", "mount", "open_tree", "move_mount", "mount_setattr", "pivot_root", "umount2"),
        *("setresuid", "capset", "seccomp", "landlock_restrict_self"),
    ],
)
def test_nothing_runs_when_a_layer_cannot_be_applied(ordinary_account, call):
    if call.startswith("landlock") and landlock_abi() < 2:
        pytest.skip("this kernel has no usable Landlock")
    done = ordinary_account.hutch("run", "-", stdin="print('ran')", wrapper=denying(call))
    assert (done.returncode, done.stdout) == (125, "")
    assert "not permitted" in done.stderr


def test_fork_that_cannot_join_its_sandbox_gives_way_to_an_exec(start_server):
    server = start_server(wrapper=denying("setns"), warm=False)
    wait_until(lambda: "not permitted" in server.log, "a fork has failed")
    reply = server.run("import os; print(os.getpid())")
    assert (reply["stdout"], reply["usage"]["start"]) == ("2\n", "exec")


def test_empty_policy_denies(start_server):
    blank = {"HUTCH_API_KEY": "", "SANDBOX_EXECUTOR_MANAGER_API_TOKEN": " "}
    server = start_server(allowed_hosts="", allowed_origins="", env=blank, warm=False)
    assert server.get("/v1/status", {"Authorization": "Bearer "}).status == 401
    assert server.post("/run", {"code_b64": ""}, {"Authorization": "Bearer "}).status in (401, 503)
    assert server.get("/v1/status", {"Host": "other.example"}).status == 403
    assert server.get("/v1/status", {"Origin": "https://other.example"}).status == 403


def test_names_are_not_cut_short_at_a_nul(server):
    for fields in (
        {"language": "python\0x"},
        {"isolation": "native\0x"},
        {"network": "off\0x"},
        {"stdin\0x": ""},
        {"limits": {"timeout_s\0x": 1}},
        {"env": {"A\0x": ""}},
    ):
        assert server.post("/v1/run", {"language": "python", "code": ""} | fields).status == 400


def test_no_packet_or_name_lookup_can_leave(guest):
    devices, resolver = guest.evaluate("read('/proc/net/dev'), read('/etc/resolv.conf')")
    assert [line.split(":")[0].strip() for line in devices.splitlines()[2:]] == ["lo"]
    assert resolver == "nameserver 127.0.0.1\n"


def test_host_sockets_are_out_of_reach(guest):
    abstract = "\0" + uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX) as canary:
        canary.bind(abstract)
        canary.listen()
        outcomes = guest.evaluate(
            "[attempt(socket.socket(socket.AF_UNIX).connect, name) for name in names]",
            names=[abstract, str(guest.server.account.data_dir / "hutch.sock")],
        )
    assert outcomes == ["ECONNREFUSED", "ENOENT"]


def test_terminal_input_cannot_be_injected(guest):
    """Tried on a pipe, where only the filter answers EPERM: the kernel would say ENOTTY."""
    outcomes = guest.probe(
        """
        def probe(ioctl, requests):
            pipe, key = os.pipe()[1], ctypes.c_char(b"x")
            return [attempt(open, "/dev/tty")] + [
                attempt(system_call, ioctl, pipe, request, ctypes.addressof(key))
                for request in requests
            ]
        """,
        ioctl=system_call_number("ioctl"),
        requests=[termios.TIOCSTI, termios.TIOCSTI | 1 << 32, termios.TIOCLINUX],
    )
    assert outcomes == ["ENXIO", "EPERM", "EPERM", "EPERM"]


def test_nothing_shipped_is_setuid():
    for path in BINARY, *(BINARY.parent / "libexec").iterdir():
        assert not path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID), path
        assert "security.capability" not in os.listxattr(path), path


def test_risky_kernel_interfaces_are_closed(guest):
    outcomes = guest.probe(
        """
        def probe(io_uring_setup, unshare, clone):
            new_user, share_folders = 0x10000000, 0x200
            return [
                attempt(socket.socket, socket.AF_ALG, socket.SOCK_SEQPACKET),
                attempt(system_call, io_uring_setup, 0, 0),
                attempt(system_call, unshare, new_user),
                # The kernel would answer EINVAL, so no child can come of this.
                attempt(system_call, clone, new_user | share_folders, 0, 0, 0, 0),
            ]
        """,
        **{name: system_call_number(name) for name in ("io_uring_setup", "unshare", "clone")},
    )
    assert outcomes == ["EAFNOSUPPORT", "ENOSYS", "EPERM", "EPERM"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has the 32-bit gate")
def test_only_the_native_abi_is_served(each_server):
    code = """
        import ctypes, mmap
        def main():
            page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
            page.write(bytes.fromhex("b814000000 cd80 c3"))  # the 32-bit getpid
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            return ctypes.CFUNCTYPE(ctypes.c_int)(address)()
    """
    reply = each_server.run(textwrap.dedent(code), arguments={})
    kernel_lacks_the_gate = reply["exit_code"] == 128 + signal.SIGSEGV
    assert reply["result"] == -errno.ENOSYS or kernel_lacks_the_gate


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            "import numpy, random, ssl, uuid\ndef main(): return [random.random(),"
            " numpy.random.rand(), ssl.RAND_bytes(8).hex(), uuid.uuid4()]",
        ),
        (
            "javascript",
            "const c = require('crypto'); const main = () => [Math.random(), c.randomUUID(),"
            " c.randomBytes(8).toString('hex'), c.randomInt(2 ** 47)]",
        ),
    ],
    ids=["python", "javascript"],
)
def test_forks_share_no_random_state(server, language, code):
    replies = [server.run(code, language, arguments={}) for _ in range(8)]
    assert {reply["usage"]["start"] for reply in replies} == {"fork"}
    assert len({value for reply in replies for value in reply["result"]}) == 8 * 4
