"""Plans: a model turns a prompt into calls of features, and the server executes them."""

from __future__ import annotations

import contextlib
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from ._json import SchemaWriter, convert, read
from ._link import fields, segment
from ._modes import AwaitingScope, BlockingScope, operation
from .client import AsyncHutch, Hutch, _Hutch
from .errors import ConflictError, InvalidRequestError, PlanError, UnavailableError
from .options import GuestOptions
from .results import Artifact, Failure, OnOutput, output_listener

if TYPE_CHECKING:
    from typing_extensions import Unpack

Schema = Any
"""A JSON Schema as a dict, or a type: a dataclass, TypedDict, pydantic model, list[int]..."""


@dataclass(frozen=True)
class Model:
    """An OpenAI-compatible model. With no `url`, it is another model at the server's URL."""

    name: str | None = None
    url: str | None = None
    key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Repair:
    """An attempt that failed, and that the model then corrected."""

    code: str
    error: Failure


@dataclass(frozen=True)
class Step:
    id: int
    thought: str | None
    function_name: str
    status: Literal["pending", "running", "ok", "error", "skipped"]
    args: dict[str, Any]
    result: Any
    error: Failure | None
    code: str | None
    stdout: str
    stderr: str
    artifacts: list[Artifact]
    repairs: list[Repair]


@dataclass(frozen=True)
class Plan:
    id: str
    status: Literal["ok", "error", "timeout", "cancelled"]
    result: Any
    error: Failure | None
    steps: list[Step]


OnStep = Callable[[Step], object]


def _schema(schema: Schema) -> Any:
    if schema is None or isinstance(schema, Mapping):
        return schema
    writer = SchemaWriter()
    return writer.finish(writer.of(schema))


class Feature:
    """Something that a plan may call."""

    def __init__(self, options: Mapping[str, Any], **more: Any) -> None:
        self._fields = fields(options, **more)


class CodeInterpreter(Feature):
    """Runs the model's Python, each step in a fresh sandbox. The network is off unless given."""

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[GuestOptions],
    ) -> None:
        super().__init__(options, type="code_interpreter", name=name, description=description)


class SynthesizedFunction(Feature):
    """A function that the model plays. Its reply is checked against `return_type`."""

    def __init__(
        self, name: str, description: str, *, args: Schema = None, return_type: Schema = None
    ) -> None:
        schemas = {"args": _schema(args), "return_type": _schema(return_type)}
        super().__init__(schemas, type="synthesized", name=name, description=description)


class InvokeFunction(Feature):
    """A function of yours, which gets keyword arguments.

    What is not given comes from its name, docstring and type hints.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        description: str | None = None,
        *,
        args: Schema = None,
        return_type: Schema = None,
    ) -> None:
        self._function = function
        self._name = name = name or function.__name__
        self._hints = (
            typing.get_type_hints(function, include_extras=True)
            if inspect.isroutine(function)
            else {}
        )
        schemas = {
            "args": self._schema_of_signature() if args is None else _schema(args),
            "return_type": _schema(
                self._hints.get("return") if return_type is None else return_type
            ),
        }
        description = description or inspect.getdoc(function) or name
        super().__init__(schemas, type="invoke", name=name, description=description)

    def _schema_of_signature(self) -> dict[str, Any]:
        parameters = inspect.signature(self._function).parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        hints = {p.name: self._hints.get(p.name, Any) for p in named}
        optional = {p.name for p in named if p.default is not p.empty}
        writer = SchemaWriter()
        return writer.finish(writer.of_members(hints, optional))

    def _call(self, args: dict[str, Any]) -> Any:
        converted = {name: convert(self._hints.get(name), value) for name, value in args.items()}
        return self._function(**converted)


@dataclass(frozen=True)
class _Invocation:
    plan: str
    step: int
    function_name: str
    args: dict[str, Any]


H = TypeVar("H", bound=_Hutch[Any, Any])


class _PlanAgent(Generic[H]):
    _client: type[H]

    def __init__(
        self,
        model: Model | None = None,
        features: Sequence[Feature] = (),
        *,
        planning_model: Model | None = None,
        retries: int | None = None,
        timeout_s: float | None = None,
        client: H | None = None,
    ) -> None:
        """By default: the server's model, one code interpreter, and a client of its own."""
        self._link = (client or self._client())._link
        self._owns_link = client is None
        self._functions = {f._name: f for f in features if isinstance(f, InvokeFunction)}
        self._fields = {
            "model": model,
            "planning_model": planning_model,
            "features": [feature._fields for feature in features],
            "retries": retries,
            "timeout_s": timeout_s,
        }

    @operation
    async def execute_plan(
        self, prompt: str, *, on_step: OnStep | None = None, on_output: OnOutput | None = None
    ) -> Any:
        """Returns the last step's result, or raises PlanError."""
        plan, cause = await self._follow(prompt, on_step, on_output)
        if plan.status != "ok":
            raise PlanError(plan) from cause
        return plan.result

    @operation
    async def run_plan(
        self, prompt: str, *, on_step: OnStep | None = None, on_output: OnOutput | None = None
    ) -> Plan:
        """Returns the whole plan with its steps, however it ended."""
        plan, _ = await self._follow(prompt, on_step, on_output)
        return plan

    async def _follow(
        self, prompt: str, on_step: OnStep | None, on_output: OnOutput | None
    ) -> tuple[Plan, Exception | None]:
        hear_output = output_listener(self._link, on_output)
        cause = None

        async def hear(name: str, data: Any) -> None:
            nonlocal cause
            if name == "invoke":
                cause = await self._invoke(read(_Invocation, data))
            elif name == "step" and on_step:
                await self._link.settle(on_step(read(Step, data)))
            elif hear_output:
                await hear_output(name, data)

        reply = await self._link.call(
            "POST", "/v1/plans", fields(self._fields, prompt=prompt), hear
        )
        return read(Plan, reply), cause

    async def _invoke(self, call: _Invocation) -> Exception | None:
        """Returns what the function raised."""
        function = self._functions.get(call.function_name)
        if not function:
            raise UnavailableError(f"the server called an unknown function, {call.function_name}")
        try:
            returned = await self._link.off_loop(lambda: function._call(call.args))
            result = await self._link.settle(returned)
        except Exception as error:
            return await self._fail(call, error)
        try:
            await self._answer(call, {"result": result})
        except (TypeError, ValueError, InvalidRequestError) as error:
            return await self._fail(call, error)
        return None

    async def _fail(self, call: _Invocation, error: Exception) -> Exception:
        await self._answer(call, {"error": f"{type(error).__name__}: {error}"})
        return error

    async def _answer(self, call: _Invocation, answer: dict[str, Any]) -> None:
        path = f"/v1/plans/{segment(call.plan)}/steps/{call.step}/answer"
        # If the plan has ended meanwhile, its result says why.
        with contextlib.suppress(ConflictError):
            await self._link.call("POST", path, answer)

    async def _close(self) -> None:
        if self._owns_link:
            await self._link.close()


class PlanAgent(_PlanAgent[Hutch], BlockingScope):
    """Answers prompts with a model and some features."""

    _client = Hutch


class AsyncPlanAgent(_PlanAgent[AsyncHutch], AwaitingScope):
    """Answers prompts with a model and some features. A plain function runs on a thread."""

    _client = AsyncHutch
