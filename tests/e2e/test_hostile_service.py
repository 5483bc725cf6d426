"""As test_hostile_init, for a long-lived sandbox: its service says what each test tells it."""

import errno
import struct

import pytest

from guests import Frame, frame
from harness import Account, Server, guest_python, wait_until
from host import Process
from sandboxes import Sandbox, ok, refusal

# As numbered in src/guest/service_protocol.h and file_protocol.h.
REQUEST, START, DATA, CREDIT, STARTED, REFUSED, FLUSHED, EXITED = 64, 65, 66, 68, 74, 75, 76, 77
STDIN, STDOUT, CHANNEL = 0, 1, 3
ENTRY, CHANGE, DONE, FAILED = 1, 2, 3, 4

# It finds its lines in the user's name, which every kind of request can carry.
PUPPET = f"""
import os, struct, time
server = open(3, "rb")
os.write(3, {frame(Frame.READY)!r})
kind = None
while kind != {START}:
    kind, size, _, part = struct.unpack("4I", server.read(16))
    body = server.read(size - 8)
    if (kind, part) == ({REQUEST}, 3):
        lines = body
try:
    exec(bytes.fromhex(lines.decode()))
except OSError:
    pass
time.sleep(600)
"""


def message(kind, detail=0, body=b"", process=1):
    return frame(kind, struct.pack("II", process, detail) + body)


def exited(code=0, signal=0):
    return message(EXITED, body=struct.pack("iiQQ", code, signal, 0, 0))


def report(kind, payload=b""):
    return message(DATA, CHANNEL, frame(kind, payload))


def entry(modified_s=0, texts=b"/a\0\0\0\0"):
    return report(ENTRY, struct.pack("QqI20x", 2**64 - 1, modified_s, 2**32 - 1) + texts)


def say(words, then=""):
    return f"os.write(3, {words!r})\n{then}".encode().hex()


def for_ever(kind, detail, body):
    """body is an expression."""
    head = f"struct.pack('4I', {kind}, len({body}) + 8, 1, {detail})"
    return f"piece = {head} + {body}\nwhile True: os.write(3, piece)"


BEGUN = message(STARTED, 2)


@pytest.fixture(scope="module")
def server():
    account = Account()
    account.install()
    (account.binary.parent / "libexec/hutch-service").write_text(f"#!{guest_python()}{PUPPET}")
    with Server(account=account, env={"ASAN_OPTIONS": "quarantine_size_mb=0"}) as server:
        yield server
        with Sandbox(server) as sandbox:
            words = BEGUN + message(DATA, STDOUT, b"honest") + exited()
            assert sandbox.exec("a", user=say(words))["stdout"] == "honest"
    account.remove()


@pytest.fixture
def frugal(server):
    """The test must not raise the server's peak memory by much."""

    def peak_kb():
        return int(Process(server.pid).status["VmHWM"].split()[0])

    before = peak_kb()
    yield
    assert peak_kb() - before < 48 << 10


@pytest.mark.parametrize(
    "words",
    [
        frame(999),
        frame(DATA, b"short"),
        frame(Frame.READY),
        frame(Frame.FAILED, b'%s%n"\xff'),
        b"\xff" * 8,
        message(START),
        message(STARTED, 2, process=99),
        message(STARTED, 0),
        message(STARTED, 2**32 - 1),
        message(DATA, STDOUT, b"before it has started"),
        exited(),
        BEGUN + BEGUN,
        BEGUN + message(REFUSED, errno.EINVAL),
        BEGUN + message(DATA, STDIN, b"a"),
        BEGUN + message(DATA, 9, b"a"),
        BEGUN + message(CREDIT, STDIN, struct.pack("I", 1)),
        BEGUN + message(FLUSHED),
        BEGUN + message(EXITED, body=b"short"),
        BEGUN + exited(code=-1),
        BEGUN + exited(signal=999),
    ],
    ids=lambda words: words[-20:].hex(),
)
def test_broken_protocol_ends_only_that_sandbox(sandbox, words):
    assert sandbox.exec("a", user=say(words))["error"]["type"] == "sandbox_lost"


@pytest.mark.parametrize("words", [b"", BEGUN], ids=["before", "after"])
def test_silence_times_out(sandbox, words):
    assert sandbox.exec("a", user=say(words), timeout_s=0.5)["status"] == "timeout"


def test_flood_is_cut_off_at_the_output_limit(sandbox, frugal):
    lines = say(BEGUN, for_ever(DATA, STDOUT, "bytes(60000)"))
    reply = sandbox.exec("a", user=lines, output_kb=1)
    assert (reply["status"], len(reply["stdout"])) == ("output_limit", 1024)


@pytest.mark.parametrize("stream", [STDOUT, CHANNEL], ids=["read", "list"])
def test_flood_without_credit_ends_the_sandbox(sandbox, frugal, stream):
    body = "bytes(60000)" if stream == STDOUT else f"{entry()[16:]!r} * 999"
    lines = say(BEGUN, for_ever(DATA, stream, body))
    route = sandbox.url("/files" if stream == STDOUT else "/files/list", path="a", user=lines)
    with sandbox.server.connect() as unread:
        key = sandbox.server.key
        unread.sendall(f"GET {route} HTTP/1.0\r\nAuthorization: Bearer {key}\r\n\r\n".encode())
        wait_until(lambda: sandbox.get("/processes").status != 200, "the sandbox is lost")


def test_sandbox_that_stops_reading_takes_no_more(sandbox, frugal):
    body = {"command": ["a", "x" * (1 << 20)], "timeout_s": 0.01}
    ok(sandbox.post("/exec", {"command": ["a"], "user": say(BEGUN), "background": True}), 201)
    assert {sandbox.post("/exec", body).status for _ in range(40)} == {200, 503}


@pytest.mark.slow
def test_shell_that_floods_and_never_stops_is_given_up(sandbox, frugal):
    idle = message(DATA, CHANNEL, b"D0 /\0")
    flood = for_ever(DATA, CHANNEL, "b'S' * 60000")
    lines = say(BEGUN + idle, f"time.sleep(.2); os.write(3, {idle!r}); time.sleep(.2)\n{flood}")
    ok(sandbox.post("/sessions", {"name": "main", "user": lines}), 201)
    reply = sandbox.run("a", timeout_s=0.1)
    assert (reply["status"], reply["shell_ended"]) == ("timeout", True)


@pytest.mark.parametrize(
    "words",
    [
        report(DONE),
        report(99),
        report(ENTRY, b"short") + report(DONE),
        entry(texts=b"/a\0") + report(DONE),
        entry() + entry() + report(DONE),
        entry() + report(CHANGE, b"\0a"),
        message(DATA, STDOUT, b"contents"),
        message(DATA, CHANNEL, b"\xff" * 8),
        report(FAILED),
        report(FAILED, struct.pack("i", errno.ESHUTDOWN) + b"%n\xff"),
        exited(),
    ],
    ids=lambda words: words[-20:].hex(),
)
def test_nonsense_about_a_file_is_refused(sandbox, words):
    response = sandbox.get("/files/stat", path="a", user=say(BEGUN + words))
    assert refusal(response) == (409, "failed")


@pytest.mark.parametrize("modified_s", [2**63 - 1, -(2**63), 2**40])
def test_absurd_entry_is_still_json(sandbox, modified_s):
    words = BEGUN + entry(modified_s, b'"\xff\0\xff\0\\\0\n\0') + report(DONE)
    reply = ok(sandbox.get("/files/stat", path="a", user=say(words)))
    assert (reply["path"], reply["modified_at"][:4]) == ('"\ufffd', "1970")
