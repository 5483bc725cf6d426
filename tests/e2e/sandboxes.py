"""A long-lived sandbox, as the tests of its commands, sessions and files use it."""

import base64
import contextlib
import io
import json
import os
import secrets
import tarfile
import textwrap
import urllib.parse

import pytest
import websockets.sync.client

from harness import PATIENCE_S, read_events, wait_until
from host import Process

EVENTS = {"Accept": "text/event-stream"}


def exact(reply, name):
    """The bytes of a member that may have a base64 twin."""
    twin = reply.get("base64" if name == "text" else f"{name}_base64")
    return reply[name].encode() if twin is None else base64.b64decode(twin)


def refusal(response):
    return response.status, response.json["error"]["code"]


def ok(response, status=200):
    assert response.status == status, response.body
    return response.json


def listed(server, query=""):
    return [each["id"] for each in ok(server.get(f"/v1/sandboxes?{query}"))["sandboxes"]]


def shelf(account, name):
    return sorted(os.listdir(account.data_dir / "store" / name))


def wait_for_disks(account, count, spares=1):
    """With a pool_size of 1, there is a spare for each kind that was made without a snapshot."""
    wait_until(
        lambda: len(shelf(account, "disks")) == count + spares and not shelf(account, "drafts"),
        f"there are {count} disks and no drafts",
    )


def archive(*members):
    """Each member is a name and either bytes, or a type and a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = content
                tar.addfile(info)
    return packed.getvalue()


class Sandbox:
    def __init__(self, server, **fields):
        self.server = server
        self.id = ok(server.post("/v1/sandboxes", fields), 201)["id"]
        self.path = f"/v1/sandboxes/{self.id}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delete()

    def delete(self):
        return self.server.request("DELETE", self.path)

    def on(self, server):
        """The same sandbox, once the server that followed its own has brought it back."""
        self.server = server
        wait_until(lambda: self.state != "starting", "the sandbox is back")
        return self

    def show(self):
        return ok(self.get(""))

    @property
    def state(self):
        """None once it is gone."""
        response = self.get("")
        return None if response.status in (404, 410) else ok(response)["state"]

    def wait_for_state(self, state):
        wait_until(lambda: self.state == state, f"the sandbox is {state}")

    def act(self, action, **fields):
        return ok(self.post(f"/{action}", fields))

    def snapshot(self, **fields):
        return ok(self.post("/snapshots", fields), 201)["id"]

    def mark(self):
        """Starts a process, and returns it as the host sees it."""
        name = f"mark-{secrets.token_hex(8)}"
        self.start(f"exec -a {name} sleep 600")
        return wait_until(lambda: Process(self.server.pid).named(name), f"{name} runs")[0]

    def url(self, tail, **query):
        query = {name: str(v).lower() if isinstance(v, bool) else v for name, v in query.items()}
        return self.path + tail + (f"?{urllib.parse.urlencode(query)}" if query else "")

    def request(self, method, tail, body=None, **query):
        return self.server.request(method, self.url(tail, **query), body)

    def get(self, tail, **query):
        return self.request("GET", tail, **query)

    def post(self, tail, body=None, **query):
        return self.request("POST", tail, body, **query)

    @contextlib.contextmanager
    def events(self, method, tail, body=None, **query):
        """Leaving the block hangs up."""
        with self.server.open(method, self.url(tail, **query), body, EVENTS) as response:
            assert response.status == 200, response.read()
            yield read_events(response)

    def exec(self, *command, **fields):
        return ok(self.post("/exec", {"command": command, **fields}))

    def sh(self, script, **fields):
        """Returns what an indented script prints. It must succeed."""
        reply = self.exec("bash", "-c", textwrap.dedent(script), **fields)
        assert reply["status"] == "ok", reply
        return reply["stdout"]

    def start(self, script, **fields):
        """Returns the route of a background process."""
        body = {"command": ["bash", "-c", script], "background": True, **fields}
        return f"/processes/{ok(self.post('/exec', body), 201)['pid']}"

    def run(self, command, session="main", **fields):
        return ok(self.post(f"/sessions/{session}/run", {"command": command, **fields}))

    def output(self, command, **fields):
        reply = self.run(command, **fields)
        assert reply["status"] == "ok", reply
        return reply["output"]

    def write(self, path, content, **query):
        return self.request("PUT", "/files", content, path=path, **query)

    def read(self, path, **query):
        response = self.get("/files", path=path, **query)
        assert response.status == 200, response.body
        return response.body

    def names(self, path, **query):
        entries = ok(self.get("/files/list", path=path, **query))["entries"]
        return [entry["name"] for entry in entries]

    def count(self, program):
        """How many processes have that name, zombies included."""
        return self.sh("cat /proc/[0-9]*/comm 2>/dev/null; true").split().count(program)

    def wait_for(self, program, count):
        wait_until(lambda: self.count(program) == count, f"there are {count} of {program}")

    def wait_for_file(self, path):
        wait_until(lambda: self.get("/files/stat", path=path).status == 200, f"{path} exists")

    @contextlib.contextmanager
    def socket(self, **first):
        with websockets.sync.client.connect(
            f"ws://127.0.0.1:{self.server.port}{self.path}/socket",
            additional_headers={"Authorization": f"Bearer {self.server.key}"},
            proxy=None,
            close_timeout=1,
        ) as connection:
            socket = Socket(connection)
            if first:
                socket.tell(**first)
            yield socket


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self.streams = {1: bytearray(), 2: bytearray()}
        self.stdout, self.stderr = self.streams.values()
        self.events = {}

    def tell(self, **message):
        self.connection.send(json.dumps(message))

    def type(self, keys):
        self.connection.send(keys)

    def until(self, wanted):
        """Reads until stdout holds those bytes, or an event of that name comes."""
        while wanted not in (self.stdout if isinstance(wanted, bytes) else self.events):
            message = self.connection.recv(PATIENCE_S)
            if isinstance(message, bytes):
                self.streams[message[0]] += message[1:]
            else:
                event = json.loads(message)
                self.events[event["event"]] = event["data"]
        return self.events.get(wanted)


@pytest.fixture
def sandbox(server):
    with Sandbox(server) as made:
        yield made


@pytest.fixture
def each_sandbox(each_server):
    with Sandbox(each_server) as made:
        yield made
