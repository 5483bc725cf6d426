"""Servers inside sandboxes, reached from outside."""

import contextlib
import hashlib
import http.client
import json
import random
import re
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from crowds import many_descriptors
from harness import KEY, PATIENCE_S, Response, wait_until
from targets import Target

PROGRAM = (Path(__file__).parent / "guest_servers/port_server.py").read_text()
HTTP_PORT, WEBSOCKET_PORT = 8000, 8001
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
SWITCH = f"HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n"


def listening_port(server):
    return int(re.search(r"ports are served on \S+:(\d+)", server.log)[1])


class Port:
    """One port of a sandbox, as a client sees it."""

    def __init__(self, server, sandbox, number):
        response = server.get(f"/v1/sandboxes/{sandbox}/ports/{number}")
        assert response.status == 200, response.body
        self.server, self.sandbox = server, sandbox
        self.url, self.token = response.json["url"], response.json["token"]
        self.browser_url = response.json["browser_url"]
        self.host = urlsplit(self.url).netloc
        self.address = ("127.0.0.1", listening_port(server))

    def sibling(self, number):
        return Port(self.server, self.sandbox, number)

    def connect(self):
        return socket.create_connection(self.address, PATIENCE_S)

    @contextlib.contextmanager
    def open(self, path, method="GET", body=None, **headers):
        """A header of None is left out."""
        headers = {"Host": self.host, "Authorization": f"Bearer {KEY}", **headers}
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE_S)
        with contextlib.closing(connection):
            connection.request(method, path, body, {k: v for k, v in headers.items() if v})
            with connection.getresponse() as response:
                yield response

    def request(self, path="/", method="GET", body=None, **headers):
        with self.open(path, method, body, **headers) as response:
            return Response.read(response)

    def head(self, path="/", extra="", method="GET"):
        lines = f"{method} {path} HTTP/1.1\r\nHost: {self.host}\r\nAuthorization: Bearer {KEY}"
        return f"{lines}\r\n{extra}\r\n".encode()

    def send(self, message):
        with self.connect() as connection:
            connection.sendall(message)
            return read_to_end(connection)

    def websocket(self, path="/", **options):
        url = f"ws://{self.host}{path}"
        return connect(url, sock=self.connect(), max_size=None, **options)

    def state(self):
        return self.request("/state").json


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def say(text):
    """The path at which the guest answers with this text."""
    return "/say/" + text.encode().hex()


def refusal(response):
    return response.status, response.json["error"]["code"]


def curl(*arguments, **options):
    command = ["curl", "-q", "--silent", "--show-error", "--fail", "--noproxy", "*", *arguments]
    return subprocess.check_output(command, timeout=PATIENCE_S, **options)


@contextlib.contextmanager
def serving_guest(server, **fields):
    limits = {"timeout_s": 120, "processes": 512}
    with server.events(PROGRAM, limits=limits, **fields) as events:
        name, started = next(events)
        assert name == "started"
        name, output = next(events)
        assert (name, output["text"].strip()) == ("stdout", "ready")
        port = Port(server, started["id"], HTTP_PORT)
        port.events = events
        yield port


@pytest.fixture(scope="module")
def port(server):
    with serving_guest(server) as shared:
        yield shared


@pytest.fixture
def own_port(server):
    with serving_guest(server) as fresh:
        yield fresh


def test_curl_reaches_a_sandbox_that_has_no_network(each_server):
    with serving_guest(each_server) as port:
        head = json.loads(curl("--oauth2-bearer", KEY, f"{port.url}/a%20b?c=d"))["head"]
    assert head.startswith(f"GET /a%20b?c=d HTTP/1.1\nHost: {port.host}\n")
    assert "Connection: close" in head
    assert KEY not in head
    assert port.host == f"8000-{port.sandbox}.localhost:{port.address[1]}"
    assert port.address[1] != each_server.port


def test_ids_name_their_node_and_differ(server):
    ids = []
    for _ in range(3):
        with server.events("true", "bash") as events:
            (first, started), (last, _) = events
        assert (first, last) == ("started", "result")
        ids.append(started["id"])
    assert all(re.fullmatch("[a-z0-9]{28}", each) for each in ids)
    assert len({each[:4] for each in ids}) == 1
    assert len(set(ids)) == 3


@pytest.mark.parametrize("credential", [None, "Bearer wrong", "Bearer ", f"Basic {KEY}"])
def test_a_credential_is_needed(port, credential):
    response = port.request(Authorization=credential)
    assert refusal(response) == (401, "unauthorized")
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_a_link_needs_the_key(port):
    path = f"/v1/sandboxes/{port.sandbox}/ports/8000"
    for credential in None, f"Bearer {port.token}":
        assert port.server.get(path, {"Authorization": credential}).status == 401


def test_a_link_is_traded_for_a_cookie_that_the_guest_never_sees(port, tmp_path):
    response = port.request(f"//evil.test/?a=1&hutch_token={port.token}", Authorization=None)
    assert response.status == 303
    assert response.headers["Location"] == f"//{port.host}//evil.test/?a=1"
    cookie = f"hutch_token={port.token}; Path=/; HttpOnly; SameSite=Lax"
    assert response.headers.get_all("Set-Cookie") == [cookie]

    head = json.loads(curl("-L", "--cookie-jar", tmp_path / "jar", port.browser_url))["head"]
    assert head.startswith("GET / HTTP/1.1\n")
    assert port.token not in head


def test_a_token_opens_one_port_of_one_sandbox(port, own_port):
    def statuses(target):
        return [
            target.request(Authorization=f"Bearer {port.token}").status,
            target.request(Authorization=None, Cookie=f"hutch_token={port.token}").status,
            target.request(f"/?hutch_token={port.token}", "POST", Authorization=None).status,
        ]

    assert statuses(port) == [200] * 3
    assert statuses(own_port) == statuses(port.sibling(WEBSOCKET_PORT)) == [401] * 3
    assert port.sibling(HTTP_PORT).token == port.token


def test_the_guest_keeps_its_own_credentials(port):
    cookies = f"a=1; hutch_token={port.token}; b=2"
    head = port.request(Authorization="Bearer own", Cookie=cookies).json["head"]
    assert "Authorization: Bearer own\n" in head
    assert "Cookie: a=1; b=2\n" in head


def test_another_origin_cannot_use_the_cookie(port):
    browser = {"Authorization": None, "Cookie": f"hutch_token={port.token}"}
    assert port.request(Origin=port.url, **browser).status == 200
    for origin in port.sibling(WEBSOCKET_PORT).url, "null":
        assert refusal(port.request(Origin=origin, **browser)) == (403, "origin_not_allowed")
    worker = port.request(**browser, **{"Service-Worker": "script"})
    assert refusal(worker) == (403, "service_worker_not_allowed")


def test_the_api_is_on_another_origin(port):
    assert "head" in port.request("/v1/status").json
    assert port.server.get("/v1/status", {"Origin": port.url}).status == 403
    assert port.server.get("/v1/status", {"Host": port.host}).status == 403


def test_a_guest_sets_cookies_only_for_itself(port):
    answer = (
        "HTTP/1.1 103 Early Hints\r\nSet-Cookie: early=1; Domain=localhost\r\n\r\n"
        "HTTP/1.1 200 OK\r\nSet-Cookie: a=1; Domain=localhost; Path=/\r\n"
        "Set-Cookie: hutch_token=x\r\nTransfer-Encoding: chunked\r\n\r\n"
        "2\r\nhi\r\n0\r\nSet-Cookie: trailer=1; Domain=localhost\r\n\r\n"
        "HTTP/1.1 200 OK\r\nSet-Cookie: second=1; Domain=localhost\r\n\r\n"
    )
    assert port.send(port.head(say(answer))) == (
        b"HTTP/1.1 200 OK\r\nSet-Cookie: a=1; Path=/\r\nTransfer-Encoding: chunked\r\n"
        b"Connection: close\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    )


@pytest.mark.parametrize(
    ("extra", "answer", "status"),
    [
        ("", "HTTP/1.1 204 No Content\r\n\r\n", 204),
        (UPGRADE, "HTTP/1.1 204 No Content\r\n\r\n", 204),
        (UPGRADE, SWITCH, 502),
    ],
)
def test_a_second_request_never_reaches_the_guest(own_port, extra, answer, status):
    reply = own_port.send(own_port.head(say(answer), extra) + own_port.head())
    assert reply.startswith(b"HTTP/1.1 %d " % status)
    assert wait_until(lambda: own_port.state()["overheard"], "the guest has listened") == [""]


@pytest.mark.parametrize(
    ("extra", "answer"),
    [
        ("", SWITCH),
        (UPGRADE.replace("websocket", "h2c"), SWITCH.replace("websocket", "h2c")),
        (UPGRADE, "HTTP/1.1 101 Switching Protocols\r\n\r\n"),
        ("", "SSH-2.0\r\n"),
        ("", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"),
        ("", "HTTP/1.1 100 Continue\r\n\r\n" * 20),
    ],
)
def test_a_bad_response_is_explained(port, extra, answer):
    reply = port.send(port.head(say(answer), extra))
    assert reply.startswith(b"HTTP/1.1 502 ")
    assert b'"bad_response"' in reply


@pytest.mark.parametrize(
    ("extra", "body", "status"),
    [
        ("Content-Length: 1\r\nTransfer-Encoding: chunked\r\n", b"0\r\n\r\n", 400),
        ("Transfer-Encoding: chunked\r\n", b"1\r\nab\r\n", 400),
        ("Host: again\r\n", b"", 400),
        ("Authorization: again\r\n", b"", 400),
        ("A: b\r\n folded\r\n", b"", 400),
        ("A: b\r\n" * 200, b"", 431),
        ("A: " + "b" * 200_000 + "\r\n", b"", 431),
    ],
    ids=["two framings", "long chunk", "two hosts", "two keys", "folded", "many", "large"],
)
def test_a_bad_request_is_explained(port, extra, body, status):
    head, _, text = port.send(port.head("/", extra, "POST") + body).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status)
    assert json.loads(text)["error"]["message"]


def test_what_cannot_be_reached_is_explained(port):
    closed = port.sibling(8002).request()
    assert refusal(closed) == (502, "port_not_open")
    assert "port 8002" in closed.json["error"]["message"]
    assert refusal(port.request("/close")) == (502, "bad_response")
    assert refusal(port.request(Host="8000-nobody.localhost")) == (404, "sandbox_not_found")
    assert refusal(port.request(Host="localhost")) == (403, "host_not_allowed")
    assert refusal(port.server.get("/v1/sandboxes/nobody/ports/80")) == (404, "sandbox_not_found")
    for number in "0", "65536", "http", "-1":
        response = port.server.get(f"/v1/sandboxes/{port.sandbox}/ports/{number}")
        assert refusal(response) == (400, "invalid_request")


def test_the_hosts_own_ports_are_out_of_reach(port):
    assert refusal(port.sibling(port.server.port).request("/healthz")) == (502, "port_not_open")


def test_a_sandbox_with_a_network_is_reached_and_leads_nowhere_else(start_server):
    with Target() as target:
        server = start_server(network=f"localhost:{target.port}", warm=False)
        with serving_guest(server) as port:
            assert port.request().status == 200
            assert refusal(port.sibling(8002).request()) == (502, "port_not_open")
            assert refusal(port.sibling(target.port).request()) == (502, "port_not_open")
            port.request("/exit")
            assert list(port.events)[-1][1]["refused_hosts"] == []
        assert target.calls == 0


def test_head_keeps_its_length_and_has_no_body(port):
    reply = port.send(port.head("/download/1", method="HEAD"))
    assert reply == b"HTTP/1.1 200 OK\r\nContent-Length: 1048576\r\nConnection: close\r\n\r\n"


def test_a_response_streams(port):
    with port.open("/drip") as response:
        assert response.readline() == b"first\n"
        port.request("/release")
        assert response.read() == b"last\n"


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_upload_arrives_whole(port, tmp_path, chunked):
    content = random.Random(2).randbytes(1 << 20) * 64
    (tmp_path / "upload").write_bytes(content)
    with (tmp_path / "upload").open("rb") as file:
        source = "-" if chunked else file.name
        reply = curl("--oauth2-bearer", KEY, "-T", source, f"{port.url}/echo", stdin=file)
    assert json.loads(reply)["sha256"] == hashlib.sha256(content).hexdigest()
    assert ("chunked" in json.loads(reply)["head"]) == chunked


def test_an_early_answer_to_an_upload_is_delivered(port):
    answer = say("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
    for path, credential, status in (answer, f"Bearer {KEY}", 413), ("/", None, 401):
        assert (
            port.request(path, "PUT", b"x" * (16 << 20), Authorization=credential).status == status
        )


def test_a_slow_reader_holds_the_guest_back_and_loses_nothing(own_port):
    with own_port.open("/download/128") as response:
        time.sleep(0.5)
        assert own_port.state()["written"] < 64 << 20
        block = random.Random(1).randbytes(1 << 20)
        assert all(response.read(1 << 20) == block for _ in range(128))
        assert response.read() == b""


def test_a_request_may_come_a_byte_at_a_time(port):
    message = port.head("/", "Transfer-Encoding: chunked\r\n", "POST") + b"2\r\nhi\r\n0\r\n\r\n"
    with port.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in message:
            connection.send(bytes([byte]))
            time.sleep(0.001)
        assert hashlib.sha256(b"hi").hexdigest().encode() in read_to_end(connection)


def test_a_client_that_leaves_frees_the_guest(own_port):
    with own_port.connect() as connection:
        connection.sendall(own_port.head(say("HTTP/1.1 200 OK\r\n\r\n")))
        assert connection.recv(12) == b"HTTP/1.1 200"
    wait_until(lambda: own_port.state()["overheard"], "the guest sees the connection end")


def test_a_websocket_works_with_each_credential(port):
    target = port.sibling(WEBSOCKET_PORT)
    large = random.Random(3).randbytes(4 << 20)
    for path, headers in [
        ("/chat", {"Authorization": f"Bearer {KEY}"}),
        ("/chat", {"Cookie": f"hutch_token={target.token}", "Origin": target.url}),
        (f"/chat?hutch_token={target.token}", {}),
    ]:
        with target.websocket(path, additional_headers=headers) as websocket:
            head = websocket.recv(PATIENCE_S)
            assert head.startswith("/chat\n")
            assert KEY not in head and target.token not in head
            for message in "héllo", large:
                websocket.send(message)
                assert websocket.recv(PATIENCE_S) == message
    with pytest.raises(InvalidStatus, match="401"):
        target.websocket()


@pytest.mark.parametrize("ending", ["exit", "cancel"])
def test_the_end_of_the_run_ends_its_connections(server, ending):
    with contextlib.ExitStack() as clients:
        with serving_guest(server) as port:
            target = port.sibling(WEBSOCKET_PORT)
            websocket = clients.enter_context(target.websocket(f"/?hutch_token={target.token}"))
            websocket.recv(PATIENCE_S)
            response = clients.enter_context(port.open("/drip"))
            assert response.readline() == b"first\n"
            if ending == "exit":
                assert port.request("/exit").json == "bye"
                assert list(port.events)[-1][0] == "result"
        with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
            response.read()
        with pytest.raises(ConnectionClosed):
            websocket.recv(PATIENCE_S)
    assert refusal(port.request()) == (404, "sandbox_not_found")


@pytest.mark.slow
def test_stalled_clients_are_dismissed(own_port):
    with own_port.connect() as stalled, own_port.connect() as tunnel:
        stalled.sendall(own_port.head()[:-2])
        tunnel.sendall(own_port.head(say(SWITCH), UPGRADE))
        assert tunnel.recv(1000).startswith(b"HTTP/1.1 101 ")
        own_port.request("/exit")
        assert read_to_end(tunnel) == b""
        assert read_to_end(stalled).startswith(b"HTTP/1.1 408 ")
        assert tunnel.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0


def test_one_sandbox_cannot_take_every_connection(port, own_port):
    with contextlib.ExitStack() as clients:
        for _ in range(256):
            clients.enter_context(own_port.open("/drip"))
        assert refusal(own_port.request()) == (503, "busy")
        assert port.request().status == 200
    wait_until(lambda: own_port.request().status == 200, "the connections are released")


def test_silent_strangers_make_way(port):
    with contextlib.ExitStack() as clients, many_descriptors():
        strangers = [clients.enter_context(port.connect()) for _ in range(1024)]
        assert port.request().status == 200
        assert read_to_end(strangers[0]).startswith(b"HTTP/1.1 503 ")


def test_without_a_key_host_and_origin_are_still_checked(start_server):
    server = start_server(no_auth=True, ports_domain="https://boxes.test", warm=False)
    with serving_guest(server) as port:
        assert port.url == f"https://8000-{port.sandbox}.boxes.test"
        assert port.request(Authorization=None).status == 200
        rebound = port.request(Host=f"8000-{port.sandbox}.evil.test")
        assert refusal(rebound) == (403, "host_not_allowed")
        assert refusal(port.request(Origin="http://evil.test")) == (403, "origin_not_allowed")
        link = port.request(f"/?hutch_token={port.token}")
        assert link.headers["Set-Cookie"].endswith("; Secure")


def test_the_server_stops_with_clients_connected(start_server):
    server = start_server(warm=False)
    with serving_guest(server) as port, port.connect(), port.open("/drip") as response:
        target = port.sibling(WEBSOCKET_PORT)
        with target.websocket(f"/?hutch_token={target.token}"):
            server.stop()
        with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
            response.read()


def test_ports_can_be_switched_off(start_server):
    server = start_server(ports_listen="off", warm=False)
    response = server.get("/v1/sandboxes/any/ports/80")
    assert refusal(response) == (403, "ports_off")
    assert "ports.listen" in response.json["error"]["message"]
    assert "ports are served" not in server.log


@pytest.mark.parametrize(
    ("flag", "value", "named"),
    [("--ports-domain", "*.example", "ports.domain"), ("--ports-listen", "80", "--ports-listen")],
)
def test_a_bad_setting_is_named(account, flag, value, named):
    outcome = account.hutch("serve", "--listen", "127.0.0.1:0", flag, value)
    assert outcome.returncode == 2
    assert named in outcome.stderr
