"""What the server does for the console."""

import base64
import os
import pty
import re

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harness import KEY, wait_until
from sandboxes import Sandbox, ok

NO_KEY = {"Authorization": None}


def policy_of(response):
    directives = [part.split() for part in response.headers["Content-Security-Policy"].split(";")]
    return {name: values for name, *values in directives}


def test_the_page_has_a_strict_policy_and_a_new_nonce_each_time(server):
    first, second = (server.get("/console", NO_KEY) for _ in range(2))
    nonce = re.search(r'nonce="(\w{32})"', first.body.decode())[1]
    assert nonce not in second.body.decode()
    policy = policy_of(first)
    assert policy["script-src"] == [f"'nonce-{nonce}'"]
    for name in "default-src", "base-uri", "form-action", "frame-ancestors":
        assert policy[name] == ["'none'"]
    assert policy["connect-src"] == policy["frame-src"] == ["'self'"]
    assert policy_of(server.get("/console/frame.html", NO_KEY))["sandbox"] == ["allow-scripts"]


def test_files_and_notices_are_served_and_nothing_else(server):
    assert b"@xterm/xterm" in server.get("/console/licenses.txt", NO_KEY).body
    assert server.get("/console/", NO_KEY).headers["Location"] == "/console"
    assert server.get("/console/..%2fapi-key", NO_KEY).status == 404
    assert server.get("/console", {"Host": "other.example"}).status == 403


def test_a_guests_file_has_no_origin_in_a_browser(server, sandbox):
    sandbox.write("page.html", b"<script></script>")
    reply = sandbox.get("/files", path="page.html")
    assert policy_of(reply) == {"sandbox": [], "default-src": ["'none'"]}
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    link = ok(sandbox.get("/ports/8000"))["url"]
    assert not link.endswith(f":{server.port}")
    assert server.get("/console", {"Host": link.removeprefix("http://")}).status == 403


def test_without_a_key_other_sites_are_refused_even_with_no_origin(start_server):
    server = start_server(no_auth=True, pool_size=1, warm=False)
    for site, status in {
        "none": 200,
        "same-origin": 200,
        "same-site": 403,
        "cross-site": 403,
    }.items():
        assert server.get("/v1/status", {"Sec-Fetch-Site": site}).status == status
    assert server.get("/console", {"Sec-Fetch-Site": "cross-site"}).status == 200


def test_a_socket_takes_the_key_as_a_subprotocol(start_server):
    key = "a key, with ???>>>~~~"
    server = start_server(env={"HUTCH_API_KEY": key}, pool_size=1, warm=False)

    def open_with(offered):
        encoded = base64.urlsafe_b64encode(offered.encode()).decode().rstrip("=")
        address = f"ws://127.0.0.1:{server.port}/v1/sandboxes/{sandbox.id}/socket"
        return connect(address, subprotocols=["hutch", f"hutch.key.{encoded}"], proxy=None)

    with Sandbox(server) as sandbox:
        with open_with(key) as socket:
            assert socket.subprotocol == "hutch"
        for wrong in "", key[:-1], KEY:
            with pytest.raises(InvalidStatus, match="401"):
                open_with(wrong)


def test_only_a_terminal_is_shown_the_key(account, start_server):
    server = start_server(env={"HUTCH_API_KEY": None}, pool_size=1, warm=False)
    key = (account.data_dir / "api-key").read_text().strip()
    assert f"the console is at {server.url}/console\n" in server.log
    assert key not in server.log
    server.stop()

    reader, writer = pty.openpty()
    with account.spawn("serve", "--listen", "127.0.0.1:0", stderr=writer) as process:
        os.close(writer)
        with open(reader) as terminal:
            link = next(line for line in terminal if "console" in line)
            process.terminate()
            process.wait()
    assert link.endswith(f"/console#key={key}\n")


def test_activity_counts_each_run_in_its_second(start_server):
    server = start_server(pool_size=1, warm=False)
    for _ in range(3):
        server.run("sleep 0.05", "bash")

    def busy_seconds():
        seconds = ok(server.get("/v1/activity"))["seconds"]
        assert len(seconds) == 120
        busy = [second for second in seconds if second["runs"]]
        return sum(second["runs"] for second in busy) == 3 and busy

    for second in wait_until(busy_seconds, "three runs are counted"):
        assert 50 <= second["p50_ms"] <= second["p99_ms"]


def test_the_doctor_route_finds_what_the_command_does(server, account):
    findings = ok(server.post("/v1/doctor", {}))["findings"]
    printed = account.hutch("doctor").stdout
    working = [found for found in findings if found["verdict"] == "ok"]
    assert {"namespaces", "seccomp", "memory limit", "python"} <= {f["subject"] for f in working}
    for found in working:
        assert f"{found['subject']:16} {found['finding']}" in printed
    assert {"gvisor", "wasm"} <= {found["subject"] for found in findings}
