"""What a guest can and cannot connect to.

Every name here is pinned to a server of the test's own. Private and metadata addresses are left to
tests/unit/test_policy.c.
"""

import hashlib
import socket
import textwrap

import pytest

from conftest import serving
from harness import b64, wait_until
from host import Process
from reaching import PRELUDE, REACH, reach_by_cli
from targets import Target

PINS = ",".join(f"{name}.test=127.0.0.1" for name in ["api", "other", "a.cdn", "cdn", "secret"])
PASSWORD = "s3cr3t-canary"


def run(server, code, arguments=None, **fields):
    reply = server.run(PRELUDE + textwrap.dedent(code), arguments=arguments or {}, **fields)
    assert reply["status"] == "ok", reply
    return reply


def reach(server, *places, **fields):
    """What each attempt came to, and the reply's refused_hosts."""
    reply = run(server, REACH, {"places": places}, **fields)
    return reply["result"], reply["refused_hosts"]


def refused(host, port, reason, fix):
    return {"host": host, "port": port, "reason": reason, "fix": fix}


def sockets_of(server):
    return sum(link.startswith("socket:") for link in Process(server.pid).descriptors().values())


@pytest.fixture(scope="module")
def target():
    with Target() as started:
        yield started


@pytest.fixture(scope="module")
def unlisted():
    """Nothing may ever reach it."""
    with Target() as started:
        yield started
        assert started.calls == 0


@pytest.fixture(scope="module")
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(scope="module")
def policy(target, closed_port):
    names = ["api.test", "other.test", f"*.cdn.test:{target.port}"]
    return [*names, f"localhost:{target.port}", f"127.0.0.1:{closed_port}"]


@pytest.fixture(scope="module")
def listed(policy):
    with serving(network=",".join(policy), network_hosts=PINS) as started:
        yield started


def test_a_listed_name_is_reached_and_no_other(mode, start_server, policy, target):
    server = start_server(mode=mode, network=",".join(policy), network_hosts=PINS, warm=False)
    places = [(name, target.port) for name in ["API.test.", "a.cdn.test", "cdn.test", "cdn.test"]]
    fix = "add cdn.test to the setting network"
    assert reach(server, *places) == (
        ["127.0.0.1", "127.0.0.1", "no name", "no name"],
        [refused("cdn.test", None, "the network policy does not list it", fix)],
    )
    assert (
        server.log.count(f"cannot reach cdn.test: the network policy does not list it; {fix}") == 1
    )
    assert server.status()["network"] == policy


def test_each_failure_is_explained(listed, unlisted, closed_port):
    port = unlisted.port
    places = [("a.cdn.test", port), ("api.test", port), ("api.test", closed_port)]
    assert reach(listed, *places, ("198.18.7.7", 80)) == (
        ["ECONNREFUSED"] * 4,
        [
            refused(
                *places[0],
                "the network policy does not list it",
                f"add a.cdn.test:{port} to the setting network",
            ),
            refused(
                *places[1],
                "it resolves to 127.0.0.1, a loopback address",
                f"add 127.0.0.1:{port} to the setting network",
            ),
            refused(
                *places[2], "it is allowed, but connecting to it failed: Connection refused", None
            ),
            refused(
                "198.18.7.7",
                80,
                "in a sandbox, 198.18.0.0/15 stands for the names looked up last, and this address "
                "stands for none",
                "connect by name",
            ),
        ],
    )


def test_only_listed_loopback_ports_are_the_hosts(listed, target, unlisted):
    places = [("localhost", target.port), ("127.0.0.1", target.port), ("127.0.0.2", target.port)]
    others = [("127.0.0.1", unlisted.port), ("0.0.0.0", unlisted.port), ("127.0.0.1", listed.port)]
    assert reach(listed, *places, *others) == (["127.0.0.1"] * 2 + ["ECONNREFUSED"] * 4, [])


def test_node_finds_the_hosts_port_under_localhost(listed, target):
    code = f"require('net').connect({target.port}, 'localhost').end().pipe(process.stdout)"
    assert listed.output(code, "javascript") == "127.0.0.1\n"


def test_localhost_may_be_the_hosts_ipv6_loopback(account):
    with Target("::1") as target:
        places = [("localhost", target.port)]
        assert reach_by_cli(account, places, f"--network=localhost:{target.port}") == (["::1"], [])


def test_a_request_narrows_the_policy(listed, target):
    places = [(host, target.port) for host in ["api.test", "other.test", "127.0.0.1"]]
    reason = "the request's own network list excludes it"
    assert reach(listed, *places, network=["api.test"]) == (
        ["127.0.0.1", "no name", "ECONNREFUSED"],
        [refused("other.test", None, reason, "add other.test to the request's network")],
    )
    for nothing in ["off", []]:
        assert reach(listed, *places, network=nothing)[0] == ["no name", "no name", "ECONNREFUSED"]
    assert reach(listed, *places, network=None)[0] == ["127.0.0.1"] * 3


@pytest.mark.parametrize(
    ("network", "code", "words"),
    [
        ("public", "network_not_allowed", "add it to the setting network"),
        (["api.test", "secret.test"], "network_not_allowed", "secret.test"),
        (["*.test"], "network_not_allowed", "*.test"),
        (["a.cdn.test:1"], "network_not_allowed", "a.cdn.test:1"),
        (["api.test\0.x"], "invalid_request", "not a network entry"),
        (["api.test,secret.test"], "invalid_request", "not a network entry"),
        (["https://api.test/"], "invalid_request", "without a scheme"),
        ([""], "invalid_request", "not a network entry"),
        ([7], "invalid_request", "must be a string"),
        ("api.test", "invalid_request", '"off", "public" or an array'),
        (True, "invalid_request", '"off", "public" or an array'),
        (["api.test"] * 1025, "invalid_request", "at most 1024"),
    ],
)
def test_a_request_cannot_widen_the_policy(listed, network, code, words):
    response = listed.post("/v1/run", {"language": "bash", "code": "", "network": network})
    assert (response.status, response.json["error"]["code"]) == (400, code)
    assert words in response.json["error"]["message"]


def test_the_default_is_off_and_says_how_to_turn_it_on(start_server, unlisted):
    server = start_server(network_hosts=PINS, warm=False)
    assert server.status()["network"] == "off"
    assert reach(server, ("api.test", unlisted.port)) == (
        ["no name"],
        [refused("api.test", None, "the network is off", "add api.test to the setting network")],
    )
    code = f"fetch('http://api.test:{unlisted.port}').catch((e) => console.log(e.cause.code))"
    reply = server.run(code, "javascript")
    assert (reply["stdout"], reply["refused_hosts"][0]["host"]) == ("ENOTFOUND\n", "api.test")


def test_a_run_that_has_no_use_for_the_network_gets_no_gateway(server):
    count = "print(len(open('/proc/net/udp').readlines()) - 1)"
    assert (server.output(count), server.output(count + "  # socket")) == ("0\n", "1\n")


def test_bytes_half_closes_and_resets_cross_unchanged(listed, target):
    code = """
        import random, threading
        def main(host, port):
            sent = random.Random(1).randbytes(24 << 20)
            echo, _ = call(host, port, b"echo")
            threading.Thread(target=lambda: (echo.sendall(sent), echo.shutdown(1))).start()
            assert echo.makefile("rb").read() == sent
            try:
                return call(host, port, b"reset")[0].recv(1)
            except ConnectionResetError:
                return "reset"
    """
    for host in ["api.test", "localhost"]:
        assert run(listed, code, {"host": host, "port": target.port})["result"] == "reset"


def test_what_a_guest_sends_just_before_it_ends_arrives(listed, account, policy, target):
    code = PRELUDE + f"call('api.test', {target.port}, b'digest')[0].sendall(b'x' * 9000000)"
    target.digests.clear()
    assert listed.run(code)["status"] == "ok"
    flags = ["--network", ",".join(policy), "--network-hosts", PINS]
    assert account.hutch("run", "-", *flags, stdin=code).returncode == 0
    wait_until(lambda: len(target.digests) == 2, "both uploads have ended")
    assert target.digests == [hashlib.sha256(b"x" * 9000000).hexdigest()] * 2


def test_a_source_port_can_be_used_again_whoever_closed_first(listed, target):
    code = """
        def main(port):
            for turn in range(20):
                with socket.socket() as again:
                    again.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    again.bind(("", 40000))
                    again.connect(("api.test", port))
                    assert again.recv(99) == b"127.0.0.1\\n"
                    again.sendall(b"reset\\n" if turn % 2 else b"bye\\n")
                    try:
                        assert again.recv(1) == b""
                    except ConnectionResetError:
                        pass
    """
    assert run(listed, code, {"port": target.port})["refused_hosts"] == []


def test_a_guest_that_gives_up_leaves_no_connection_open(listed, target):
    code = """
        import time
        address = socket.gethostbyname("api.test")
        for _ in range(50):
            with socket.socket() as hasty:
                hasty.setblocking(False)
                hasty.connect_ex((address, PORT))
        print(reach("api.test", PORT))
        time.sleep(50)
    """
    with listed.stream(PRELUDE + textwrap.dedent(code).replace("PORT", str(target.port))) as events:
        assert next(events)[1]["text"].startswith("127.0.0.1")
        wait_until(lambda: target.ended == target.calls, "the target's connections have ended")


def test_a_guests_own_listener_on_every_address_is_named_as_the_cause(listed, target):
    code = """
        def main(port):
            with socket.create_server(("0.0.0.0", port)):
                return reach("api.test", port)
    """
    reply = run(listed, code, {"port": target.port}, network=["api.test"])
    assert reply["result"] == "ECONNREFUSED"
    assert "listen on 127.0.0.1" in reply["refused_hosts"][0]["fix"]


def test_a_sandbox_holds_at_most_256_connections(listed, target):
    code = """
        import time
        def main(port):
            held = [call("api.test", port, b"echo")[0] for _ in range(256)]
            beyond = reach("api.test", port)
            held.pop().close()
            while reach("api.test", port) != "127.0.0.1":
                time.sleep(0.01)
            return beyond
    """
    reply = run(listed, code, {"port": target.port})
    assert reply["result"] == "ECONNREFUSED"
    assert reply["refused_hosts"][0]["reason"] == "the sandbox has 256 connections open already"


def test_greedy_sandboxes_leave_room_for_others_and_nothing_behind(start_server, policy, target):
    server = start_server(
        network=",".join(policy), network_hosts=PINS, wrapper=["prlimit", "--nofile=400:400"]
    )
    greedy = f"""
        import time
        held = []
        try:
            while True:
                held.append(call("api.test", {target.port}, b"echo")[0])
        except ConnectionRefusedError:
            print(len(held), end="")
        time.sleep(50)
    """
    limits = {"open_files": 300}
    with server.stream(PRELUDE + textwrap.dedent(greedy), limits=limits) as events:
        assert next(events)[1]["text"] == "75"
        assert reach(server, ("api.test", target.port), limits=limits) == (["127.0.0.1"], [])
        busy = sockets_of(server)
    wait_until(lambda: sockets_of(server) <= busy - 150, "the connections are closed")
    wait_until(lambda: target.ended == target.calls, "the target's connections have ended")


def test_a_guest_that_does_not_read_costs_the_server_little(listed, target):
    code = f"""
        import time
        held = [call("api.test", {target.port}, b"pour")[0] for _ in range(8)]
        time.sleep(0.5)
        print(max(int(line.split()[4].split(":")[0], 16) for line in [*open("/proc/net/tcp")][1:]))
    """
    assert 0 < int(listed.output(PRELUDE + textwrap.dedent(code))) < 512 << 10


def test_floods_are_bounded_and_leave_nothing_behind(start_server, policy, target, unlisted):
    server = start_server(network=",".join([*policy, "*.many.test"]), network_hosts=PINS)
    code = """
        import random
        def main(port, unlisted):
            noise = random.Random(1)
            datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            address = socket.gethostbyname("a.cdn.test")
            for turn in range(20000):
                with socket.socket() as hasty:
                    hasty.setblocking(False)
                    hasty.connect_ex((address, unlisted))
                head = b"\\0\\0\\1\\0\\0\\1" + bytes(6) if turn % 2 else b""
                datagrams.sendto(head + noise.randbytes(noise.randrange(600)), ("127.0.0.1", 53))
            for turn in range(1500):
                socket.gethostbyname(f"n{turn}.many.test")
                assert reach(f"n{turn}.refused.test", unlisted) == "no name"
            return [reach("api.test", port), reach(address, port)]
    """
    before = sockets_of(server)
    reply = run(server, code, {"port": target.port, "unlisted": unlisted.port})
    assert reply["result"] == ["127.0.0.1", "ECONNREFUSED"]
    assert len(reply["refused_hosts"]) == 32
    for _ in range(4):
        reach(server, *[(f"n{turn}.refused.test", 80) for turn in range(40)])
    assert server.log.count("cannot reach") == 120
    wait_until(lambda: sockets_of(server) <= before, "the gateways' sockets are closed")


def test_the_cli_prints_refusals_and_sets_or_narrows_the_policy(account, start_server, target):
    script = account.write("get.py", PRELUDE + f"print(reach('api.test', {target.port}))")
    env = {"HUTCH_NETWORK_HOSTS": PINS}
    allowing = f"api.test,127.0.0.1:{target.port}"
    alone = account.hutch("run", script, env=env)
    advice = (
        "hutch: cannot reach api.test: the network is off; add api.test to the setting network\n"
    )
    assert (alone.stdout, alone.stderr) == ("no name\n", advice)
    assert account.hutch("run", script, "--network", allowing, env=env).stdout == "127.0.0.1\n"
    assert (
        account.hutch("run", script, env={**env, "HUTCH_NETWORK": allowing}).stdout == "127.0.0.1\n"
    )

    start_server(network=allowing, env=env, warm=False)
    assert account.hutch("run", script).stdout == "127.0.0.1\n"
    assert "request's own" in account.hutch("run", script, "--network=off").stderr
    for network, words in [("public", "the setting network"), ("a b/c", "not a network entry")]:
        denied = account.hutch("run", script, "--network", network)
        assert denied.returncode == 2
        assert words in denied.stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("network: public", "public"),
        ("network: off", "off"),
        ("network: []", "off"),
        ("network: [A.test, '*.b.test:443']", ["a.test", "*.b.test:443"]),
        ("network:\n  allow:\n    - 10.0.0.0/8\n  hosts: [a.test=10.0.0.1]", ["10.0.0.0/8"]),
    ],
)
def test_the_policy_in_a_file(account, start_server, text, shown):
    server = start_server(config=account.write("hutch.yaml", text), warm=False)
    assert server.status()["network"] == shown


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("HUTCH_NETWORK", "0x7f.1", "not a network entry"),
        ("HUTCH_INSTALL_NETWORK", "*", "not a network entry"),
        ("HUTCH_NETWORK_HOSTS", "a.test:127.0.0.1", "NAME=ADDRESS"),
        ("HUTCH_NETWORK_PROXY", f"socks5://me:{PASSWORD}@127.0.0.1:1", "only an http://"),
        ("HUTCH_NETWORK_PROXY", f"http://me:{PASSWORD}", "HOST[:PORT]"),
        ("SANDBOX_CONTAINER_NETWORK", "ragflow_default", "bridge"),
    ],
)
def test_a_bad_setting_stops_the_server(account, variable, value, words):
    done = account.hutch("serve", "--listen", "127.0.0.1:0", env={variable: value})
    assert done.returncode == 2
    assert variable in done.stderr
    assert words in done.stderr
    assert PASSWORD not in done.stderr


def test_no_flag_takes_the_proxy(account):
    assert "unknown option" in account.hutch("serve", "--network-proxy", "off").stderr


def execute(server, code):
    return server.post("/run", {"code_b64": b64(PRELUDE + code), "language": "python"}).json


def test_ragflow_follows_the_servers_policy_and_hears_of_refusals(listed, target):
    note = "hutch: cannot reach secret.test: the network policy does not list it; add secret.test"
    both = f"def main(): return [reach(h, {target.port}) for h in ['api.test', 'secret.test']]"
    reply = execute(listed, both)
    assert reply["result"]["value"] == ["127.0.0.1", "no name"]
    assert reply["stderr"] == f"{note} to the setting network\n"
    reply = execute(listed, "def main(): call('secret.test', 80)")
    assert reply["status"] == "program_error"
    assert "gaierror" in reply["stderr"]
    assert reply["stderr"].endswith(f"\n{note} to the setting network\n")


def test_ragflow_may_have_a_policy_of_its_own(start_server, policy, target):
    server = start_server(
        network=",".join(policy),
        network_hosts=PINS,
        env={"SANDBOX_CONTAINER_NETWORK": "none"},
        ragflow_reply="literal",
        warm=False,
    )
    reply = execute(server, f"def main(): return reach('api.test', {target.port})")
    assert (reply["stdout"], reply["stderr"]) == ("'no name'", "")
    reply = execute(server, f"def main(): call('api.test', {target.port})")
    assert reply["stderr"].endswith("add api.test to the setting ragflow.network\n")


def test_an_empty_list_in_a_file_is_off_rather_than_unset(account, start_server, policy, target):
    config = account.write("hutch.yaml", "ragflow: {network: []}")
    server = start_server(config=config, network=",".join(policy), network_hosts=PINS, warm=False)
    reply = execute(server, f"def main(): return reach('api.test', {target.port})")
    assert reply["result"]["value"] == "no name"
