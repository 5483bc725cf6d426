"""Turns main's value into JSON."""

from __future__ import annotations

from json.encoder import encode_basestring
from math import isfinite

from hutch_channel import with_any_digits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable

MAX_DEPTH = 128


class UnserializableError(Exception):
    """Gathers the value's path on the way up, so that success pays nothing for it."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path = ""

    def __str__(self) -> str:
        return f"result{self.path} {self.args[0]}"


class Number(str):
    """Digits that go into the JSON as they are."""


def encode(value: object) -> str:
    return _encode(value, [])


def _encode(value: Any, ancestors: list[int]) -> str:
    scalar = SCALARS.get(type(value))
    if scalar:
        return scalar(value)
    identity = id(value)
    value = _simplify(value)
    if type(value) in SCALARS:
        return _encode(value, ancestors)
    if identity in ancestors:
        raise UnserializableError("is a cycle: it contains itself")
    if len(ancestors) >= MAX_DEPTH:
        raise UnserializableError(f"is nested more than {MAX_DEPTH} levels deep")

    ancestors.append(identity)
    is_object = type(value) is dict
    parts = []
    for key, item in value.items() if is_object else enumerate(value):
        prefix = f"{_encode_key(key)}:" if is_object else ""
        try:
            parts.append(prefix + _encode(item, ancestors))
        except UnserializableError as error:
            step = _encode_key(key) if isinstance(key, str) else repr(key)
            error.path = f"[{step}]{error.path}"
            raise
    ancestors.pop()
    return f"{{{','.join(parts)}}}" if is_object else f"[{','.join(parts)}]"


def _encode_key(key: object) -> str:
    if type(key) is str:
        return encode_basestring(key)
    try:
        simple = _simplify(key)
        text = SCALARS[type(simple)](simple)
    except (UnserializableError, KeyError):
        raise UnserializableError(f"has a key of type {type(key).__name__}") from None
    if type(simple) is float and not isfinite(simple):
        text = repr(simple).replace("inf", "Infinity").replace("nan", "NaN")
    return text if text.startswith('"') else f'"{text}"'


def _simplify(value: Any) -> Any:
    """Returns a scalar, list or dict. What it contains may still need simplifying."""
    while (kind := type(value)) not in SCALARS and kind is not list and kind is not dict:
        value = _find_converter(kind)(value)
    return value


def _find_converter(kind: type) -> Callable[[Any], object]:
    if hasattr(kind, "__dataclass_fields__") and not hasattr(kind, "__members__"):
        return _dataclass
    for base in kind.__mro__:
        converter = CONVERTERS.get(f"{str(base.__module__).partition('.')[0]}.{base.__name__}")
        if converter:
            return converter
    raise UnserializableError(f"has type {kind.__name__}, which JSON cannot hold")


def _dataclass(value: Any) -> object:
    from dataclasses import fields

    return {field.name: getattr(value, field.name) for field in fields(value)}


def _set(value: Iterable[Any]) -> object:
    try:
        return sorted(value)
    except TypeError:
        return list(value)


def _numpy_array(array: Any) -> object:
    if array.dtype.kind not in "mM":
        return array.tolist()
    # tolist would turn nanosecond times into bare integers.
    return list(array) if array.ndim else array[()]


def _numpy_duration(value: Any) -> object:
    return float(value.astype("timedelta64[us]") / type(value)(1, "s"))


def _column_name(label: object) -> object:
    if isinstance(label, tuple):
        return ".".join(str(level) for level in label if level != "")
    return label


def _data_frame(frame: Any) -> object:
    names = [_column_name(label) for label in frame.columns]
    if len(set(names)) < len(names):
        raise UnserializableError("is a DataFrame with two columns of the same name")
    columns = [column.tolist() for _, column in frame.items()]
    index = frame.index
    # Unnamed integers are only row numbers, even after sorting or filtering.
    if index.name is not None or index.dtype.kind not in "iu":
        for level, name in reversed(list(enumerate(index.names))):
            if name is None:
                name = "index" if index.nlevels == 1 else f"level_{level}"
            if name not in names:
                names.insert(0, name)
                columns.insert(0, index.get_level_values(level).tolist())
    return [dict(zip(names, row)) for row in zip(*columns)]


def _series(series: Any) -> object:
    index = series.index
    if type(index).__name__ == "RangeIndex" and index.name is None:
        return series.tolist()
    if index.nlevels == 1 and index.is_unique:
        return dict(zip(index.tolist(), series.tolist()))
    return series.to_frame("value" if series.name in (None, *index.names) else series.name)


SCALARS: dict[type, Callable[[Any], str]] = {
    type(None): lambda _: "null",
    bool: lambda value: "true" if value else "false",
    int: lambda value: with_any_digits(repr, value),
    float: lambda value: repr(value) if isfinite(value) else "null",
    str: encode_basestring,
    Number: str,
}

# Keyed by package and class name, so that no module is imported for the sake of isinstance.
CONVERTERS: dict[str, Callable[[Any], object]] = {
    "builtins.dict": lambda value: dict(value.items()),
    "builtins.float": float.__float__,
    "builtins.frozenset": _set,
    "builtins.int": int.__int__,
    "builtins.list": list,
    "builtins.set": _set,
    "builtins.str": str.__str__,
    "builtins.tuple": list,
    "collections.deque": list,
    "datetime.date": lambda value: value.isoformat(),
    "datetime.time": lambda value: value.isoformat(),
    "datetime.timedelta": lambda value: value.total_seconds(),
    "decimal.Decimal": lambda value: Number(value) if value.is_finite() else None,
    "enum.Enum": lambda value: value.value,
    "numpy.MaskedArray": lambda value: value.tolist(),
    "numpy.bool": bool,
    "numpy.bool_": bool,
    "numpy.datetime64": lambda value: None if str(value) == "NaT" else str(value),
    "numpy.floating": float,
    "numpy.integer": int,
    "numpy.ndarray": _numpy_array,
    "numpy.timedelta64": _numpy_duration,
    "pandas.DataFrame": _data_frame,
    "pandas.ExtensionArray": list,
    "pandas.Index": list,
    "pandas.Interval": str,
    "pandas.NAType": lambda _: None,
    "pandas.NaTType": lambda _: None,
    "pandas.Period": str,
    "pandas.Series": _series,
    "pathlib.PurePath": str,
    "uuid.UUID": str,
}
