"""The actor that stands beside each node's Hutch."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..client import AsyncHutch
from ..errors import BusyError, HutchError, UnavailableError

Job = Callable[[AsyncHutch, Any], Awaitable[Any]]


class NodeLostError(UnavailableError):
    """The item's node, or its Hutch, went away. The item may have begun."""


class Worker:
    """A private server ends with this process, however that ends."""

    def __init__(self, env: Mapping[str, str]) -> None:
        os.environ.update(env)
        self._hutch = AsyncHutch()

    async def start(self, threads: int, may_be_private: bool) -> bool:
        """Returns whether its server is a private one."""
        server = self._hutch._link.server
        server.may_be_private = may_be_private
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))
        # The first tries the key, which the second does not need.
        await self._hutch.request("GET", "/v1/status")
        await self._hutch.request("GET", "/healthz")
        return server.is_private

    async def do(self, job: Job, item: Any) -> Any:
        try:
            return await job(self._hutch, item)
        except (UnavailableError, BusyError) as error:
            # A dead server fails items at once, and would soon have been given them all.
            if await self._is_healthy():
                raise
            raise NodeLostError(f"the node's Hutch is down: {error}") from error

    async def stop(self) -> None:
        await self._hutch.close()

    async def _is_healthy(self) -> bool:
        try:
            await self._hutch.request("GET", "/healthz")
        except HutchError:
            return False
        return True
