"""A context's event loop. It runs while a cell awaits, and between cells."""

from __future__ import annotations

import asyncio
import selectors
from types import CodeType
from typing import Any

from hutch_cell import CO_COROUTINE
from hutch_channel import CHANNEL_FD


class Awaiter:
    def __init__(self) -> None:
        self._loop = self._new_loop()

    @staticmethod
    def _new_loop() -> asyncio.AbstractEventLoop:
        # An epoll set would be shared with every branch. poll keeps nothing in the kernel.
        return asyncio.SelectorEventLoop(selectors.PollSelector())

    def run(self, parts: list[CodeType], namespace: dict[str, Any]) -> object:
        if self._loop.is_closed():
            self._loop = self._new_loop()
        asyncio.set_event_loop(self._loop)
        cancellations: list[BaseException] = []
        task = self._loop.create_task(_evaluate(parts, namespace, cancellations))
        try:
            return self._loop.run_until_complete(task)
        except KeyboardInterrupt as error:
            if task.done():
                raise
            interrupt = error
        while not task.done():
            task.cancel()
            try:
                self._loop.run_until_complete(task)
            except (asyncio.CancelledError, KeyboardInterrupt):
                continue
        # The interrupt found the loop waiting. The cancellation shows where the cell was.
        raise interrupt.with_traceback(cancellations[0].__traceback__ if cancellations else None)

    def run_until_request(self) -> None:
        loop = self._loop
        if loop.is_closed():
            return
        arrived: list[bool] = []

        def on_request() -> None:
            arrived.append(True)
            loop.stop()

        loop.add_reader(CHANNEL_FD, on_request)
        while not arrived:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue  # a background task's, which ends only that task
        loop.remove_reader(CHANNEL_FD)

    def retire_idle_threads(self) -> None:
        """The loop keeps the workers of to_thread and getaddrinfo, which would forbid a branch."""
        workers = getattr(self._loop, "_default_executor", None)
        if workers and not self._loop.is_closed() and not asyncio.all_tasks(self._loop):
            vars(self._loop)["_default_executor"] = None
            workers.shutdown(wait=False)
            for thread in workers._threads:
                thread.join(0.1)

    def renew(self) -> None:
        """In a branch: the loop's tasks and locks stay, and its wake-up socket is replaced."""
        loop: Any = self._loop
        if not loop.is_closed():
            loop._close_self_pipe()
            loop._make_self_pipe()
            asyncio.set_event_loop(loop)


async def _evaluate(
    parts: list[CodeType], namespace: dict[str, Any], cancellations: list[BaseException]
) -> object:
    try:
        for code in parts:
            value = eval(code, namespace)
            if code.co_flags & CO_COROUTINE:
                value = await value
        return value
    except asyncio.CancelledError as error:
        cancellations.append(error)
        raise
