"""E2B's protocols on the wire: who is let in, and what malformed requests get."""

import base64
import contextlib
import gzip
import hashlib
import http.client
import json
import random
import select
import struct
import time
from urllib.parse import urlencode

import pytest

from conftest import serving
from harness import Response, b64, wait_until
from images import Image, file, shell_layer, tar
from isolations import SETUP_DIR
from sandboxes import Sandbox

START = "/process.Process/Start"
SEND_INPUT = "/process.Process/SendInput"
STREAM_INPUT = "/process.Process/StreamInput"
STAT = "/filesystem.Filesystem/Stat"
JSON = {"Content-Type": "application/json"}
FRAMED = {"Content-Type": "application/connect+json"}
BYTES = {"Content-Type": "application/octet-stream"}
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}
INSIDE = [
    *(
        ("POST", f"/process.Process/{name}")
        for name in "Start Connect List SendInput StreamInput CloseStdin SendSignal Update".split()
    ),
    *(
        ("POST", f"/filesystem.Filesystem/{name}")
        for name in "Stat MakeDir Move ListDir Remove WatchDir CreateWatcher GetWatcherEvents "
        "RemoveWatcher".split()
    ),
    ("GET", "/files?path=a"),
    ("POST", "/files?path=a"),
    ("POST", "/execute"),
    ("GET", "/contexts"),
    ("POST", "/contexts"),
    ("POST", "/contexts/python/restart"),
    ("DELETE", "/contexts/python"),
]


def control(server, method, path, body=None, **headers):
    headers = {"Authorization": None, "X-API-KEY": server.key, **headers}
    return server.request(method, path, body, headers)


def frame(message, flag=0):
    encoded = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flag, len(encoded)) + encoded


def frames(stream):
    while head := stream.read(5):
        flag, size = struct.unpack(">BI", head)
        yield flag, json.loads(stream.read(size))


def shell(script, **fields):
    return frame({"process": {"cmd": "bash", "args": ["-c", script]}, **fields})


def form(*names):
    part = '--cut\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\nnew\r\n'
    return ("".join(map(part.format, names)) + "--cut--\r\n").encode()


class Box:
    def __init__(self, server, **fields):
        response = control(server, "POST", "/v2/sandboxes", {"templateID": "base", **fields})
        assert response.status == 201, response.body
        self.server, self.created = server, response.json
        self.id, self.token = self.created["sandboxID"], self.created["envdAccessToken"]
        self.traffic_token = self.created["trafficAccessToken"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        return control(self.server, "DELETE", f"/sandboxes/{self.id}")

    def open(self, method, path, body=None, headers=None):
        own = {"Authorization": None, "E2b-Sandbox-Id": self.id, "X-Access-Token": self.token}
        return self.server.open(method, path, body, {**own, **(headers or {})})

    def request(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            return Response.read(response)

    def stream(self, path, body):
        with self.open("POST", path, body, FRAMED) as response:
            assert response.status == 200
            return list(frames(response))

    def output(self, script):
        """What a login shell prints, which is how the SDKs run a command."""
        start = frame({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", script]}})
        events = [message.get("event", {}) for _, message in self.stream(START, start)]
        pieces = [piece for event in events for piece in event.get("data", {}).values()]
        return b"".join(map(base64.b64decode, pieces)).decode()

    def signed(self, path, operation, expiry=None, **changed):
        terms = [path, operation, "", self.token, *([str(expiry)] if expiry else [])]
        digest = base64.b64encode(hashlib.sha256(":".join(terms).encode()).digest())
        query = {"path": path, "signature": "v1_" + digest.decode().rstrip("=")}
        return "/files?" + urlencode({**query, "signature_expiration": expiry or "", **changed})


@pytest.fixture(scope="module")
def box(server):
    with Box(server) as made:
        assert made.request("POST", "/files?path=a", b"old", BYTES).status == 200
        yield made


@pytest.fixture(scope="module")
def other(server):
    with Box(server) as made:
        yield made


def anonymous(server, method, path, body=None, headers=None):
    return server.request(method, path, body, {"Authorization": None, **(headers or {})})


@pytest.mark.parametrize(("method", "path"), INSIDE)
def test_neither_the_id_nor_another_sandboxs_token_lets_anyone_in(box, other, method, path):
    for token in [None, "", other.token, other.traffic_token, box.token[:-1]]:
        headers = {"X-Access-Token": token, "E2B-Traffic-Access-Token": token}
        assert box.request(method, path, headers=headers).status == 401


def test_the_traffic_token_opens_contexts_and_nothing_else_inside(box):
    headers = {"X-Access-Token": None, "E2B-Traffic-Access-Token": box.traffic_token}
    assert box.request("GET", "/contexts", headers=headers).status == 200
    for method, path in INSIDE:
        if not path.startswith("/contexts"):
            assert box.request(method, path, headers=headers).status == 401


def test_a_token_is_no_key(server, box):
    for key in [None, box.token, box.traffic_token]:
        for path in ["/v2/sandboxes", f"/sandboxes/{box.id}", "/snapshots", "/volumes"]:
            response = control(server, "GET", path, **{"X-API-KEY": key})
            assert (response.status, response.json["code"]) == (401, 401)


def test_a_watcher_belongs_to_its_sandbox(box, other):
    watcher = box.request("POST", "/filesystem.Filesystem/CreateWatcher", {"path": "."}).json
    for name in ["GetWatcherEvents", "RemoveWatcher"]:
        assert other.request("POST", f"/filesystem.Filesystem/{name}", watcher).status == 404
        assert box.request("POST", f"/filesystem.Filesystem/{name}", watcher).status == 200


def test_requests_are_routed_by_path_whatever_headers_older_clients_send(server, box):
    routing = {"E2b-Sandbox-Id": box.id, "E2b-Sandbox-Port": "49983"}
    connected = control(server, "POST", f"/sandboxes/{box.id}/connect", {"timeout": 9}, **routing)
    assert (connected.status, connected.json) == (200, box.created)
    assert box.request("GET", "/files?path=a", headers={"E2b-Sandbox-Id": None}).body == b"old"
    lowercase = {"E2b-Sandbox-Id": None, "e2b-sandbox-id": box.id}
    assert box.request("GET", "/health", headers=lowercase).status == 204


def test_a_signature_finds_its_sandbox_and_holds_only_for_its_terms(server, box, other):
    later = int(time.time()) + 600
    response = anonymous(server, "GET", box.signed("a", "read", later))
    assert (response.body, response.headers["Content-Disposition"]) == (b"old", "attachment")
    assert anonymous(server, "GET", other.signed("a", "read")).status == 404
    for url in [
        box.signed("a", "write"),
        box.signed("b", "read").replace("path=b", "path=a"),
        box.signed("a", "read", username="root"),
        box.signed("a", "read", later, signature_expiration=later + 1),
        box.signed("a", "read", later - 700),
    ]:
        assert anonymous(server, "GET", url).status == 401
    named = {"E2b-Sandbox-Id": box.id}
    assert anonymous(server, "GET", other.signed("a", "read"), headers=named).status == 401
    assert anonymous(server, "POST", box.signed("b", "write"), form("a", "a"), FORM).status == 400
    assert box.request("GET", "/files?path=a").body == b"old"


def test_a_token_of_another_sandbox_does_not_revive_an_expired_signature(server, box):
    url = box.signed("a", "read", int(time.time()) - 1)
    with Box(server) as own, server.connect() as connection:
        connection.sendall(
            f"GET {url} HTTP/1.1\r\nHost: localhost\r\nX-Access-Token: {own.token}\r\n"
            "Transfer-Encoding: chunked\r\n\r\n".encode()
        )
        own.kill()
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"0\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_the_host_of_a_port_leads_to_it_with_the_traffic_token(box, other):
    box.stream(START, shell("python3 -m http.server 8000 -b 127.0.0.1 &>/dev/null &"))
    domain = box.created["domain"]

    def get(token):
        connection = http.client.HTTPConnection("127.0.0.1", int(domain.split(":")[1]))
        headers = {"Host": f"8000-{box.id}.{domain}", "E2B-Traffic-Access-Token": token}
        connection.request("GET", "/a", headers=headers)
        with connection.getresponse() as response:
            return Response.read(response)

    assert box.id.isalnum() and box.id == box.id.lower()
    wait_until(lambda: get(box.traffic_token).body == b"old", "the guest's server answers")
    assert get(other.traffic_token).status == 401


def test_a_dead_sandbox_is_404_to_the_control_plane_and_502_inside(server):
    dead = Box(server)
    assert dead.kill().status == 204
    assert dead.kill().json["code"] == 404
    for method, path in [*INSIDE, ("GET", "/health")]:
        response = dead.request(method, path)
        assert response.status == 502 and "was not found" in response.json["message"]


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        (START, shell("sleep 600"), FRAMED),
        ("/filesystem.Filesystem/WatchDir", frame({"path": "."}), FRAMED),
        ("/execute", {"code": "!sleep 600"}, None),
        ("/execute", {"code": "sleep 600", "language": "bash"}, None),
    ],
    ids=["command", "watch", "cell", "bash"],
)
def test_a_stream_has_no_last_chunk_if_its_sandbox_dies(server, path, body, headers):
    doomed = Box(server)
    with doomed.open("POST", path, body, headers) as response:
        assert response.status == 200
        doomed.kill()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()


def test_a_silent_process_gets_keepalives_an_open_stdin_and_sigterm(box):
    headers = {**FRAMED, "Keepalive-Ping-Interval": "1"}
    with box.open("POST", START, shell("cat", tag="mine"), headers) as response:
        events = frames(response)
        assert [list(next(events)[1]["event"]) for _ in range(2)] == [["start"], ["keepalive"]]
        signal = {"process": {"tag": "mine"}, "signal": "SIGNAL_SIGTERM"}
        assert box.request("POST", "/process.Process/SendSignal", signal).json == {}
        *_, (_, last), closing = events
    assert (last["event"]["end"]["exitCode"], last["event"]["end"]["exited"]) == (-1, False)
    assert closing == (2, {})


def test_input_whose_sender_hangs_up_does_not_pile_up(box):
    reader = {"process": {"tag": "late"}}
    script = "until [ -e /tmp/go ]; do sleep 0.05; done; wc -c"
    body = json.dumps({**reader, "input": {"stdin": b64(bytes(2**21))}})
    headers = {"E2b-Sandbox-Id": box.id, "X-Access-Token": box.token}
    with box.open("POST", START, shell(script, tag="late"), FRAMED) as response:
        events = frames(response)
        next(events)
        for _ in range(3):
            sender = http.client.HTTPConnection("127.0.0.1", box.server.port)
            with contextlib.closing(sender):
                sender.request("POST", SEND_INPUT, body, {**headers, **JSON})
                assert not select.select([sender.sock], [], [], 0.2)[0]
        box.output("touch /tmp/go")
        assert box.request("POST", SEND_INPUT, {**reader, "input": {"stdin": "eA=="}}).json == {}
        assert box.request("POST", "/process.Process/CloseStdin", reader).json == {}
        assert int(base64.b64decode(next(events)[1]["event"]["data"]["stdout"])) == 2**21 + 1


def test_a_waiting_cell_gets_its_headers_at_once_and_no_line_is_blank(box):
    with contextlib.ExitStack() as first:
        first.enter_context(box.open("POST", "/execute", {"code": "!sleep 600"}))
        with box.open("POST", "/execute", {"code": "print()"}) as second:
            assert second.status == 200
            first.close()
            types = [json.loads(line)["type"] for line in second]
    assert [each for each in types if each != "keepalive"] == [
        "number_of_executions",
        "stdout",
        "end_of_execution",
    ]


def test_a_client_that_reads_late_gets_all_output_while_the_cell_still_runs(box):
    code = "for _ in range(40): print('\\0' * 99_999, flush=True)\n!touch printed; sleep 600"
    with box.open("POST", "/execute", {"code": code}) as response:
        wait_until(lambda: box.request("POST", STAT, {"path": "printed"}).status == 200, "printed")
        size = 0
        while size < 4_000_000:
            size += len(json.loads(response.readline()).get("text", ""))
    assert size == 4_000_000


@pytest.mark.parametrize(
    ("body", "status", "mention"),
    [
        (b"{", 400, "not valid JSON"),
        ([], 400, "must be an object"),
        ({"timeout": 1e12}, 400, "sandboxes.max_ttl_s"),
        ({"memoryMB": 1e9}, 400, "memoryMB"),
        ({"envVars": {"A": 1}}, 400, "envVars"),
        ({"metadata": {"hutch.e2b.template": "x"}}, 400, "metadata"),
        ({"network": {"allowOut": ["example.com"]}}, 400, "setting network"),
        ({"network": {"denyOut": ["example.com"]}}, 400, "denyOut"),
        ({"templateID": "mcp-gateway"}, 404, "mcp-gateway"),
        ({"mcp": {"a": {}}}, 501, "mcp"),
        ({"iam": {"tokens": {"a": {}}}}, 501, "iam"),
        ({"somethingNew": True}, 501, "somethingNew"),
        ({"network": {"rules": {"example.com": []}}}, 501, "rules"),
        ({"network": {"egressProxy": {"address": "a:1"}}}, 501, "egressProxy"),
        ({"network": {"allowPublicTraffic": True}}, 501, "allowPublicTraffic"),
    ],
)
def test_a_bad_creation_is_refused_by_name(server, body, status, mention):
    response = control(server, "POST", "/v2/sandboxes", body)
    assert (response.status, response.json["code"]) == (status, status)
    assert mention in response.json["message"]


def test_the_operators_network_wins_and_a_template_is_an_environment(server):
    fields = {"allow_internet_access": True, "autoResume": {"enabled": False}, "mcp": None}
    with Box(server, templateID="default", **fields) as made:
        native = server.get(f"/v1/sandboxes/{made.id}").json
        detail = control(server, "GET", f"/sandboxes/{made.id}").json
    assert (native["network"], native["environment"]) == ("off", "default")
    assert (detail["allowInternetAccess"], detail["network"]["denyOut"]) == (False, ["0.0.0.0/0"])


def test_an_image_can_replace_a_stock_template_and_keeps_its_path(operator, start_server):
    profile = 'PATH=/bin; for script in /etc/profile.d/*.sh; do . "$script"; done'
    extras = tar(
        file("etc/profile", profile),
        file("opt/own/tool", "#!/bin/bash\necho found", 0o755),
    )
    operator.create("base", Image(shell_layer(), extras, env=["PATH=/opt/own:/bin"]).archive())
    with Box(start_server(account=operator, warm=False)) as made:
        assert made.output("tool; pwd") == "found\n/home/user\n"


def test_the_default_user_has_a_home_and_sudo_whoever_runs_the_server(each_server):
    with Box(each_server) as made:
        written = made.request("POST", "/files?path=~/a", b"x", {**BYTES, "X-Metadata-K": "v"})
        assert [(each["path"], each["metadata"]) for each in written.json] == [
            ("/home/user/a", {"k": "v"})
        ]
        assert made.output("sudo -E A=b sh -c 'cat ~/a; echo $A'") == "xb\n"
        assert "does not take -u" in made.output("sudo -u nobody id")


def test_the_list_leaves_out_sandboxes_of_other_apis(server, box):
    with Sandbox(server) as native:
        listed = [each["sandboxID"] for each in control(server, "GET", "/v2/sandboxes").json]
    assert box.id in listed and native.id not in listed


@pytest.mark.parametrize("path", [START, STREAM_INPUT])
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"\0\0", "invalid_argument"),
        (frame({})[:-1], "invalid_argument"),
        (frame(b"{"), "invalid_argument"),
        (frame({"process": 1, "start": {"process": 1}}), "invalid_argument"),
        (b"\0\xff\xff\xff\xff", "invalid_argument"),
        (frame({}, flag=1), "unimplemented"),
    ],
    ids=["head", "cut", "json", "type", "huge", "compressed"],
)
def test_a_bad_frame_gets_an_end_frame_with_the_error(box, path, body, code):
    ((flag, message),) = box.stream(path, body)
    assert (flag, message["error"]["code"]) == (2, code)


def test_each_protocol_has_its_own_error_form(box):
    assert box.request("POST", STAT, b"{").json["code"] == "invalid_argument"
    assert box.request("GET", STAT).json["code"] == "unimplemented"
    protobuf = {"Content-Type": "application/proto"}
    assert box.request("POST", STAT, b"\n\1a", protobuf).json["code"] == "unimplemented"
    assert box.request("POST", "/filesystem.Filesystem/Remove", {}).status == 400
    assert box.request("GET", "/files?path=/").json["code"] == 400
    assert control(box.server, "GET", "/no-such-route").json["code"] == 404
    both = box.request("POST", "/execute", {"code": "", "language": "js", "context_id": "python"})
    assert (both.status, both.headers.get_content_type()) == (400, "text/plain")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (form("a")[:-12], FORM, 400),
        (b"--cut--\r\n", FORM, 400),
        (gzip.compress(bytes(1 << 20))[:-3], {**BYTES, "Content-Encoding": "gzip"}, 400),
        (b"plain", {**BYTES, "Content-Encoding": "gzip"}, 400),
        (b"plain", {**BYTES, "Content-Encoding": "br"}, 501),
    ],
    ids=["cut-form", "empty-form", "cut-gzip", "not-gzip", "brotli"],
)
def test_a_bad_upload_leaves_the_old_file(box, body, headers, status):
    assert box.request("POST", "/files?path=a", body, headers).json["code"] == status
    assert box.request("GET", "/files?path=a").body == b"old"


def scrambled(chance, value):
    """The same shape, with some values replaced by others of any type."""
    if chance.random() < 0.15:
        return chance.choice(
            [None, True, -1, 1e300, 0.5, "", "\0", "\ud800", [], [[]], {}, {"": {}}]
        )
    if isinstance(value, dict):
        return {key: scrambled(chance, each) for key, each in value.items()}
    return [scrambled(chance, each) for each in value] if isinstance(value, list) else value


def test_scrambled_messages_never_upset_the_server(server):
    chance = random.Random(8)
    selector = {"process": {"pid": 9999, "tag": "t"}, "pty": {"size": {"cols": 1, "rows": 1}}}
    message = {
        **selector,
        "input": {"stdin": b64("x")},
        "signal": "SIGNAL_SIGKILL",
        "watcherId": "w",
        "path": "x",
        "source": "x",
        "destination": "y",
        "depth": 2,
        "recursive": True,
    }
    start = {**selector, "process": {"cmd": "true", "args": ["a"], "envs": {"A": "b"}, "cwd": "."}}
    network = {"allowOut": ["0.0.0.0/0"], "denyOut": ["0.0.0.0/0", "::/0"]}
    creation = {"timeout": 9, "metadata": {"a": "b"}, "envVars": {"A": "b"}, "network": network}
    streams = ("Start", "Connect", "StreamInput", "WatchDir")
    unary = [path for _, path in INSIDE if "." in path and not path.endswith(streams)]
    with Box(server) as box:
        for _ in range(40):
            for path in unary:
                response = box.request("POST", path, scrambled(chance, message) or {})
                assert response.status < 500 and isinstance(response.json, dict), response.body
            assert box.stream(START, frame(scrambled(chance, start)))[-1][0] == 2
            input_frames = [{"start": selector}, {"data": message}]
            sent = b"".join(frame(scrambled(chance, each)) for each in input_frames)
            assert box.stream(STREAM_INPUT, sent)[-1][0] == 2
            body = scrambled(chance, creation)
            body = {**body, "templateID": "absent"} if isinstance(body, dict) else b"[]"
            assert control(server, "POST", "/v2/sandboxes", body).status in {400, 404, 501}
        assert box.request("GET", "/health").status == 204


def test_tokens_outlast_the_server_and_are_needed_without_a_key(account, start_server):
    first = start_server(warm=False)
    made = Box(first)
    made.request("POST", "/files?path=a", b"kept", BYTES)
    assert made.request("POST", "/filesystem.Filesystem/CreateWatcher", {}).status == 200
    first.stop()
    made.server = server = start_server(no_auth=True, warm=False)
    wait_until(lambda: made.request("GET", "/files?path=a").body == b"kept", "it has started")
    assert made.request("GET", "/contexts", headers={"X-Access-Token": None}).status == 401

    assert {anonymous(server, "GET", made.signed("a", "read")).status for _ in range(40)} == {200}
    guess = "/files?path=a&signature=v1_wrong"
    assert anonymous(server, "GET", guess).status == 401
    wait_until(lambda: anonymous(server, "GET", guess).status == 429, "guessing is limited")
    assert made.request("GET", "/files?path=a").status == 200


@pytest.mark.slow
def test_sandboxes_get_the_servers_isolation():
    settings = {"isolation": "gvisor", "setup_dir": SETUP_DIR, "pool_size": 1}
    with serving(warm=False, **settings) as server, Box(server) as box:
        assert server.get(f"/v1/sandboxes/{box.id}").json["isolation"] == "gvisor"
        watch = box.request("POST", "/filesystem.Filesystem/CreateWatcher", {"path": "~"}).json
        upload = box.request("POST", "/files?path=a", b"6", {**BYTES, "X-Metadata-Kind": "digit"})
        assert (upload.status, "attribute e2b.kind" in upload.json["message"]) == (501, True)
        assert box.request("POST", "/files?path=a", b"6", BYTES).status == 200
        assert box.output("pwd; cat a") == "/home/user\n6"
        wait_until(
            lambda: box.request("POST", "/filesystem.Filesystem/GetWatcherEvents", watch).json[
                "events"
            ],
            "a change",
        )
        assert control(server, "POST", f"/sandboxes/{box.id}/pause").status == 204
        assert control(server, "POST", f"/sandboxes/{box.id}/connect").status == 201
        cell = box.request("POST", "/execute", {"code": "int(open('a').read()) * 7"})
        assert b'"text":"42"' in cell.body


def test_the_dialect_can_be_switched_off(start_server):
    server = start_server(env={"HUTCH_E2B_ENABLED": "false"}, warm=False)
    response = control(server, "POST", "/v2/sandboxes", {})
    assert response.json["code"] == 404 and "e2b.enabled" in response.json["message"]
    for method, path in INSIDE:
        assert server.request(method, path).status == 404
