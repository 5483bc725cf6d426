"""The model service's controller loop, in which your program answers an agent's model calls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ._json import read
from ._link import Link, query, segment

Answer = str | Mapping[str, Any]
"""The assistant's text, its message, a whole reply, or the API's own form of an answer."""


@dataclass(frozen=True)
class ModelEvent:
    """A "request" has `id` and `request`, an "end" has `reason`, and a "result" has `result`."""

    event: Literal["request", "cancel", "end", "result"]
    sequence: int
    sandbox: str | None
    agent_run: str | None
    batch: str | None
    task: str | None
    sample: int
    id: str = ""
    index: int = 0
    path: str = ""
    request: Any = None
    reason: str | None = None
    result: Any = None


class EventFeed:
    """Fetches events a page at a time, so that no connection is held while the caller thinks."""

    def __init__(self, link: Link, **filters: str | None) -> None:
        self._link = link
        self._filters = filters
        self._after: int | None = None

    async def next_page(self, wait_s: float | None = None) -> list[ModelEvent]:
        path = "/v1/model-events" + query(**self._filters, after=self._after, wait_s=wait_s)
        page = await self._link.call("GET", path)
        self._after = read(int, page, "next")
        return read(list[ModelEvent], page, "events")


def _answer_fields(answer: Answer) -> Mapping[str, Any]:
    if isinstance(answer, str):
        return {"message": answer}
    if {"choices", "object", "type"} & answer.keys():
        return {"response": answer}
    return answer if {"message", "response", "error"} & answer.keys() else {"message": answer}


async def send_answer(link: Link, id: str, answer: Answer) -> bool:
    path = f"/v1/model-requests/{segment(id)}/answer"
    return read(bool, await link.call("POST", path, _answer_fields(answer)), "delivered")
