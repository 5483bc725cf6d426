"""Third-party agents, which Hutch installs from a recipe and runs on a task."""

from __future__ import annotations

import io
import os
import re
import tarfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from ._json import read
from ._link import Handle, Link, query, segment
from ._modes import Awaiting, Blocking, operation
from .controller import Answer, EventFeed, ModelEvent, send_answer
from .errors import InvalidRequestError
from .results import Failure

Project = str | os.PathLike[str] | bytes
Policy = Callable[[ModelEvent], Answer | Awaitable[Answer]]
OnLog = Callable[[str], object]

QUIET_S = 2
UPLOAD_RETRIES = 3
ID = re.compile(r"[a-z0-9]{28}")


@dataclass(frozen=True)
class Score:
    status: str
    exit_code: int | None


@dataclass(frozen=True)
class AgentResult:
    id: str
    agent: str
    state: Literal["queued", "running", "ended"]
    status: str | None
    exit_code: int | None
    error: Failure | None
    sandbox: str | None
    model_calls: int
    score: Score | None
    output: str = field(repr=False)
    patch: str | None = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.status == "ok"


def pack(project: Project) -> bytes:
    """A folder as a tar. Bytes are a tar already."""
    if isinstance(project, bytes):
        return project
    packed = io.BytesIO()
    try:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(os.path.join(project, "."), ".")
    except OSError as error:
        message = f"cannot read the project's folder: {error}"
        raise InvalidRequestError(400, "invalid_request", message) from error
    return packed.getvalue()


def _node_named_in(body: dict[str, Any]) -> str | None:
    names = [body.get("sandbox"), body.get("snapshot"), body.get("model", {}).get("replay")]
    return next((id[:4] for id in names if isinstance(id, str) and ID.fullmatch(id)), None)


async def start_on_project(link: Link, body: dict[str, Any], project: Project) -> Any:
    """Uploads the project, and again if other clients' uploads have pushed it out."""

    async def attempt() -> Any:
        upload = read(str, await link.upload(archive, _node_named_in(body)), "upload")
        return await link.call("POST", "/v1/agent-runs", {**body, "project_upload": upload})

    async with link.turn_to_upload():
        archive = await link.off_loop(lambda: pack(project))
        for _ in range(UPLOAD_RETRIES):
            try:
                return await attempt()
            except InvalidRequestError as error:
                if not error.message.startswith("project_upload: there is no such upload"):
                    raise
        return await attempt()


class _AgentRun(Handle):
    def __init__(self, link: Link, id: str) -> None:
        super().__init__(link, f"/v1/agent-runs/{segment(id)}")
        self.id = id

    @operation
    async def info(self) -> AgentResult:
        return await self._fetch()

    @operation
    async def wait(self, *, on_log: OnLog | None = None) -> AgentResult:
        """Waits for its end. `on_log` gets the log from the start."""

        async def hear(name: str, data: Any) -> None:
            if on_log and name == "log":
                await self._link.settle(on_log(read(str, data, "text")))

        return read(AgentResult, await self._link.call("GET", f"{self._path}/events", None, hear))

    @operation
    async def control(self, policy: Policy) -> AgentResult:
        """Answers each model call with `policy`, until the run ends. If that raises, so does this.

        The run must have been started with `model={"mode": "controller"}`.
        """
        feed = EventFeed(self._link, agent_run=self.id)
        while True:
            events = await feed.next_page(QUIET_S)
            for event in events:
                if event.event == "request":
                    await send_answer(self._link, event.id, await self._link.settle(policy(event)))
            # A run that ended long ago has no events left.
            if not events or events[-1].event == "result":
                if (run := await self._fetch()).state == "ended":
                    return run

    @operation
    async def patch(self) -> bytes:
        """The exact bytes, for `git apply`."""
        return await self._link.download(f"{self._path}/patch")

    @operation
    async def trajectory(self) -> bytes:
        """Its model calls, as JSON Lines."""
        return await self._link.download(f"{self._path}/trajectory")

    @operation
    async def read_file(self, path: str) -> bytes:
        """One of the files that the agent left as results."""
        return await self._link.download(f"{self._path}/files{query(path=path)}")

    @operation
    async def cancel(self) -> AgentResult:
        return read(AgentResult, await self._link.call("POST", f"{self._path}/cancel"))

    @operation
    async def delete(self) -> None:
        """Deletes all that is kept of a run that has ended."""
        await self._link.call("DELETE", self._path)

    async def _fetch(self) -> AgentResult:
        return read(AgentResult, await self._link.call("GET", self._path))


class AgentRun(_AgentRun, Blocking):
    """An agent's work on one task. It goes on whether or not you wait."""


class AsyncAgentRun(_AgentRun, Awaiting):
    """An agent's work on one task. It goes on whether or not you wait."""
