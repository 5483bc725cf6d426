"""`hutch sandbox exec`, `shell` and `cp`."""

import contextlib
import fcntl
import http.server
import json
import os
import random
import select
import signal
import struct
import subprocess
import tarfile
import termios
import threading

import pytest

from harness import KEY, PATIENCE_S
from sandboxes import Sandbox, archive


@pytest.fixture
def hutch(server):
    return lambda *words, **options: server.account.hutch("sandbox", *words, **options)


def succeeds(done):
    assert (done.returncode, done.stderr or None) == (0, None)
    return done.stdout


class Terminal:
    """The CLI, with a pty as its controlling terminal."""

    def __init__(self, account, *words):
        self.master, self.slave = os.openpty()
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.slave)
        self.unread = b""
        self.process = account.spawn(
            "sandbox",
            *words,
            wrapper=["setsid", "--ctty"],
            env={"TERM": "vt100"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
        )

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, text):
        while text not in self.unread:
            assert select.select([self.master], [], [], PATIENCE_S)[0], self.unread
            self.unread += os.read(self.master, 1 << 16)
        self.unread = self.unread.partition(text)[2]

    def ends_with(self, code):
        assert self.process.wait(PATIENCE_S) == code
        assert termios.tcgetattr(self.master) == self.modes


def test_exec_passes_streams_options_and_the_exit_code(hutch, sandbox):
    script = 'cat; echo "$PWD $A $1" >&2; exit 7'
    content = random.Random(1).randbytes(3 << 20)
    words = ["--cwd", "/tmp", "--env", "A=b=c", "sh", "-c", script, "sh", "--help"]
    done = hutch("exec", sandbox.id, *words, stdin=content)
    assert (done.returncode, done.stdout, done.stderr) == (7, content, b"/tmp b=c --help\n")
    assert succeeds(hutch("exec", sandbox.id, "--", "true", stdin=content)) == b""


def test_exec_reaches_a_server_by_its_url(server, sandbox, account):
    def run(key):
        env = {"HUTCH_URL": server.url, "HUTCH_API_KEY": key}
        return account.hutch("sandbox", "exec", sandbox.id, "echo", "far", env=env)

    assert succeeds(run(KEY)) == "far\n"
    assert "API key" in run("wrong").stderr


@pytest.mark.parametrize(
    ("words", "code", "named"),
    [
        (["exec", "ID"], 2, "COMMAND"),
        (["exec", "a b/../?", "true"], 2, "no such route"),
        (["exec", "nope", "true"], 2, "nope"),
        (["exec", "ID", "--cwd", "/no", "true"], 2, "/no"),
        (["exec", "ID", "--env", "A", "true"], 2, "NAME=TEXT"),
        (["exec", "ID", "--timeout", "soon", "true"], 2, "--timeout"),
        (["exec", "ID", "--timeout", "0.1", "sleep", "600"], 124, "--timeout"),
        (["exec", "ID", "nope"], 127, "cannot start nope"),
        (["cp", "a", "b"], 2, "ID:PATH"),
        (["cp", "ID:a", "ID:b"], 2, "ID:PATH"),
        (["cp", "missing", "ID:b"], 2, "missing"),
        (["cp", "ID:missing", "b"], 2, "missing"),
        (["cp", "ID:/dev/zero", "b"], 2, "device"),
        (["cp", "ID:/etc/passwd", "no/folder/b"], 2, "no/folder"),
        (["cp", "/etc/passwd", "ID:/usr"], 2, "Read-only"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_failure_is_explained(hutch, sandbox, words, code, named):
    done = hutch(*(word.replace("ID", sandbox.id) for word in words))
    assert done.returncode == code and named in done.stderr, done.stderr
    assert not (sandbox.server.account.home / "b").exists()


@pytest.mark.parametrize("words", [["shell", "a"], ["cp", "a:b", "c"], ["cp", ".", "a:b"]])
def test_missing_server_is_explained(account, words):
    assert "hutch serve" in account.hutch("sandbox", *words).stderr


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 9), (signal.SIGTERM, 143)])
def test_exec_passes_an_interrupt_on_and_dies_with_its_command(server, sandbox, sent, code):
    words = ["sandbox", "exec", sandbox.id, "bash", "-c", "trap 'exit 9' INT; sleep 600"]
    with server.account.spawn(*words, stdin=subprocess.DEVNULL) as process:
        sandbox.wait_for("sleep", 1)
        process.send_signal(sent)
        assert process.wait(PATIENCE_S) == code
    sandbox.wait_for("sleep", 0)


def test_shell_is_a_real_terminal(server, sandbox):
    with contextlib.closing(Terminal(server.account, "shell", sandbox.id)) as terminal:
        terminal.expect(b"# ")
        terminal.type(b"ecX\x7fho $TERM $((6 * 7)); stty size\r")
        terminal.expect(b"vt100 42\r\n24 80\r\n")
        terminal.type(b"until [[ $(stty size) == '50 132' ]]; do :; done; echo re''sized\r")
        terminal.resize(50, 132)
        terminal.expect(b"resized")

        terminal.type(b"sleep 600\r")
        sandbox.wait_for("sleep", 1)
        terminal.type(b"\x1a")
        terminal.expect(b"Stopped")
        terminal.type(b"kill -9 %1; yes\r")
        terminal.expect(b"y\r\ny\r\n" * 999)
        terminal.type(b"\x03")
        terminal.expect(b"# ")
        terminal.type(b"echo code $?; exit 5\r")
        terminal.expect(b"code 130")
        terminal.ends_with(5)


def test_shell_restores_the_terminal_however_it_ends(server):
    for end, code in (Sandbox.delete, 125), (None, 143):
        with (
            Sandbox(server) as sandbox,
            contextlib.closing(Terminal(server.account, "shell", sandbox.id)) as terminal,
        ):
            terminal.expect(b"# ")
            assert termios.tcgetattr(terminal.slave) != terminal.modes
            end(sandbox) if end else terminal.process.terminate()
            terminal.ends_with(code)


def test_shell_takes_a_script_from_a_pipe(hutch, sandbox):
    done = hutch("shell", sandbox.id, stdin="echo one\nexit 3\n")
    assert (done.returncode, done.stdout) == (3, "one\n")


def test_cp_copies_a_file(hutch, sandbox, tmp_path):
    name, content = "a b&%2F.sh", random.Random(2).randbytes(1 << 20)
    (tmp_path / name).write_bytes(content)
    (tmp_path / name).chmod(0o750)
    for destination in "", "/tmp", "new/", "renamed":
        succeeds(hutch("cp", tmp_path / name, f"{sandbox.id}:{destination}"))
    for path in name, f"/tmp/{name}", f"new/{name}", "renamed":
        assert sandbox.read(path) == content

    sandbox.sh("chmod 4755 renamed; ln -s renamed link")
    for source in "renamed", "link":
        succeeds(hutch("cp", f"{sandbox.id}:{source}", tmp_path))
        assert (tmp_path / source).read_bytes() == content
        assert (tmp_path / source).lstat().st_mode & 0o7700 == 0o700
    succeeds(hutch("cp", "-", f"{sandbox.id}:piped", stdin=b"\xff"))
    assert succeeds(hutch("cp", f"{sandbox.id}:piped", "-", stdin=b"")) == b"\xff"


def test_cp_copies_a_folder(hutch, sandbox, tmp_path):
    (tmp_path / "tree/empty").mkdir(parents=True)
    (tmp_path / "tree/file").write_bytes(bytes(1 << 20))
    (tmp_path / "tree/link").symlink_to("file")
    for source, destination in ("tree", "copy"), ("tree/", "copy"), ("tree/.", "/tmp"):
        succeeds(hutch("cp", f"{tmp_path}/{source}", f"{sandbox.id}:{destination}"))
    assert sandbox.names("/tmp") == ["empty", "file", "link"]
    assert sandbox.names("copy") == ["empty", "file", "link", "tree"]

    sandbox.sh("ln -s /etc/passwd copy/tree/out")
    done = hutch("cp", f"{sandbox.id}:copy/tree", tmp_path / "back")
    assert done.returncode == 0 and "left out out" in done.stderr
    subprocess.run(
        ["diff", "-r", "--no-dereference", tmp_path / "tree", tmp_path / "back"], check=True
    )


class Impostor(http.server.BaseHTTPRequestHandler):
    """A server whose sandbox answers whatever the test likes."""

    def do_GET(self):
        entry = {"type": self.server.kind, "mode": "4777", "name": "../name", "path": "/../path"}
        body = json.dumps(entry).encode() if "/stat" in self.path else self.server.content
        self.send_response(200)
        self.send_header("Content-Length", len(body) + ("/stat" not in self.path) * self.server.cut)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def download(account, tmp_path):
    """Copies what an impostor sends to `tmp_path`/inside, and checks that the rest is unharmed."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/canary").write_text("alive")

    def run(content, kind="folder", cut=False):
        vars(impostor).update(content=content, kind=kind, cut=cut)
        env = {"HUTCH_URL": f"http://127.0.0.1:{impostor.server_port}"}
        return account.hutch("sandbox", "cp", "id:.", tmp_path / "inside", env=env)

    with http.server.HTTPServer(("127.0.0.1", 0), Impostor) as impostor:
        threading.Thread(target=impostor.serve_forever, args=[0.01]).start()
        yield run
        impostor.shutdown()
    assert {path.name for path in tmp_path.iterdir()} <= {"inside", "outside"}
    assert [path.name for path in (tmp_path / "outside").iterdir()] == ["canary"]
    canary = tmp_path / "outside/canary"
    assert (canary.read_text(), canary.stat().st_nlink) == ("alive", 1)


def link(target):
    return tarfile.SYMTYPE, target


HOSTILE_ARCHIVES = {
    "climbs": [("../outside/canary", b"dead")],
    "climbs later": [("a/../../outside/new", b"x")],
    "absolute": [("OUTSIDE/canary", b"dead")],
    "through a link": [("a", link("OUTSIDE")), ("a/canary", b"dead")],
    "through a relative link": [("a", link("../outside")), ("a/canary", b"dead")],
    "over a link": [("a", link("OUTSIDE/canary")), ("a", b"dead")],
    "chain of links": [("a", link(".")), ("b", link("a/../outside")), ("b/canary", b"dead")],
    "link made through a link": [("a", link(".")), ("a/b", link("../outside"))],
    "hard link": [("a", (tarfile.LNKTYPE, "../outside/canary"))],
    "absolute hard link": [("a", (tarfile.LNKTYPE, "OUTSIDE/canary"))],
    "hard link to a link": [("d/a", link("../outside")), ("b", (tarfile.LNKTYPE, "d/a"))],
    "devices": [("a", (tarfile.CHRTYPE, "")), ("\x1b]0;title\x07", (tarfile.FIFOTYPE, ""))],
    "replaces the top": [(".", link("OUTSIDE")), ("canary", b"dead")],
}


@pytest.mark.parametrize("name", HOSTILE_ARCHIVES)
def test_cp_keeps_a_hostile_archive_inside(download, tmp_path, name):
    def place(value):
        if isinstance(value, tuple):
            return tuple(map(place, value))
        return value.replace("OUTSIDE", f"{tmp_path}/outside") if isinstance(value, str) else value

    done = download(archive(*map(place, HOSTILE_ARCHIVES[name])))
    assert done.returncode in (0, 1) and "\x1b" not in done.stderr
    for path in (tmp_path / "inside").rglob("*"):
        assert path.resolve().is_relative_to(tmp_path / "inside")
        assert path.is_symlink() or path.is_file() or path.is_dir()


def test_cp_does_not_follow_a_link_that_was_there_before(download, tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "inside/mine").symlink_to("../outside")
    assert download(archive(("mine/canary", b"dead"))).returncode == 1


def test_cp_keeps_the_old_file_when_a_download_is_cut(download, tmp_path):
    succeeds(download(b"old", "file"))
    assert (tmp_path / "inside").stat().st_mode & 0o7000 == 0
    done = download(b"new", "file", cut=True)
    assert done.returncode == 1 and "cut short" in done.stderr
    assert (tmp_path / "inside").read_bytes() == b"old"


def test_create_asks_for_the_isolation_that_it_is_given(hutch):
    done = hutch("create", "--isolation", "wasm")
    assert done.returncode != 0 and "wasm" in done.stderr and not done.stdout


def test_a_setting_that_only_a_server_reads_is_not_taken_in_silence(hutch):
    done = hutch("list", "--cgroups", "require")
    assert done.returncode == 0 and "--cgroups has no effect here" in done.stderr


@pytest.mark.parametrize("words", [("exec", "", "true"), ("show", ""), ("delete", "x", "")])
def test_an_id_from_an_unset_variable_is_refused_before_any_call(hutch, words):
    done = hutch(*words)
    assert done.returncode == 2 and "an argument is empty" in done.stderr


def test_a_programs_own_arguments_may_be_empty(hutch, sandbox):
    assert succeeds(hutch("exec", sandbox.id, "printf", "[%s]", "", stdin=b"")) == b"[]"
