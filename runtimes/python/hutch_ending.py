"""Whether a program that started from a warm interpreter can end without its finalisation."""

from __future__ import annotations

import gc
import io
import sys
from types import GeneratorType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Flushing is all that closing these would achieve.
PLAIN_FILES = {io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper}


def flush_is_enough() -> bool:
    """Flushes the program's open files, and tells whether nothing else has a finaliser to run."""
    pending = _awaiting_finalisation()
    if not PLAIN_FILES.issuperset(map(type, pending)):
        del pending
        gc.collect()
        pending = _awaiting_finalisation()
        if not PLAIN_FILES.issuperset(map(type, pending)):
            return False
    pending += (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    try:
        for file in pending:
            file.flush()
    except Exception:
        return False
    return True


def _awaiting_finalisation() -> list[Any]:
    objects = gc.get_objects()  # only the program's: the rest are frozen
    kinds = {
        kind
        for kind in set(map(type, objects))
        # A database connection has no __del__, but removes its journal when freed.
        if hasattr(kind, "__del__") or kind.__name__ == "Connection"
    }
    return (
        [item for item in objects if type(item) in kinds and not _is_spent(item)] if kinds else []
    )


def _is_spent(item: Any) -> bool:
    if type(item) is GeneratorType:
        return item.gi_frame is None
    try:
        return type(item) in PLAIN_FILES and item.closed
    except ValueError:
        return True  # a wrapper detached from its file
