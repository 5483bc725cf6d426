"""SIGTERM: what has been admitted is finished and delivered, and nothing new is taken on."""

import contextlib
import http.client
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents import MUTE_TOY, Run
from harness import KEY, PATIENCE_S, Response, wait_until
from host import Process, builder_of, keeper_of
from sandboxes import Sandbox, ok

QUICK = {"warm": False, "pool_size": 1}
# Longer than any test waits, so a server that exits has not merely given up.
PATIENT = {"drain_timeout_s": 3600, **QUICK}
LONG = {"timeout_s": 120}
GATE = "(exec -a gate sleep 600) || echo passed"
RUN = {"language": "python", "code": "print(1)"}


def begin_drain(server):
    server.process.terminate()
    wait_until(lambda: server.get("/healthz").status == 503, "the server drains")


def gates(server, count):
    def found():
        waiting = Process(server.pid).named("gate")
        return len(waiting) == count and waiting

    return wait_until(found, f"{count} programs wait at their gates")


def open_gates(waiting):
    for gate in waiting:
        os.kill(gate.pid, signal.SIGKILL)


@contextlib.contextmanager
def half_sent(server, path, content):
    """Yields a function that sends the rest of a PUT, and returns its response."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_S)
    headers = {"Authorization": f"Bearer {KEY}", "Content-Length": len(content)}

    def finish():
        connection.send(content[len(content) // 2 :])
        return Response.read(connection.getresponse())

    with contextlib.closing(connection):
        connection.request("PUT", path, content[: len(content) // 2], headers)
        yield finish


def test_admitted_work_is_finished_and_delivered(start_server):
    server = start_server(concurrency=1, **PATIENT)
    sandbox, content = Sandbox(server), os.urandom(16 << 20)
    ok(sandbox.write("down", content))
    cell = {"code": f"import os; os.system('bash -c \"{GATE}\"')", **LONG}
    with (
        ThreadPoolExecutor(5) as threads,
        half_sent(server, sandbox.url("/files", path="up"), b"whole") as finish_upload,
        server.open("GET", sandbox.url("/files", path="down")) as download,
    ):
        replies = [
            threads.submit(server.run, GATE, "bash", limits=LONG),
            threads.submit(sandbox.exec, "bash", "-c", GATE, **LONG),
            threads.submit(sandbox.run, GATE, **LONG),
            threads.submit(lambda: ok(sandbox.post("/contexts/main/run", cell))),
        ]
        waiting = gates(server, len(replies))
        replies.append(threads.submit(server.run, "print('passed')"))
        wait_until(lambda: server.status()["queued"], "a run is queued")
        begin_drain(server)
        open_gates(waiting)
        for reply in (each.result() for each in replies):
            assert reply["status"] == "ok", reply
            assert reply.get("stdout", reply.get("output")).endswith("passed\n")
        ok(finish_upload())
        assert download.read() == content
    assert server.process.wait(PATIENCE_S) == 0
    assert sandbox.on(start_server(**QUICK)).read("up") == b"whole"


def test_new_work_is_refused_in_each_dialect_but_work_can_be_steered(start_server):
    server = start_server(**PATIENT)
    sandbox = Sandbox(server)
    new_work = {
        "/v1/run": lambda body: body["error"]["message"],
        "/v1/sandboxes": lambda body: body["error"]["message"],
        f"{sandbox.path}/exec": lambda body: body["error"]["message"],
        "/v1/agent-runs": lambda body: body["error"]["message"],
        "/v1/plans": lambda body: body["error"]["message"],
        "/mcp": lambda body: body["jsonrpc"] and body["error"]["message"],
        "/run": lambda body: body["detail"],
        "/run_code": lambda body: body["detail"],
        "/v1/sandbox/run": lambda body: body["message"],
        "/sandboxes": lambda body: body["code"] == 503 and body["message"],
        "/apis/envs/sandbox/v1/start": lambda body: body["status"] == "Failed" and body["error"],
    }
    with sandbox.events("POST", "/exec", {"command": ["cat"], "keep_stdin": True, **LONG}) as cat:
        process = f"/processes/{next(cat)[1]['pid']}"
        begin_drain(server)
        for path, message_in in new_work.items():
            response = server.post(path, RUN, {"X-Api-Key": KEY})
            # verl tries again after a 504 alone.
            assert response.status == (504 if path == "/run_code" else 503), path
            assert response.headers.get_all("Retry-After") == ["1"], path
            assert "the server is stopping" in message_in(response.json), path
        assert server.post("/v1/run", RUN, {"Authorization": None}).status == 401
        assert (server.get("/health").status, sandbox.get("/socket").status) == (503, 503)
        assert server.status()["fault"] == "the server is stopping"
        assert sandbox.state == "running"
        ok(sandbox.post(f"{process}/stdin", b"last words", close=True))
        assert [data["text"] for name, data in cat if name == "stdout"] == ["last words"]
    assert server.process.wait(PATIENCE_S) == 0


def test_watchers_and_idle_connections_keep_no_server_waiting(start_server):
    server = start_server(**PATIENT)
    sandbox = Sandbox(server)
    with (
        server.connect(),
        sandbox.events("GET", "/files/watch", path="/workspace") as changes,
        sandbox.events("GET", f"{sandbox.start('sleep 600')}/output") as output,
        sandbox.socket(
            exec={"command": ["cat"], "terminal": {"columns": 80, "rows": 24}}
        ) as terminal,
        server.open("GET", "/v1/model-events", None, {"Accept": "text/event-stream"}),
    ):
        next(changes), next(output), terminal.until("started")
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0
    assert "draining" not in server.log


def test_a_crowd_is_answered_or_turned_away_but_never_cut_off(start_server):
    server = start_server(**PATIENT)
    statuses = []

    def call_until_refused():
        with contextlib.suppress(ConnectionRefusedError):
            while True:
                statuses.append(server.post("/v1/run", RUN).status)

    with ThreadPoolExecutor(6) as threads:
        callers = [threads.submit(call_until_refused) for _ in range(6)]
        wait_until(lambda: len(statuses) > 6, "runs are answered")
        server.process.terminate()
        for caller in callers:
            caller.result()
    assert 200 in statuses and set(statuses) <= {200, 503}


@pytest.mark.parametrize("ending", ["timeout", "SIGTERM", "SIGINT"])
def test_the_wait_can_be_cut_short(start_server, ending):
    server = start_server(drain_timeout_s=0.2 if ending == "timeout" else 3600, **QUICK)
    with server.events("sleep 600", "bash", limits=LONG) as events:
        next(events)
        if ending == "SIGTERM":
            begin_drain(server)
        server.process.send_signal(signal.SIGINT if ending == "SIGINT" else signal.SIGTERM)
        assert server.process.wait(PATIENCE_S) == 0
    assert ("drain_timeout_s has passed" in server.log) == (ending == "timeout")


def test_a_signal_to_all_of_hutchs_own_processes_spares_the_work(start_server):
    server = start_server(**PATIENT)
    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(server.run, GATE, "bash", limits=LONG)
        waiting = gates(server, 1)
        helpers = [keeper_of(server), builder_of(server)]
        assert os.getpgid(server.pid) not in {os.getpgid(each.pid) for each in helpers}
        for helper in helpers:
            os.kill(helper.pid, signal.SIGTERM)
        begin_drain(server)
        open_gates(waiting)
        assert reply.result()["stdout"] == "passed\n"
    assert server.process.wait(PATIENCE_S) == 0


def test_a_running_agent_ends_and_a_queued_one_never_starts(start_server):
    server = start_server(agents_concurrency=1, **PATIENT)
    running, queued = (Run.start(server, GATE, recipe=MUTE_TOY) for _ in range(2))
    waiting = gates(server, 1)
    with running.events() as events, queued.events():
        begin_drain(server)
        open_gates(waiting)
        name, last = list(events)[-1]
        assert (name, last["status"]) == ("result", "ok"), last
        assert server.process.wait(PATIENCE_S) == 0
    running.server = queued.server = start_server(**QUICK)
    assert running.wait()["status"] == "ok"
    assert (queued.wait()["status"], queued.wait()["steps"]) == ("interrupted", [])
