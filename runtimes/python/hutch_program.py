"""Runs the program as a script or calls its main, and reports how that went."""

from __future__ import annotations

import errno
import io
import json
import os
import re
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CoroutineType, ModuleType, TracebackType

from hutch_channel import FRAME_ERROR, FRAME_RESULT, Channel
from hutch_imports import WORKSPACE, import_standard
from hutch_result import UnserializableError, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from hutch_channel import Request

RUNTIME = os.path.dirname(__file__)
CODING_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:.*\n)??[ \t\f]*#.*?coding([:=])[ \t]*(?!utf-?8)\w")
EXIT_INTERRUPTED = 130


def run(request: Request, channel: Channel, script: ModuleType, folder: str = WORKSPACE) -> int:
    """Returns the exit code. A script runs in the module given."""
    path = f"{folder}/{request['file']}"
    arguments = request["arguments"]
    sys.argv[:] = [path]
    if request["env"]:
        os.environ.update(request["env"])

    if arguments is None:
        module = script
        module.__loader__ = SourceFileLoader(module.__name__, path)
    else:
        module = _new_module(request["file"].partition(".")[0], path)
    vars(module).update(__file__=path, __cached__=None)
    failure = None
    try:
        source = _read_source(path, request["text"])
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        if arguments is not None:
            value = _find_main(module)(**arguments)
            if isinstance(value, CoroutineType):
                import_standard("asyncio")
                value = sys.modules["asyncio"].run(value)
            channel.add(FRAME_RESULT, encode(value))
    except BaseException as error:
        failure = error
    # Outside the handler, so that nothing raised from here on is chained to the failure.
    exit_code = 0 if failure is None else _fail(failure, channel)
    if request["figures"] and "matplotlib.pyplot" in sys.modules and channel.is_ours():
        _save_figures(sys.modules["matplotlib.pyplot"])
    return exit_code


def _new_module(name: str, path: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__loader__ = loader = SourceFileLoader(name, path)
    module.__spec__ = ModuleSpec(name, loader, origin=path)
    module.__package__ = ""
    return module


def _read_source(path: str, is_text: bool) -> bytes:
    with open(path, "rb", buffering=0) as file:
        source = file.read()
    coding = CODING_LINE.match(source) if is_text and b"coding" in source else None
    if coding:
        # The line is no longer true. Disarm it on disk, where tracebacks and spawned
        # processes read it too, and keep the time that marks the file as an input.
        source = source[: coding.start(1)] + b" " + source[coding.end(1) :]
        status = os.stat(path)
        with open(path, "wb") as rewritten:
            rewritten.write(source)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return source


def _find_main(module: ModuleType) -> Any:
    main = vars(module).get("main")
    if not callable(main):
        raise ImportError(
            "the code defines no function named main: "
            "define one, or leave out the arguments to run it as a script"
        )
    return main


def _fail(error: BaseException, channel: Channel) -> int:
    if isinstance(error, SystemExit):
        return _exit_code(error.code)
    if isinstance(error, UnserializableError):
        print_error(error)
        report = {"type": "unserializable_result", "traceback": None, "errno": None}
    else:
        error.__traceback__ = _without_our_frames(error.__traceback__)
        if isinstance(error, SyntaxError) and not error.text and sys.platform == "wasi":
            # There the compiler cannot reopen the file to quote the line.
            lines = import_standard("linecache")
            error.text = lines.getline(str(error.filename), error.lineno or 0) or None
        number = error.errno if isinstance(error, OSError) else None
        report = {
            "type": type(error).__name__,
            "traceback": _format(error),
            "errno": errno.errorcode.get(number) if isinstance(number, int) else None,
        }
    channel.add(FRAME_ERROR, json.dumps({**report, "message": _message(error)}))
    return 1 if isinstance(error, UnserializableError) else _call_excepthook(error)


def _exit_code(code: object) -> int:
    if code is None:
        return 0
    if isinstance(code, int):
        return code & 0xFF
    print_error(code)
    return 1


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Drops the frames that lead to the program: ours, and those of our event loop."""
    while traceback:
        frame = traceback.tb_frame
        is_ours = frame.f_code.co_filename.startswith(RUNTIME)
        if not is_ours and frame.f_globals.get("__package__") != "asyncio":
            break
        traceback = traceback.tb_next
    return traceback


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def _format(error: BaseException) -> str:
    """The interpreter's own hook adds hints that the traceback module lacks before 3.12."""
    stderr, sys.stderr = sys.stderr, io.StringIO()
    try:
        sys.__excepthook__(type(error), error, error.__traceback__)
        return sys.stderr.getvalue()
    finally:
        sys.stderr = stderr


def _call_excepthook(error: BaseException) -> int:
    details = type(error), error, error.__traceback__
    sys.last_type, sys.last_value, sys.last_traceback = details
    try:
        sys.excepthook(*details)
    except SystemExit as request:
        return _exit_code(request.code)
    except BaseException as hook_error:
        hook_error.__traceback__ = _without_our_frames(hook_error.__traceback__)
        print_error(f"Error in sys.excepthook:\n{_format(hook_error)}\nOriginal exception was:")
        sys.__excepthook__(*details)
    return EXIT_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def print_error(message: object) -> None:
    try:
        sys.stderr.write(f"{message!s}\n")
    except Exception:
        return  # the program closed or replaced stderr


def _save_figures(pyplot: Any) -> None:
    index = 1
    for number in pyplot.get_fignums():
        while os.path.lexists(path := f"{WORKSPACE}/figure-{index}.png"):
            index += 1
        try:
            # Drawn in memory first, so that a failure leaves no broken file.
            image = io.BytesIO()
            pyplot.figure(number).savefig(image, format="png", bbox_inches="tight")
            with open(path, "wb") as file:
                file.write(image.getbuffer())
        except Exception as error:
            print_error(f"figure {number} was not saved: {error}")
