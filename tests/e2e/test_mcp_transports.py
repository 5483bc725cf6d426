"""MCP on the wire: what the official client would never send, and the ends of sessions."""

import contextlib
import http.client
import json
import os
import select
import signal
import subprocess

import pytest

from harness import PATIENCE_S, read_events, wait_until
from isolations import setup_dir_for
from models import ScriptedModel

ACCEPT = {"Accept": "application/json, text/event-stream"}
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


def command(text, id=1, **more):
    return message("tools/call", id, name="run_command", arguments={"command": text, **more})


def lines(*messages):
    return "".join(json.dumps(each) + "\n" for each in messages)


def text_of(reply):
    return reply["result"]["content"][0]["text"].strip()


class Session:
    def __init__(self, server, **wishes):
        self.server = server
        self.headers = ACCEPT | {"Hutch-Sandbox": json.dumps(wishes)}
        self.id = self.send(message("initialize")).headers["Mcp-Session-Id"]
        self.headers["Mcp-Session-Id"] = self.id

    def send(self, body):
        return self.server.post("/mcp", body, self.headers)

    def run(self, text):
        return text_of(self.send(command(text)).json)

    def close(self):
        return self.server.request("DELETE", "/mcp", headers=self.headers)

    @property
    def sandbox(self):
        [found] = self.server.get(f"/v1/sandboxes?label=mcp={self.id}").json["sandboxes"]
        return "/v1/sandboxes/" + found["id"]


@pytest.fixture
def session(server):
    with contextlib.closing(Session(server)) as opened:
        yield opened


def test_the_key_and_the_origin_are_checked(server):
    for path in "/mcp", "/mcp/name":
        for method in "POST", "DELETE":
            assert server.request(method, path, headers={"Authorization": None}).status == 401
            assert server.request(method, path, headers={"Origin": "http://a.test"}).status == 403
        assert server.get(path).status == 405


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "code"),
    [
        ("/mcp/a", b"{", {}, 400, -32700),
        ("/mcp/a", b"[" * 9999, {}, 400, -32700),
        ("/mcp/a", [message("ping")], {}, 400, -32600),
        ("/mcp/a", {"id": 1, "method": "ping"}, {}, 400, -32600),
        ("/mcp/a", message("ping", id=[1]), {}, 400, -32600),
        ("/mcp/a", message("prompts/list"), {}, 200, -32601),
        ("/mcp/a", message("tools/call"), {}, 200, -32602),
        ("/mcp/a", message("ping"), {"MCP-Protocol-Version": "1999-01-01"}, 400, -32022),
        ("/mcp/a", message("ping"), {"Hutch-Sandbox": '{"network": "public"}'}, 400, -32600),
        (
            "/mcp/a",
            message("a", _meta={VERSION_KEY: "2026-07-28"}),
            {"Mcp-Method": "b"},
            400,
            -32020,
        ),
        ("/mcp/a%20b", message("ping"), {}, 400, -32600),
        ("/mcp", message("ping"), {}, 400, -32600),
        ("/mcp", message("ping"), {"Mcp-Session-Id": "unknown"}, 404, -32600),
        ("/mcp", message("tools/list", _meta={VERSION_KEY: "2026-07-28"}), {}, 400, -32022),
    ],
    ids=range(14),
)
def test_refusals(server, path, body, headers, status, code):
    response = server.post(path, body, headers)
    assert (response.status, response.json["error"]["code"]) == (status, code)


@pytest.mark.parametrize(("offered", "agreed"), [("2024-11-05",) * 2, ("2099-01-01", "2025-11-25")])
def test_a_version_is_agreed(server, offered, agreed):
    reply = server.post("/mcp", message("initialize", protocolVersion=offered)).json
    assert reply["result"]["protocolVersion"] == agreed


def test_sessions_have_their_own_sandboxes_and_options(server, session):
    other = Session(server, env={"NAME": "other"})
    assert other.run("touch /tmp/mark; echo $NAME") == "other"
    assert session.run("echo [$NAME]; ls /tmp") == "[]"
    sandbox = other.sandbox
    assert other.close().status == 200
    assert (server.get(sandbox).status, other.send(message("ping")).status) == (404, 404)


def test_the_model_is_told_what_became_of_its_sandbox(server, session):
    session.run("echo hay > file")
    server.post(session.sandbox + "/pause", {})
    assert session.run("cat file") == "hay"
    server.post(session.sandbox + "/stop", {})
    assert session.run("cat file").endswith("processes are gone]\nhay")
    server.request("DELETE", session.sandbox)
    assert "this is a new one" in session.run("cat file")


def test_an_unused_sandbox_expires(server):
    with contextlib.closing(Session(server, idle_s=1)) as session:
        assert session.run("echo made") == "made"
        listing = f"/v1/sandboxes?label=mcp={session.id}"
        wait_until(lambda: not server.get(listing).json["sandboxes"], "it has expired")


@pytest.mark.parametrize("way", ["notification", "deletion"])
def test_a_call_is_cancelled(server, session, way):
    session.run("true")
    with contextlib.closing(server.connect()) as connection:
        body = json.dumps(command("touch begun; sleep 600", id="a", timeout_s=600))
        head = (
            f"Host: localhost\r\nAuthorization: Bearer {server.key}\r\nContent-Length: {len(body)}"
        )
        connection.sendall(f"POST /mcp/{session.id} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        begun = session.sandbox + "/files?path=begun"
        wait_until(lambda: server.get(begun).status == 200, "the command has begun")
        if way == "deletion":
            assert session.close().status == 200
        else:
            assert (
                session.send(message("notifications/cancelled", None, requestId="a")).status == 202
            )
            assert session.run("echo free") == "free"
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert json.load(response)["error"]["code"] == -32800


@pytest.mark.slow
def test_a_long_call_becomes_a_stream_with_heartbeats(server, session):
    session.run("true")
    waiting = command("until [ -e done ]; do sleep 0.5; done; echo over", timeout_s=120)
    with server.open("POST", "/mcp", waiting, session.headers) as response:
        assert response.readline().startswith(b":")
        server.request("PUT", session.sandbox + "/files?path=done", b"")
        [(name, reply)] = read_events(response)
    assert (name, text_of(reply)) == ("message", "over")


def test_a_session_keeps_its_files_when_the_server_restarts(start_server):
    session = Session(start_server(pool_size=1, warm=False))
    session.run("echo hay > file")
    session.server.stop()
    session.server = start_server(pool_size=1, warm=False)
    assert session.run("cat file") == "hay"


def remote(server):
    return {"HUTCH_URL": server.url, "HUTCH_API_KEY": server.key}


def test_stdio_answers_in_order_and_survives_bad_lines(server, account):
    given = [
        "\ufeff" + json.dumps(command("sleep 0.1; X=first", id=10**30)) + "\r\n\n",
        lines(
            command("X=cancelled", id="b"), message("notifications/cancelled", None, requestId="b")
        ),
        "nonsense\n" + "x" * 2**21 + "\n",
        json.dumps(command("echo $X", id="c")),
    ]
    env = remote(server) | {"HUTCH_MAX_REQUEST_MB": 1}
    done = account.hutch("mcp", stdin="".join(given), env=env)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (0, "")
    assert [each["error"]["code"] for each in replies if each["id"] is None] == [-32700, -32600]
    assert [(each["id"], text_of(each)) for each in replies if each["id"]] == [
        (10**30, "[no output]"),
        ("c", "first"),
    ]


@pytest.mark.parametrize("way", ["signal", "departure"])
def test_stdio_deletes_its_sandbox_when_it_is_stopped(server, account, way):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with account.spawn("mcp", env=remote(server), **pipes) as process:
        before = server.get("/v1/sandboxes").json["sandboxes"]
        process.stdin.write(lines(command("true"), command("sleep 600", 2, timeout_s=600)))
        process.stdin.flush()
        process.stdout.readline()
        assert len(server.get("/v1/sandboxes").json["sandboxes"]) == len(before) + 1
        process.send_signal(signal.SIGTERM) if way == "signal" else process.stdout.close()
        assert process.wait(PATIENCE_S) == 0
    assert len(server.get("/v1/sandboxes").json["sandboxes"]) == len(before)


def test_stdio_refuses_to_start_with_bad_options(server, account):
    for options, env, words in [
        (["--network", "public"], {}, "network"),
        (["--environment", "nope"], {}, "nope"),
        ([], {"HUTCH_API_KEY": "wrong"}, "API key"),
    ]:
        done = account.hutch("mcp", *options, env=remote(server) | env)
        assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)


def test_with_no_server_the_options_are_the_operators(ordinary_account):
    folder = ordinary_account.home / "work"
    folder.mkdir()
    ordinary_account.write("work/note", "hay\n")
    with ScriptedModel() as allowed:
        fetch = f"import urllib.request as r; r.urlopen('{allowed.url}/models').status"
        cell = message("tools/call", name="run_code", arguments={"code": fetch})
        done = ordinary_account.hutch(
            *["mcp", "--network", f"127.0.0.1:{allowed.port}", "--env", "NAME=é"],
            *["--sandboxes-mounts", f"work={folder}", "--mount", "work", "--cwd", "/mnt/work"],
            stdin=lines(message("initialize"), command("cat note; echo $NAME"), cell),
        )
    greeting, shown, fetched = map(json.loads, done.stdout.splitlines())
    assert f"reaches: 127.0.0.1:{allowed.port}. /mnt/work is" in greeting["result"]["instructions"]
    assert (text_of(shown), text_of(fetched)) == ("hay\né", "200")
    assert not list(ordinary_account.data_dir.glob("private/*/store/disks/*"))


def test_a_private_server_ends_even_if_stdio_is_killed(account):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with account.spawn("mcp", **pipes) as process:
        process.stdin.write(lines(command("true"), command("sleep 600", 2, timeout_s=600)))
        process.stdin.flush()
        process.stdout.readline()
        [door] = account.data_dir.glob("private/*/hutch.sock")
        with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
            own_server = os.pidfd_open(int(children.read().split()[0]))
        process.kill()
    assert select.select([own_server], [], [], PATIENCE_S)[0]
    os.close(own_server)
    assert not list(door.parent.glob("store/disks/*")) and not door.exists()


@pytest.mark.slow
def test_the_tools_work_under_gvisor(account):
    cell = message(
        "tools/call", name="run_code", arguments={"code": "print(open('kernel').read())"}
    )
    env = {"HUTCH_SETUP_DIR": setup_dir_for(account, "gvisor")}
    given = lines(command("uname -r | tee kernel"), cell)
    done = account.hutch("mcp", "--isolation", "gvisor", stdin=given, env=env)
    shown, read = (text_of(json.loads(line)) for line in done.stdout.splitlines())
    assert shown == read != os.uname().release
    assert shown[0].isdigit()
