"""A small client of the native API."""

import json
import socket
import time
from typing import Any

from servers import TIMEOUT_S, BenchError, Server


class Client:
    """One connection, kept open. http.client would take longer than the server does."""

    def __init__(self, server: Server) -> None:
        self._key = server.key
        self._socket = socket.create_connection(("127.0.0.1", server.port), TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        # Of the last call, without the client's own encoding and decoding.
        self.sent_at = self.answered_at = 0.0

    def call(self, method: str, path: str, fields: object = None) -> Any:
        body = "" if fields is None else json.dumps(fields)
        request = (
            f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self._key}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()
        self.sent_at = time.monotonic()
        self._socket.sendall(request)
        status, size = self._replies.readline(), 0
        while (line := self._replies.readline()).strip():
            if line.lower().startswith(b"content-length:"):
                size = int(line[15:])
        reply = self._replies.read(size)
        self.answered_at = time.monotonic()
        if not status.startswith(b"HTTP/1.1 2"):
            raise BenchError(f"{method} {path} gave {status.decode().strip()}: {reply.decode()}")
        return json.loads(reply or "null")

    @property
    def last_ms(self) -> float:
        return (self.answered_at - self.sent_at) * 1e3

    def run(self, **fields: object) -> Any:
        reply = self.call("POST", "/v1/run", fields)
        if reply["status"] != "ok":
            raise BenchError(f"a run failed: {reply['error']}")
        return reply

    def sandbox(self, **fields: object) -> str:
        return f"/v1/sandboxes/{self.call('POST', '/v1/sandboxes', fields)['id']}"

    def cell(self, context: str, code: str) -> Any:
        reply = self.call("POST", f"{context}/run", {"code": code})
        if reply["status"] != "ok":
            raise BenchError(f"a cell failed: {reply['error']}")
        return reply["result"]
