"""The clients."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._json import read
from ._link import Link, fields, query, segment
from ._modes import AwaitingScope, Blocking, BlockingScope, finish, operation
from .agents import AgentRun, AsyncAgentRun, Project, _AgentRun, start_on_project
from .controller import Answer, EventFeed, ModelEvent, send_answer
from .options import AgentOptions, Language, RunOptions, SandboxOptions
from .results import OnOutput, RunResult, SandboxInfo, output_listener
from .sandbox import AsyncSandbox, Sandbox, _Sandbox

if TYPE_CHECKING:
    from typing_extensions import Unpack

S = TypeVar("S", bound=_Sandbox[Any, Any, Any, Any])
A = TypeVar("A", bound=_AgentRun)


class _Hutch(Generic[S, A]):
    _sandbox: type[S]
    _agent_run: type[A]

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        """Uses `url` or HUTCH_URL, then this user's local server, and then a private one.

        Nothing happens until the first request. Closing stops a private server.
        """
        self._link = Link(url, api_key, blocking=isinstance(self, Blocking))

    @operation
    async def run(
        self,
        code: str,
        language: Language = "python",
        *,
        on_output: OnOutput | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult:
        """Runs code in a fresh sandbox. With `arguments`, even {}, it calls `main`."""
        body = fields(options, code=code, language=language)
        listener = output_listener(self._link, on_output)
        return read(RunResult, await self._link.call("POST", "/v1/run", body, listener))

    @operation
    async def create_sandbox(self, **options: Unpack[SandboxOptions]) -> S:
        reply = await self._link.call("POST", "/v1/sandboxes", fields(options))
        return self._sandbox(self._link, read(str, reply, "id"), owned=True)

    def sandbox(self, id: str) -> S:
        """A sandbox that exists already. Closing this handle leaves it alone."""
        return self._sandbox(self._link, id, owned=False)

    @operation
    async def list_sandboxes(self, labels: Mapping[str, str] | None = None) -> list[SandboxInfo]:
        """Those that have all these labels, newest first."""
        wanted = [f"{name}={text}" for name, text in (labels or {}).items()]
        found: list[SandboxInfo] = []
        after = None
        while True:
            page = await self._link.call("GET", "/v1/sandboxes" + query(label=wanted, after=after))
            found += read(list[SandboxInfo], page, "sandboxes")
            if not (after := page.get("next")):
                return found

    @operation
    async def delete_snapshot(self, id_or_name: str) -> None:
        await self._link.call("DELETE", f"/v1/snapshots/{segment(id_or_name)}")

    @operation
    async def start_agent(
        self,
        agent: str,
        task: str,
        *,
        project: Project | None = None,
        **options: Unpack[AgentOptions],
    ) -> A:
        """Starts an agent on a copy of `project`, a folder or a tar. With `recipe`, it is yours."""
        body = fields(options, agent=agent, task=task)
        if project is None:
            reply = await self._link.call("POST", "/v1/agent-runs", body)
        else:
            reply = await start_on_project(self._link, body, project)
        return self.agent_run(read(str, reply, "id"))

    def agent_run(self, id: str) -> A:
        return self._agent_run(self._link, id)

    @operation
    async def answer(self, request_id: str, answer: Answer) -> bool:
        """Answers a "request" of `model_events`. False if the agent no longer waits for it."""
        return await send_answer(self._link, request_id, answer)

    @operation
    async def request(self, method: str, path: str, body: Any = None) -> Any:
        """Calls any route of the API that answers with JSON."""
        return await self._link.call(method, path, body)

    async def _close(self) -> None:
        await self._link.close()


class Hutch(_Hutch[Sandbox, AgentRun], BlockingScope):
    """The blocking client. Threads may share it."""

    _sandbox = Sandbox
    _agent_run = AgentRun

    def model_events(
        self, *, batch: str | None = None, sandbox: str | None = None
    ) -> Iterator[ModelEvent]:
        """The calls that wait for a controller, and what becomes of their agents. It never ends."""
        feed = EventFeed(self._link, batch=batch, sandbox=sandbox)
        while True:
            yield from finish(feed.next_page())


class AsyncHutch(_Hutch[AsyncSandbox, AsyncAgentRun], AwaitingScope):
    """The asyncio client. Cancelling a call cancels its work on the server."""

    _sandbox = AsyncSandbox
    _agent_run = AsyncAgentRun

    async def model_events(
        self, *, batch: str | None = None, sandbox: str | None = None
    ) -> AsyncIterator[ModelEvent]:
        """The calls that wait for a controller, and what becomes of their agents. It never ends."""
        feed = EventFeed(self._link, batch=batch, sandbox=sandbox)
        while True:
            for event in await feed.next_page():
                yield event
