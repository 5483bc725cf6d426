"""Describes what a cell raised."""

from __future__ import annotations

import errno
import json
import linecache
import sys
import traceback
from types import TracebackType

from hutch_cell import Sources
from hutch_imports import RUNTIME

EXIT_INTERRUPTED = 130
MAX_MESSAGE = 16_000
MAX_TRACEBACK = 64_000


def describe(error: BaseException, sources: Sources) -> tuple[int, str]:
    """The exit code that a script would have had, and the report as JSON."""
    sources.publish(linecache)
    _remove_our_frames(error)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    if isinstance(error, SyntaxError) and str(error.filename).startswith("<cell "):
        error.text = error.text or linecache.getline(str(error.filename), error.lineno or 0)
    number = error.errno if isinstance(error, OSError) else None
    report = {
        "type": type(error).__name__,
        "message": _shorten(_message(error), MAX_MESSAGE),
        "traceback": _shorten(_format(error), MAX_TRACEBACK),
        "errno": errno.errorcode.get(number) if isinstance(number, int) else None,
    }
    return _exit_code(error), json.dumps(report)


def _exit_code(error: BaseException) -> int:
    if not isinstance(error, SystemExit):
        return EXIT_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    code = error.code or 0
    return code & 0xFF if isinstance(code, int) else 1


def _remove_our_frames(error: BaseException) -> None:
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        link = pending.pop()
        if link is not None and id(link) not in seen:
            seen.add(id(link))
            link.__traceback__ = _without_our_frames(link.__traceback__)
            pending += (link.__cause__, link.__context__)


def _without_our_frames(first: TracebackType | None) -> TracebackType | None:
    """Also drops the frames of our event loop, which lead up to the cell's."""
    entries: list[TracebackType] = []
    after_ours = False
    while first:
        frame = first.tb_frame
        after_ours = frame.f_code.co_filename.startswith(RUNTIME) or (
            after_ours and frame.f_globals.get("__package__") == "asyncio"
        )
        if not after_ours:
            entries.append(first)
        first = first.tb_next
    for entry in reversed(entries):
        entry.tb_next = first
        first = entry
    return first


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "<exception str() failed>"


def _format(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception(type(error), error, error.__traceback__))
    except BaseException:
        return f"{type(error).__name__}\n"


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n...\n{text[-limit // 2 :]}"
