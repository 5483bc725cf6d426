"""The server distrusts init, so here init is replaced by one that says what each test tells it."""

import pytest

from guests import Frame, frame
from harness import Account, Server, artifacts, b64, guest_python

PUPPET = f"""
import os, struct, time
server = open(3, "rb")
os.write(3, {frame(Frame.READY)!r})
kind, words = None, b""
while kind != {Frame.START:d}:
    kind, size = struct.unpack("II", server.read(8))
    payload = server.read(size)
    words += payload if kind == {Frame.STDIN:d} else b""
times, words = words.split(b" ", 1)
for _ in range(int(times)):
    os.write(3, words)
time.sleep(600)
"""
END = frame(Frame.END, bytes(24))
CHUNK = bytes(1 << 16)


@pytest.fixture(scope="module")
def say():
    account = Account()
    account.install()
    (account.binary.parent / "libexec/hutch-init").write_text(f"#!{guest_python()}{PUPPET}")

    def run(words, times=1, **fields):
        return server.run("", "bash", stdin_base64=b64(b"%d %s" % (times, words)), **fields)

    with Server(account=account) as server:
        yield run
        assert run(frame(Frame.STDOUT, b"honest") + END)["stdout"] == "honest"
    account.remove()


@pytest.mark.parametrize(
    "words",
    [
        frame(0),
        frame(999),
        frame(Frame.READY),
        frame(Frame.START),
        frame(Frame.END, b"short"),
        frame(Frame.ARTIFACT_DATA, b"nameless"),
        frame(Frame.ARTIFACT, b"a" * 9999),
        frame(Frame.SKIPPED),
        frame(Frame.SKIPPED, b"\xffunknown reason"),
        frame(Frame.FAILED, b'%s%n"\xff'),
        b"\xff" * 8,
    ],
    ids=lambda words: repr(words[:24]),
)
def test_broken_protocol_ends_only_the_run(say, words):
    assert say(words + END)["error"]["type"] == "sandbox_lost"


@pytest.mark.parametrize("path", [b"../a", b"/etc/a", b"a/../../b", b"..\\a", b"a\0b", b""])
def test_artifact_path_cannot_lead_outside(say, path):
    reply = say(frame(Frame.ARTIFACT, path) + frame(Frame.ARTIFACT_DATA, b"x") + END)
    assert (artifacts(reply), len(reply["skipped_artifacts"])) == ({}, 1)


def test_silence_times_out(say):
    assert (
        say(frame(Frame.STDOUT, b"cut short")[:-1], limits={"timeout_s": 0.3})["status"]
        == "timeout"
    )


def test_flood_of_output_is_limited(say):
    reply = say(frame(Frame.STDOUT, CHUNK), times=1000, limits={"output_kb": 1})
    assert (reply["status"], len(reply["stdout"])) == ("output_limit", 1024)


@pytest.mark.parametrize("size", [0, 8], ids=["many", "large"])
def test_flood_of_artifacts_is_limited(say, size):
    reply = say(frame(Frame.ARTIFACT, b"a") + frame(Frame.ARTIFACT_DATA, CHUNK) * size, times=200)
    assert reply["error"]["type"] == "sandbox_lost"
    assert len(reply["artifacts"]) <= 100
