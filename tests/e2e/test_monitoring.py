"""GET /metrics, request ids, and what the log does and does not hold."""

import contextlib
import json
import os
import re
import secrets
import signal
import subprocess
import urllib.parse
import urllib.request

import pytest

from conftest import serving
from crowds import head
from harness import KEY, LISTENING, PATIENCE_S, REPOSITORY, Server, b64, files, wait_until
from host import builder_of, templates_of
from model_calls import ask, chat, serve_model
from models import MODEL_KEY
from monitoring import Metrics, logged, wait_for_metric
from sandboxes import Sandbox, ok
from test_e2b import Box

PROMETHEUS = REPOSITORY / ".tools/prometheus/usr/bin"
RULES = REPOSITORY / "deploy/prometheus/alerts.yml"
TOKEN = "scrape-" + "3c" * 12
RUN = {"language": "python", "code": "print(1)"}


@pytest.fixture(scope="module")
def watched(model):
    env = model.env | {"HUTCH_METRICS_TOKEN": TOKEN}
    with serving(env=env, log_format="json", log_level="debug", pool_size=1, warm=False) as started:
        yield started


@pytest.fixture(scope="module")
def tenant(watched):
    return {"Authorization": f"Bearer {watched.with_new_key('tenant').key}"}


def line_of(server, response):
    return logged(server, response.headers["X-Request-Id"])


def promtool(*arguments, **options):
    command = [PROMETHEUS / "promtool", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_need_an_admin_key_or_the_token(watched, tenant):
    scraper = {"Authorization": f"Bearer {TOKEN}"}
    assert watched.get("/metrics", {"Authorization": None}).status == 401
    assert watched.get("/metrics", {"Authorization": f"Bearer {TOKEN}x"}).status == 401
    assert watched.get("/metrics", tenant).status == 403
    assert watched.get("/metrics", scraper).status == 200
    assert watched.get("/metrics", scraper | {"Host": "node-3.internal:9385"}).status == 200
    assert watched.get("/metrics", {"Host": "node-3.internal:9385"}).status == 403
    assert watched.get("/v1/status", scraper).status == 401
    assert watched.post("/v1/run", RUN, scraper).status == 401


def test_runs_requests_and_refusals_are_counted(watched, tenant):
    before = Metrics(watched)
    watched.post("/v1/run", RUN, tenant)
    watched.post("/v1/run", RUN | {"code": "1 / 0"}, tenant)
    watched.post("/run_code", {"language": "bash", "code": "true"})
    watched.post("/v1/run", RUN, {"Authorization": None})
    with watched.events("sleep 60", "bash") as events:
        assert next(events)[0] == "started"
        assert Metrics(watched)("hutch_runs_running") == 1
    wait_for_metric(watched, "hutch_runs_total", 1, status="cancelled")
    with Sandbox(watched):
        after = Metrics(watched)

    def grown(name, **labels):
        return after(name, **labels) - before(name, **labels)

    runs = {"key": "tenant", "language": "python", "isolation": "native"}
    assert grown("hutch_runs_total", status="ok", **runs) == 1
    assert grown("hutch_runs_total", status="error", **runs) == 1
    assert grown("hutch_runs_total", key="default", language="bash", status="ok") == 1
    assert grown("hutch_run_duration_seconds_count", language="python") == 2
    assert grown("hutch_run_wait_seconds_bucket", key="tenant", le="+Inf") == 2
    assert grown("hutch_http_requests_total", route="/v1/run", status="200") == 3
    assert grown("hutch_http_request_duration_seconds_count", route="/run_code") == 1
    assert grown("hutch_refusals_total", reason="unauthorized") == 1
    assert grown("hutch_sandboxes", state="running") == 1
    assert after("hutch_healthy") == after("hutch_build_info", isolation="native") == 1
    assert after("process_resident_memory_bytes") > 1 << 20
    assert 10 < after("process_open_fds") < after("process_max_fds")
    promtool("check", "metrics", input=after.text)


def test_clients_cannot_make_up_labels(watched):
    def visit():
        word = secrets.token_hex(14)
        watched.get(f"/{word}")
        watched.get(f"/v1/sandboxes/{word}")
        watched.request(word.upper(), "/v1/run")
        watched.post("/v1/run", RUN | {"language": word})
        return {(name, *labels.values()) for name, labels, _ in Metrics(watched).samples}

    visit()
    known = visit()
    assert {each for each in visit() - known if each[0].startswith("hutch_http")} == set()


def test_restarts_are_counted(watched):
    def counted(name):
        return [each[2] for each in Metrics(watched).samples if each[0] == name]

    watched.wait_for_templates()
    assert counted("hutch_builder_restarts_total") == [0]
    assert set(counted("hutch_template_failures_total")) == {0}
    [node] = [each for each in templates_of(watched) if "node" in each.command[0]]
    os.kill(node.pid, signal.SIGKILL)
    wait_for_metric(watched, "hutch_template_failures_total", 1, template="node")
    with Sandbox(watched):
        os.kill(builder_of(watched).pid, signal.SIGKILL)
        wait_for_metric(watched, "hutch_builder_restarts_total", 1, isolation="native")
        wait_for_metric(watched, "hutch_sandbox_interruptions_total", 1)
    wait_for_metric(watched, "hutch_healthy", 1)


def test_the_alerts_and_the_manual_name_real_metrics(watched):
    promtool("check", "rules", RULES)
    promtool("test", "rules", REPOSITORY / "tests/e2e/alerts.yml")
    watched.post("/v1/run", RUN)
    watched.post("/v1/run", RUN, {"Authorization": None})
    wait_for_metric(watched, "hutch_event_loop_lag_seconds_count", 1)
    with Sandbox(watched):
        served = set(re.findall(r"^# TYPE (\w+)", Metrics(watched).text, re.MULTILINE))

    def named(path):
        names = re.findall(r"\b(?:hutch|process)_[a-z_]+", path.read_text())
        return {re.sub("_(bucket|count|sum)$", "", name) for name in names}

    assert named(RULES) <= served
    assert named(REPOSITORY / "docs/monitoring.md") == served


@pytest.mark.slow
def test_prometheus_scrapes_with_the_token(watched, tmp_path):
    job = {
        "job_name": "hutch",
        "scrape_interval": "1s",
        "authorization": {"credentials": TOKEN},
        "static_configs": [{"targets": [f"127.0.0.1:{watched.port}"]}],
    }
    config, log = tmp_path / "prometheus.yml", tmp_path / "log"
    config.write_text(json.dumps({"scrape_configs": [job], "rule_files": [str(RULES)]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]
    command = [PROMETHEUS / "prometheus", *flags, "--web.listen-address=127.0.0.1:0"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query():
        with contextlib.suppress(OSError):
            with direct.open(f"http://{address}/api/v1/query?query=hutch_healthy") as response:
                return json.load(response)["data"]["result"]

    with log.open("w") as out, subprocess.Popen(command, stderr=out, env={}) as prometheus:
        try:
            listening = re.compile(r'"Listening on" address=(\S+)')
            address = wait_until(lambda: listening.search(log.read_text()), "it listens")[1]
            assert wait_until(query, "it has scraped")[0]["value"][1] == "1"
        finally:
            prometheus.kill()


@pytest.mark.parametrize(
    ("given", "is_kept"),
    [
        ("0f8fad5b-d9cb-469f-a165-70867728950e", True),
        ("Root=1-67891233-abcdef012345678912345678", True),
        ("a" * 128, True),
        ("b" * 129, False),
        ("two words", False),
        ('x" status=200', False),
        ("caf\xe9\x1b[2J", False),
        ("", False),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_sane_request_id_is_kept(server, given, is_kept):
    response = server.get("/v1/sandboxes", {"X-Request-Id": given})
    [returned] = response.headers.get_all("X-Request-Id")
    assert returned == given if is_kept else re.fullmatch("[0-9a-f]{20}", returned)
    assert line_of(server, response)["request_id"] == returned


def test_a_request_has_one_line_of_text(server):
    response = server.post("/v1/run", RUN)
    assert line_of(server, response)
    [line] = [each for each in server.log.split("\n") if response.headers["X-Request-Id"] in each]
    assert re.fullmatch(
        r'hutch: request time="20[-\d]+T[:.\d]+Z" request_id=\w+ client=127.0.0.1 key=default '
        r"method=POST route=/v1/run status=200 duration_ms=[.\d]+ run=\S+ outcome=ok",
        line,
    )


def test_polling_is_logged_only_for_debugging(server, watched):
    for path in "/healthz", "/metrics", "/v1/status":
        assert line_of(watched, watched.get(path))["level"] == "debug"
        unlogged = server.get(path).headers["X-Request-Id"]
        assert line_of(server, server.get("/v1/status", {"Authorization": None}))["status"] == "401"
        assert unlogged not in server.log


def test_a_line_names_the_key_and_the_run_or_sandbox(watched, tenant):
    with watched.open("POST", "/v1/run", RUN, tenant | {"Accept": "text/event-stream"}) as stream:
        run = re.search(r'"id":"(.+?)"', stream.read().decode())[1]
    expected = {"level": "info", "message": "request", "key": "tenant", "status": 200, "run": run}
    assert line_of(watched, stream).items() >= expected.items()
    created = watched.post("/v1/sandboxes", {})
    sandbox = created.json["id"]
    rock = "/apis/envs/sandbox/v1"
    for response in [
        created,
        watched.post(f"/v1/sandboxes/{sandbox}/exec", {"command": ["true"]}),
        watched.get(f"/sandboxes/{sandbox}", {"X-API-KEY": KEY}),
        watched.post(f"{rock}/execute", {"sandbox_id": sandbox, "command": ["true"]}),
        watched.request("DELETE", f"/v1/sandboxes/{sandbox}"),
    ]:
        assert line_of(watched, response)["sandbox"] == sandbox
    with Box(watched) as box:
        assert line_of(watched, box.request("GET", "/files?path=a"))["sandbox"] == box.id
    refused = line_of(watched, watched.get(f"/v1/sandboxes/{sandbox}", {"Authorization": None}))
    assert (refused["route"], refused["error"]) == ("/v1/sandboxes/{id}", "unauthorized")
    assert "key" not in refused


def test_a_client_that_hangs_up_is_logged(watched):
    body = json.dumps({"language": "bash", "code": "sleep 60"}).encode()
    named = head("POST", "/v1/run", KEY, len(body)).replace(b"Host", b"X-Request-Id: gone\r\nHost")
    with watched.connect() as client:
        client.sendall(named + body)
        wait_for_metric(watched, "hutch_runs_running", 1)
    assert logged(watched, '"gone"').items() >= {"status": 499, "outcome": "cancelled"}.items()


def test_no_code_output_or_secret_is_logged_even_for_debugging(watched, model, tenant):
    canary = "canary" + secrets.token_hex(11)
    code = f"import sys; print('{canary}'); sys.exit('{canary}')"
    given = {"env": {canary: canary}, "stdin": canary, "files": files({canary: canary})}
    assert canary in watched.run(code, **given)["stderr"]
    assert canary in watched.run(f"{canary}(", arguments={canary: canary})["error"]["traceback"]
    for field in "language", "environment", "isolation", "network", canary:
        assert watched.post("/v1/run", RUN | {field: canary}).status == 400
    watched.post("/run", {"language": "python", "code_b64": b64(code)})
    watched.post("/run_code", {"language": "python", "code": code})
    watched.post("/v1/sandbox/run", {"language": "python3", "code": code}, {"X-Api-Key": KEY})
    watched.post("/mcp", {"jsonrpc": "2.0", "id": canary, "method": canary})
    for header in "Authorization", "X-API-KEY", "Host", "Origin", "Cookie", "E2b-Sandbox-Id":
        watched.get(f"/files?path={canary}&signature={canary}", {header: canary})
    for path in f"/{canary}", f"/v1/sandboxes/{canary}", f"/v1/environments/{canary}%00":
        watched.get(f"{path}?{canary}={canary}")
    watched.request(canary, "/v1/run")
    model.script(canary)
    with Sandbox(watched, env={"A": canary}, labels={canary: canary}) as sandbox:
        assert sandbox.run(f"echo $A; {canary}", session=canary)["exit_code"] == 127
        sandbox.post(f"/contexts/{canary}/run", {"language": "python", "code": code})
        sandbox.request("PUT", "/files", canary.encode(), path=canary)
        serve_model(sandbox)
        assert ask(sandbox, chat(canary)).content == canary
        port_token = ok(sandbox.get("/ports/8000"))["token"]
    with Box(watched) as box:
        signed = box.signed(canary, "read")
        assert box.request("GET", signed, headers={"X-Access-Token": None}).status == 404
    signature = urllib.parse.parse_qs(signed)["signature"][0]
    assert line_of(watched, watched.get("/healthz"))
    hidden = [canary, b64(code), KEY, TOKEN, MODEL_KEY, box.token, port_token, signature[3:13]]
    seen = watched.log + Metrics(watched).text
    assert [each for each in [*hidden, tenant["Authorization"][7:]] if each in seen] == []
    for line in watched.log.split("\n")[:-1]:
        assert json.loads(line).keys() >= {"time", "level", "message"}


def test_a_level_hides_requests_but_not_the_start_up_lines(start_server):
    server = start_server(log_level="warning", pool_size=1, warm=False)
    server.get("/v1/sandboxes")
    failed = server.post("/run", RUN, {"Authorization": None})
    assert line_of(server, failed)["status"] == "503"
    assert re.findall(r"^hutch: (.*)request ", server.log, re.MULTILINE) == ["warning: "]


@contextlib.contextmanager
def logging_to(account, reader, writer):
    """A server whose stderr is read up to its start-up lines, as a program that waits would."""
    flags = ["--listen", "127.0.0.1:0", "--pool-size", "1"]
    with account.spawn("serve", *flags, env={"HUTCH_API_KEY": KEY}, stderr=writer) as process:
        try:
            os.close(writer)
            port = next(found[2] for line in reader if (found := LISTENING.search(line)))
            server = Server.__new__(Server)
            server.port, server.key, server.process = int(port), KEY, process
            yield server
        finally:
            process.kill()


def make_lines(server, count):
    named = head("GET", "/v1/sandboxes", KEY).replace(b"Host", b"X-Request-Id: %0128d\r\nHost" % 0)
    with server.connect() as client:
        for _ in range(count // 100):
            client.sendall(named * 100)
            replies = b""
            while replies.count(b"HTTP/1.1 200") < 100:
                replies += client.recv(1 << 16)


def test_a_reader_that_stops_holds_nobody_up(account):
    descriptor, writer = os.pipe()
    with open(descriptor) as reader, logging_to(account, reader, writer) as server:
        make_lines(server, 6000)
        assert server.output("print(1)") == "1\n"
        dropped = Metrics(server)("hutch_log_lines_dropped_total")
        assert dropped > 0
        told = 0
        while told < dropped:
            line = reader.readline()
            assert line.startswith("hutch: ") and line.count("hutch: ") == 1
            told += int(line.split()[2]) if "were dropped" in line else 0
        assert told == dropped
        make_lines(server, 1000)
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0


def test_a_reader_that_leaves_costs_only_the_lines(account):
    descriptor, writer = os.pipe()
    with open(descriptor) as reader, logging_to(account, reader, writer) as server:
        reader.close()
        assert server.output("print(1)") == "1\n"
        wait_for_metric(server, "hutch_log_lines_dropped_total", 1)
