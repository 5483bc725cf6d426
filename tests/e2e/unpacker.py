"""Runs hutch-image alone, as root of a user namespace, to see exactly what it leaves behind."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import BINARY, PATIENCE_S
from images import MIB, sha256

FRAME_HEADER_SIZE = 8


class Unpacker:
    """Its draft has a canary for a neighbour, which no image may touch."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="hutch-unpacker-"))
        self.draft = self.home / "draft"
        self.canary = self.home / "outside/canary"
        self.canary.parent.mkdir()
        self.canary.write_text("untouched")
        self.wrapper = ["unshare", "--map-root-user"]
        self.prelude = []
        self.progress = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.clear()
        shutil.rmtree(self.home)

    def clear(self):
        subprocess.run([*self.wrapper, "rm", "-rf", self.draft], check=True)

    def attempt(self, source, max_bytes=64 * MIB, **order):
        """The source is an archive's bytes, or a reference."""
        self.clear()
        self.draft.mkdir()
        if isinstance(source, bytes):
            (self.draft / "archive").write_bytes(source)
        else:
            order["reference"] = source
        channel = self.home / "channel"
        before = self.canary.stat()
        done = subprocess.run(
            [*self.wrapper, *self.prelude, "bash", "-c", 'exec "$@" 60>"$0"', channel]
            + [BINARY.parent / "libexec/hutch-image", self.draft],
            input=json.dumps({"max_bytes": max_bytes, **order}, default=str),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            env={"PATH": os.environ["PATH"]},
        )
        assert sorted(os.listdir(self.home)) == ["channel", "draft", "outside"]
        assert os.listdir(self.canary.parent) == ["canary"]
        assert self.canary.stat().st_ctime_ns == before.st_ctime_ns
        assert all(len(name) == 64 for name in os.listdir(self.draft)), "a temporary file is left"
        self.progress = done.stdout
        return done, channel.read_bytes()[FRAME_HEADER_SIZE:]

    def unpack(self, source, **order):
        """Returns the result. It must succeed."""
        done, result = self.attempt(source, **order)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(result)

    def layer(self, tarball, **order):
        """Returns the folder that a root file system's tarball becomes."""
        assert self.unpack(tarball, **order)["layers"] == [sha256(tarball)]
        return self.draft / sha256(tarball)

    def refusal(self, source, **order):
        """Returns the one line of the error."""
        done, result = self.attempt(source, **order)
        assert (done.returncode, result) == (1, b""), done
        assert done.stderr.endswith("\n") and done.stderr[:-1].isprintable(), done.stderr
        return done.stderr
