"""`hutch run` and friends, with the engine in-process and through a server."""

import http.server
import json
import os
import re
import signal
import socket
import stat
import subprocess
import threading
import uuid

import pytest

from harness import KEY, Account, Server, wait_until
from host import Process, wait_for_death

OPEN_FILES_LIMIT = "ulimit -n"


@pytest.fixture(scope="module")
def served_account():
    account = Account()
    with Server(account=account):
        yield account
    account.remove()


@pytest.fixture(params=["in-process", "server"])
def user(request):
    return request.getfixturevalue("account" if request.param == "in-process" else "served_account")


def shell(account, code, *flags, **options):
    return account.hutch("run", "-", "--lang", "bash", *flags, stdin=code, **options)


def test_version(account):
    done = account.hutch("--version")
    assert done.returncode == 0
    assert re.fullmatch(r"hutch \d+\.\d+\.\d+\n", done.stdout)


@pytest.mark.parametrize("command", [[], ["run"], ["serve"], ["doctor"]], ids=str)
def test_help_has_examples(account, command):
    done = account.hutch(*command, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert "hutch " in done.stdout.partition("Example")[2]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("", "run"),
        ("jump", "jump"),
        ("run", "FILE"),
        ("run - extra", "extra"),
        ("run - --fast", "--fast"),
        ("run - --lang", "--lang"),
        ("run - --lang cobol", "cobol"),
        ("run absent.py", "absent.py"),
        ("run - --arg nameless", "--arg"),
        ("run - --args [1]", "--args"),
        ("run - --args {", "--args"),
        ("run - --env nameless", "--env"),
        ("run - --file absent.csv", "absent.csv"),
        ("run - --limit speed=1", "speed"),
        ("run - --limit timeout_s=soon", "timeout_s"),
        ("run - --lang bash --call", "bash"),
        ("run - --isolation absent", "isolation"),
        ("serve --listen 127.0.0.1:port", "listen"),
    ],
)
def test_bad_usage(account, words, named):
    done = account.hutch(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.py", "print('hi')"),
        ("a.js", "console.log('hi')"),
        ("a.mjs", "import 'os'; console.log('hi')"),
        ("a.sh", "echo hi"),
    ],
)
def test_language_follows_the_suffix(user, name, code):
    done = user.hutch("run", user.write(name, code))
    assert (done.returncode, done.stdout, done.stderr) == (0, "hi\n", "")


def test_streams_and_exit_code_are_the_guests(user):
    done = shell(user, rb"printf 'out\xff'; printf 'err\xfe' >&2; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"out\xff", b"err\xfe")


def test_exception_is_printed_once(user):
    done = user.hutch("run", "-", stdin="raise ValueError('boom')")
    assert (done.returncode, done.stderr.count("ValueError: boom")) == (1, 1)


def test_timeout_exits_with_124(user):
    done = shell(user, "echo so far; sleep 60", "--limit", "timeout_s=0.5")
    assert (done.returncode, done.stdout) == (124, "so far\n")
    assert "timeout_s" in done.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--call"], {}),
        (["--arg", "a=1", "--arg=b=x=é"], {"a": "1", "b": "x=é"}),
        (["--args", '{"a": [1, 12345678901234567890]}'], {"a": [1, 12345678901234567890]}),
        (["--args", '{"a": 1}', "--arg", "b=2"], {"a": 1, "b": "2"}),
    ],
)
def test_main_is_called_and_its_value_printed(user, flags, expected):
    done = user.hutch("run", "-", *flags, stdin="def main(**given): return given")
    assert (done.returncode, json.loads(done.stdout)) == (0, expected)


def test_json_prints_the_reply(user):
    done = shell(user, "echo out; exit 3", "--json", "--isolation", "native")
    reply = json.loads(done.stdout)
    assert (done.returncode, reply["status"], reply["stdout"]) == (3, "error", "out\n")


def test_env_files_and_stdin(user):
    script = user.write("a.sh", 'echo "$A ${HOST_ONLY-unset}"; cat data.txt -')
    user.write("data.txt", "data ")
    user.write("input", "from a file")
    flags = ["run", script, "--env", "A=b=c", "--file", "data.txt", "--stdin"]
    host = {"HOST_ONLY": "set"}
    assert user.hutch(*flags, "input", env=host).stdout == "b=c unset\ndata from a file"
    assert user.hutch(*flags, "-", stdin="piped").stdout == "b=c unset\ndata piped"


def test_source_bytes_are_sent_as_they_are(user):
    source = "# coding: latin-1\nprint('é')".encode("latin-1")
    assert user.hutch("run", "-", stdin=source).stdout == "é\n".encode()


def test_artifacts_are_saved(user):
    done = shell(user, r"mkdir deep; printf '\xff' >deep/a.bin", "--artifacts", "saved")
    saved = user.home / "saved/deep/a.bin"
    assert (done.returncode, saved.read_bytes(), saved.stat().st_uid) == (0, b"\xff", user.uid)


def test_ordinary_user_needs_no_server(ordinary_account):
    done = ordinary_account.hutch("run", "-", "--call", stdin="def main(): return 1")
    assert (done.returncode, done.stdout) == (0, "1\n")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_output_streams_and_interrupting_ends_the_run(user, stop):
    name = f"interrupted-{uuid.uuid4().hex}"
    script = user.write("a.sh", f"echo early; exec -a {name} sleep 600")
    with user.spawn("run", script, "--limit", "timeout_s=120", stdout=subprocess.PIPE) as cli:
        try:
            assert cli.stdout.readline() == b"early\n"
            running = wait_until(lambda: Process(os.getpid()).named(name), "the guest is found")
        finally:
            cli.send_signal(stop)
    assert cli.returncode in (-stop, 128 + stop)
    wait_for_death(running)


def test_local_server_is_found_through_its_data_folder(start_server, account):
    start_server(data_dir="data", limits_open_files=99, warm=False)
    assert shell(account, OPEN_FILES_LIMIT, "--data-dir", "data").stdout == "99\n"
    assert shell(account, OPEN_FILES_LIMIT, env={"HUTCH_DATA_DIR": "data"}).stdout == "99\n"
    assert shell(account, OPEN_FILES_LIMIT).stdout == "1024\n"


def test_dead_servers_socket_is_passed_over(start_server, account):
    start_server(limits_open_files=99, warm=False).kill()
    assert shell(account, OPEN_FILES_LIMIT).stdout == "1024\n"


def test_socket_is_the_owners_alone_and_needs_no_key(server):
    path = server.account.data_dir / "hutch.sock"
    assert (stat.S_IMODE(path.stat().st_mode) & 0o077, path.stat().st_uid) == (
        0,
        server.account.uid,
    )
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))
        client.sendall(b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"


def test_url_points_at_a_server(start_server, account):
    url = start_server(data_dir="data", limits_open_files=99, warm=False).url
    remote = {"HUTCH_URL": url, "HUTCH_API_KEY": KEY}
    assert shell(account, OPEN_FILES_LIMIT, env=remote).stdout == "99\n"
    refused = shell(account, "", env=remote | {"HUTCH_API_KEY": "wrong"})
    assert refused.returncode == 125
    assert "HUTCH_API_KEY" in refused.stderr


def test_unreachable_url_is_an_error_and_not_a_local_run(account):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        done = shell(account, "echo ran", env={"HUTCH_URL": url})
    assert (done.returncode, done.stdout) == (125, "")


def test_squatter_on_the_port_never_gets_the_stored_key(start_server, account):
    server = start_server(env={"HUTCH_API_KEY": None}, warm=False)
    server.stop()
    heard = []

    class Squatter(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(str(self.headers))
            self.send_error(401)

    with http.server.HTTPServer(("127.0.0.1", server.port), Squatter) as squatter:
        threading.Thread(target=squatter.serve_forever, args=[0.01], daemon=True).start()
        local = shell(account, "echo ran", env={"HUTCH_LISTEN": f"127.0.0.1:{server.port}"})
        remote = shell(account, "echo ran", env={"HUTCH_URL": server.url})
        squatter.shutdown()
    assert (local.stdout, remote.returncode, len(heard)) == ("ran\n", 125, 1)
    assert (account.data_dir / "api-key").read_text().strip() not in heard[0]


def test_missing_helper_programs_are_named(account):
    account.install()
    (account.binary.parent / "libexec/hutch-builder").unlink()
    done = shell(account, "echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "hutch-builder" in done.stderr
