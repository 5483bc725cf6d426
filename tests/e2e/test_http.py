"""Keys, Host and Origin checks, and requests that must be refused."""

import http.client
import json
import re
import signal
import socket
import stat

import pytest

from harness import KEY, Response, files

RUN = {"language": "python", "code": "print(1)"}
BODY = json.dumps(RUN).encode()


def assert_refused(response, status, *words):
    assert response.status == status, response.body
    error = response.json["error"]
    assert error["code"]
    for word in words:
        assert word in error["message"]


def exchange(server, headers, body=b""):
    with server.connect() as client:
        lines = ["POST /v1/run HTTP/1.1", f"Authorization: Bearer {server.key}", *headers, "", ""]
        client.sendall("\r\n".join(lines).encode() + body)
        with http.client.HTTPResponse(client) as response:
            response.begin()
            return Response.read(response)


def chunked(body):
    return b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)


@pytest.mark.parametrize("path", ["/healthz", "/"])
def test_health_needs_no_key(server, path):
    response = server.get(path, {"Authorization": None})
    assert (response.status, response.json) == (200, {"status": "ok"})


@pytest.mark.parametrize(
    "header",
    [None, "", "Bearer", "Bearer wrong", f"Bearer {KEY}0", f"Bearer {KEY[:-1]}", f"Basic {KEY}"],
)
def test_key_is_required(server, header):
    assert_refused(server.post("/v1/run", RUN, {"Authorization": header}), 401)
    assert_refused(server.get("/v1/status", {"Authorization": header}), 401)


def test_generated_key_is_private_and_lasts(start_server, account):
    first = start_server(env={"HUTCH_API_KEY": None}, warm=False)
    path = account.data_dir / "api-key"
    key = path.read_text().strip()
    assert re.fullmatch("e2b_[0-9a-f]{32,}", key)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert key not in first.log
    first.stop()
    second = start_server(env={"HUTCH_API_KEY": None}, warm=False)
    assert second.post("/v1/run", RUN).status == 401
    second.key = key
    assert second.output("print(1)") == "1\n"


def test_no_auth_still_checks_host_and_origin(start_server):
    server = start_server(no_auth=True, env={"HUTCH_API_KEY": None}, warm=False)
    assert server.output("print(1)") == "1\n"
    assert_refused(server.post("/v1/run", RUN, {"Origin": "https://other.example"}), 403, "Origin")
    assert_refused(server.post("/v1/run", RUN, {"Host": "other.example"}), 403, "Host")


@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost:1", "192.0.2.1:9385", "[::1]:9385", "sandbox-executor-manager"]
)
def test_known_hosts_are_served(server, host):
    assert server.post("/v1/run", RUN, {"Host": host}).status == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.example", "127.0.0.1.example:80"])
def test_other_hosts_are_refused(server, host):
    assert_refused(server.post("/v1/run", RUN, {"Host": host}), 403, "allowed_hosts")


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1"])
@pytest.mark.parametrize("path", ["/v1/run", "/run"])
def test_foreign_origins_are_refused(server, origin, path):
    assert server.post(path, RUN, {"Origin": origin}).status == 403


def test_own_origin_is_served(server):
    assert server.post("/v1/run", RUN, {"Origin": server.url}).status == 200


def test_operator_can_allow_hosts_and_origins(start_server):
    hosts, origins = "a.example,b.example", "https://app.example"
    server = start_server(allowed_hosts=hosts, allowed_origins=origins, warm=False)
    assert server.post("/v1/run", RUN, {"Host": "b.example:80", "Origin": origins}).status == 200
    assert server.post("/v1/run", RUN, {"Origin": "http://app.example"}).status == 403


def test_unknown_route_and_method(server):
    assert_refused(server.get("/v1/absent"), 404)
    assert_refused(server.get("/v1/run"), 405)
    assert server.get("/v1/run").headers["Allow"] == "POST"


@pytest.mark.parametrize("path", ["/v1/environments/default%00x", "/v1/sandboxes/%00"])
def test_a_path_does_not_end_at_a_nul(server, path):
    assert_refused(server.get(path), 400)


def test_a_refusal_that_precedes_the_headers_speaks_its_routes_dialect(server):
    assert server.get("/sandboxes/x%00").json["code"] == 400


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{", BODY + b"x", BODY[:-1] + b",}", BODY.replace(b'"', b"'")),
        b'{"language":"python","code":"\xff"}',
        b'{"language":"python","code":"a\nb"}',
        b'{"language":"python","code":"\\x"}',
        b'{"language":"python","code":"","arguments":{"a":NaN}}',
        b'{"language":"python","code":"","arguments":{"a":01}}',
    ],
)
def test_malformed_json(server, body):
    assert_refused(server.post("/v1/run", body), 400, "JSON")


@pytest.mark.parametrize("depth", [1000, 1_000_000])
def test_deeply_nested_json(server, depth):
    body = BODY[:-1] + b',"arguments":{"a":%s}}' % (b"[" * depth + b"]" * depth)
    assert_refused(server.post("/v1/run", body), 400, "nest")


BAD_FIELDS = [
    ({"langauge": "python"}, "langauge"),
    ({"language": "cobol"}, "javascript"),
    ({"language": None}, "language"),
    ({"code": None}, "code"),
    ({"code": 1}, "code"),
    ({"code_base64": "AA=="}, "code_base64"),
    ({"arguments": []}, "arguments"),
    ({"arguments": {}, "language": "bash"}, "arguments"),
    ({"arguments": {}, "outputs": {"total": "integer"}}, "total"),
    ({"arguments": {}, "outputs": {"total": "array<"}}, "total"),
    ({"outputs": {"total": "number"}}, "outputs"),
    ({"stdin": 1}, "stdin"),
    ({"stdin_base64": "!"}, "stdin_base64"),
    ({"env": {"A": 1}}, "env"),
    ({"env": {"A=B": "c"}}, "env"),
    ({"env": {"": "c"}}, "env"),
    ({"env": {"A": "b\0c"}}, "env"),
    ({"files": {}}, "files"),
    ({"files": [{"path": "a"}]}, "content_base64"),
    ({"files": [{"path": "a", "content_base64": "!"}]}, "content_base64"),
    ({"files": [{"path": "a", "content_base64": "", "mode": 1}]}, "mode"),
    ({"files": files({"a": ""}) * 2}, "files"),
    ({"files": files({"a": "", "a/b": ""})}, "files"),
    *(
        ({"files": files({path: ""})}, "path")
        for path in ["", "/etc/a", "../a", "a/../../b", "a\0b", "a" * 300, "a/" * 999 + "a"]
    ),
    ({"environment": "absent"}, "environment"),
    ({"isolation": "absent"}, "isolation"),
    ({"network": "public"}, "network"),
    ({"network": ["other.example"]}, "network"),
    ({"limits": 1}, "limits"),
    ({"limits": {"speed": 1}}, "speed"),
    *(({"limits": {"timeout_s": value}}, "timeout_s") for value in [0, -1, "1", True, 1e300]),
    ({"limits": {"processes": 1.5}}, "processes"),
    ({"limits": {"open_files": 63}}, "open_files"),
    ({"limits": {"memory_mb": 2**32 + 64}}, "memory_mb"),
]


@pytest.mark.parametrize(("fields", "word"), BAD_FIELDS, ids=lambda value: str(value)[:50])
def test_bad_field_is_named(server, fields, word):
    assert_refused(server.post("/v1/run", RUN | fields), 400, word)


def test_body_must_be_an_object(server):
    assert_refused(server.post("/v1/run", [RUN]), 400, "object")


def test_repeated_field_is_refused(server):
    assert_refused(server.post("/v1/run", BODY[:-1] + b',"code":""}'), 400, "code")


def test_defaults_may_be_spelled_out(server):
    assert server.output("print(1)", isolation="native", network="off", limits={}) == "1\n"


def test_limit_above_the_operators_is_refused(start_server):
    most = {"timeout_s": 40, "cpu_s": 40, "memory_mb": 600, "processes": 70, "disk_mb": 200}
    most |= {"open_files": 1100, "output_kb": 11000}
    server = start_server(warm=False, **{f"max_limits_{name}": most[name] for name in most})
    assert server.output("print(1)", limits=most) == "1\n"
    for name, value in most.items():
        response = server.post("/v1/run", RUN | {"limits": {name: value + 1}})
        assert_refused(response, 400, name, str(value))


def test_oversized_body_is_refused_before_it_is_sent(server):
    response = exchange(server, ["Host: localhost", f"Content-Length: {(32 << 20) + 1}"])
    assert_refused(response, 413, "max_request_mb")


def test_oversized_body_gets_its_answer_from_a_client_that_sends_it_all(start_server):
    server = start_server(max_request_mb=1, warm=False)
    body = BODY.ljust(1 << 20)
    assert server.post("/v1/run", body).status == 200
    assert_refused(server.post("/v1/run", body * 8), 413, "max_request_mb")
    headers = ["Host: localhost", "Transfer-Encoding: chunked"]
    assert_refused(exchange(server, headers, chunked(body + b" ")), 413, "max_request_mb")


def test_chunked_body(server):
    response = exchange(server, ["Host: localhost", "Transfer-Encoding: chunked"], chunked(BODY))
    assert response.json["stdout"] == "1\n"


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ([f"Content-Length: {len(BODY)}"] * 2, BODY),
        ([f"Content-Length: {len(BODY)}", "Content-Length: 0"], BODY),
        ([f"Content-Length: {len(BODY)}", "Transfer-Encoding: chunked"], chunked(BODY)),
        (["Content-Length: -1"], BODY),
    ],
    ids=["repeated", "conflicting", "both", "negative"],
)
def test_ambiguous_length_is_refused(server, headers, body):
    assert exchange(server, ["Host: localhost", *headers], body).status == 400


def test_connection_is_kept_alive(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    sockets = set()
    for body, status in (BODY, 200), (b"{", 400), (BODY, 200):
        connection.request("POST", "/v1/run", body, {"Authorization": f"Bearer {server.key}"})
        sockets.add(connection.sock)
        assert Response.read(connection.getresponse()).status == status
    connection.close()
    assert len(sockets) == 1


def test_stalled_clients_hold_nobody_up(server):
    clients = [server.connect() for _ in range(100)]
    for client in clients:
        client.sendall(b"POST /v1/run HTTP/1.1\r\nHost: loc")
    assert server.output("print(1)") == "1\n"
    for client in clients:
        client.close()


@pytest.mark.parametrize("length", [5, -5], ids=["first line", "body"])
def test_half_a_request_and_its_end_may_arrive_together(server, length):
    lines = ["POST /v1/run HTTP/1.1", "Host: localhost", f"Authorization: Bearer {server.key}"]
    request = "\r\n".join([*lines, f"Content-Length: {len(BODY)}", "", ""]).encode() + BODY
    with server.connect() as client:
        server.process.send_signal(signal.SIGSTOP)
        try:
            client.sendall(request[:length])
            client.shutdown(socket.SHUT_WR)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert client.recv(1) == b""
