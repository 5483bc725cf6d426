"""Ten times more runs than a server can do, among idle and slow connections; and each limit."""

import asyncio
import contextlib
import http.client
import json
import math
import random
import re
import socket
import subprocess
import time

import pytest

from conftest import serving
from crowds import NUISANCES, Crowd, Flood, Probe, head, many_descriptors, spread
from harness import KEY, Response, b64, wait_until
from monitoring import Metrics, wait_for_metric
from sandboxes import Sandbox, refusal

RUN = {"language": "python", "code": "print(1)"}
WAITING = "import time\ndef main(n):\n    time.sleep(0.1)\n    return n"
COMPUTING = """import time
def main(n):
    end = time.process_time() + 0.01
    while time.process_time() < end: pass
    return n
"""
# Each key's runs a second, as a multiple of what the server can do.
APPETITES = {"greedy": 7, "eager": 2.9, "modest": 0.1}
CONNECTIONS = 60
BUFFERED_MB = 20


def assert_busy(response):
    assert refusal(response) == (503, "busy")
    assert response.headers["Retry-After"] == "1"


def reply_on(client):
    with http.client.HTTPResponse(client) as response:
        response.begin()
        return Response.read(response)


@pytest.fixture(scope="module", autouse=True)
def descriptors():
    with many_descriptors():
        yield


async def overload(server, floods, crowds, capacity, seconds):
    """Returns the server's metrics from throughout."""
    pests = [asyncio.create_task(crowd.pester(round_s=seconds / 4)) for crowd in crowds]
    offers = asyncio.gather(
        *(floods[name].offer(capacity * part, seconds) for name, part in APPETITES.items())
    )
    scrapes = []
    while not offers.done():
        scrapes.append(await asyncio.to_thread(Metrics, server))
        await asyncio.wait([offers], timeout=0.25)
    await offers
    for pest in pests:
        assert pest.cancel(), pest.exception()
    return scrapes


@pytest.mark.slow
def test_ten_times_the_capacity(start_server, size, seed, report):
    small = {"concurrency": 4, "queue_size": 24, "http_max_connections": 1200}
    server = start_server(log_level="error", **size(short=small, full={}))
    status, keys = server.status(), {name: server.with_new_key(name).key for name in APPETITES}
    ports = int(re.search(r"ports are served on \S+:(\d+)", server.log)[1])
    strangers = int(Metrics(server)("hutch_http_max_connections")) + size(short=100, full=1000)
    # A key that has nothing under way may go a little beyond the concurrency.
    room = status["queue_size"] + status["concurrency"] + math.ceil(status["concurrency"] / 4)
    workloads = {"runs that wait 100 ms": WAITING}
    workloads |= size(short={}, full={"runs that compute 10 ms": COMPUTING})
    for workload, code in workloads.items():
        trial = Flood(server.port, KEY, code).saturate(status["concurrency"], size(short=1, full=5))
        capacity, seconds = asyncio.run(trial), size(short=3, full=30)
        floods = {name: Flood(server.port, key, code) for name, key in keys.items()}
        rng = random.Random(seed)
        with (
            Crowd(server.port, strangers, rng) as crowd,
            Crowd(ports, size(short=100, full=1100), rng, list(NUISANCES)[:3]) as visitors,
        ):
            assert server.get("/healthz").status == 200  # and so the crowd has been accepted
            with Probe(server.port) as probe:
                started = time.monotonic()
                scrapes = asyncio.run(
                    overload(server, floods, [crowd, visitors], capacity, seconds)
                )
                took = time.monotonic() - started

        served = {name: len(flood.served) for name, flood in floods.items()}
        refused = [answer for flood in floods.values() for answer in flood.refused]
        longest = max(each("hutch_runs_queued") + each("hutch_runs_running") for each in scrapes)
        peak_mib = max(each("process_resident_memory_bytes") for each in scrapes) / 2**20
        modest_ms = [answer.ms for answer in floods["modest"].answers.values()]
        report(
            f"overload, {workload}: capacity {capacity:.0f}/s, offered {10 * capacity:.0f}/s for "
            f"{seconds} s, served {sum(served.values()) / took:.0f}/s, among {strangers} idle and "
            f"slow connections ({crowd.reopened} opened again)"
        )
        shares = [f"{name} {served[name]} of {len(each.answers)}" for name, each in floods.items()]
        report(f"  served: {', '.join(shares)}; modest's replies: {spread(modest_ms)}")
        report(f"  waiting or running: at most {longest:.0f} of {room}; memory {peak_mib:.0f} MiB")
        report(f"  refusals: {spread([answer.ms for answer in refused])}")
        report(f"  {probe.verdict()}")

        assert probe.statuses == {200} and crowd.reopened > 0
        assert room / 2 < longest <= room
        for answer in refused:
            assert answer.status == 503 and b"\r\nRetry-After: 1\r\n" in answer.head, answer
        for flood in floods.values():
            for number, answer in flood.served.items():
                assert json.loads(answer.body)["result"] == number, answer
        assert served["modest"] >= 0.9 * len(floods["modest"].answers)
        assert 0.67 < served["greedy"] / served["eager"] < 1.5


@pytest.fixture(scope="module")
def small():
    limits = {"http_max_connections": CONNECTIONS, "http_max_buffered_mb": BUFFERED_MB}
    limits |= {"max_request_mb": 8, "concurrency": 1, "queue_size": 0, "pool_size": 1}
    with serving(warm=False, http_header_timeout_s=1, **limits) as started:
        yield started


@pytest.fixture(scope="module")
def other(small):
    return small.with_new_key("other")


@pytest.fixture
def clients():
    with contextlib.ExitStack() as stack:
        yield stack


def open_with(clients, server, message):
    client = clients.enter_context(server.connect())
    client.sendall(message)
    return client


def is_closed(client):
    return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != b"\x01"


@pytest.mark.parametrize("kind", NUISANCES)
def test_strangers_make_way_and_those_with_a_key_keep_their_place(small, clients, kind):
    known = open_with(clients, small, head("GET", "/v1/sandboxes", KEY))
    assert reply_on(known).status == 200
    body = json.dumps(RUN).encode()
    sending = open_with(clients, small, head("POST", "/v1/run", KEY, len(body)))
    wait_for_metric(small, "hutch_http_connections", 1, state="busy")
    with Crowd(small.port, 3 * CONNECTIONS, random.Random(), [kind]):
        assert small.get("/healthz").status == 200
        assert Metrics(small)("hutch_http_connections") <= CONNECTIONS
        assert Metrics(small)("hutch_http_buffered_bytes") < 1 << 16
        known.sendall(head("GET", "/v1/sandboxes", KEY))
        assert reply_on(known).status == 200
        sending.sendall(body)
        assert reply_on(sending).json["stdout"] == "1\n"


def test_idle_connections_with_a_key_make_way_too(small, clients):
    for _ in range(2 * CONNECTIONS):
        assert reply_on(open_with(clients, small, head("GET", "/v1/sandboxes", KEY))).status == 200
    newcomer = open_with(clients, small, b"")
    assert small.get("/healthz").status == 200
    newcomer.sendall(head("GET", "/healthz"))
    assert reply_on(newcomer).status == 200


def test_one_key_cannot_keep_every_connection_busy(small, other, clients):
    share = CONNECTIONS * 2 // 3
    for _ in range(share):
        open_with(clients, small, head("POST", "/v1/run", KEY, 100))
    wait_for_metric(small, "hutch_http_connections", share, state="busy")
    assert_busy(small.get("/v1/sandboxes"))
    assert other.get("/v1/sandboxes").status == small.get("/healthz").status == 200
    clients.close()
    wait_until(lambda: small.get("/v1/sandboxes").status == 200, "the key has room again")


def test_one_key_cannot_take_all_the_memory_for_bodies(small, other, clients):
    size = 8 << 20
    for _ in range(2):
        open_with(clients, small, head("POST", "/v1/run", KEY, size) + bytes(size - 1))
    wait_for_metric(small, "hutch_http_buffered_bytes", 2 * size - 2)
    assert_busy(small.post("/v1/run", RUN))
    assert other.post("/v1/run", RUN | {"stdin": "a" * 2**20}).status == 200


@pytest.mark.slow
def test_unread_replies_stop_further_requests_and_are_dropped(small, clients):
    body = json.dumps({"language": "bash", "code": "yes | head -c 10000000"}).encode()
    hoarder = open_with(clients, small, head("POST", "/v1/run", KEY, len(body)) + body)
    wait_for_metric(small, "hutch_http_buffered_bytes", BUFFERED_MB << 20)
    response = small.get("/v1/plans")
    if not Metrics(small)("hutch_http_connections_dropped_total", reason="not_reading"):
        assert_busy(response)
    wait_until(lambda: small.get("/v1/plans").status == 200, "the reply is dropped")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        reply_on(hoarder)


@pytest.mark.slow
def test_trickling_does_not_put_off_a_deadline(start_server, clients):
    server = start_server(http_header_timeout_s=0.5, http_idle_timeout_s=3, pool_size=1, warm=False)
    sandbox = Sandbox(server)
    process = sandbox.start("cat", keep_stdin=True)
    messages = {name: NUISANCES[name][0] for name in ("slow headers", "slow request line")}
    messages["slow body"] = head("POST", "/v1/run", KEY, 1000)
    messages["typing"] = head("POST", f"{sandbox.path}{process}/stdin", KEY, 1000)
    tricklers = {name: open_with(clients, server, first) for name, first in messages.items()}
    body = json.dumps({"language": "bash", "code": "sleep 4.5"}).encode()
    patient = open_with(clients, server, head("POST", "/v1/run", KEY, len(body)) + body)

    def trickle_until_closed(*names):
        def are_closed():
            time.sleep(0.2)
            for client in tricklers.values():
                with contextlib.suppress(OSError):
                    client.send(b"a")
            return all(is_closed(tricklers[name]) for name in names)

        wait_until(are_closed, f"{names} are closed")

    trickle_until_closed("slow headers", "slow request line", "slow body")
    assert not is_closed(tricklers["typing"])
    assert reply_on(patient).json["status"] == "ok"


def test_running_out_of_descriptors_passes(ordinary_account, start_server, clients):
    server = start_server(account=ordinary_account, pool_size=1, warm=False).wait_for_templates()
    ports = int(re.search(r"ports are served on \S+:(\d+)", server.log)[1])

    def limit(soft):
        command = ["prlimit", f"--pid={server.pid}", f"--nofile={soft}:"]
        subprocess.run(command, check=True, **ordinary_account.credentials)

    usual = int(Metrics(server)("process_max_fds"))
    limit(int(Metrics(server)("process_open_fds")) + 20)
    for port in server.port, ports:
        with Crowd(port, 60, random.Random(), ["silent"]):
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(head("GET", "/healthz"))
                assert reply_on(client).status == (200 if port == server.port else 403)
    limit(3)
    waiting = open_with(clients, server, head("GET", "/healthz"))
    time.sleep(0.1)
    limit(usual)
    assert reply_on(waiting).status == 200


DIALECTS = {
    "native": ("/v1/run", RUN, 503),
    "doctor": ("/v1/doctor", {}, 503),
    "ragflow": ("/run", {"language": "python", "code_b64": b64("def main(): pass")}, 200),
    "dify": ("/v1/sandbox/run", {"language": "python3", "code": "1"}, 503),
    "sandboxfusion": ("/run_code", RUN, 504),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_full_queue_is_refused_with_retry_after(small, dialect):
    path, body, status = DIALECTS[dialect]
    wait_until(lambda: small.post("/v1/run", RUN).status == 200, "the server is idle")
    before = Metrics(small)("hutch_refusals_total", reason="busy")
    with small.events("sleep 60", "bash") as events:
        assert next(events)[0] == "started"
        response = small.post(path, body, {"X-Api-Key": KEY})
    assert (response.status, response.headers.get_all("Retry-After")) == (status, ["1"])
    assert Metrics(small)("hutch_refusals_total", reason="busy") == before + 1


def test_every_dialect_refuses_a_key_without_room_with_retry_after(small, clients):
    share = CONNECTIONS * 2 // 3
    for _ in range(share):
        open_with(clients, small, head("POST", "/v1/run", KEY, 100))
    wait_for_metric(small, "hutch_http_connections", share, state="busy")
    others = ["/sandboxes", "/apis/envs/sandbox/v1/start_async", "/mcp", "/v1/plans"]
    for path in [*others, *(each[0] for each in DIALECTS.values())]:
        response = small.post(path, {}, {"X-Api-Key": KEY})
        assert response.status in (503, 504), (path, response.body)
        assert response.headers.get_all("Retry-After") == ["1"], path
