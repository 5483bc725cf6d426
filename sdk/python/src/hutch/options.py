"""The keyword arguments of requests. Each has the name and meaning of the API's field."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

Language = Literal["python", "javascript", "bash"]
Isolation = Literal["native", "gvisor", "wasm"]
Network = Literal["off", "public"] | list[str]


class Limits(TypedDict, total=False):
    timeout_s: float
    cpu_s: float
    memory_mb: int
    processes: int
    disk_mb: int
    open_files: int
    output_kb: int


class GuestOptions(TypedDict, total=False):
    files: Mapping[str, str | bytes]
    env: Mapping[str, str]
    environment: str
    isolation: Isolation
    network: Network
    limits: Limits


class RunOptions(GuestOptions, total=False):
    arguments: Mapping[str, Any]
    outputs: Mapping[str, str]
    stdin: str | bytes


class Lifetime(TypedDict, total=False):
    ttl_s: float
    idle_s: float
    on_expiry: Literal["delete", "pause", "stop"]


class Mount(TypedDict, total=False):
    name: str
    path: str
    writable: bool


class SandboxOptions(GuestOptions, Lifetime, total=False):
    labels: Mapping[str, str]
    mounts: Sequence[Mount]
    snapshot: str


class CommandOptions(TypedDict, total=False):
    timeout_s: float
    output_kb: int


class ExecOptions(CommandOptions, total=False):
    cwd: str
    env: Mapping[str, str]
    user: str
    stdin: str | bytes


class StartOptions(ExecOptions, total=False):
    keep_stdin: bool
    tag: str


class CellOptions(CommandOptions, total=False):
    env: Mapping[str, str]


class ModelServiceOptions(TypedDict, total=False):
    mode: Literal["proxy", "controller", "replay"]
    name: str
    url: str
    key: str
    replay: str | Sequence[Mapping[str, Any]]
    port: int
    batch: str
    task: str
    sample: int
    max_calls: int
    max_tokens: int
    controller_timeout_s: float


class AgentOptions(SandboxOptions, total=False):
    recipe: str
    source: str
    image: str
    model: ModelServiceOptions
    sandbox: str
    keep_sandbox: bool
    project_path: str
    base_commit: str
    setup: str
    score: str
    timeout_s: float
    score_timeout_s: float
    batch: str
    task_id: str
    sample: int
    resume: bool
