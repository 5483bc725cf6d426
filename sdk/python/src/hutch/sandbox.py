"""Long-lived sandboxes, and their processes, sessions, contexts and files."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from ._json import read, to_bytes
from ._link import Handle, Link, fields, query, segment
from ._modes import Awaiting, AwaitingScope, Blocking, BlockingScope, operation
from .errors import NotFoundError
from .options import (
    CellOptions,
    CommandOptions,
    ExecOptions,
    Lifetime,
    ModelServiceOptions,
    StartOptions,
)
from .results import (
    CellResult,
    ExecResult,
    FileEntry,
    OnDisplay,
    OnOutput,
    PortLink,
    SandboxInfo,
    SessionResult,
    Snapshot,
    output_listener,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Files(Handle):
    """Relative paths start from the sandbox's folder, which is usually /workspace."""

    @operation
    async def read(self, path: str) -> bytes:
        return await self._link.download(self._path + query(path=path))

    @operation
    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (await self._link.download(self._path + query(path=path))).decode(encoding)

    @operation
    async def write(self, path: str, content: str | bytes, *, mode: int | None = None) -> FileEntry:
        """Makes missing folders. A write that fails leaves the old file whole."""
        target = self._path + query(path=path, mode=None if mode is None else f"{mode:o}")
        return read(FileEntry, await self._link.call("PUT", target, to_bytes(content)))

    @operation
    async def stat(self, path: str) -> FileEntry:
        return read(FileEntry, await self._link.call("GET", f"{self._path}/stat{query(path=path)}"))

    @operation
    async def mkdir(self, path: str) -> FileEntry:
        target = f"{self._path}/mkdir{query(path=path)}"
        return read(FileEntry, await self._link.call("POST", target))

    @operation
    async def move(self, path: str, to: str) -> FileEntry:
        target = f"{self._path}/move{query(path=path, to=to)}"
        return read(FileEntry, await self._link.call("POST", target))

    @operation
    async def remove(self, path: str, *, recursive: bool = False) -> None:
        await self._link.call("DELETE", self._path + query(path=path, recursive=recursive))

    @operation
    async def list(self, path: str = ".", *, depth: int = 1) -> list[FileEntry]:
        reply = await self._link.call("GET", f"{self._path}/list{query(path=path, depth=depth)}")
        return read(list[FileEntry], reply, "entries")


class _Interpreter(Handle):
    @operation
    async def interrupt(self) -> None:
        """Stops what is running, and keeps the state."""
        await self._link.call("POST", f"{self._path}/interrupt")

    @operation
    async def delete(self) -> None:
        await self._link.call("DELETE", self._path)


class _Session(_Interpreter):
    @operation
    async def run(
        self, command: str, *, on_output: OnOutput | None = None, **options: Unpack[CommandOptions]
    ) -> SessionResult:
        body, listener = fields(options, command=command), output_listener(self._link, on_output)
        reply = await self._link.call("POST", f"{self._path}/run", body, listener)
        return read(SessionResult, reply)


class _Context(_Interpreter):
    def __init__(self, link: Link, path: str, language: str | None) -> None:
        super().__init__(link, path)
        self._language = language

    @operation
    async def run(
        self,
        code: str,
        *,
        on_output: OnOutput | None = None,
        on_display: OnDisplay | None = None,
        **options: Unpack[CellOptions],
    ) -> CellResult:
        """Runs a cell. Its `result` is the last expression."""
        body = fields(options, code=code, language=self._language)
        listener = output_listener(self._link, on_output, on_display)
        return read(CellResult, await self._link.call("POST", f"{self._path}/run", body, listener))

    @operation
    async def restart(self) -> None:
        """Forgets every variable."""
        await self._link.call("POST", f"{self._path}/restart")


class _Process(Handle):
    def __init__(self, link: Link, sandbox_path: str, pid: int) -> None:
        super().__init__(link, f"{sandbox_path}/processes/{pid}")
        self.pid = pid

    @operation
    async def wait(self, *, on_output: OnOutput | None = None) -> ExecResult:
        listener = output_listener(self._link, on_output)
        reply = await self._link.call("GET", f"{self._path}/output", None, listener)
        return read(ExecResult, reply)

    @operation
    async def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Sends input to a process that was started with `keep_stdin`."""
        await self._link.call("POST", f"{self._path}/stdin{query(close=close)}", to_bytes(data))

    @operation
    async def signal(self, signal: str | int = "SIGTERM") -> None:
        await self._link.call("POST", f"{self._path}/signal", {"signal": signal})


class Files(_Files, Blocking):
    """A sandbox's files."""


class AsyncFiles(_Files, Awaiting):
    """A sandbox's files."""


class Session(_Session, Blocking):
    """A bash that keeps its folder, variables and jobs between commands."""


class AsyncSession(_Session, Awaiting):
    """A bash that keeps its folder, variables and jobs between commands."""


class Context(_Context, Blocking):
    """An interpreter that keeps its variables between cells."""


class AsyncContext(_Context, Awaiting):
    """An interpreter that keeps its variables between cells."""


class Process(_Process, Blocking):
    """A program in the background."""


class AsyncProcess(_Process, Awaiting):
    """A program in the background."""


F = TypeVar("F", bound=_Files)
S = TypeVar("S", bound=_Session)
C = TypeVar("C", bound=_Context)
P = TypeVar("P", bound=_Process)


class _Sandbox(Handle, Generic[F, S, C, P]):
    _parts: tuple[type[F], type[S], type[C], type[P]]

    def __init__(self, link: Link, id: str, owned: bool) -> None:
        super().__init__(link, f"/v1/sandboxes/{segment(id)}")
        files, self._session, self._context, self._process = self._parts
        self._owned = owned
        self.id = id
        self.files = files(link, f"{self._path}/files")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def session(self, name: str = "main") -> S:
        """The session of that name. Its first command creates it."""
        return self._session(self._link, f"{self._path}/sessions/{segment(name)}")

    def context(
        self, name: str = "main", *, language: Literal["python", "javascript"] | None = None
    ) -> C:
        """The context of that name. Its first cell creates it, for Python by default."""
        return self._context(self._link, f"{self._path}/contexts/{segment(name)}", language)

    @operation
    async def exec(
        self,
        command: Sequence[str],
        *,
        on_output: OnOutput | None = None,
        **options: Unpack[ExecOptions],
    ) -> ExecResult:
        """Runs a program with its arguments, and no shell."""
        body, listener = fields(options, command=command), output_listener(self._link, on_output)
        return read(ExecResult, await self._link.call("POST", f"{self._path}/exec", body, listener))

    @operation
    async def start(self, command: Sequence[str], **options: Unpack[StartOptions]) -> P:
        """Starts a program in the background."""
        body = fields(options, command=command, background=True)
        reply = await self._link.call("POST", f"{self._path}/exec", body)
        return self._process(self._link, self._path, read(int, reply, "pid"))

    @operation
    async def info(self) -> SandboxInfo:
        return read(SandboxInfo, await self._link.call("GET", self._path))

    @operation
    async def extend(self, **lifetime: Unpack[Lifetime]) -> SandboxInfo:
        """Starts its time to live again."""
        return await self._change("extend", lifetime)

    @operation
    async def pause(self) -> SandboxInfo:
        return await self._change("pause")

    @operation
    async def resume(self) -> SandboxInfo:
        """Continues it if it is paused, and starts it if it is stopped."""
        return await self._change("resume")

    @operation
    async def stop(self) -> SandboxInfo:
        """Ends its processes, and keeps its files."""
        return await self._change("stop")

    @operation
    async def snapshot(self, name: str | None = None) -> Snapshot:
        reply = await self._link.call("POST", f"{self._path}/snapshots", {"name": name})
        return read(Snapshot, reply)

    @operation
    async def port(self, port: int) -> PortLink:
        """The address of a server that listens in the sandbox."""
        return read(PortLink, await self._link.call("GET", f"{self._path}/ports/{port:d}"))

    @operation
    async def start_model_service(self, **options: Unpack[ModelServiceOptions]) -> str:
        """Returns the OpenAI-compatible URL that programs in the sandbox can call."""
        reply = await self._link.call("POST", f"{self._path}/model-service", fields(options))
        return read(str, reply, "url")

    @operation
    async def stop_model_service(self) -> None:
        await self._link.call("DELETE", f"{self._path}/model-service")

    @operation
    async def delete(self) -> None:
        await self._link.call("DELETE", self._path)
        self._owned = False

    async def _change(self, action: str, body: object = None) -> SandboxInfo:
        return read(SandboxInfo, await self._link.call("POST", f"{self._path}/{action}", body))

    async def _close(self) -> None:
        if self._owned:
            with contextlib.suppress(NotFoundError):
                await self._link.call("DELETE", self._path)
            self._owned = False


class Sandbox(_Sandbox[Files, Session, Context, Process], BlockingScope):
    """Closing deletes it, if it came from `create_sandbox`."""

    _parts = Files, Session, Context, Process


class AsyncSandbox(_Sandbox[AsyncFiles, AsyncSession, AsyncContext, AsyncProcess], AwaitingScope):
    """Closing deletes it, if it came from `create_sandbox`."""

    _parts = AsyncFiles, AsyncSession, AsyncContext, AsyncProcess
