"""Every kind of work in a sandbox, cut short in every way. Sanitizers make the most of this."""

import concurrent.futures
import contextlib
import json
import os
import random
import socket
import struct
import time

import pytest

from sandboxes import EVENTS, Sandbox, archive

ROUNDS = int(os.environ.get("HUTCH_RACE_ROUNDS", "12"))
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}
FLOOD = "while True: print('x' * 9999); display({'a': 1})"


def websocket_frame(opcode, payload):
    return struct.pack("!BBH4x", 0x80 | opcode, 0x80 | 126, len(payload)) + payload


def work(reader):
    """Each is a method, a route, a body, headers, and what follows the body."""
    order = json.dumps({"exec": {"command": ["yes"], "keep_stdin": True}}).encode()
    typing = websocket_frame(1, order) + websocket_frame(2, bytes(60000)) * 9
    cut_short = {"Content-Length": 1 << 30}
    for headers in ({}, EVENTS):
        for command in ("yes", "sleep 9", "kill -9 $$", "echo done", "yes & exit"):
            yield "POST", "/exec", {"command": ["bash", "-c", command]}, headers, b""
            yield "POST", "/sessions/a/run", {"command": command, "timeout_s": 0.1}, headers, b""
        for code in (FLOOD, "!sleep 9", "import os; os.kill(os.getpid(), 9)", "1"):
            yield "POST", "/contexts/a/run", {"code": code, "timeout_s": 0.1}, headers, b""
        yield "GET", f"{reader}/output", b"", headers, b""
    yield "POST", "/contexts", {"name": "c", "language": "javascript"}, {}, b""
    yield "POST", "/contexts/a/branch", {"name": "b"}, {}, b""
    yield "POST", "/contexts/b/run", {"code": "1"}, {}, b""
    yield "POST", "/sessions", {"name": "b", "cwd": "/nowhere"}, {}, b""
    yield "POST", f"{reader}/stdin", bytes(600000), {}, b""
    yield "PUT", "/files?path=a", bytes(600000), {}, b""
    yield "PUT", "/files?path=a", bytes(600000), cut_short, b""
    yield "PUT", "/files/tar?path=b", archive(("a", bytes(600000))), {}, b""
    for method in ("GET", "HEAD"):
        yield method, "/files?path=/bin/bash", b"", {}, b""
        yield method, "/files/tar?path=/usr/bin", b"", {}, b""
        yield method, "/files/list?path=/usr&depth=9", b"", {}, b""
        yield method, "/files/watch?path=.", b"", {}, b""
    yield "GET", "/socket", b"", HANDSHAKE, b""
    yield "GET", "/socket", b"", HANDSHAKE, typing
    for action in ("sessions/a/interrupt", "contexts/a/interrupt", "contexts/a/restart"):
        yield "POST", f"/{action}", b"", {}, b""
    for name in ("sessions/a", "contexts/a", "contexts/b"):
        yield "DELETE", f"/{name}", b"", {}, b""


def send(sandbox, method, tail, body, headers, after):
    """As much as fits, and without waiting for the reply."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {
        "Authorization": f"Bearer {sandbox.server.key}",
        "Content-Length": len(body),
        "Host": "localhost",
        **headers,
    }
    lines = [f"{method} {sandbox.path}{tail} HTTP/1.1", *(f"{n}: {v}" for n, v in headers.items())]
    client = sandbox.server.connect()
    client.settimeout(0.05)
    with contextlib.suppress(OSError):
        client.sendall("\r\n".join([*lines, "", ""]).encode() + body + after)
    return client


def hang_up(client, chance):
    with contextlib.suppress(OSError):
        if chance.random() < 0.5:
            client.recv(1 << 20, socket.MSG_DONTWAIT)
        client.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", chance.random() < 0.5, 0)
        )
    client.close()


def race(server, seed):
    chance = random.Random(seed)
    with Sandbox(server) as sandbox:
        choices = list(work(sandbox.start("sleep 0.1; cat", keep_stdin=True)))
        choices += [
            ("POST", f"/{action}", {}, {}, b"")
            for action in ("pause", "resume", "resume", "stop", "restart", "restart")
        ]
        clients = []
        for _ in range(30):
            clients.append(send(sandbox, *chance.choice(choices)))
            time.sleep(chance.choice([0, 0, 0.002, 0.02]))
            if chance.random() < 0.4:
                hang_up(clients.pop(chance.randrange(len(clients))), chance)
    for client in clients:
        hang_up(client, chance)


@pytest.mark.slow
def test_work_cut_short_in_every_way_leaves_the_server_whole(start_server):
    server = start_server()
    with Sandbox(server) as neighbour, concurrent.futures.ThreadPoolExecutor(2) as pool:
        neighbour.output("kept=yes")
        list(pool.map(lambda seed: race(server, seed), range(ROUNDS)))
        assert neighbour.output("echo $kept") == "yes\n"
