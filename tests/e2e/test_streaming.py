"""Server-sent events, hanging up, and the queue."""

import base64
import json
import os
import signal
import socket
import struct
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from guests import Guest
from harness import wait_until
from host import Process, wait_for_death


def text_of(events, stream):
    return "".join(data["text"] for name, data in events if name == stream)


def test_events_end_with_the_usual_reply(server):
    code = "import sys\ndef main(): print('out'); print('err', file=sys.stderr); return 5"
    with server.stream(code, arguments={}) as stream:
        *output, (name, reply) = stream
    assert (text_of(output, "stdout"), text_of(output, "stderr")) == ("out\n", "err\n")
    assert (name, reply["status"], reply["result"]) == ("result", "ok", 5)
    assert reply.keys() == server.run(code, arguments={}).keys()


def test_content_type(server):
    body, headers = {"language": "bash", "code": ""}, {"Accept": "text/event-stream"}
    assert server.post("/v1/run", body, headers).headers.get_content_type() == "text/event-stream"


def test_output_arrives_while_the_program_runs(guest):
    with guest.hold() as run:
        assert run.program.alive


def test_unflushed_print_is_streamed(server):
    with server.stream("import time\nprint('early')\ntime.sleep(600)") as events:
        name, data = next(events)
    assert (name, data["text"].strip()) == ("stdout", "early")


def test_character_split_between_writes_stays_whole(server):
    with server.stream(r"printf 'a\xc3'; sleep 0.1; printf '\xa9b'", "bash") as events:
        assert text_of(events, "stdout") == "aéb"


def test_binary_output_is_streamed_in_base64(server):
    with server.stream(r"printf 'a\xff\n\nb\xc3'", "bash") as events:
        pieces = [data for name, data in events if name == "stdout"]
    exact = [base64.b64decode(p["base64"]) if "base64" in p else p["text"].encode() for p in pieces]
    assert b"".join(exact) == b"a\xff\n\nb\xc3"


def test_large_output_is_streamed_whole(server):
    with server.stream("seq 300000", "bash") as events:
        assert text_of(events, "stdout").split() == [str(n) for n in range(1, 300001)]


def test_limit_ends_the_stream_with_a_result(server):
    with server.stream("yes", "bash", limits={"output_kb": 4}) as stream:
        events = list(stream)
    assert (text_of(events, "stdout"), events[-1][1]["status"]) == ("y\n" * 2048, "output_limit")


def test_client_that_reads_nothing_holds_nobody_up(server):
    with server.stream("yes", "bash") as events:
        next(events)
        assert server.output("print(1)") == "1\n"


def test_hanging_up_on_a_stream_cancels_the_run(guest):
    with guest.hold(limits={"timeout_s": 120}) as run:
        pass
    wait_for_death(run.processes)


def send_run(server, client, code):
    run = {"language": "bash", "code": code, "limits": {"timeout_s": 120}}
    body = json.dumps(run)
    head = f"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.key}\r\n"
    client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def half_close(client):
    client.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("hang_up", [socket.socket.close, half_close, reset])
@pytest.mark.parametrize(
    "pipelined", [b"", b"GET /healthz HTTP/1.1\r\n"], ids=["idle", "pipelined"]
)
def test_hanging_up_while_waiting_cancels_the_run(server, hang_up, pipelined):
    name = uuid.uuid4().hex
    with server.connect() as client:
        send_run(server, client, f"exec -a {name} sleep 600")
        running = wait_until(lambda: Process(server.pid).named(name), "the run starts")
        client.sendall(pipelined)
        hang_up(client)
        wait_for_death(running)


def test_full_queue_is_refused_and_the_rest_is_served(start_server):
    server = start_server(concurrency=1, queue_size=1)
    body = {"language": "python", "code": "print(1)"}
    with ThreadPoolExecutor() as pool, Guest.on(server).hold() as first:
        replies = as_completed([pool.submit(server.post, "/v1/run", body) for _ in range(2)])
        refused = next(replies).result()
        assert server.get("/healthz").status == 200
        os.kill(first.program.pid, signal.SIGKILL)
        served = next(replies).result()
    assert (refused.status, int(refused.headers["Retry-After"]) > 0) == (503, True)
    assert "queue" in refused.json["error"]["message"]
    assert served.json["stdout"] == "1\n"
    assert served.json["usage"]["queue_ms"] > 0


@pytest.mark.parametrize("accept", [None, "text/event-stream"])
def test_wait_in_the_queue_is_limited(start_server, accept):
    server = start_server(concurrency=1, queue_timeout_s=1)
    with Guest.on(server).hold():
        response = server.post("/v1/run", {"language": "bash", "code": ""}, {"Accept": accept})
    assert response.status == 503
    assert "concurrency" in response.json["error"]["message"]


def test_hanging_up_in_the_queue_frees_the_place(start_server):
    server = start_server(concurrency=1, queue_size=1)
    with Guest.on(server).hold():
        with server.connect() as client:
            send_run(server, client, "sleep 600")
            wait_until(lambda: server.status()["queued"] == 1, "the run is queued")
        wait_until(lambda: server.status()["queued"] == 0, "the run leaves the queue")
        assert server.status()["running"] == 1
