"""Three nodes behind nginx: every id reaches its node, and no run is ever made twice."""

import base64
import collections
import concurrent.futures
import contextlib
import hashlib
import http.client
import itertools
import json
import random
import re
import signal
import socketserver
import sys
import threading
import urllib.parse

import pytest
import websockets.sync.client

from agents import MUTE_TOY, TOY, make_project
from clusters import DOMAIN, NAMES, Cluster, on
from harness import KEY, PATIENCE_S, REPOSITORY, wait_until
from models import ScriptedModel
from plans import BARN, BARN_CODE, code, plan_of
from sandboxes import Sandbox, listed, ok, refusal
from scenarios import playing
from test_rock import OFFLINE, PREFIX

sys.path.insert(0, str(REPOSITORY / "sdk/python/src"))
import hutch

CONCURRENCY = 4
STRANGER = "zzzz" + "0" * 24
# The run tells the witness that it has begun, and ends when the witness lets it.
WITNESSED = """
import socket
def main(port, token):
    with socket.create_connection(("127.0.0.1", port)) as witness:
        witness.sendall(token.encode() + b"\\n")
        return witness.recv(99).decode()
"""


class Witness(socketserver.ThreadingTCPServer):
    """Counts how often each run began. One whose token starts with `held` waits for `released`."""

    daemon_threads = True
    request_queue_size = 128

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError):
                token = self.rfile.readline().strip()
                self.server.begun.append(token.decode())
                if token.startswith(b"held"):
                    self.server.released.wait(PATIENCE_S)
                self.wfile.write(token)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.port = self.server_address[1]
        self.begun, self.released = [], threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def run(self, server, token, headers=None):
        arguments = {"port": self.port, "token": token}
        body = {"language": "python", "code": WITNESSED, "arguments": arguments}
        return server.post("/v1/run", body, headers)


@pytest.fixture(scope="module")
def lasting_witness():
    with Witness() as started:
        yield started
        started.shutdown()


@pytest.fixture
def witness(lasting_witness):
    lasting_witness.begun.clear()
    lasting_witness.released.clear()
    yield lasting_witness
    lasting_witness.released.set()


@pytest.fixture(scope="module")
def cluster(lasting_witness):
    """The last node had a sandbox, `cluster.old`, before it was given its name."""
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(otherwise=plan_of(code(BARN_CODE))))
        cluster = Cluster(
            stack,
            env=model.env,
            network=f"127.0.0.1:{lasting_witness.port}",
            pool_size=1,
            concurrency=CONCURRENCY,
            queue_size=1,
        )
        unnamed = cluster.nodes[NAMES[-1]].start(node_name=None)
        cluster.old, former = Sandbox(unnamed), unnamed.status()["node_name"]
        ok(cluster.old.write("note", b"from before"))
        for server in [node.start() for node in cluster.nodes.values()]:
            server.wait_for_templates()
        cluster.start_nginx(f"{former}={NAMES[-1]}")
        yield cluster
        assert not re.search(r"\[(alert|crit|emerg)\]|js exception", cluster.log), cluster.log


@pytest.fixture
def client(cluster):
    with hutch.Hutch(cluster.url, cluster.key) as made:
        yield made


@pytest.fixture(scope="module")
def boxes(cluster):
    """A sandbox on each node, which is called through nginx."""
    made = {name: Sandbox(node.server).on(cluster) for name, node in cluster.nodes.items()}
    yield made
    for box in made.values():
        box.delete()


@pytest.mark.parametrize("name", ["n1", "node1", "N001", "n-01", "né1"])
def test_a_name_is_four_letters_or_digits(account, name):
    refused = account.hutch("serve", "--node-name", name)
    assert refused.returncode != 0
    assert "--node-name: must be 4 lowercase letters or digits" in refused.stderr


def test_ids_begin_with_the_name_that_the_status_shows(cluster, boxes):
    for name in NAMES:
        assert ok(cluster.get(f"/nodes/{name}/v1/status"))["node_name"] == name
        assert ok(cluster.post("/v1/uploads", b"x", on(name)), 201)["upload"].startswith(name)
        assert boxes[name].id.startswith(name)


def test_an_id_from_before_the_node_was_named_still_works(cluster):
    assert cluster.old.id[:4] not in NAMES
    assert cluster.old.on(cluster).read("note") == b"from before"


def test_runs_are_spread_and_stream_unbuffered(cluster):
    with contextlib.ExitStack() as stack:
        names = []
        for _ in NAMES:
            events = stack.enter_context(cluster.events("echo early; sleep 600", "bash"))
            names.append(next(events)[1]["id"][:4])
            assert next(events) == ("stdout", {"text": "early\n"})
        assert sorted(names) == NAMES
    servers = [node.server for node in cluster.nodes.values()]
    wait_until(lambda: not any(s.status()["running"] for s in servers), "hanging up cancels")


def test_the_sdk_works_in_a_sandbox_on_each_node(cluster, client):
    content = random.Random(1).randbytes(1 << 20)
    assert client.run("def main(a): return a + 1", arguments={"a": 1}).result == 2
    with contextlib.ExitStack() as stack:
        made = {}
        while len(made) < len(NAMES):
            sandbox = stack.enter_context(client.create_sandbox(files={"a": content}))
            made[sandbox.id[:4]] = sandbox
        for name, sandbox in made.items():
            assert cluster.holder_of(f"/v1/sandboxes/{sandbox.id}") == [name]
            sandbox.files.move("a", "é &?#%+/../b")
            assert sandbox.files.read("b") == content
            assert sandbox.session().run("echo $((6 * 7))").output == "42\n"
            assert sandbox.context().run("6 * 7").result == 42


def test_a_file_larger_than_any_request_streams_through(boxes):
    content = random.Random(1).randbytes(1 << 20) * 40
    ok(boxes["n002"].write("large", content))
    assert boxes["n002"].read("large") == content


def test_a_websocket_reaches_its_node(boxes):
    for box in boxes.values():
        with box.socket(exec={"command": ["cat"], "keep_stdin": True}) as socket:
            socket.type(box.id.encode())
            socket.until(box.id.encode())


def test_a_port_is_reached_by_its_host_name(cluster, boxes):
    box = boxes["n003"]
    source = (REPOSITORY / "tests/e2e/guest_servers/port_server.py").read_bytes()
    ok(box.write("server.py", source))
    with box.events("GET", box.start("exec python3 server.py") + "/output") as events:
        assert any(name == "stdout" for name, _ in events), "the guest's servers did not start"
    url = urllib.parse.urlsplit(ok(box.get("/ports/8000"))["url"])
    assert url.netloc == f"8000-{box.id}.{DOMAIN}:{cluster.port}"
    host = {"Host": url.netloc}
    assert ok(cluster.get("/v1/run", host))["head"].startswith("GET /v1/run ")
    steering = b"HTTP/1.1 200 OK\r\nX-Accel-Redirect: @failed\r\nContent-Length: 2\r\n\r\nhi"
    assert cluster.get(f"/say/{steering.hex()}", host).body == b"hi"
    assert refusal(cluster.get("/", host | {"Authorization": None})) == (401, "unauthorized")
    content = b"x" * 3_000_000
    assert hashlib.sha256(content).hexdigest() in cluster.post("/", content, host).body.decode()
    with websockets.sync.client.connect(
        f"ws://8001-{box.id}.{DOMAIN}:{cluster.port}",
        sock=cluster.connect(),
        additional_headers={"Authorization": f"Bearer {cluster.key}"},
    ) as socket:
        socket.recv(PATIENCE_S)
        socket.send("hello")
        assert socket.recv(PATIENCE_S) == "hello"


def test_a_sandbox_is_made_on_its_snapshots_node(cluster, client, boxes):
    for name in ["n001", "n003"]:
        with Sandbox(cluster.nodes[name].server).on(cluster) as box:
            ok(box.write("origin", name.encode()))
            snapshot = box.snapshot(name=f"of-{name}")
        # Padding makes the body too large for nginx to keep in memory.
        for reference, padding in itertools.product([snapshot, f"of-{name}"], ["", "x" * 400_000]):
            with client.create_sandbox(files={"padding": padding}, snapshot=reference) as copy:
                assert copy.files.read_text("origin") == name
        chunked = iter([b'{"snapshot": ', json.dumps(snapshot).encode(), b"}"])
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", cluster.port)) as link:
            link.request("POST", "/v1/sandboxes", chunked, {"Authorization": f"Bearer {KEY}"})
            client.sandbox(json.load(link.getresponse())["id"]).delete()
        with_bom = b"\xef\xbb\xbf" + json.dumps({"snapshot": snapshot}).encode()
        client.sandbox(ok(cluster.post("/v1/sandboxes", with_bom), 201)["id"]).delete()
        client.delete_snapshot(snapshot if name == "n001" else f"of-{name}")
        assert snapshot not in cluster.nodes[name].server.get("/v1/snapshots").body.decode()
        with pytest.raises(hutch.NotFoundError):
            client.create_sandbox(snapshot=f"of-{name}")


def test_a_name_that_two_nodes_have_is_deleted_only_on_a_named_one(cluster):
    for name in ["n001", "n003"]:
        with Sandbox(cluster.nodes[name].server) as box:
            box.snapshot(name="twin")
    assert refusal(cluster.request("DELETE", "/v1/snapshots/twin")) == (400, "node_required")
    ok(cluster.request("DELETE", "/nodes/n001/v1/snapshots/twin"))
    ok(cluster.request("DELETE", "/v1/snapshots/twin"))


@pytest.mark.slow
def test_agent_runs_follow_their_uploads_and_controllers(cluster, client, tmp_path):
    project = make_project(tmp_path / "project")
    runs = [
        client.start_agent(
            "toy", "ask hi > answer", project=project, recipe=TOY, model={"mode": "controller"}
        )
        for _ in range(2)
    ]
    for run in runs:
        result = run.control(lambda event: f"for {event.agent_run}")
        assert result.ok and f"+for {run.id}" in result.patch
        assert cluster.holder_of(f"/v1/agent-runs/{run.id}") == [run.id[:4]]
        assert f"for {run.id}".encode() in run.trajectory()

    name = runs[0].id[:4]
    with Sandbox(cluster.nodes[name].server) as box:
        snapshot = box.snapshot()
    for _ in range(2):
        options = {"recipe": MUTE_TOY, "project": project, "snapshot": snapshot}
        run = client.start_agent("toy", "true", **options)
        assert run.id.startswith(name)
        run.cancel()


def test_a_plan_is_found_again(cluster):
    for _ in NAMES:
        plan = ok(cluster.post("/v1/plans", {"prompt": BARN}))
        assert plan["result"] == {"result": 102}
        assert ok(cluster.get(f"/v1/plans/{plan['id']}"))["result"] == plan["result"]


@pytest.mark.parametrize("path", ["/mcp", "/mcp/shared", f"/mcp/{STRANGER}"])
def test_an_mcp_conversation_stays_on_one_node(cluster, path):
    headers = {"Accept": "application/json, text/event-stream"}

    def send(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return cluster.post(path, message, headers)

    about = {"name": "test", "version": "1"}
    opened = send("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=about)
    headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
    for count in range(1, 5):
        reply = ok(send("tools/call", name="run_command", arguments={"command": "echo $((++n))"}))
        assert reply["result"]["content"][0]["text"].strip() == str(count)
    ok(cluster.request("DELETE", path, None, headers))


@pytest.mark.parametrize(
    "method, path, body",
    [
        ("GET", "/v1/sandboxes", None),
        ("GET", "/v1/model-events?batch=b", None),
        ("POST", "/v1/environments", {"name": "lone"}),
        ("POST", "/v1/agent-runs", {"batch": "b", "resume": True}),
    ],
)
def test_what_one_node_cannot_answer_for_all_needs_a_name(cluster, method, path, body):
    refused = cluster.request(method, path, body)
    assert refusal(refused) == (400, "node_required")
    assert "n001, n002, n003" in refused.json["error"]["message"]


def test_a_node_is_chosen_by_path_or_header(cluster, boxes):
    for name, box in boxes.items():
        with hutch.Hutch(f"{cluster.url}/nodes/{name}", cluster.key) as client:
            found = [each.id for each in client.list_sandboxes()]
        assert box.id in found and found == listed(cluster.nodes[name].server)
        assert [s["id"] for s in ok(cluster.get("/v1/sandboxes", on(name)))["sandboxes"]] == found


@pytest.mark.parametrize(
    "path, headers",
    [
        (f"/v1/sandboxes/{STRANGER}", {}),
        ("/nodes/localhost/v1/status", {}),
        ("/v1/status", on("n001-ports")),
        ("/", {"Host": f"8000-{STRANGER}.{DOMAIN}"}),
        ("/health", {"Host": f"49983-{STRANGER}.{DOMAIN}"}),
    ],
)
def test_only_the_listed_nodes_can_be_named(cluster, path, headers):
    assert refusal(cluster.get(path, headers)) == (404, "node_not_found")


def test_a_quota_does_not_make_a_snapshot_seem_missing(cluster):
    limited = cluster.nodes["n002"].server.with_new_key("limited", quotas={"open_requests": 0})
    as_limited = {"Authorization": f"Bearer {limited.key}"}
    for _ in NAMES:
        refused = cluster.post("/v1/sandboxes", {"snapshot": "any"}, as_limited)
        assert refusal(refused) == (429, "quota_exceeded") and refused.headers["Retry-After"]
        assert "open_requests" in refused.json["error"]["message"]
        assert cluster.request("DELETE", "/v1/snapshots/any", None, as_limited).status == 429


def test_the_nodes_own_checks_still_apply(cluster):
    assert refusal(cluster.get("/v1/status", {"Authorization": None})) == (401, "unauthorized")
    assert refusal(cluster.get("/v1/status", {"Host": "a.invalid"})) == (403, "host_not_allowed")
    assert refusal(cluster.post("/v1/sandboxes", b"{")) == (400, "invalid_json")
    assert refusal(cluster.post("/v1/sandboxes", b"[" * 9999)) == (400, "invalid_json")
    assert refusal(cluster.post("/v1/sandboxes", b"null")) == (400, "invalid_request")
    assert refusal(cluster.post("/v1/run", bytes(33 << 20))) == (413, "body_too_large")
    assert cluster.get("/.hutch/snapshots?node=n001").status == 404


@pytest.fixture(scope="module")
def play_e2b(cluster, tmp_path_factory):
    variables = dict.fromkeys(["E2B_API_URL", "E2B_SANDBOX_URL"], cluster.url)
    variables |= {"E2B_API_KEY": cluster.key, "E2B_DOMAIN": "invalid", "TARGET_PORT": "0"}
    with playing("e2b", "e2b_cluster", tmp_path_factory.mktemp("e2b"), variables) as play:
        yield play


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        "create_info_and_kill",
        "a_repeated_creation_gives_the_same_sandbox",
        "background_commands",
        "large_transfers",
        "output_streams_and_a_hang_up_interrupts",
        "snapshots",
        "each_node",
    ],
)
def test_e2bs_sdk(play_e2b, scenario):
    play_e2b(scenario)


def test_e2bs_hosts_name_the_sandbox(cluster):
    made = ok(cluster.post("/sandboxes", {}), 201)
    host = {"Host": f"49983-{made['sandboxID']}.{made['domain']}", "Authorization": None}
    token = made["envdAccessToken"]
    headers = host | {"X-Access-Token": token, "Content-Type": "application/octet-stream"}
    ok(cluster.post("/files?path=note", b"by host", headers))
    digest = hashlib.sha256(f"note:read::{token}".encode()).digest()
    query = {"path": "note", "signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")}
    assert cluster.get(f"/files?{urllib.parse.urlencode(query)}", host).body == b"by host"
    assert cluster.get("/files?path=note", host).status == 401
    assert cluster.get("/v1/status", {"Host": host["Host"]}).status == 404
    assert cluster.request("DELETE", f"/sandboxes/{made['sandboxID']}").status == 204


@pytest.mark.slow
def test_rocks_sdk(cluster, tmp_path):
    variables = OFFLINE | {"ROCK_BASE_URL": cluster.url, "HUTCH_API_KEY": cluster.key}
    with playing("rock", "rock_sdk", tmp_path, variables) as play:
        for scenario in ["lifecycle", "sessions", "files", "uploads"]:
            play(scenario)


def test_a_sandbox_that_rocks_client_names_is_found_again(cluster):
    for name in ["mine", "a b/é", "yours"]:
        for route, fields in [
            ("start", {"image": "python:3.11"}),
            ("write_file", {"path": "/note", "content": name}),
            ("write_file", {"path": "/large", "content": '"sandbox_id": "é"' * 20_000}),
        ]:
            reply = ok(cluster.post(f"{PREFIX}/{route}", {**fields, "sandbox_id": name}))
            assert reply["status"] == "Success", reply
        query = urllib.parse.urlencode({"sandbox_id": name})
        assert ok(cluster.get(f"{PREFIX}/is_alive?{query}"))["result"]["is_alive"]
        ok(cluster.post(f"{PREFIX}/stop", {"sandbox_id": name}))


def fill(pool, witness, node):
    """Takes every place in the node, and in its queue."""
    tokens = [f"held-{node.name}-{number}" for number in range(CONCURRENCY + 1)]
    held = []
    for count, token in enumerate(tokens, 1):
        held.append(pool.submit(witness.run, node.server, token))
        wait_until(
            lambda count=count: (
                (s := node.server.status())["running"] + s["queued"] == count
                and s["running"] == min(count, CONCURRENCY)
            ),
            "the run has its place",
        )
    return held


def test_a_full_nodes_refusal_goes_to_another(cluster, witness):
    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        try:
            held = fill(pool, witness, cluster.nodes["n001"])
            held += fill(pool, witness, cluster.nodes["n002"])
            for number in range(6):
                assert ok(witness.run(cluster, f"{number}"))["result"] == f"{number}"
            assert refusal(witness.run(cluster, "pinned", on("n001"))) == (503, "busy")
            held += fill(pool, witness, cluster.nodes["n003"])
            refused = witness.run(cluster, "refused")
            assert refusal(refused) == (503, "busy") and refused.headers["Retry-After"]
            assert cluster.post("/run_code", {"code": "", "language": "python"}).status == 504
        finally:
            witness.released.set()
        assert all(ok(run.result())["status"] == "ok" for run in held)
    assert len(witness.begun) == len(set(witness.begun)) == len(held) + 6


class Load:
    """Clients that run code without a pause, and keep what became of each run."""

    def __init__(self, cluster, witness, clients):
        self.cluster, self.witness = cluster, witness
        self.outcomes, self.numbers, self.is_over = {}, itertools.count(), False
        self.pool = concurrent.futures.ThreadPoolExecutor(32)
        self.jobs = [self.pool.submit(self.work) for _ in range(clients)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.is_over = True
        self.witness.released.set()
        self.pool.shutdown()
        for job in self.jobs:
            job.result()

    def work(self):
        while not self.is_over:
            self.run(f"run-{next(self.numbers)}")

    def run(self, token):
        response = self.witness.run(self.cluster, token)
        if response.status == 200:
            assert response.json["result"] == token, response.body
        self.outcomes[token] = "ok" if response.status == 200 else refusal(response)

    def go_on_for(self, count):
        goal = len(self.outcomes) + count

        def is_reached():
            for job in self.jobs:
                assert not (job.done() and job.exception()), job.exception()
            return len(self.outcomes) >= goal

        wait_until(is_reached, f"{count} more runs have ended")

    def hold_a_run_on_each_node(self):
        """They go through the pool, where nginx could be tempted to repeat them."""
        for token in [f"held-{number}" for number in range(len(NAMES))]:
            self.jobs.append(self.pool.submit(self.run, token))
            wait_until(lambda token=token: token in self.witness.begun, "the held run begins")
        assert all(node.server.status()["running"] for node in self.cluster.nodes.values())

    def tally(self):
        """Checks that no run began twice, and that each one answered had begun."""
        begun = collections.Counter(filter(None, self.witness.begun))
        assert set(begun.values()) == {1}
        assert all(token in begun for token, outcome in self.outcomes.items() if outcome == "ok")
        return collections.Counter(self.outcomes.values())


def wait_until_spread_to(cluster, name):
    def is_chosen():
        return ok(cluster.get("/v1/status"))["node_name"] == name

    wait_until(is_chosen, f"nginx uses {name} again")


def check_errors_of_a_dead_node(cluster, box):
    refused = box.post("/exec", {"command": ["true"]})
    assert refusal(refused) == (503, "node_unavailable") and refused.headers["Retry-After"]
    why = refused.json["error"]["message"]
    assert why.startswith(f"the node {box.id[:4]} cannot be reached")
    assert refusal(box.write("large", bytes(3 << 20))) == (503, "node_unavailable")
    assert refusal(cluster.get("/", {"Host": f"80-{box.id}.{DOMAIN}"})) == refusal(refused)
    assert refusal(cluster.post("/v1/sandboxes", {"snapshot": "any"})) == refusal(refused)
    assert cluster.get(f"/sandboxes/{box.id}").json == {"code": 503, "message": why}
    assert cluster.post(f"{PREFIX}/execute", {"sandbox_id": box.id}).json["error"] == why
    with hutch.Hutch(cluster.url, cluster.key) as client, pytest.raises(hutch.BusyError, match=why):
        client.sandbox(box.id).info()


@pytest.mark.slow
def test_a_node_is_killed_under_load(cluster, witness, boxes, size, seed, report):
    chance, rounds, clients = random.Random(seed), size(short=1, full=20), 4
    tally = collections.Counter()
    for _ in range(rounds):
        node = cluster.nodes[chance.choice(NAMES)]
        box = boxes[node.name]
        ok(box.write("kept", b"acknowledged"))
        witness.begun.clear()
        witness.released.clear()
        with Load(cluster, witness, clients=0) as load:
            load.hold_a_run_on_each_node()
            load.jobs += [load.pool.submit(load.work) for _ in range(clients)]
            load.go_on_for(chance.randint(1, 2) * size(short=10, full=100))
            node.server.kill()
            load.go_on_for(size(short=30, full=200))
            check_errors_of_a_dead_node(cluster, box)
        outcomes = load.tally()
        assert outcomes.keys() == {"ok", (502, "node_lost")}
        assert outcomes[502, "node_lost"] <= clients + 1
        tally += outcomes
        node.start().wait_for_templates()
        assert box.on(cluster).read("kept") == b"acknowledged"
        wait_until_spread_to(cluster, node.name)
    report(
        f"cluster: {rounds} nodes killed under {clients} clients; {tally['ok']} runs answered, "
        f"{tally[502, 'node_lost']} lost with their node, none refused or made twice"
    )


@pytest.mark.slow
def test_a_rolling_restart_loses_no_run(cluster, witness, size, report):
    names, clients = NAMES * size(short=1, full=7), 4
    with Load(cluster, witness, clients) as load:
        for name in names:
            load.go_on_for(size(short=10, full=200))
            node = cluster.nodes[name]
            node.server.process.send_signal(signal.SIGTERM)
            node.server.process.wait(PATIENCE_S)
            node.start()
        load.go_on_for(10)
    assert load.tally().keys() == {"ok"}
    for name in NAMES:
        cluster.nodes[name].server.wait_for_templates()
        wait_until_spread_to(cluster, name)
    report(
        f"cluster: {len(names)} nodes stopped and started in turn under {clients} clients; "
        f"{len(load.outcomes)} runs answered, none lost, refused or made twice"
    )
