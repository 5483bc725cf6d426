"""Between type hints and JSON: for the server's replies, and for the features of a plan."""

from __future__ import annotations

import base64
import dataclasses
import enum
import functools
import json
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from .errors import UnavailableError

T = TypeVar("T")

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_UNIONS = (Union, types.UnionType)
_ARRAYS = (list, Sequence)
_OBJECTS = (dict, Mapping)

_hints = functools.cache(typing.get_type_hints)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def encode(value: Any) -> bytes:
    return json.dumps(value, default=_plain, allow_nan=False, separators=(",", ":")).encode()


def to_bytes(content: str | bytes) -> bytes:
    """By way of a view, since bytes(5) is five zeros."""
    return content.encode() if isinstance(content, str) else bytes(memoryview(content))


def to_base64(content: str | bytes) -> str:
    return base64.b64encode(to_bytes(content)).decode()


def _is_typed_dict(hint: Any) -> bool:
    """typing.is_typeddict does not know the TypedDict of typing_extensions."""
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__optional_keys__")


def _is_optional_key(kind: Any, name: str, hint: Any) -> bool:
    """A class cannot see NotRequired in annotations that are still text."""
    if get_origin(hint) is typing.Annotated:
        hint = get_args(hint)[0]
    marker = str(get_origin(hint)).rpartition(".")[2]
    return marker == "NotRequired" or (marker != "Required" and name in kind.__optional_keys__)


def convert(hint: Any, value: Any) -> Any:
    """Builds the dataclasses, enums and pydantic models that the hint names."""
    origin, parts = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin is typing.Annotated:
        return convert(parts[0], value)
    if origin in _UNIONS:
        choices = [part for part in parts if part is not type(None)]
        return convert(choices[0], value) if len(choices) == 1 else value
    if origin in _ARRAYS and parts:
        return [convert(parts[0], item) for item in value]
    if origin in _OBJECTS and parts:
        return {name: convert(parts[1], item) for name, item in value.items()}
    if origin or not isinstance(hint, type):
        return value
    if dataclasses.is_dataclass(hint):
        return hint(**dict(_members(hint, value)))
    if _is_typed_dict(hint):
        return {name: convert(_hints(hint).get(name), item) for name, item in value.items()}
    if hasattr(hint, "model_validate"):
        return hint.model_validate(value)
    return hint(value) if issubclass(hint, enum.Enum) else value


def _members(kind: Any, source: dict[str, Any]) -> typing.Iterator[tuple[str, Any]]:
    hints = _hints(kind)
    for field in dataclasses.fields(kind):
        name = field.name
        if hints[name] is bytes:
            text = name.removesuffix("_bytes")
            exact = source.get(f"{text}_base64")
            yield name, base64.b64decode(exact) if exact else source.get(text, "").encode()
        elif name in source and field.init:
            yield name, convert(hints[name], source[name])


def read(kind: type[T], reply: Any, member: str | None = None) -> T:
    """A reply of the server's, or one member of it."""
    try:
        value: T = convert(kind, reply[member] if member else reply)
    except (TypeError, ValueError, AttributeError, KeyError) as error:
        raise UnavailableError(f"the server's reply is not as expected: {error}") from error
    if value is None:
        raise UnavailableError("the server's reply is empty")
    return value


class SchemaWriter:
    """Writes the JSON Schema of one hint or signature. Annotated[T, "text"] describes a value."""

    def __init__(self) -> None:
        self._definitions: dict[str, Any] = {}
        self._enclosing: list[type] = []

    def finish(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def of_members(self, hints: Mapping[str, Any], optional: set[str]) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: self.of(hint) for name, hint in hints.items()},
            "required": [name for name in hints if name not in optional],
            "additionalProperties": False,
        }

    def of(self, hint: Any) -> dict[str, Any]:
        origin, parts = get_origin(hint), get_args(hint)
        if origin is typing.Annotated:
            texts = [{"description": part} for part in parts[1:] if isinstance(part, str)]
            return {**self.of(parts[0]), **(texts[0] if texts else {})}
        if str(origin).endswith(("Required", ".NotRequired")):
            return self.of(parts[0])
        if hint is Any or hint is object:
            return {}
        if hint in _SCALARS:
            return {"type": _SCALARS[hint]}
        if origin is Literal:
            return {"enum": list(parts)}
        if origin in _UNIONS:
            return {"anyOf": [self.of(part) for part in parts]}
        if (origin or hint) in _ARRAYS:
            return {"type": "array", "items": self.of(parts[0] if parts else Any)}
        if (origin or hint) in _OBJECTS:
            return {"type": "object", "additionalProperties": self.of(parts[1] if parts else Any)}
        return self._of_class(hint)

    def _of_class(self, kind: Any) -> dict[str, Any]:
        if isinstance(kind, enum.EnumMeta):
            return {"enum": list(map(_plain, kind.__members__.values()))}
        if hasattr(kind, "model_json_schema"):
            schema: dict[str, Any] = kind.model_json_schema()
            self._definitions.update(schema.pop("$defs", {}))
            return schema
        if kind in self._enclosing:
            return {"type": "object"}
        hints = typing.get_type_hints(kind, include_extras=True) if isinstance(kind, type) else {}
        if dataclasses.is_dataclass(kind):
            missing = dataclasses.MISSING
            fields = dataclasses.fields(kind)
            names = [field.name for field in fields]
            optional = {f.name for f in fields if (f.default, f.default_factory) != (missing,) * 2}
        elif _is_typed_dict(kind):
            names = list(hints)
            optional = {name for name in names if _is_optional_key(kind, name, hints[name])}
        else:
            raise TypeError(f"{kind!r} has no JSON Schema; give one as a dict instead")
        self._enclosing.append(kind)
        schema = self.of_members({name: hints[name] for name in names}, optional)
        self._enclosing.pop()
        return schema
