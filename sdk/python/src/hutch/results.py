"""What the server answers. Each attribute has the name and meaning of the API's field."""

from __future__ import annotations

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ._json import read
from ._link import Link, Listener
from .errors import ExecutionError

if TYPE_CHECKING:
    from typing_extensions import Self

Status = Literal["ok", "error", "timeout", "memory_limit", "output_limit"]
MimeBundle = dict[str, Any]


@dataclass(frozen=True)
class Failure:
    type: str
    message: str
    traceback: str | None = None

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


@dataclass(frozen=True)
class Artifact:
    path: str
    mime_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class SkippedArtifact:
    path: str
    reason: str


@dataclass(frozen=True)
class RefusedHost:
    host: str
    port: int | None
    reason: str
    fix: str | None


@dataclass(frozen=True)
class Usage:
    wall_ms: float
    cpu_ms: float | None = None
    peak_memory_kb: int | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Whatever the guest does is an outcome, not an exception, until `check()` is called."""

    status: Status
    exit_code: int
    error: Failure | None
    usage: Usage = field(repr=False)
    refused_hosts: list[RefusedHost] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def check(self) -> Self:
        """Raises ExecutionError unless it succeeded."""
        if not self.ok:
            raise ExecutionError(self)
        return self


@dataclass(frozen=True, kw_only=True)
class ExecResult(Outcome):
    """Output that was streamed is not repeated here."""

    stdout: str = ""
    stderr: str = ""
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class RunResult(ExecResult):
    result: Any
    artifacts: list[Artifact]
    skipped_artifacts: list[SkippedArtifact]


@dataclass(frozen=True, kw_only=True)
class CellResult(ExecResult):
    result: Any
    displays: list[MimeBundle] = field(repr=False)
    execution_count: int | None
    state_lost: bool


@dataclass(frozen=True, kw_only=True)
class SessionResult(Outcome):
    """Output that was streamed is not repeated here."""

    output: str = ""
    output_bytes: bytes = field(repr=False)
    shell_ended: bool


@dataclass(frozen=True)
class Output:
    """A piece of output. A session's is merged, and its stream is "output"."""

    stream: str
    text: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class SandboxInfo:
    id: str
    state: Literal["running", "paused", "stopped", "starting", "stopping"]
    environment: str
    labels: dict[str, str]
    created_at: str
    expires_at: str | None


@dataclass(frozen=True)
class Snapshot:
    id: str
    name: str | None


@dataclass(frozen=True)
class PortLink:
    url: str
    browser_url: str
    token: str = field(repr=False)


@dataclass(frozen=True)
class FileEntry:
    path: str
    name: str
    type: Literal["file", "folder", "symlink", "other"]
    size: int
    mode: str
    modified_at: str
    target: str | None


OnOutput = Callable[[Output], object]
OnDisplay = Callable[[MimeBundle], object]


@dataclass(frozen=True)
class _Piece:
    text: str
    base64: str | None = None


def output_listener(
    link: Link, on_output: OnOutput | None, on_display: OnDisplay | None = None
) -> Listener | None:
    async def hear(name: str, data: Any) -> None:
        if on_output and name in ("stdout", "stderr", "output"):
            piece = read(_Piece, data)
            exact = base64.b64decode(piece.base64) if piece.base64 else piece.text.encode()
            await link.settle(on_output(Output(name, piece.text, exact)))
        elif on_display and name == "display":
            await link.settle(on_display(read(dict, data, "bundle")))

    return hear if on_output or on_display else None
