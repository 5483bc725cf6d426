"""Public addresses, name servers and proxies, all in namespaces that the test made."""

import json
import subprocess
import sys
import textwrap

import pytest

from harness import b64, wait_until
from reaching import PRELUDE, reach_by_cli
from targets import small_internet

PASSWORD = "s3cr3t-canary"
FAR = "192.0.2.2"
NEAR_ZONE = {
    "far.test": [FAR],
    "six.test": ["2001:db8::2"],
    "fallback.test": ["2001:db8:1::1", "198.51.100.1", FAR],
    "mixed.test": ["127.0.0.1", FAR],
    "rebound.test": ["127.0.0.1", "::1"],
    "own.test": ["192.0.2.1", "192.0.2.3", "2001:db8::1", "2001:db8::3"],
    "direct.test": [FAR],
}


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    far_zone = {"behind.test": [FAR], "far.test": [FAR]}
    with small_internet(tmp_path_factory.mktemp("internet"), NEAR_ZONE, far_zone) as machines:
        yield machines


@pytest.mark.parametrize("binds_anywhere", [0, 1])
def test_public_is_everywhere_but_this_host(internet, account, binds_anywhere):
    near, _ = internet
    near.run(
        "tee", *(f"/proc/sys/net/ipv{v}/ip_nonlocal_bind" for v in "46"), stdin=f"{binds_anywhere}"
    )
    hosts = {
        **dict.fromkeys([FAR, "far.test", "fallback.test", "mixed.test"], FAR),
        "six.test": "2001:db8::2",
        **dict.fromkeys(["rebound.test", "own.test", "192.0.2.3", "missing.test"], "ECONNREFUSED"),
    }
    places = [(host, 80) for host in hosts]
    outcomes, refusals = reach_by_cli(account, places, "--network=public", wrapper=near.enter)
    assert outcomes == list(hosts.values())
    causes = ["a loopback address", "Hutch's own host", "Hutch's own host", "cannot resolve it"]
    for refusal, cause in zip(refusals, causes, strict=True):
        assert cause in refusal["reason"]


def test_addresses_and_ranges_allow_no_name_and_no_query_leaves(internet, account):
    near, _ = internet
    near.asked.write_text("")
    hosts = [FAR, "192.0.2.1", "192.0.2.3", "198.51.100.1", "far.test", *["direct.test"] * 3]
    places = [(host, 80) for host in hosts]
    network = "--network=192.0.2.0/24:80,192.0.2.3,direct.test"
    outcomes, _ = reach_by_cli(account, places, network, wrapper=near.enter)
    assert outcomes == [FAR, "ECONNREFUSED", "192.0.2.3", "ECONNREFUSED", "no name", *[FAR] * 3]
    assert near.asked.read_text().split() == ["direct.test"] * 2  # A and AAAA, once


def test_any_name_server_is_the_stub_and_other_datagrams_go_nowhere(internet, account):
    near, far = internet
    far.asked.write_text("")
    code = f"""
        import socket
        asker = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        asker.connect(("{FAR}", 53))
        asker.send(b"ab\\1\\0\\0\\1" + bytes(6) + b"\\3far\\4test\\0\\0\\1\\0\\1")
        print(socket.inet_ntoa(asker.recv(512)[-4:]))
    """
    done = account.hutch(
        "run", "-", "--network=public", stdin=textwrap.dedent(code), wrapper=near.enter
    )
    assert (done.stdout, far.asked.read_text()) == ("198.18.0.2\n", "")


def test_a_silent_name_server_holds_four_threads_of_a_sandbox(internet, account, start_server):
    near, _ = internet
    near.asked.write_text("")
    server = start_server(network="public", wrapper=near.enter, warm=False)
    code = f"""
        import time
        held = [socket.socket() for _ in range(40)]
        for number, waiting in enumerate(held):
            waiting.setblocking(False)
            waiting.connect_ex((f"n{{number}}.mute.test", 80))
        time.sleep(1.2)  # each SYN is sent again
        print(reach("{FAR}", 80))
    """
    assert account.hutch("run", "-", stdin=PRELUDE + textwrap.dedent(code)).stdout == f"{FAR}\n"
    assert len(set(near.asked.read_text().split())) == 4
    assert reach_by_cli(account, [("far.test", 80)]) == ([FAR], [])
    assert "cannot reach" not in server.log


def test_bridge_is_public_for_ragflow_alone(internet, account, start_server):
    near, _ = internet
    env = {"SANDBOX_CONTAINER_NETWORK": "bridge"}
    server = start_server(env=env, no_auth=True, wrapper=near.enter, warm=False)
    body = {"code_b64": b64(PRELUDE + "def main(): return reach('far.test', 80)")}
    curl = ["curl", "-sS", "--noproxy", "*", "--json", json.dumps(body), f"{server.url}/run"]
    assert json.loads(subprocess.check_output([*near.enter, *curl]))["result"]["value"] == FAR
    assert reach_by_cli(account, [("far.test", 80)])[0] == ["no name"]
    assert "SANDBOX_CONTAINER_NETWORK" not in server.log


@pytest.fixture(scope="module")
def tinyproxy(internet, tmp_path_factory):
    """On the far machine, which alone knows behind.test. Yields its log."""
    folder = tmp_path_factory.mktemp("proxy")
    log = folder / "log"
    config = f"Port 3128\nListen {FAR}\nConnectPort 80\nBasicAuth me {PASSWORD}\nLogLevel Info\n"
    (folder / "config").write_text(config)
    command = [*internet[1].enter, "stdbuf", "-oL", "tinyproxy", "-d", "-c", folder / "config"]
    with log.open("a") as output, subprocess.Popen(command, stdout=output) as process:
        try:
            wait_until(lambda: "Accepting connections" in log.read_text(), "the proxy listens")
            yield log
        finally:
            process.kill()


def test_an_upstream_proxy_carries_what_the_policy_allows(internet, tinyproxy, account):
    env = {"https_proxy": f"http://me:{PASSWORD}@far.test:3128", "NO_PROXY": ".direct.test"}
    places = [(host, 80) for host in ["behind.test", FAR, "direct.test", "mixed.test", "own.test"]]
    outcomes, refusals = reach_by_cli(
        account, [*places, ("far.test", 81)], "--network=public", env=env, wrapper=internet[0].enter
    )
    assert outcomes == [FAR] * 3 + ["ECONNREFUSED"] * 3
    assert refusals[-1]["reason"] == "the proxy answered CONNECT with status 403"
    log = tinyproxy.read_text()
    asked = [f"CONNECT {host}:80 " in log for host, _ in places]
    assert asked == [True, True, False, False, False]


def test_a_proxys_login_stays_with_the_server(internet, tinyproxy, account, start_server):
    env = {"HUTCH_NETWORK_PROXY": f"http://you:{PASSWORD}@{FAR}:3128"}
    server = start_server(network="public", env=env, wrapper=internet[0].enter, warm=False)
    outcomes, refusals = reach_by_cli(account, [("far.test", 80)])
    assert outcomes == ["ECONNREFUSED"]
    assert "network.proxy" in refusals[0]["fix"]
    seen = account.hutch(
        "run", "-", "--lang=bash", stdin="env; cat -v /proc/*/environ /etc/*"
    ).stdout
    assert "PATH=" in seen
    assert PASSWORD not in seen + server.log + json.dumps(refusals)


def test_an_unusable_proxy_in_the_environment_fails_only_connections(internet, account):
    env = {"HTTPS_PROXY": f"socks5://{FAR}:1080"}
    options = {"env": env, "wrapper": internet[0].enter}
    outcomes, refusals = reach_by_cli(account, [("far.test", 80)], "--network=public", **options)
    assert (outcomes, "HTTPS_PROXY" in refusals[0]["reason"]) == (["ECONNREFUSED"], True)
    env["HUTCH_NETWORK_PROXY"] = "off"
    assert reach_by_cli(account, [("far.test", 80)], "--network=public", **options) == ([FAR], [])


@pytest.mark.parametrize(
    ("answer", "outcome", "reason"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\nearly\n", "early", None),
        (b"\x05\xff", "ECONNREFUSED", "the proxy did not answer in HTTP"),
        (b"HTTP/1.1 200 OK\r\n", "ECONNREFUSED", "the proxy hung up"),
        (b"HTTP/1.1 200 " + b"x" * 20000, "ECONNREFUSED", "the proxy did not answer in HTTP"),
    ],
    ids=["early bytes", "socks", "cut short", "endless"],
)
def test_a_proxys_odd_answers(internet, account, answer, outcome, reason):
    near, _ = internet
    program = """
        import socket, sys
        listener = socket.create_server(("127.0.0.1", 0))
        answer = sys.stdin.buffer.read()
        print(listener.getsockname()[1], flush=True)
        caller, _ = listener.accept()
        caller.recv(4096)
        caller.sendall(answer)
    """
    command = [*near.enter, sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        try:
            proxy.stdin.write(answer)
            proxy.stdin.close()
            env = {"https_proxy": f"127.0.0.1:{int(proxy.stdout.readline())}"}
            outcomes, refusals = reach_by_cli(
                account, [("far.test", 80)], "--network=far.test", env=env, wrapper=near.enter
            )
        finally:
            proxy.kill()
    assert outcomes == [outcome]
    assert [refusal["reason"] for refusal in refusals] == ([reason] if reason else [])
