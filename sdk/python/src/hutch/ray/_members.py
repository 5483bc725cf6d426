"""Keeps one worker on each of Ray's nodes, as they come and go."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._server import START_TIMEOUT_S, STOP_TIMEOUT_S
from ..errors import UnavailableError
from ._worker import Worker

REVIEW_INTERVAL_S = 5

log = logging.getLogger("hutch.ray")


@dataclass(frozen=True, eq=False)
class Member:
    node: str
    actor: Any


def cause_of(error: Exception) -> Exception:
    """What a worker raised. Ray's wrapper, which has the remote traceback, becomes its cause."""
    if not isinstance(error, RayTaskError) or not isinstance(error.cause, Exception):
        return error
    error.cause.__cause__ = error
    return error.cause


class Members:
    def __init__(self, resource: str, env: Mapping[str, str], threads: int) -> None:
        self._resource, self._env, self._threads = resource, dict(env), threads
        self._starting: dict[Any, Member] = {}
        self._reviewed_at = -math.inf
        # A private server would stand in for theirs without its isolation, limits or policy.
        self._with_own_server: set[str] = set()
        self.ready: list[Member] = []

    def start_all(self) -> None:
        """Waits for the present nodes, and raises if any has no working Hutch."""
        self._start_missing()
        faults = self._admit(START_TIMEOUT_S)
        faults += [f"node {late.node}: it did not start" for late in self._starting.values()]
        if faults:
            raise UnavailableError("; ".join(faults))
        if not self.ready:
            raise UnavailableError(f"no node of the Ray cluster has the resource {self._resource}")

    def review(self) -> None:
        """Takes in new nodes, and those that lost their Hutch. It waits only if none is ready."""
        if not self.ready or time.monotonic() - self._reviewed_at > REVIEW_INTERVAL_S:
            self._start_missing()
        for fault in self._admit(0 if self.ready else START_TIMEOUT_S):
            log.warning("%s", fault)

    def drop(self, member: Member) -> None:
        if member in self.ready:
            self.ready.remove(member)
            log.warning("node %s was lost", member.node)

    def close(self) -> None:
        members = [*self.ready, *self._starting.values()]
        self.ready, self._starting = [], {}
        if members and ray.is_initialized():
            stopping = [member.actor.stop.remote() for member in members]
            ray.wait(stopping, num_returns=len(stopping), timeout=STOP_TIMEOUT_S)
            for member in members:
                ray.kill(member.actor)

    def _start_missing(self) -> None:
        self._reviewed_at = time.monotonic()
        wanted = [
            n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get(self._resource)
        ]
        for member in [member for member in self.ready if member.node not in wanted]:
            self.drop(member)
        present = {member.node for member in [*self.ready, *self._starting.values()]}
        for node in wanted:
            if node not in present:
                # It takes none of Ray's CPUs: it only waits, and the sandboxes are not Ray's.
                there = NodeAffinitySchedulingStrategy(node, soft=False)
                options = {"num_cpus": 0, "max_concurrency": 10_000, "scheduling_strategy": there}
                actor = ray.remote(**options)(Worker).remote(self._env)
                call = actor.start.remote(self._threads, node not in self._with_own_server)
                self._starting[call] = Member(node, actor)

    def _admit(self, timeout_s: float) -> list[str]:
        """Returns what went wrong with those that could not start."""
        starting, faults = list(self._starting), []
        if not starting:
            return []
        for call in ray.wait(starting, num_returns=len(starting), timeout=timeout_s)[0]:
            member = self._starting.pop(call)
            try:
                is_private = ray.get(call)
            except RayError as error:
                faults.append(f"node {member.node}: {cause_of(error)}")
            else:
                self.ready.append(member)
                if not is_private:
                    self._with_own_server.add(member.node)
        return faults
