"""What every handle shares: the way to the server, and the forms that requests take."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from ._http import Exchange, parse_json
from ._json import encode, to_base64
from ._server import Server
from .errors import InvalidRequestError, UnavailableError, refusal

T = TypeVar("T")
Listener = Callable[[str, Any], Awaitable[None]]

MAX_WAITING_UPLOADS = 2


def segment(name: str) -> str:
    """A name or id as part of a path, where it must not lead to another route."""
    if not re.fullmatch(r"(?!\.\.?$)[\w.-]+", name, re.ASCII):
        message = f"{name!r} cannot be a name or id; use letters, digits, '.', '_' and '-'"
        raise InvalidRequestError(400, "invalid_request", message)
    return name


def query(**values: object) -> str:
    """A list repeats its name."""
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in values.items()
        if value is not None
    }
    return "?" + urlencode(given, doseq=True, quote_via=quote)


def fields(options: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    """A request's JSON, from options that are named as its fields are."""
    body = {name: value for name, value in {**options, **more}.items() if value is not None}
    if "files" in body:
        files = body["files"].items()
        body["files"] = [{"path": path, "content_base64": to_base64(data)} for path, data in files]
    if isinstance(body.get("stdin"), (bytes, bytearray, memoryview)):
        body["stdin_base64"] = to_base64(body.pop("stdin"))
    return body


class Link:
    def __init__(self, url: str | None, api_key: str | None, blocking: bool) -> None:
        self.server = Server(url, api_key)
        self.blocking = blocking
        self._thread_turns = threading.Semaphore(MAX_WAITING_UPLOADS)
        self._task_turns: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    async def close(self) -> None:
        await self.off_loop(self.server.close)

    async def off_loop(self, function: Callable[[], T]) -> T:
        return function() if self.blocking else await asyncio.to_thread(function)

    async def settle(self, value: Any) -> Any:
        """What a function of the caller's returned, awaited if need be."""
        if not inspect.isawaitable(value):
            return value
        if self.blocking:
            getattr(value, "close", bool)()
            raise TypeError("an async function needs the asyncio client, AsyncHutch")
        return await value

    async def open(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Exchange:
        if not re.fullmatch(r"[A-Z]+ /[!-~]*", f"{method} {path}"):
            message = "give a method like GET and an escaped path like /v1/status"
            raise InvalidRequestError(400, "invalid_request", message)
        headers = {"Accept": "application/json", **(headers or {})}
        if isinstance(body, bytes):
            headers["Content-Type"] = "application/octet-stream"
        elif body is not None:
            headers["Content-Type"], body = "application/json", encode(body)
        if not (address := self.server.address):
            address = await self.off_loop(self.server.find)
        assert address
        exchange = Exchange(address, self.blocking)
        try:
            await exchange.send(method, path, headers, body or b"")
        except BaseException:
            exchange.close()
            raise
        return exchange

    async def download(self, path: str) -> bytes:
        with contextlib.closing(await self.open("GET", path, None, {"Accept": "*/*"})) as exchange:
            return await exchange.read_all()

    async def upload(self, archive: bytes, node: str | None) -> Any:
        """Behind a load balancer, `node` says where it must go."""
        headers = {"Hutch-Node": node} if node else {}
        exchange = await self.open("POST", "/v1/uploads", archive, headers)
        with contextlib.closing(exchange):
            return parse_json(await exchange.read_all())

    @contextlib.asynccontextmanager
    async def turn_to_upload(self) -> AsyncIterator[None]:
        """The server keeps only its newest uploads, so few may wait to be used."""
        if self.blocking:
            with self._thread_turns:
                yield
            return
        loop = asyncio.get_running_loop()
        if not self._task_turns or self._task_turns[0] is not loop:
            self._task_turns = loop, asyncio.Semaphore(MAX_WAITING_UPLOADS)
        async with self._task_turns[1]:
            yield

    async def call(
        self, method: str, path: str, body: Any = None, listener: Listener | None = None
    ) -> Any:
        """Returns the reply. With a listener, that is the last of a stream of events."""
        headers = {"Accept": "text/event-stream"} if listener else {}
        with contextlib.closing(await self.open(method, path, body, headers)) as exchange:
            if not listener:
                return parse_json(await exchange.read_all() or b"null")
            while event := await exchange.read_event():
                name, data = event
                if name == "result":
                    return data
                if name == "error":
                    raise refusal(None, data)
                await listener(name, data)
        raise UnavailableError("the server ended the stream before its result")


class Handle:
    """Something that lives at a path on the server."""

    def __init__(self, link: Link, path: str) -> None:
        self._link = link
        self._path = path
