"""An interpreter of the operator's choosing, and what its start-up code may and may not do."""

import socket
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from harness import guest_python
from host import landlock_abi


def make_venv(home, start_up=None):
    folder = home / "venv"
    command = [guest_python(), "-m", "venv", "--without-pip", folder]
    subprocess.run(command, check=True, umask=0o022)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "only_here.py").write_text(textwrap.dedent(start_up or "value = 42"))
    if start_up:
        (packages / "start_up.pth").write_text("import only_here\n")
    return folder / "bin/python"


def start_on_venv(start_server, account, start_up=None):
    """The venv is under /tmp, which each sandbox covers with its own."""
    return start_server(account=account, python=make_venv(account.home, start_up), warm=False)


def test_venv_under_tmp(each_account, start_server):
    canary = each_account.write("canary", "secret")
    server = start_on_venv(start_server, each_account)
    code = """
import only_here, os, subprocess
def main(canary):
    child = subprocess.check_output(["python", "-c", "import only_here; print(only_here.value)"])
    open("/tmp/scratch", "w").close()
    writable = os.access(only_here.__file__, os.W_OK)
    return only_here.value, int(child), writable, os.path.exists(canary)
"""
    for start, variables in ("fork", {}), ("exec", {"PYTHONHASHSEED": "1"}):
        reply = server.run(code, arguments={"canary": str(canary)}, env=variables)
        assert (reply["result"], reply["usage"]["start"]) == ([42, 42, False, False], start), reply


@pytest.mark.skipif(landlock_abi() < 9, reason="only Landlock ABI 9 governs Unix sockets")
def test_host_socket_in_the_interpreters_folder_is_out_of_reach(start_server):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as name,
        socket.socket(socket.AF_UNIX) as canary,
    ):
        home = Path(name)
        home.chmod(0o755)
        python = make_venv(home)
        path = home / "venv/lib/canary.sock"
        canary.bind(str(path))
        path.chmod(0o777)
        canary.listen()
        server = start_server(python=python, warm=False)
        reply = server.run(f"import socket; socket.socket(socket.AF_UNIX).connect({str(path)!r})")
    assert reply["error"]["type"] == "PermissionError"


def test_missing_preload_is_the_programs_import_error(start_server, account):
    reply = start_on_venv(start_server, account).run("import pandas")
    assert reply["error"]["type"] == "ModuleNotFoundError"


def test_fork_is_born_non_dumpable(start_server, account):
    start_up = """
        import ctypes
        libc, GET_DUMPABLE, at_birth = ctypes.CDLL(None), 3, []
        note = ctypes.CFUNCTYPE(None)(lambda: at_birth.append(libc.prctl(GET_DUMPABLE)))
        libc.__register_atfork(None, None, note, None)
    """
    server = start_on_venv(start_server, account, start_up)
    code = "from only_here import *\ndef main(): return at_birth + [libc.prctl(GET_DUMPABLE)]"
    assert server.call(code) == [0, 1]


def test_start_up_code_cannot_see_the_host(start_server, account):
    canary = account.write("canary", "secret")
    start_up = f"import os\nseen = os.path.exists({str(canary)!r}), os.access(__file__, os.W_OK)"
    server = start_on_venv(start_server, account, start_up)
    assert server.output("import only_here; print(only_here.seen)") == "(False, False)\n"


def test_file_that_a_preload_opened_has_a_position_in_each_fork(start_server, account):
    server = start_on_venv(start_server, account, "file = open('/etc/hostname', 'rb', 0)")
    code = "import only_here; print(only_here.file.read())"
    assert {server.output(code) for _ in range(6)} == {"b'sandbox\\n'\n"}


@pytest.mark.parametrize(
    "start_up",
    ["import mmap; held = mmap.mmap(-1, 1)", "import socket; held = socket.socketpair()"],
    ids=["mapping", "socket"],
)
def test_preload_that_forks_would_share_forces_an_exec(start_server, account, start_up):
    reply = start_on_venv(start_server, account, start_up).run("print(1)")
    assert (reply["stdout"], reply["usage"]["start"]) == ("1\n", "exec")


@pytest.mark.parametrize("path", ["/absent/python3", "/bin/false"])
def test_unusable_interpreter_stops_the_server(account, path):
    done = account.hutch("serve", "--listen", "127.0.0.1:0", "--python", path)
    assert done.returncode != 0
    assert path in done.stderr


def test_interpreters_are_found_without_settings(start_server):
    unset = {"HUTCH_PYTHON": None, "HUTCH_NODE": None}
    server = start_server(env=unset, warm=False)
    assert server.output("import pandas; print(1)") == "1\n"
    assert server.output("require('axios'); console.log(1)", "javascript") == "1\n"


def test_data_folder_that_guests_could_read_is_refused(account):
    python = make_venv(account.home)
    flags = ["--listen", "127.0.0.1:0", "--python", python, "--data-dir", "venv/lib/data"]
    done = account.hutch("serve", *flags)
    assert done.returncode != 0
    assert "--data-dir" in done.stderr
