"""A context: runs cells one after another in one namespace.

src/engine/context_wire.h describes the conversation. Templates hold this module, so whatever only
some cells need is in modules that are loaded on first use.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # signal's enums cost memory in every context
import _thread
import builtins
import json
import os
import sys
import time

import hutch_home
from hutch_cell import CO_COROUTINE, Sources, compile_cell, describe_value
from hutch_channel import FRAME_ERROR, FRAME_RESULT, Channel
from hutch_imports import import_in_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, NoReturn, TypedDict

    class Cell(TypedDict):
        code: str
        count: int
        room: int
        env: dict[str, str]


FRAME_OPEN = 32
FRAME_DISPLAY = 33
FRAME_DISPLAY_END = 34
FRAME_DONE = 35
# Importing one of these brings in the code that makes it show things.
DISPLAYING_MODULES = frozenset({"matplotlib.pyplot", "IPython.display", "PIL.Image"})


class Context:
    def __init__(self, channel: Channel, main: ModuleType) -> None:
        self.channel = channel
        self.namespace = vars(main)
        self.sources = Sources()
        self.awaiter: Any = None
        self.sending = _thread.RLock()  # type: ignore[attr-defined]
        self._thread = 0
        self._interruptible = False
        self._interrupted = False
        self._usage = import_in_context("resource").getrusage
        self._unpatched = set(DISPLAYING_MODULES)

    def serve(self, start: str) -> NoReturn:
        _signal.signal(_signal.SIGINT, self._on_interrupt)
        sys.meta_path.insert(0, self)
        vars(builtins).update(display=self.display, __hutch_magic__=self._magic)
        self.send((FRAME_OPEN, start))
        while True:
            if self.awaiter:
                self.awaiter.run_until_request()
            try:
                request = self.channel.read_request()
            except (EOFError, OSError):
                os._exit(1)
            if "door" in request:
                import_in_context("hutch_branch").branch(self, request["door"])
            else:
                self._answer(request)

    def send(self, *frames: tuple[int, str]) -> None:
        """After what was printed so far, and whole, whatever other threads and signals do."""
        is_in_cell = self._interruptible and _thread.get_ident() == self._thread
        if is_in_cell:
            self._interruptible = False
        flush_streams()
        with self.sending:
            for frame_type, text in frames:
                self.channel.add(frame_type, text)
            self.channel.flush()
        if is_in_cell:
            self._interruptible = True
            if self._interrupted:
                self._on_interrupt()

    def fail(self, report: str, exit_code: int) -> None:
        self.send((FRAME_ERROR, report), (FRAME_DONE, f'{{"exit_code":{exit_code}}}'))

    def show(self, bundle: str) -> None:
        self.send((FRAME_DISPLAY, bundle), (FRAME_DISPLAY_END, "other"))

    def display(self, *objects: object, raw: bool = False, **_options: object) -> None:
        """Shows each object in its richest forms. With raw=True, each is a MIME bundle."""
        for item in objects:
            import_in_context("hutch_display").show(self, item, raw)

    def find_spec(self, name: str, *_: object) -> Any:
        """Makes this an import hook."""
        if name not in self._unpatched:
            return None
        self._unpatched.discard(name)
        try:
            return import_in_context("hutch_show").spec_that_patches(self, name)
        finally:
            self._unpatched.add(name)

    def _magic(self, *call: Any) -> object:
        return import_in_context("hutch_magic").run(*call, sys._getframe(1))

    def _on_interrupt(self, *_: object) -> None:
        self._interrupted = not self._interruptible
        if self._interruptible:
            raise KeyboardInterrupt

    def _cpu_us(self) -> int:
        children = self._usage(-1)
        return int((time.process_time() + children.ru_utime + children.ru_stime) * 1e6)

    def _answer(self, cell: Cell) -> None:
        began_us = self._cpu_us()
        replaced = {name: os.environ.get(name) for name in cell["env"]}
        os.environ.update(cell["env"])
        frames: list[tuple[int, str]] = []
        exit_code, is_text = 0, False
        self._thread = _thread.get_ident()
        try:
            try:
                self._interrupted, self._interruptible = False, True
                is_text = self._run(cell, frames)
            finally:
                self._interruptible = False
        except BaseException as error:
            self._interruptible = False  # again, as the interrupt may have come just there
            exit_code, report = self._describe(error)
            frames = [(FRAME_ERROR, report)] if exit_code else []
        _signal.signal(_signal.SIGINT, self._on_interrupt)  # in case the cell set its own
        if not self.channel.is_ours():
            flush_streams()
            os._exit(exit_code)  # a child of the cell's own os.fork
        for name, value in replaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        done = (
            f'{{"exit_code":{exit_code},"is_text":{"true" if is_text else "false"},'
            f'"cpu_us":{self._cpu_us() - began_us},"peak_memory_kb":{self._usage(0).ru_maxrss}}}'
        )
        self.send(*frames, (FRAME_DONE, done))

    def _describe(self, error: BaseException) -> Any:
        try:
            return import_in_context("hutch_failure").describe(error, self.sources)
        except Exception:  # such as when the cell has used up every descriptor
            message = str(error) if type(error).__module__ == "builtins" else ""
            return 1, json.dumps({"type": type(error).__name__, "message": message})

    def _run(self, cell: Cell, frames: list[tuple[int, str]]) -> bool:
        """Adds the frames that tell the result, and returns whether that is only its text."""
        name = f"<cell {cell['count']}>"
        self._prepare(name, cell["code"])
        value = None
        try:
            value = self._evaluate(compile_cell(cell["code"], name))
            if value is None:
                return False
            vars(builtins)["_"] = value
            result, is_text, bundle = describe_value(value, cell["room"])
            frames.append((FRAME_RESULT, result))
            if bundle:
                frames += ((FRAME_DISPLAY, bundle), (FRAME_DISPLAY_END, "result"))
            return is_text
        finally:
            if "matplotlib.pyplot" in sys.modules and self._has_figures():
                import_in_context("hutch_display").show_figures(self, value)

    @staticmethod
    def _has_figures() -> bool:
        numbers = getattr(sys.modules["matplotlib.pyplot"], "get_fignums", None)
        return bool(numbers and numbers())

    def _prepare(self, name: str, source: str) -> None:
        self.sources.add(name, source)
        if "import" in source:
            hutch_home.add_user_packages()
        if "linecache" in sys.modules or "inspect" in source or "traceback" in source:
            self.sources.publish()

    def _evaluate(self, parts: list[CodeType]) -> object:
        if any(code.co_flags & CO_COROUTINE for code in parts):
            self.awaiter = self.awaiter or import_in_context("hutch_await").Awaiter()
            return self.awaiter.run(parts, self.namespace)
        for code in parts:
            value = eval(code, self.namespace)
        return value


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except Exception:
            continue  # a cell closed or replaced it


def serve(channel: Channel, main: ModuleType, opening: hutch_home.Opening | None) -> NoReturn:
    """A fork gets an opening, to make it what a fresh interpreter in that place would be."""
    if opening:
        hutch_home.settle_fork(opening)
    hutch_home.prefer_user_packages()
    sys.argv[:] = [""]
    sys.path.insert(0, "")
    for stream in (sys.stdout, sys.stderr):
        # So that each print is one write.
        stream.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    context = Context(channel, main)
    for name in DISPLAYING_MODULES & sys.modules.keys():
        import_in_context("hutch_show").patch(context, sys.modules[name])
    context.serve("fork" if opening else "exec")
