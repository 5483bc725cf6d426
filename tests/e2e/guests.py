"""The ways a program can come to run in a sandbox, behind one interface."""

import contextlib
import enum
import json
import shlex
import struct
import textwrap
from dataclasses import dataclass

from harness import Server, guest_python
from host import Process, sandbox_processes


class Frame(enum.IntEnum):
    """As numbered in src/guest/protocol.h."""

    RESULT = 1
    ERROR = 2
    EXIT = 3
    READY = 4
    FAILED = 5
    STDOUT = 6
    ARTIFACT = 8
    ARTIFACT_DATA = 9
    SKIPPED = 10
    END = 11
    STDIN = 14
    START = 18


def frame(kind, payload=b""):
    return struct.pack("II", kind, len(payload)) + payload


@dataclass(frozen=True)
class Start:
    language: str
    kind: str
    prelude: str = ""
    variable: tuple = ()


STARTS = {
    "python-fork": Start("python", "fork"),
    "pandas-fork": Start("python", "fork", prelude="import pandas\n"),
    "node-fork": Start("javascript", "fork"),
    "python-exec": Start("python", "exec", variable=(("PYTHONHASHSEED", "1"),)),
    "node-exec": Start("javascript", "exec", variable=(("NODE_OPTIONS", "--no-warnings"),)),
    "bash": Start("bash", "exec"),
}

ANNOUNCE_AND_WAIT = {
    "python": """
        import os, time
        print(os.readlink("/proc/self/ns/pid"), os.getpid(), flush=True)
        time.sleep(600)
    """,
    "javascript": """
        console.log(`${require("fs").readlinkSync("/proc/self/ns/pid")} ${process.pid}`);
        setTimeout(() => {}, 600000);
    """,
    "bash": """
        echo "$(readlink /proc/self/ns/pid) $$"
        sleep 600
    """,
}


@dataclass
class HeldRun:
    init: Process
    program: Process
    processes: list
    events: object


@dataclass
class Guest:
    server: Server
    start: Start

    @classmethod
    def on(cls, server, name="python-fork"):
        return cls(server, STARTS[name])

    def _request(self, code, env=(), **fields):
        variables = dict(self.start.variable) | dict(env)
        code = self.start.prelude + textwrap.dedent(code)
        return {"code": code, "language": self.start.language, "env": variables, **fields}

    def run(self, code, **fields):
        reply = self.server.run(**self._request(code, **fields))
        assert reply["usage"]["start"] == self.start.kind, reply
        return reply

    def as_program(self, python):
        """Other languages run Python as a child, which inherits their confinement."""
        command = [guest_python(), "-c", textwrap.dedent(python)]
        if self.start.language == "bash":
            return "exec " + shlex.join(command)
        if self.start.language == "python":
            return python
        return f"""
            const [file, ...words] = {json.dumps(command)};
            const child = require("child_process").spawnSync(file, words, {{ stdio: "inherit" }});
            process.exitCode = child.status ?? 1;
        """

    def probe(self, python, **arguments):
        """Returns what the Python source's `probe(**arguments)` gives in the sandbox."""
        source = PROBE_TOOLS + textwrap.dedent(python)
        source += f"\nprint(json.dumps(probe(**{arguments!r})))\n"
        reply = self.run(self.as_program(source))
        assert reply["status"] == "ok", reply
        return json.loads(reply["stdout"])

    def evaluate(self, expression, **arguments):
        return self.probe(f"def probe({', '.join(arguments)}): return {expression}", **arguments)

    @contextlib.contextmanager
    def hold(self, first="", **fields):
        """Runs `first`, then keeps the sandbox alive until the block is left."""
        code = textwrap.dedent(first) + textwrap.dedent(ANNOUNCE_AND_WAIT[self.start.language])
        with self.server.stream(**self._request(code, **fields)) as events:
            line = ""
            while not line.endswith("\n"):
                name, data = next(events)
                assert name == "stdout", data
                line += data["text"]
            namespace, pid = line.split()
            inside = sandbox_processes(self.server, namespace)
            (program,) = [each for each in inside if each.inner_pids[-1:] == [int(pid)]]
            yield HeldRun(inside[0], program, inside, events)


PROBE_TOOLS = '''
import ctypes, errno, json, os, socket

libc = ctypes.CDLL(None, use_errno=True)

def attempt(function, *arguments):
    """Returns "ok" or the errno's name."""
    try:
        function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"

def system_call(*numbers):
    if libc.syscall(*map(ctypes.c_long, numbers)) < 0:
        raise OSError(ctypes.get_errno(), "refused")

def read(path):
    with open(path, errors="replace") as file:
        return file.read()

def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)
'''
