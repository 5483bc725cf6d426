"""One client's large bodies must neither stall the event loop nor pile up in the server."""

import json
import random

import pytest

from conftest import serving
from crowds import Probe, head
from harness import b64, wait_until
from model_calls import records, serve_model
from models import Raw
from monitoring import Metrics, wait_for_metric
from sandboxes import Sandbox, ok
from test_e2b import FRAMED, JSON, SEND_INPUT, START, Box, frames, shell

pytestmark = pytest.mark.slow

MIB = 1 << 20
# Tiny members are the dearest JSON to check and to rewrite.
SEND_CALLS = """
import http.client, sys
size, count = map(int, sys.argv[1:])
connection = http.client.HTTPConnection("localhost", 8080)
for n in range(count):
    members = b'"a":0,' * (size // 6 if n % 2 == 0 else 1)
    connection.request("POST", "/v1/chat/completions", b'{%s"n":%d}' % (members, n))
    assert connection.getresponse().read()
"""
NEVER_READ = """
import socket
clients = []
for _ in range(6):
    clients.append(socket.create_connection(("localhost", 8080)))
    clients[-1].sendall(b"POST /v1/chat/completions HTTP/1.1\\r\\nContent-Length: 2\\r\\n\\r\\n{}")
    print(clients[-1].recv(12)[9:].decode())
"""


@pytest.fixture(scope="module")
def server(model):
    with serving(env=model.env, pool_size=1, warm=False) as started:
        yield started


@pytest.fixture
def measure(server, report):
    def measured(what, count, action):
        """Returns the part of the server's CPU time that its loop spent."""
        before = Metrics(server)
        with Probe(server.port) as probe:
            action()
        after = Metrics(server)
        names = "hutch_event_loop_cpu_seconds_total", "process_cpu_seconds_total"
        loop_s, all_s = (after(name) - before(name) for name in names)
        report(f"{what}: {loop_s / count * 1e3:.0f} ms of the loop each; {probe.verdict()}")
        assert probe.statuses == {200}
        return loop_s / all_s

    return measured


def test_large_model_calls_are_checked_and_recorded_beside_the_loop(server, model, measure, size):
    mib, count = size(short=4, full=31), 4
    model.script(otherwise=Raw({"choices": []}))
    with Sandbox(server) as sandbox:
        service = serve_model(sandbox, name="imposed")

        def call():
            done = sandbox.exec("python3", "-c", SEND_CALLS, str(mib * MIB), str(count))
            assert done["status"] == "ok", done

        assert measure(f"model calls of {mib} MiB", count / 2, call) < 0.5
        assert [each["request"]["n"] for each in records(server, service)] == list(range(count))
    for n, request in enumerate(model.requests):
        assert request.body.endswith(b'"a":0,"n":%d,"model":"imposed"}' % n)


def test_replies_that_a_guest_does_not_read_are_bounded(server, model):
    model.script(otherwise=Raw(b'{"text":"%s"}' % (b"a" * 30 * MIB)))
    with Sandbox(server) as sandbox:
        serve_model(sandbox)
        statuses = sandbox.exec("python3", "-c", NEVER_READ)["stdout"].split()
    assert (statuses[0], statuses[-1]) == ("200", "503")


def test_an_upload_is_written_whole_beside_the_loop(server, measure, size, seed):
    piece, count = random.Random(seed).randbytes(MIB + 1), size(short=16, full=512)
    content, replies = piece * count, []

    def upload():
        replies.append(ok(server.post("/v1/uploads", content), 201))

    measure(f"an upload of {count} MiB", 1, upload)
    [stored] = (server.account.data_dir / "store/uploads").glob(f"{replies[0]['upload']}*")
    assert stored.read_bytes() == content


@pytest.mark.parametrize(("kind", "unit"), [("text", "abcdefg\n"), ("numbers", [0] * 4)])
def test_a_large_run_is_read_on_the_loop(server, measure, size, kind, unit):
    mib = size(short=1, full=31)
    value = unit * (mib * MIB // len(json.dumps(unit, separators=",:")[1:]))
    run = {"language": "python", "code": "def main(a): return len(a)", "arguments": {"a": value}}
    body = json.dumps(run, separators=",:").encode()

    def call():
        assert ok(server.post("/v1/run", body))["result"] == len(value)

    measure(f"a run with {mib} MiB of {kind}", 1, call)


def test_unread_stdin_is_bounded(server):
    def start(script):
        with box.open("POST", START, shell(script, stdin=True), FRAMED) as stream:
            return next(frames(stream))[1]["event"]["start"]["pid"]

    def input_for(pid):
        return b'{"process":{"pid":%d},"input":{"stdin":"%s"}}' % (pid, encoded)

    encoded, unread = b64(bytes(23 * MIB)).encode(), "hutch_unread_stdin_bytes"
    with Box(server) as box:
        own = f"E2b-Sandbox-Id: {box.id}\r\nX-Access-Token: {box.token}\r\n"
        own += "Content-Type: application/json\r\nHost"
        for count in range(1, 12):
            body = input_for(start("exec sleep 600"))
            with server.connect() as client:
                client.sendall(
                    head("POST", SEND_INPUT, size=len(body)).replace(b"Host", own.encode())
                )
                client.sendall(body)
                wait_for_metric(server, unread, count * 22 * MIB)
        more = input_for(start("cat >/dev/null"))
        refused = box.request("POST", SEND_INPUT, more, JSON)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        box.output("for p in /proc/[0-9]*; do grep -qx sleep $p/comm && kill ${p##*/}; done")
        wait_until(lambda: Metrics(server)(unread) == 0, "the input is let go of")
        assert box.request("POST", SEND_INPUT, more, JSON).status == 200
