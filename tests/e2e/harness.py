"""Starts the real binary and talks to it."""

import base64
import contextlib
import copy
import functools
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HUTCH_BINARY", REPOSITORY / "build/hutch")).resolve()
IS_ROOT = os.geteuid() == 0
ORDINARY_UID = 54321
KEY = "e2b_" + "5e" * 20
PATIENCE_S = 60
# A folder of cgroup v2 that offers its controllers. Each Hutch then gets a cgroup of its own there.
DELEGATING_CGROUP = os.environ.get("HUTCH_TEST_CGROUP")
# A Python without packages for the guests, where importing pandas in each server costs too much.
BARE_PYTHON = os.environ.get("HUTCH_TEST_BARE_PYTHON")

SANITIZER_REPORT = re.compile(r"\w+Sanitizer|: runtime error: ")
LISTENING = re.compile(
    r'(?:^hutch: |"message":")listening on http://(.+):(\d+)(?:"})?$', re.MULTILINE
)


def wait_until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return value


def b64(content):
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


def files(contents):
    return [{"path": path, "content_base64": b64(content)} for path, content in contents.items()]


def artifacts(reply):
    return {item["path"]: base64.b64decode(item["content_base64"]) for item in reply["artifacts"]}


@functools.cache
def guest_python():
    """The system's comes first, since another user may be unable to read the one on PATH."""
    if BARE_PYTHON:
        return BARE_PYTHON
    probe = (
        "import sys; from importlib.util import find_spec; print(sys.executable); "
        "sys.exit(not all(map(find_spec, ['numpy', 'pandas', 'matplotlib', 'requests'])))"
    )
    for candidate in filter(None, map(shutil.which, ["/usr/bin/python3", "python3"])):
        found = subprocess.run([candidate, "-I", "-c", probe], capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.strip()
    raise RuntimeError("no python3 has numpy, pandas, matplotlib and requests: run `make test`")


@functools.cache
def guest_node():
    return subprocess.check_output(["node", "-p", "process.execPath"], text=True).strip()


class Account:
    """A private home, and the user and clean environment that Hutch is started with."""

    def __init__(self, ordinary=False):
        self.home = Path(tempfile.mkdtemp(prefix="hutch-test-"))
        self.data_dir = self.home / ".local/share/hutch"
        self.binary = BINARY
        self.uid = os.geteuid()
        self.credentials = {}
        self.cgroups = []
        if ordinary and IS_ROOT:
            self.uid = ORDINARY_UID
            self.credentials = {"user": self.uid, "group": self.uid, "extra_groups": []}
            os.chown(self.home, self.uid, self.uid)
            self.install()

    def install(self):
        """Switches to a copy of the programs that this account can read, and a test may damage."""
        folder = self.home / "installed"
        (folder / "libexec").mkdir(parents=True, exist_ok=True)
        for program in (BINARY.parent / "libexec").iterdir():
            if program.is_file():
                shutil.copy(program, folder / "libexec")
        self.binary = Path(shutil.copy(BINARY, folder / "hutch"))
        for path in [folder, *folder.rglob("*")]:
            path.chmod(0o755)

    def environment(self, overrides=None):
        """An override of None removes the variable."""
        variables = {
            "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": self.home,
            "HUTCH_PYTHON": guest_python(),
            "HUTCH_NODE": guest_node(),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS"),
            "UBSAN_OPTIONS": os.environ.get("UBSAN_OPTIONS"),
            **(overrides or {}),
        }
        return {name: str(value) for name, value in variables.items() if value is not None}

    def spawn(self, *arguments, env=None, wrapper=(), **options):
        command = [str(word) for word in (*wrapper, self.binary, *arguments)]
        with contextlib.ExitStack() as stack:
            if DELEGATING_CGROUP:
                entrance = stack.enter_context(open(self.delegate() / "cgroup.procs", "wb", 0))
                options["preexec_fn"] = lambda: entrance.write(b"0")
            return subprocess.Popen(
                command, env=self.environment(env), cwd=self.home, **self.credentials, **options
            )

    def delegate(self):
        """Makes a cgroup, and gives the account what systemd's `Delegate=yes` would."""
        folder = Path(tempfile.mkdtemp(prefix="test-", dir=DELEGATING_CGROUP))
        folder.chmod(0o755)
        for name in ".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control":
            os.chown(folder / name, self.uid, -1)
        self.cgroups.append(folder)
        return folder

    def hutch(self, *arguments, stdin="", **options):
        """Runs one command to its end. Its output is bytes if stdin is."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with self.spawn(*arguments, text=isinstance(stdin, str), **pipes, **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=PATIENCE_S)
            finally:
                process.kill()
        assert not SANITIZER_REPORT.search(str(stderr)), stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def write(self, name, text):
        path = self.home / name
        path.write_text(textwrap.dedent(text))
        path.chmod(0o644)
        return path

    def remove(self):
        if not IS_ROOT:
            # Overlayfs leaves a folder with no permissions in each sandbox's disk.
            subprocess.run(["chmod", "-Rf", "u+rwX", self.home])
        shutil.rmtree(self.home)
        for folder in self.cgroups:
            for inner, _, _ in os.walk(folder, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(inner)


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        def refuse(constant):
            raise ValueError(f"{constant} is not JSON")

        return json.loads(self.body.decode(), parse_constant=refuse)

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())


def read_events(response):
    """Yields (name, data) for each server-sent event, as it arrives."""
    name = None
    for line in response:
        if line.startswith(b"event:"):
            name = line[6:].strip().decode()
        elif line.startswith(b"data:"):
            yield name, json.loads(line[5:].decode())


class Server:
    """One `hutch serve`. Leaving its `with` block checks that it stops cleanly.

    Keyword settings become flags: `pool_size=1` is `--pool-size 1`, and True is a bare flag.
    """

    def __init__(self, *flags, account=None, env=None, wrapper=(), pass_fds=(), **settings):
        self.owns_account = account is None
        self.account = account or Account()
        self.killed = False
        env = {"HUTCH_API_KEY": KEY, **(env or {})}
        flags = list(flags)
        for name, value in {"listen": "127.0.0.1:0", **settings}.items():
            if value is not None:
                flags += ["--" + name.replace("_", "-"), *([] if value is True else [value])]
        descriptor, self.log_path = tempfile.mkstemp(suffix=".log", dir=self.account.home)
        with open(descriptor, "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = self.account.spawn(
                "serve", *flags, env=env, wrapper=wrapper, pass_fds=pass_fds, **streams
            )
        self.pid = self.process.pid
        try:
            self.port = int(wait_until(self._listening, "the server listens")[2])
        except BaseException:
            self.kill()
            self.stop()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        self.key = env["HUTCH_API_KEY"]

    def _listening(self):
        assert self.process.poll() is None, f"the server exited:\n{self.log}"
        return LISTENING.search(self.log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return Path(self.log_path).read_text(errors="replace")

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Does not wait for work under way."""
        if self.log_path is None:
            return
        self.process.send_signal(signal.SIGTERM)
        with contextlib.suppress(AssertionError, subprocess.TimeoutExpired):
            wait_until(
                lambda: self.process.poll() is not None or "draining" in self.log, "it stops"
            )
            self.process.send_signal(signal.SIGINT)
            self.process.wait(PATIENCE_S)
        self.process.kill()
        code, log, self.log_path = self.process.wait(), self.log, None
        if self.owns_account:
            self.account.remove()
        assert not SANITIZER_REPORT.search(log), log
        assert code == 0 or self.killed, f"the server ended with {code}:\n{log}"

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_S)

    @contextlib.contextmanager
    def open(self, method, path, body=None, headers=None):
        """Yields the unread response. A header of None is left out; other bodies become JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {
            "Authorization": self.key and f"Bearer {self.key}",
            "Content-Type": body and "application/json" or None,
            **(headers or {}),
        }
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=2 * PATIENCE_S)
        with contextlib.closing(connection):
            sent = {name: value for name, value in headers.items() if value is not None}
            connection.request(method, path, body, sent)
            with connection.getresponse() as response:
                yield response

    def request(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            return Response.read(response)

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def as_key(self, secret):
        """The same server, called with another key."""
        view = copy.copy(self)
        view.key = secret
        return view

    def with_new_key(self, name, /, **terms):
        response = self.post("/v1/keys", {"name": name, **terms})
        assert response.status == 201, response.body
        return self.as_key(response.json["secret"])

    def status(self):
        response = self.get("/v1/status")
        assert response.status == 200, response.body
        return response.json

    def wait_for_templates(self):
        """Waits for those that start with the server; the rest stay idle until needed."""

        def all_ready():
            states = {
                template["state"]
                for template in self.status()["templates"]
                if not (BARE_PYTHON and template["name"] == "python-data")
            }
            assert "unavailable" not in states, self.log
            return states - {"idle"} == {"ready"}

        wait_until(all_ready, "every template is ready")
        return self

    def run(self, code, language="python", **fields):
        """Returns the reply. The code is sent as it is; None leaves it out."""
        body = {"language": language, **({} if code is None else {"code": code}), **fields}
        response = self.post("/v1/run", body)
        assert response.status == 200, response.body
        return response.json

    def output(self, code, language="python", **fields):
        """Returns what an indented script prints. It must succeed."""
        reply = self.run(textwrap.dedent(code), language, **fields)
        assert reply["status"] == "ok", reply
        return reply["stdout"]

    def call(self, code, language="python", arguments=None, **fields):
        """Returns the value of an indented program's main. It must succeed."""
        reply = self.run(textwrap.dedent(code), language, arguments=arguments or {}, **fields)
        assert reply["status"] == "ok", reply
        return reply["result"]

    @contextlib.contextmanager
    def stream(self, code, language="python", **fields):
        """Like `events`, without `started`."""
        with self.events(code, language, **fields) as events:
            yield (event for event in events if event[0] != "started")

    @contextlib.contextmanager
    def events(self, code, language="python", **fields):
        """Yields a run's events. Leaving the block hangs up."""
        body = {"language": language, "code": textwrap.dedent(code), **fields}
        with self.open("POST", "/v1/run", body, {"Accept": "text/event-stream"}) as response:
            assert response.status == 200, response.read()
            yield read_events(response)
