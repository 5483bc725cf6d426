"""The driver's side: a map gives each node a fixed number of items at a time."""

from __future__ import annotations

import functools
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import ray
from ray.exceptions import ActorUnschedulableError, ObjectLostError, RayActorError

from ..agents import Policy
from ..client import AsyncHutch
from ..errors import HutchError, UnavailableError
from ..results import RunResult
from ._jobs import AgentTask, Rollout, Run, run_agent, run_code, with_packed_project
from ._members import REVIEW_INTERVAL_S, Member, Members, cause_of
from ._worker import Job, NodeLostError

if TYPE_CHECKING:
    from typing_extensions import Self

A = TypeVar("A")
T = TypeVar("T")

# An ordered map holds finished items while an earlier one runs: so many for each place.
LOOKAHEAD = 4


@dataclass(frozen=True)
class Item(Generic[T]):
    """What became of the input at `index`. A guest's failure is a value, as it is for one run."""

    index: int
    node: str | None
    value: T | None = None
    error: Exception | None = None

    def get(self) -> T:
        """Returns the value, or raises the error."""
        if self.error is not None:
            raise self.error
        return cast(T, self.value)


@dataclass
class _Attempt:
    index: int
    input: Any
    retries_left: int


class _Map:
    def __init__(self, members: Members, per_node: int, job: Job) -> None:
        self._members, self._per_node = members, per_node
        self._job = ray.put(job)
        self._running: dict[Any, tuple[Member, _Attempt]] = {}
        self._load: Counter[Member] = Counter()
        self.to_repeat: deque[_Attempt] = deque()
        self.finished: dict[int, Item[Any]] = {}

    @property
    def is_under_way(self) -> bool:
        return bool(self._running or self.to_repeat)

    def free_member(self) -> Member | None:
        member = min(self._members.ready, key=self._load.__getitem__, default=None)
        return member if member and self._load[member] < self._per_node else None

    def send(self, member: Member, attempt: _Attempt, prepare: Callable[[Any], Any]) -> None:
        try:
            call = member.actor.do.remote(self._job, prepare(attempt.input))
        except Exception as error:
            self.finished[attempt.index] = Item(attempt.index, None, error=error)
        else:
            self._running[call] = member, attempt
            self._load[member] += 1

    def collect(self, timeout_s: float) -> None:
        """Waits for one item to end, and takes all that have."""
        calls = list(self._running)
        if calls and ray.wait(calls, timeout=timeout_s)[0]:
            for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
                self._settle(call)

    def cancel(self) -> None:
        if ray.is_initialized():
            for call in self._running:
                ray.cancel(call)

    def _settle(self, call: Any) -> None:
        member, attempt = self._running.pop(call)
        self._load[member] -= 1
        if not self._load[member]:
            del self._load[member]  # or a lost one's actor would last as long as the map
        value = error = None
        try:
            value = ray.get(call)
        except Exception as raised:
            error = cause_of(raised)
        if isinstance(error, (RayActorError, ActorUnschedulableError, ObjectLostError)):
            error, error.__cause__ = NodeLostError(f"the node {member.node} was lost"), error
        if isinstance(error, NodeLostError):
            self._members.drop(member)
            if attempt.retries_left > 0:
                attempt.retries_left -= 1
                self.to_repeat.append(attempt)
                return
        self.finished[attempt.index] = Item(attempt.index, member.node, value, error)


class Cluster:
    """One Hutch on each node of the Ray cluster that this program has joined. For one thread."""

    def __init__(
        self, *, per_node: int = 16, resource: str = "CPU", env: Mapping[str, str] | None = None
    ) -> None:
        """Uses the nodes that offer `resource`, each for `per_node` items of a map at a time.

        Each finds its server as `Hutch()` would there, with the variables in `env` besides.
        """
        if per_node < 1:
            raise ValueError("per_node must be 1 or more")
        if not ray.is_initialized():
            raise HutchError("this program has joined no Ray cluster; call ray.init() first")
        self._per_node = per_node
        self._closed = False
        self._members = Members(resource, env or {}, threads=per_node + 4)
        try:
            self._members.start_all()
        except BaseException:
            self.close()
            raise

    @property
    def nodes(self) -> list[str]:
        """Ray's ids of the nodes that take work, as last seen."""
        return [member.node for member in self._members.ready]

    def map_runs(
        self, runs: Iterable[Run], *, ordered: bool = True, retries: int = 0
    ) -> Generator[Item[RunResult], None, None]:
        """Each in a fresh sandbox. See `map`."""
        return self.map(run_code, runs, ordered=ordered, retries=retries)

    def map_agents(
        self,
        tasks: Iterable[AgentTask],
        policy: Policy | None = None,
        *,
        ordered: bool = True,
        retries: int = 0,
    ) -> Generator[Item[Rollout], None, None]:
        """Each to its end. A `policy` answers the model calls, on the task's node. See `map`."""
        job = functools.partial(run_agent, policy=policy)
        return self._map(job, tasks, ordered, retries, with_packed_project)

    def map(
        self,
        function: Callable[[AsyncHutch, A], Awaitable[T]],
        inputs: Iterable[A],
        *,
        ordered: bool = True,
        retries: int = 0,
    ) -> Generator[Item[T], None, None]:
        """Awaits `function(hutch, input)` on some node, for each input.

        Inputs are read only as places come free. Unless `ordered`, items come as they end. One
        whose node is lost is begun again elsewhere, up to `retries` times. Closing the generator
        cancels what is under way.
        """
        return self._map(function, inputs, ordered, retries, lambda input: input)

    def close(self) -> None:
        """Stops the private servers."""
        self._closed = True
        self._members.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _map(
        self,
        job: Job,
        inputs: Iterable[Any],
        ordered: bool,
        retries: int,
        prepare: Callable[[Any], Any],
    ) -> Generator[Item[Any], None, None]:
        work = _Map(self._members, self._per_node, job)
        unread = (_Attempt(index, input, retries) for index, input in enumerate(inputs))
        taken = yielded = 0
        has_more = True
        try:
            while has_more or work.is_under_way:
                self._review()
                window = LOOKAHEAD * self._per_node * len(self._members.ready)
                while member := work.free_member():
                    if work.to_repeat:
                        work.send(member, work.to_repeat.popleft(), prepare)
                    elif taken - yielded >= window:
                        break
                    elif attempt := next(unread, None):
                        taken += 1
                        work.send(member, attempt, prepare)
                    else:
                        has_more = False
                        break
                work.collect(REVIEW_INTERVAL_S)
                while work.finished and (not ordered or yielded in work.finished):
                    yield work.finished.pop(yielded if ordered else next(iter(work.finished)))
                    yielded += 1
        finally:
            work.cancel()

    def _review(self) -> None:
        if self._closed:
            raise HutchError("the cluster is closed")
        self._members.review()
        if not self._members.ready:
            raise UnavailableError("no node of the Ray cluster has a working Hutch any more")
