"""Turns a cell's text into code, and its last expression into a result."""

from __future__ import annotations

import _ast
from json.encoder import encode_basestring

from hutch_channel import with_any_digits
from hutch_imports import import_in_context
from hutch_result import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

TOP_LEVEL_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
CO_COROUTINE = 0x80
MAX_KEPT_SOURCES = 1000
MAX_TEXT = 100_000
MAX_RESULT_ITEMS = 1_000_000
ARRAY_ITEM_COST = 10
PLAIN_TYPES = {bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict}


class Sources:
    """The latest cells' text, for tracebacks and inspect. linecache is dear, so it comes late."""

    def __init__(self) -> None:
        self._unpublished: dict[str, str] = {}
        self._published: list[str] = []

    def add(self, name: str, source: str) -> None:
        self._unpublished[name] = source
        if len(self._unpublished) > MAX_KEPT_SOURCES:
            del self._unpublished[next(iter(self._unpublished))]

    def publish(self, linecache: Any = None) -> None:
        cache = getattr(linecache or import_in_context("linecache"), "cache", {})
        for name, source in self._unpublished.items():
            lines = [f"{line}\n" for line in _tidy(source).split("\n")]
            cache[name] = (len(source), None, lines, name)
        self._published += self._unpublished
        self._unpublished.clear()
        while len(self._published) > MAX_KEPT_SOURCES:
            cache.pop(self._published.pop(0), None)


def _tidy(source: str) -> str:
    """Removes a BOM, CRs, and any indentation that the cell has as a whole."""
    source = source.lstrip("\ufeff").replace("\r\n", "\n")
    if not source.startswith((" ", "\t", "\n", "#")):
        return source
    lines = source.split("\n")
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    return "\n".join(line[len(indent) :] if line.startswith(indent) else line for line in lines)


def _parse(source: str, name: str) -> Any:
    return compile(source, name, "exec", _ast.PyCF_ONLY_AST | TOP_LEVEL_AWAIT, dont_inherit=True)


def compile_cell(source: str, name: str) -> list[CodeType]:
    """The value of the last code object is the cell's."""
    source = _tidy(source)
    try:
        tree = _parse(source, name)
    except SyntaxError:
        if "!" not in source and "%" not in source:
            raise
        tree = None
    if tree is None:
        tree = _parse(import_in_context("hutch_magic").translate(source), name)
    parts = [(tree, "exec")]
    if tree.body and isinstance(tree.body[-1], _ast.Expr) and not source.rstrip().endswith(";"):
        parts.append((_ast.Expression(tree.body.pop().value), "eval"))
    return [compile(part, name, mode, TOP_LEVEL_AWAIT, dont_inherit=True) for part, mode in parts]


def text_of(value: object) -> str:
    text = with_any_digits(repr, value)
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:MAX_TEXT]}... ({len(text) - MAX_TEXT} more characters)"


def _is_small(value: object) -> bool:
    """Spares a context the encoding of a huge value that a cell only wanted a look at."""
    left = MAX_RESULT_ITEMS
    pending: list[Any] = [value]
    while pending and left >= 0:
        item = pending.pop()
        if isinstance(item, (list, tuple, set, frozenset, dict)):
            left -= len(item)
            if left >= 0:
                pending += item.values() if isinstance(item, dict) else item
        elif type(item) in PLAIN_TYPES or isinstance(item, type):
            continue
        elif hasattr(type(item), "__array__") and getattr(item, "ndim", False):
            left -= int(item.size) * ARRAY_ITEM_COST
        elif hasattr(type(item), "__dataclass_fields__"):
            pending.append(getattr(item, "__dict__", None))
    return left >= 0


def describe_value(value: object, room: int) -> tuple[str, bool, str | None]:
    """The result as JSON, whether that is only its text, and its MIME bundle."""
    text = text_of(value)
    try:
        result = encode(value) if _is_small(value) else None
    except Exception:
        result = None
    is_text = result is None or len(result) > room
    if result is None or is_text:
        result = encode_basestring(text[: room // 8])
    if type(value) in PLAIN_TYPES:
        return result, is_text, f'{{"text/plain":{encode_basestring(text)}}}'
    return result, is_text, import_in_context("hutch_display").bundle_of(value, text)
