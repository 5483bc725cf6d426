"""HTTP/1.1 with one connection for each request. The standard library has none for asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import os
import re
import socket
import ssl
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from .errors import HutchError, UnavailableError, refusal

CONNECT_TIMEOUT_S = 30
MAX_HEADERS = 100
MAX_HEAD_LINE = 16 * 1024
READ_SIZE = 256 * 1024
STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([2-5]\d\d)( .*)?")


@dataclass(frozen=True)
class Address:
    """Either a Unix socket, which needs no key, or a host and port."""

    socket_path: str | None = None
    host: str = "localhost"
    port: int = 80
    tls: bool = False
    authority: str = "localhost"
    prefix: str = ""
    key: str | None = field(default=None, repr=False)

    @classmethod
    def of_url(cls, url: str, key: str | None) -> Address:
        if key and not re.fullmatch(r"[ -~]+", key):
            raise HutchError("the API key has characters that no key has")
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            if re.fullmatch(r"https?://[^@?#\s]+", url) and url.isascii() and parts.hostname:
                tls = parts.scheme == "https"
                port = parts.port or (443 if tls else 80)
                prefix = parts.path.rstrip("/")
                return cls(None, parts.hostname, port, tls, parts.netloc, prefix, key)
        raise HutchError("the server's URL must be like http://127.0.0.1:9385")

    def __str__(self) -> str:
        return self.socket_path or self.authority


def connect_own_socket(path: str) -> socket.socket:
    """Connects only to a server that this user started."""
    with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as made:
        # By way of its folder, since a socket's address holds only 107 bytes.
        folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        made.settimeout(CONNECT_TIMEOUT_S)
        made.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
        _, uid, _ = struct.unpack("iII", made.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid != os.geteuid():
            raise PermissionError("it belongs to another user")
        return made.dup()


@functools.cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


class BlockingConnection:
    _socket: socket.socket | None = None

    async def open(self, address: Address) -> None:
        if address.socket_path:
            self._socket = connect_own_socket(address.socket_path)
        else:
            self._socket = socket.create_connection((address.host, address.port), CONNECT_TIMEOUT_S)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if address.tls:
            self._socket = tls_context().wrap_socket(self._socket, server_hostname=address.host)
        self._socket.settimeout(None)

    async def write(self, data: bytes) -> None:
        assert self._socket
        self._socket.sendall(data)

    async def read(self) -> bytes:
        assert self._socket
        return self._socket.recv(READ_SIZE)

    def close(self) -> None:
        if self._socket:
            self._socket.close()


class AwaitingConnection:
    _writer: asyncio.StreamWriter | None = None

    async def open(self, address: Address) -> None:
        if address.socket_path:
            opening = asyncio.open_connection(sock=connect_own_socket(address.socket_path))
            self._reader, self._writer = await opening
            return
        tls = tls_context() if address.tls else None
        opening = asyncio.open_connection(address.host, address.port, ssl=tls)
        try:
            self._reader, self._writer = await asyncio.wait_for(opening, CONNECT_TIMEOUT_S)
        except asyncio.TimeoutError:
            raise TimeoutError("timed out") from None
        assert self._writer
        self._writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    async def write(self, data: bytes) -> None:
        assert self._writer
        self._writer.write(data)

    async def read(self) -> bytes:
        return await self._reader.read(READ_SIZE)

    def close(self) -> None:
        if self._writer:
            self._writer.transport.abort()


def parse_json(text: bytes | bytearray) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnavailableError(f"the server's reply is not JSON: {error}") from error


class Exchange:
    """One request and its reply. Closing it early cancels the request."""

    def __init__(self, address: Address, blocking: bool) -> None:
        self._address = address
        self._connection = BlockingConnection() if blocking else AwaitingConnection()
        self._unread = bytearray()
        self._unparsed_events = bytearray()
        self._chunked = False
        self._left: int | None = None  # of the body or chunk; None if the body ends at the close
        self._ended = False

    def close(self) -> None:
        self._connection.close()

    async def send(self, method: str, path: str, headers: dict[str, str], body: bytes) -> None:
        """Returns once the reply has begun, and raises if that is a refusal."""
        address = self._address
        lines = [f"{method} {address.prefix}{path} HTTP/1.1", f"Host: {address.authority}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        lines += [f"Authorization: Bearer {address.key}"] if address.key else []
        lines += ["Connection: close", f"Content-Length: {len(body)}", "", ""]
        with self._failing("cannot reach"):
            await self._connection.open(address)
        # A server that refuses a body stops reading it, and its reply says why.
        with contextlib.suppress(OSError):
            await self._connection.write("\r\n".join(lines).encode() + body)
        with self._failing("no reply from"):
            status = await self._read_head()
        if status >= 300:
            reply = None
            with contextlib.suppress(UnavailableError):
                reply = parse_json(await self.read_all())
            raise refusal(status, reply)

    async def read_all(self) -> bytes:
        pieces = []
        while piece := await self._read_piece():
            pieces.append(piece)
        return b"".join(pieces)

    async def read_event(self) -> tuple[str, Any] | None:
        """The next server-sent event's name and data, or None at the end."""
        pending, searched = self._unparsed_events, 0
        while True:
            end = pending.find(b"\n\n", searched)
            if end < 0:
                searched = max(len(pending) - 1, 0)
                if not (piece := await self._read_piece()):
                    return None
                pending += piece
                continue
            fields = dict(line.partition(b": ")[::2] for line in bytes(pending[:end]).split(b"\n"))
            del pending[: end + 2]
            searched = 0
            if b"data" in fields:
                name = fields.get(b"event", b"").decode(errors="replace")
                return name, parse_json(fields[b"data"])

    @contextlib.contextmanager
    def _failing(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, ValueError) as error:
            raise UnavailableError(f"{what} the server at {self._address}: {error}") from error

    async def _read_head(self) -> int:
        status_line = STATUS_LINE.fullmatch(await self._read_line())
        if not status_line:
            raise ValueError("it does not speak HTTP")
        for _ in range(MAX_HEADERS):
            name, _colon, value = (await self._read_line()).lower().partition(b":")
            if not name:
                self._ended = status_line[1] == b"204"
                return int(status_line[1])
            if name == b"transfer-encoding":
                self._chunked, self._left = True, 0
            elif name == b"content-length" and not self._chunked:
                self._left = _size(value, 10)
        raise ValueError("it sends too many headers")

    async def _read_line(self) -> bytes:
        while (end := self._unread.find(b"\r\n")) < 0:
            if len(self._unread) > MAX_HEAD_LINE:
                raise ValueError("it sends too long a line")
            await self._fill()
        return self._take(end + 2)[:-2]

    async def _read_piece(self) -> bytes:
        """Some of the body, or nothing at its end."""
        with self._failing("lost"):
            if self._chunked and self._left == 0 and not self._ended:
                line = await self._read_line() or await self._read_line()
                self._left = _size(line.partition(b";")[0], 16)
            if self._ended or self._left == 0:
                self._ended = True
                return b""
            if self._left is None:
                return self._take(len(self._unread)) or await self._connection.read()
            if not self._unread:
                await self._fill()
            piece = self._take(min(self._left, len(self._unread)))
            self._left -= len(piece)
            return piece

    async def _fill(self) -> None:
        if not (piece := await self._connection.read()):
            raise EOFError("the connection closed")
        self._unread += piece

    def _take(self, size: int) -> bytes:
        piece = bytes(self._unread[:size])
        del self._unread[:size]
        return piece


def _size(text: bytes, base: int) -> int:
    if not text.strip().isalnum():
        raise ValueError("it sends a bad length")
    return int(text, base)
