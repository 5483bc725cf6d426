#!/usr/bin/env python3
"""Measures what the model service adds to a call, how soon it sees an exit, and a crowd of calls.

A missed target is reported. The exit code is 1 only if Hutch could not be measured, which includes
losing a call or giving it another's answer.
"""

import argparse
import http.client
import json
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from client import Client
from options import new_parser
from rows import Row, report_rows
from servers import TIMEOUT_S, BenchError, Server, serve_hutch

Event = dict[str, Any]
TARGET_MS = 2
EXIT_TARGET_MS = 50

# Given a port and a number of turns, it prints the milliseconds that each call took.
AGENT = r"""
import json, socket, sys, time
port, turns = map(int, sys.argv[1:])
link = socket.create_connection(("127.0.0.1", port))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
replies, times = link.makefile("rb"), []
for turn in range(turns):
    messages = [{"role": "user", "content": text} for text in ("word " * 2040, str(turn))]
    body = json.dumps({"model": "m", "messages": messages}).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
    began = time.perf_counter()
    link.sendall(head + body)
    while (line := replies.readline()).strip():
        if line.lower().startswith(b"content-length:"):
            size = int(line[15:])
    reply = replies.read(size)
    times.append((time.perf_counter() - began) * 1e3)
    assert json.loads(reply)["choices"][0]["message"]["content"] == str(turn), reply
print(times)
"""

# Given a text and a number of turns, it fails unless each reply holds what it sent.
SMALL_AGENT = r"""
for ((turn = 0; turn < $2; turn++)); do
    body='{"messages":[{"content":"<'$1/$turn'>"}]}'
    exec 3<>/dev/tcp/127.0.0.1/8080
    printf 'POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s' ${#body} "$body" >&3
    IFS= read -rd '' reply <&3
    [[ $reply == *"<$1/$turn>"* ]] || exit 1
done
"""


def echo(request: dict[str, Any]) -> dict[str, Any]:
    return {"choices": [{"message": {"content": request["messages"][-1]["content"]}}]}


def serve_connection(connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as requests:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        size = 0
        for line in requests:
            if line.lower().startswith(b"content-length:"):
                size = int(line[15:])
            elif not line.strip():
                body = json.dumps(echo(json.loads(requests.read(size)))).encode()
                connection.sendall(
                    b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
                )


def start_upstream() -> int:
    """A model that answers at once, for as long as the benchmark runs. Returns its port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            connection = listener.accept()[0]
            threading.Thread(target=serve_connection, args=[connection], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


@contextmanager
def model_events(server: Server, batch: str) -> Iterator[Iterator[Event]]:
    headers = {"Authorization": f"Bearer {server.key}", "Accept": "text/event-stream"}
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT_S)
    with closing(connection):
        connection.request("GET", f"/v1/model-events?batch={batch}", headers=headers)
        lines = connection.getresponse()
        yield (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))


def answer(client: Client, event: Event) -> None:
    path = f"/v1/model-requests/{event['id']}/answer"
    if not client.call("POST", path, {"response": echo(event["request"])})["delivered"]:
        raise BenchError(f"the answer to {event['id']} was not delivered")


def times_of(stdout: str, stderr: str) -> list[float]:
    if not stdout:
        raise BenchError(f"the agent failed: {stderr}")
    return list(json.loads(stdout))


def time_calls(server: Server, mode: str, turns: int) -> list[float]:
    client = Client(server)
    sandbox = client.sandbox()
    client.call("POST", f"{sandbox}/model-service", {"mode": mode, "batch": mode})
    agent = {"command": ["python3", "-c", AGENT, "8080", str(turns)]}
    with model_events(server, mode) as events, ThreadPoolExecutor(1) as pool:
        running = pool.submit(Client(server).call, "POST", f"{sandbox}/exec", agent)
        for _ in range(turns if mode == "controller" else 0):
            answer(client, next(events))
        done = running.result()
    client.call("DELETE", sandbox)
    return times_of(done["stdout"], done["stderr"])


def measure_calls(server: Server, upstream: int, turns: int) -> Iterator[Row]:
    command = [sys.executable, "-c", AGENT, str(upstream), str(turns)]
    direct = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    direct_ms = statistics.median(times_of(direct.stdout, direct.stderr))
    yield "A 10 KB call straight to the model, p50", f"{direct_ms:.2f} ms", "", None
    for mode in "controller", "proxy":
        times = time_calls(server, mode, turns)
        added = statistics.median(times) - direct_ms
        part = max(turns // 5, 1)
        growth = statistics.median(times[-part:]) / statistics.median(times[:part])
        yield (
            f"Added in {mode} mode, p50",
            f"{added:.2f} ms",
            f"under {TARGET_MS} ms",
            added < TARGET_MS,
        )
        label = f"The last fifth of its {turns:,} turns beside the first"
        yield label, f"{growth:.2f}x", "under 1.25x", growth < 1.25


def measure_exits(server: Server, count: int) -> Iterator[Row]:
    client = Client(server)
    sandbox = client.sandbox()
    client.call("POST", f"{sandbox}/model-service", {"mode": "controller", "batch": "exits"})
    times = []
    with model_events(server, "exits") as events:
        for _ in range(count):
            # A session's background job is no command of Hutch's, which is the slower case.
            job = {"command": "(sleep 0.1; echo $EPOCHREALTIME >/tmp/last) & echo $!"}
            pid = client.call("POST", f"{sandbox}/sessions/main/run", job)["output"].split()[-1]
            client.call("POST", f"{sandbox}/model-service/watch", {"pid": int(pid)})
            end, seen = next(events), time.time()
            if end["reason"] != "exited":
                raise BenchError(f"an agent's exit gave {end}")
            times.append((seen - float(server.get(f"{sandbox}/files?path=/tmp/last"))) * 1e3)
    client.call("DELETE", sandbox)
    figure = f"{statistics.median(times):.1f} ms, {max(times):.1f} ms"
    label = f"From an agent's last act to its end event, p50 and worst of {count}"
    yield label, figure, f"under {EXIT_TARGET_MS} ms", max(times) < EXIT_TARGET_MS


def measure_crowd(server: Server, count: int, turns: int) -> Iterator[Row]:
    client = Client(server)
    for number in range(count):
        sandbox = client.sandbox()
        spec = {"mode": "controller", "batch": "crowd", "sample": number}
        client.call("POST", f"{sandbox}/model-service", spec)
        command = ["bash", "-c", SMALL_AGENT, "agent", str(number), str(turns)]
        agent = client.call("POST", f"{sandbox}/exec", {"command": command, "background": True})
        client.call("POST", f"{sandbox}/model-service/watch", {"pid": agent["pid"]})
    with model_events(server, "crowd") as events:
        began = time.perf_counter()
        for turn in range(turns):
            # None is answered until all are waiting, and then the last comes first.
            for event in reversed([next(events) for _ in range(count)]):
                if f"<{event['sample']}/{turn}>" not in str(event.get("request")):
                    raise BenchError(f"a call was lost or crossed: {event}")
                answer(client, event)
        rate = count * turns / (time.perf_counter() - began)
        right = sum(next(events).get("exit_code") == 0 for _ in range(count))
    if right < count:
        raise BenchError(f"{count - right} agents got an answer that was not theirs")
    label = f"Agents that got all their {turns} answers, with {count} calling at once"
    yield label, f"{right}, at {rate:,.0f} calls/s", "all", True


def benchmark(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    upstream = start_upstream()
    url = f"http://127.0.0.1:{upstream}/v1"
    with serve_hutch(options.binary, scratch / "data", "--model-url", url) as server:
        server.settled_status()
        yield from measure_calls(server, upstream, options.turns)
        yield from measure_exits(server, options.exits)
        yield from measure_crowd(server, options.sandboxes, 10)


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--turns", type=int, default=3000, help="calls for each latency")
    add("--exits", type=int, default=50, help="agents whose exit is timed")
    add("--sandboxes", type=int, default=200, help="that call at once")
    options = parser.parse_args()
    if min(options.turns, options.exits, options.sandboxes) < 1:
        parser.error("--turns, --exits and --sandboxes must be positive")
    return report_rows("Model service", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
