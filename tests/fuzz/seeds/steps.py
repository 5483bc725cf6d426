"""The steps of a script for the whole server. See script.h, and the protocols in src/guest."""

import struct

from .target import raw

EVENTS = "Accept: text/event-stream"
STDOUT, STDERR, CHANNEL = 1, 2, 3
RESULT, ERROR = 1, 2


def script(*steps):
    return b"\n~".join(steps)


def call(route, body="", *headers):
    return b"h" + "\n".join([route, *headers]).encode() + b"\n\n" + raw(body)


def inside(route, body="", *headers):
    """A native route beneath the script's sandbox."""
    return call(route.replace(" ", " /v1/sandboxes/$S", 1), body, *headers)


def agent_call(path, body):
    return b"a" + call(f"POST {path}", body)[1:]


def model_reply(body, kind="application/json", status=200):
    return f"u{status} OK\r\nContent-Type: {kind}\r\n\r\n".encode() + raw(body)


def frame(kind, payload=""):
    return b"f" + bytes([kind]) + raw(payload)


def run_ends(code=0):
    return frame(11, struct.pack("=iHHQQ", code, 0, 0, 1, 1))


def run_returns(value):
    """With output and artifacts."""
    output = [frame(6, "out é"), frame(7, b"err \xff"), frame(RESULT, value)]
    artifacts = [frame(8, "artifacts/a.png"), frame(9, "png"), frame(10, b"\2b")]
    return script(*output, *artifacts, run_ends())


def tool_returns(value):
    return script(frame(6, "progress\n"), frame(RESULT, value), run_ends())


FAILURE = {"type": "ModuleNotFoundError", "message": "No module named 'a'", "traceback": "t"}
RUN_FAILS = script(frame(ERROR, FAILURE), run_ends(1))


def message(kind, detail=0, body="", age=0):
    return b"m" + bytes([kind, age, detail]) + raw(body)


def output(data, stream=STDOUT):
    return message(66, stream, data)


def on_channel(kind, payload=""):
    return b"c" + bytes([kind]) + raw(payload)


STARTED = message(74, 9)
REFUSED = message(75, 2, "no such program")
EXITED = message(77, 0, struct.pack("=iiQQ", 0, 0, 1, 1))
COMMAND = script(STARTED, output("out é"), output(b"\xff", STDERR), EXITED)

SHELL_IDLE = output("D0 /workspace\0", CHANNEL)
SHELL_STARTS = script(STARTED, SHELL_IDLE)
SHELL_ANSWERS = script(output("\x1b[1mout\n"), SHELL_IDLE)

ENTRY = on_channel(
    1, struct.pack("=Qq6I", 3, 1, 2, 0o100644, 0, 0, 0, 0) + b"/a/b.txt\0t\0root\0root\0e2b.k=v\0"
)
FILE_DONE = script(on_channel(3), EXITED)
FILE_FAILS = script(STARTED, on_channel(4, struct.pack("=i", 2) + b"gone"), EXITED)
FILE_ENTRY = script(STARTED, ENTRY, FILE_DONE)
FILE_CONTENT = script(STARTED, output("abc"), FILE_DONE)
FILE_CHANGES = script(STARTED, ENTRY, on_channel(2, b"\1b.txt"), on_channel(2, b"\5"))

CONTEXT_OPENS = script(STARTED, on_channel(32, "exec"))
CELL_DONE = on_channel(35, {"exit_code": 0, "is_text": False, "cpu_us": 1, "peak_memory_kb": 1})
BUNDLE = {"text/plain": "1", "image/png": "iVBORw0KGgo=", "application/json": {"a": 1}}
CELL = script(
    output("out"), on_channel(33, BUNDLE), on_channel(34, "result"), on_channel(1, [1]), CELL_DONE
)
CELL_FAILS = script(on_channel(ERROR, FAILURE), CELL_DONE)
