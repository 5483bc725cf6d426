"""The ways in which Hutch comes to set something up, each ending in a guest's probe."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from census import settled_census, take_census
from confinement import PROBE
from conftest import serving
from enclosure import Enclosure, can_enclose
from harness import Account, guest_python, wait_until
from host import Process, keeper_of
from sandboxes import Sandbox, listed, ok, shelf
from targets import Target

LEAK_PATIENCE_S = 15
PYTHON_PROBE = [guest_python(), "-I", "-S", "-c", PROBE]
BASH_PROBE = "exec " + shlex.join(PYTHON_PROBE)
NODE_PROBE = f"""
    const [file, ...words] = {json.dumps(PYTHON_PROBE)};
    require("child_process").execFileSync(file, words, {{ stdio: "inherit" }});
"""


class Refused(Exception):
    """Hutch said that it could not, and so the guest must not have begun."""


def accepted(response):
    if response.status >= 400:
        raise Refused(response.body.decode())
    return response.json


def printed(reply):
    if reply["status"] != "ok":
        raise Refused(str(reply))
    return reply["stdout"]


class Stage:
    """A server to be sabotaged, and what its guests need."""

    def __init__(self, stack, mode):
        self.mode = mode
        self.account = Account(ordinary=mode == "user")
        stack.callback(self.account.remove)
        self.target = stack.enter_context(Target())
        has_cgroups = mode == "root" and can_enclose()
        # With `auto`, a keeper that cannot make cgroups would say so and go on without.
        self.flags = ["--cgroups", "require" if has_cgroups else "off"]
        # A keeper sweeps up after others beside it, which would make its calls vary.
        self.lone = stack.enter_context(Enclosure(1024, 256)) if has_cgroups else None
        self.lent = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hutch-test-")))
        (self.lent / ".git/hooks").mkdir(parents=True)
        (self.lent / ".git/config").touch()
        self.lent.chmod(0o755)
        self.serving = stack.enter_context(contextlib.ExitStack())
        self.restart()

    def restart(self):
        self.serving.close()
        server = serving(
            *self.flags,
            account=self.account,
            pool_size=1,
            log_level="warning",
            network=f"127.0.0.1:{self.target.port}",
            sandboxes_mounts=f"lent={self.lent}:rw",
        )
        self.server = self.serving.enter_context(server)


class SetUp:
    roles = None  # whose calls are failed; None is everyone's but the server's
    server_calls = ()
    probes = 2  # a request takes a ready sandbox, so only a second meets the one that replaces it

    def __init__(self, stage):
        self.stage = stage

    @property
    def server(self):
        return self.stage.server

    def wants(self, call):
        if call.role == "server":
            return call.name in self.server_calls
        return self.roles is None or call.role.startswith(self.roles)

    def prepare(self):
        """Comes before tracing. Returns the process whose tree is to be traced."""

        def is_calm():
            return all(pool["preparing"] == 0 for pool in self.server.status()["pools"])

        wait_until(is_calm, "no sandbox is being prepared")
        return Process(self.server.pid)

    def provoke(self):
        """Comes first under tracing."""

    def run(self, language, code, **fields):
        body = {"language": language, "code": code, "network": "off", **fields}
        reply = accepted(self.server.post("/v1/run", body))
        return reply["usage"]["start"], printed(reply)

    def clear_up(self):
        """Comes after tracing."""

    def count(self):
        self.census = settled_census(self.server)

    def find_leak(self, at_rest=False):
        """A pool that is still filling can hide a leak, until after a later call or the last."""
        deadline = time.monotonic() + LEAK_PATIENCE_S
        take = settled_census if at_rest else take_census
        while (
            growth := take(self.server).growth_since(self.census)
        ) and time.monotonic() < deadline:
            time.sleep(0.05)
        if growth:
            self.count()
        return growth


class Fork(SetUp):
    server_calls = ("socketpair",)

    def probe(self):
        return self.run("python", PROBE)


class NodeFork(SetUp):
    roles = ("template",)

    def probe(self):
        return self.run("javascript", NODE_PROBE)


class Exec(SetUp):
    def probe(self):
        return self.run("python", PROBE, env={"PYTHONHASHSEED": "1"})


class Network(SetUp):
    server_calls = ("setsockopt", "listen")
    roles = ("builder",)
    probes = 1

    def wants(self, call):
        return super().wants(call) and not call.after  # a socket is made without naming a path

    def probe(self):
        port = self.stage.target.port
        call = f"import socket\nassert socket.create_connection(('127.0.0.1', {port})).recv(99)\n"
        return self.run("python", call + PROBE, network=[f"127.0.0.1:{port}"])


class LongLived(SetUp):
    server_calls = ("socketpair",)

    def create(self, **fields):
        made = accepted(self.server.post("/v1/sandboxes", {"network": "off", **fields}))
        return f"/v1/sandboxes/{made['id']}"

    def probe(self):
        response = self.server.post(f"{self.create()}/exec", {"command": PYTHON_PROBE})
        return "exec", printed(accepted(response))

    def clear_up(self):
        for name in listed(self.server):
            self.server.request("DELETE", f"/v1/sandboxes/{name}")

        def is_deleting():
            builders = keeper_of(self.server).children()
            has_job = any("--writable-folder" in builder.command for builder in builders)
            return has_job or shelf(self.stage.account, "drafts")

        wait_until(lambda: not is_deleting(), "the disks are deleted")


class Restored(LongLived):
    """From a snapshot, with a repository of the host's, whose hooks must be read-only."""

    roles = ("keeper", "sandbox")
    probes = 1

    def prepare(self):
        if not ok(self.server.get("/v1/snapshots"))["snapshots"]:
            with Sandbox(self.server) as first:
                first.sh("touch /etc/in-snapshot /workspace/kept")
                first.snapshot(name="saved")
        return super().prepare()

    def create(self):
        return super().create(snapshot="saved", mounts=[{"name": "lent", "writable": True}])


class Context(LongLived):
    """A template's fork into a sandbox that is running already."""

    roles = ("builder", "template")
    server_calls = ()
    probes = 1

    def probe(self):
        context = f"{self.create()}/contexts/main"
        reply = accepted(self.server.post(f"{context}/run", {"language": "python", "code": PROBE}))
        return reply["usage"]["start"], printed(reply)


class Realm(SetUp):
    """An environment whose builder is killed, since it starts no template until one is needed."""

    roles = ("keeper", "builder")
    probes = 1

    def prepare(self):
        if self.server.get("/v1/environments/second").status == 404:
            ok(self.server.post("/v1/environments", {"name": "second"}), 201)
            self.probe()
        return super().prepare()

    def provoke(self):
        def second_builders():
            builders = keeper_of(self.server).children()
            return [b for b in builders if not any("pandas" in t.command for t in b.children())]

        (builder,) = wait_until(second_builders, "the second environment has a builder")
        before = self.server.log.count("starting another")
        os.kill(builder.pid, signal.SIGKILL)
        wait_until(lambda: self.server.log.count("starting another") > before, "the server knows")

    def probe(self):
        return self.run("bash", BASH_PROBE, environment="second")


class Template(Realm):
    roles = ("builder's child",)

    def probe(self):
        return self.run("python", PROBE, environment="second")


class Keeper(SetUp):
    """`hutch run` with no server, which starts a keeper of its own."""

    probes = 1

    def wants(self, call):
        return call.role in ("server's child", "keeper")

    def prepare(self):
        self.command = self.stage.account.spawn(
            *("run", "-", "--lang", "bash", "--data-dir", "alone", *self.stage.flags),
            # The leak checker cannot work in a process that is being traced.
            env={"ASAN_OPTIONS": "detect_leaks=0"},
            wrapper=[
                *(self.stage.lone.wrapper if self.stage.lone else []),
                "sh",
                "-c",
                'echo; read go; exec "$@"',
                "sh",
            ],
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
            text=True,
        )
        self.command.stdout.readline()
        return Process(self.command.pid)

    def probe(self):
        """It does not wait for the command, which would take the tracer's news from it."""
        with self.command.stdin, self.command.stdout, self.command.stderr:
            self.command.stdin.write(f"go\n{BASH_PROBE}")
            self.command.stdin.close()
            stdout, stderr = self.command.stdout.read(), self.command.stderr.read()
        if not stdout:
            raise Refused(stderr)
        return "exec", stdout

    def clear_up(self):
        self.command.wait()

    def count(self):
        pass

    def find_leak(self, at_rest=False):
        """The keeper and the builder have the folder's name on their command lines."""
        folder = str(self.stage.account.home / "alone")
        everyone = [Process(int(name)) for name in os.listdir("/proc") if name.isdigit()]
        left = [process for process in everyone if folder in process.command]
        return left + (self.stage.lone.inner_cgroups() if self.stage.lone else [])


SET_UPS = [Keeper, Realm, Template, Fork, NodeFork, Exec, Network, LongLived, Restored, Context]
