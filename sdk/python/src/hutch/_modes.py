"""Each operation is written once, as a coroutine, for both the blocking and the asyncio classes.

Under a blocking class nothing that it awaits ever suspends, so one step runs it to its end, and no
event loop is involved.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    coroutine.close()
    raise RuntimeError("a blocking call tried to wait for an event loop")


class Blocking:
    """Its operations return their values."""


class Awaiting:
    """Its operations are awaited."""


class operation(Generic[P, T]):
    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        @functools.wraps(method)
        def blocking(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return finish(method(owner, *args, **kwargs))

        self.awaiting = method
        self.blocking = blocking

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        function = self.blocking if issubclass(owner, Blocking) else self.awaiting
        return function if instance is None else MethodType(function, instance)


class Closable:
    async def _close(self) -> None:
        raise NotImplementedError


class BlockingScope(Closable, Blocking):
    def close(self) -> None:
        finish(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AwaitingScope(Closable, Awaiting):
    async def close(self) -> None:
        await self._close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()
