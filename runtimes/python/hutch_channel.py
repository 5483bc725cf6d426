"""The runtime's end of its channel to init. src/guest/protocol.h defines the numbers."""

from __future__ import annotations

import json
import os
import sys

TYPE_CHECKING = False  # importing typing would slow every exec'd interpreter
if TYPE_CHECKING:
    from typing import Any, Callable, TypedDict, TypeVar

    Argument = TypeVar("Argument")
    Result = TypeVar("Result")

    class Request(TypedDict):
        file: str
        text: bool
        figures: bool
        env: dict[str, str]
        arguments: dict[str, Any] | None


CHANNEL_FD = 60
MAX_PAYLOAD = 65536
FRAME_RESULT = 1
FRAME_ERROR = 2


def with_any_digits(convert: Callable[[Argument], Result], value: Argument) -> Result:
    """Converts between text and integers, even those that Python finds too long."""
    try:
        return convert(value)
    except ValueError:
        limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(0)
        try:
            return convert(value)
        finally:
            sys.set_int_max_str_digits(limit)


class Channel:
    """Holds frames back, so that a fork can send them and its exit code in one write."""

    def __init__(self, fd: int = CHANNEL_FD) -> None:
        os.set_inheritable(fd, False)
        self._fd = fd
        self._owner = os.getpid()
        self._frames: list[bytes] = []

    def is_ours(self) -> bool:
        """False in a child of os.fork, which must not speak for the run."""
        return os.getpid() == self._owner

    def read_request(self) -> Any:
        size = int.from_bytes(self._read(4), sys.byteorder)
        return with_any_digits(json.loads, self._read(size).decode())

    def add(self, frame_type: int, text: str) -> None:
        # A lone surrogate becomes \udXXX, which is also how JSON spells it.
        payload = text.encode("utf-8", "backslashreplace")
        for start in range(0, len(payload), MAX_PAYLOAD):
            piece = payload[start : start + MAX_PAYLOAD]
            header = frame_type.to_bytes(4, sys.byteorder) + len(piece).to_bytes(4, sys.byteorder)
            self._frames += (header, piece)

    def take(self) -> bytes:
        frames = b"".join(self._frames)
        self._frames.clear()
        return frames

    def flush(self) -> None:
        rest = memoryview(self.take())
        try:
            while rest and self.is_ours():
                rest = rest[os.write(self._fd, rest) :]
        except OSError:
            pass  # the program closed the channel; its exit code still gets out

    def _read(self, size: int) -> bytes:
        pieces = []
        while size > 0:
            piece = os.read(self._fd, size)
            if not piece:
                raise EOFError("the channel closed before the whole request arrived")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)
