"""What the two ready-made maps do on a node."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import json
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..agents import AgentResult, Policy, Project, pack
from ..client import AsyncHutch
from ..controller import Answer, ModelEvent
from ..errors import HutchError
from ..options import AgentOptions, Language, RunOptions
from ..results import RunResult


class _Code(TypedDict):
    code: str


class Run(_Code, RunOptions, total=False):
    """The arguments of `Hutch.run`."""

    language: Language


class _Assignment(TypedDict):
    agent: str
    task: str


class AgentTask(_Assignment, AgentOptions, total=False):
    """The arguments of `Hutch.start_agent`."""

    project: Project


@dataclass(frozen=True)
class Rollout:
    run: AgentResult
    trajectory: list[dict[str, Any]] = field(repr=False)
    """Its model calls, as a recording has them."""


async def run_code(hutch: AsyncHutch, run: Run) -> RunResult:
    return await hutch.run(**run)


def with_packed_project(task: AgentTask) -> AgentTask:
    """The folder is on the driver's machine."""
    return {**task, "project": pack(task["project"])} if task.get("project") else task


def _off_loop(policy: Policy) -> Policy:
    """A plain function would otherwise hold up every other task of its node."""

    async def answer(call: ModelEvent) -> Answer:
        returned = await asyncio.to_thread(policy, call)
        return await returned if inspect.isawaitable(returned) else returned

    return answer


async def run_agent(hutch: AsyncHutch, task: AgentTask, policy: Policy | None) -> Rollout:
    if policy:
        task = {**task, "model": {"mode": "controller", **task.get("model", {})}}
    run = await hutch.start_agent(**task)
    try:
        result = await (run.control(_off_loop(policy)) if policy else run.wait())
    except BaseException:
        # Unlike a run, an agent goes on after a hang-up.
        with contextlib.suppress(HutchError):
            await run.cancel()
        raise
    calls = (await run.trajectory()).splitlines() if result.model_calls else []
    return Rollout(result, [json.loads(call) for call in calls])
