"""A long-lived sandbox's life: making, listing, pausing, stopping, expiring and deleting it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from harness import files, wait_until
from host import Process, wait_for_death
from sandboxes import Sandbox, listed, ok, refusal, wait_for_disks
from targets import Target
from test_ports import Port

TICKER = "while :; do echo >> /tmp/ticks; sleep 0.01; done"
WEB_SERVER = "cd /workspace; echo hello > page; exec python3 -m http.server 8000"


def moment(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def open_port(sandbox):
    sandbox.start(WEB_SERVER)
    port = Port(sandbox.server, sandbox.id, 8000)
    wait_until(lambda: port.request("/page").body == b"hello\n", "the page is served")
    return port


def test_every_field_takes_effect(each_server):
    shown = {
        "environment": "default",
        "labels": {"team": "a=b, c", "é \"'": ""},
        "ttl_s": 500,
        "idle_s": 400.5,
        "on_expiry": "stop",
        "network": "off",
        "mounts": [],
        "snapshot": None,
    }
    limits = {"memory_mb": 300, "disk_mb": 20, "processes": 40, "open_files": 99}
    hidden = {"env": {"SECRET": "$x 'y'"}, "files": files({"a/b": "text"}), "isolation": "native"}
    with Sandbox(each_server, limits=limits, **shown, **hidden) as sandbox:
        for _ in "created", "restarted":
            reply = sandbox.show()
            assert reply.items() >= (shown | {"state": "running", "interruption": None}).items()
            assert reply["limits"].items() >= limits.items()
            lifetime = moment(reply["expires_at"]) - moment(reply["created_at"])
            assert lifetime == pytest.approx(500, abs=5)
            assert "SECRET" not in str(reply)
            assert sandbox.sh('echo "$SECRET"; ulimit -n; cat a/b') == "$x 'y'\n99\ntext"
            sandbox.act("restart")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "not valid JSON"),
        ([], 400, "must be an object"),
        ({"ttl": 1}, 400, "ttl_s"),
        ({"a\0": 1}, 400, "is not a field"),
        ({"ttl_s": 0}, 400, "ttl_s: must be"),
        ({"ttl_s": "1"}, 400, "ttl_s: must be"),
        ({"ttl_s": 1e12}, 400, "sandboxes.max_ttl_s"),
        ({"idle_s": -1}, 400, "0 for no limit"),
        ({"on_expiry": "keep"}, 400, "delete, pause or stop"),
        ({"labels": ["a"]}, 400, "labels"),
        ({"labels": {"a": 1}}, 400, "be a string"),
        ({"labels": {"a=b": ""}}, 400, '"="'),
        ({"labels": {"a": "\0"}}, 400, "labels"),
        ({"labels": {"a": "x" * 9000}}, 400, "8 KiB"),
        (b'{"labels": {"a": "", "a": ""}}', 400, "once"),
        ({"limits": {"disk_mb": 1000000}}, 400, "sandboxes.max_disk_mb"),
        ({"environment": "absent"}, 400, "hutch env create"),
        ({"snapshot": "absent"}, 404, "/v1/snapshots"),
        ({"snapshot": 1}, 400, "snapshot: must be"),
        ({"network": "public"}, 400, "setting network"),
        ({"mounts": [{"name": "etc"}]}, 400, "sandboxes.mounts"),
        ({"files": files({"a/b": "", "a": ""})}, 400, "files"),
        ({"files": files({"../a": ""})}, 400, "path"),
        ({"files": files({"a": bytes(3 << 20)}), "limits": {"disk_mb": 1}}, 400, "disk_mb"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_creation_is_explained_and_leaves_nothing(server, body, status, words):
    before = listed(server)
    response = server.post("/v1/sandboxes", body)
    assert response.status == status, response.body
    assert words in response.json["error"]["message"]
    assert listed(server) == before


def test_unknown_and_deleted_ids_are_not_found(server):
    sandbox = Sandbox(server)
    assert ok(sandbox.delete()) == {"deleted": sandbox.id}
    actions = ["extend", "pause", "resume", "stop", "restart", "snapshots", "exec"]
    for name in sandbox.id, "x", "a" * 500:
        for method, tail in [("GET", ""), ("DELETE", ""), *(("POST", f"/{a}") for a in actions)]:
            response = server.request(method, f"/v1/sandboxes/{name}{tail}")
            assert refusal(response) == (404, "not_found")


def test_listing_filters_and_pages(start_server):
    server = start_server(warm=False, sandboxes_max_count=5)
    made = [Sandbox(server, labels={"odd": str(n % 2), "all": "a &b"}) for n in range(5)][::-1]
    ids = [sandbox.id for sandbox in made]
    assert "sandboxes.max_count" in server.post("/v1/sandboxes", {}).json["error"]["message"]
    made[0].act("pause")
    made[1].act("stop")
    assert listed(server) == listed(server, "label=all%3Da+%26b") == ids
    assert listed(server, "label=odd=0&label=all=a%20%26b") == ids[::2]
    assert listed(server, "label=odd=") == listed(server, "label=odd=0&label=odd=1") == []
    assert listed(server, "state=paused,stopped") == ids[:2]
    assert listed(server, "state=running&label=odd=1") == [ids[3]]

    cursor = ok(server.get("/v1/sandboxes?limit=2"))["next"]
    made[1].delete()
    Sandbox(server)
    assert listed(server, f"limit=2&after={cursor}") == ids[2:4]
    assert ok(server.get(f"/v1/sandboxes?limit=3&after={cursor}"))["next"] is None
    for query in "limit=0", "limit=1001", "after=x", "label=a", "state=gone", "page=2":
        assert refusal(server.get(f"/v1/sandboxes?{query}")) == (400, "invalid_request"), query


def test_inspecting_measures_afresh(each_sandbox):
    before = each_sandbox.show()["usage"]
    program = "import time\nheld = b'x' * (60 << 20)\nwhile time.process_time() < 0.2: pass\n"
    each_sandbox.write("hog.py", f"{program}open('done', 'w'); time.sleep(600)".encode())
    each_sandbox.start("head -c 5M /dev/urandom > /root/file; python3 hog.py")
    each_sandbox.wait_for_file("done")
    usage = each_sandbox.show()["usage"]
    assert usage["cpu_ms"] - before["cpu_ms"] > 100
    assert before["memory_kb"] < 60 << 10 <= usage["memory_kb"]
    assert 60 << 10 <= usage["peak_memory_kb"]
    assert 5 << 10 <= usage["disk_kb"] - before["disk_kb"] < 6 << 10
    assert usage["enforcement"] == each_sandbox.server.status()["enforcement"]
    assert usage["disk_enforcement"] in ("soft", "project quota")


def test_pausing_holds_every_process_still(each_sandbox):
    sandbox = each_sandbox
    sandbox.start(f"trap '' TSTP; setsid bash -c '{TICKER}' & {TICKER}")
    sandbox.wait_for_file("/tmp/ticks")
    mark = sandbox.mark()
    assert sandbox.act("pause")["state"] == sandbox.act("pause")["state"] == "paused"
    ticks = mark / "root/tmp/ticks"
    size = ticks.stat().st_size
    time.sleep(0.2)
    assert (ticks.stat().st_size, mark.status["State"][0]) == (size, "T")
    assert refusal(sandbox.post("/exec", {"command": ["true"]})) == (409, "not_running")
    assert sandbox.act("resume")["state"] == "running"
    wait_until(lambda: ticks.stat().st_size > size, "it goes on")


def test_a_sessions_running_job_survives_pauses(each_sandbox):
    sandbox = each_sandbox
    sandbox.output("kept=1")
    job = "bash -c 'touch begun; until [ -e go ]; do sleep 0.01; done; exit 7'"
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sandbox.run, job)
        sandbox.wait_for_file("begun")
        for _ in range(20):
            sandbox.act("pause")
            sandbox.act("resume")
        sandbox.write("go", b"x")
        assert (running.result()["exit_code"], running.result()["output"]) == (7, "")
    assert sandbox.output("echo $kept") == "1\n"


@pytest.mark.parametrize("steps", ["restart", "stop resume", "pause stop restart", "pause restart"])
def test_files_outlast_processes(each_sandbox, steps):
    sandbox = each_sandbox
    sandbox.output("lost=1; echo a > /a; echo b > ~/b; echo c > /tmp/c; echo d > /dev/shm/d")
    mark = sandbox.mark()
    for step in steps.split():
        state = sandbox.act(step)["state"]
        assert state == {"stop": "stopped", "pause": "paused"}.get(step, "running")
        assert mark.alive == (step == "pause")
        if step == "stop":
            assert refusal(sandbox.get("/files", path="/a")) == (409, "not_running")
            assert sandbox.act("pause")["state"] == "stopped"
    assert sandbox.output("cat /a ~/b /tmp/c; ls /dev/shm; echo ${lost-gone}") == "a\nb\nc\ngone\n"


@pytest.mark.parametrize(
    ("method", "tail", "word"),
    [("DELETE", "", "deleted"), ("POST", "/stop", "stopped"), ("POST", "/restart", "restarted")],
)
def test_a_command_is_told_why_it_ended(server, sandbox, method, tail, word):
    with Sandbox(server) as doomed, ThreadPoolExecutor() as threads:
        neighbour, mark = sandbox.mark(), doomed.mark()
        running = threads.submit(doomed.post, "/exec", {"command": ["tail", "-f", "/dev/null"]})
        doomed.wait_for("tail", 1)
        ok(doomed.request(method, tail))
        error = ok(running.result())["error"]
        assert error["type"] == "sandbox_lost" and word in error["message"]
    wait_for_death([mark])
    assert neighbour.alive


@pytest.mark.parametrize("clock", ["ttl_s", "idle_s"])
def test_expiry_does_what_was_chosen(server, clock):
    outcomes = {"delete": None, "pause": "paused", "stop": "stopped"}
    made = {
        choice: Sandbox(server, on_expiry=choice, files=files({"a": "a"})) for choice in outcomes
    }
    marks = {choice: sandbox.mark() for choice, sandbox in made.items()}
    for sandbox in made.values():
        sandbox.post("/extend", {clock: 0.2})
    for choice, sandbox in made.items():
        sandbox.wait_for_state(outcomes[choice])
    wait_for_death([marks["delete"], marks["stop"]])
    wait_until(lambda: marks["pause"].status["State"][0] == "T", "it stands still")
    assert "expired" in made["stop"].show()["interruption"]["reason"]
    for sandbox in made["pause"], made["stop"]:
        assert sandbox.show()["expires_at"] is None
        sandbox.act("extend", ttl_s=600, idle_s=0)
        assert sandbox.act("resume")["expires_at"]
        assert sandbox.read("a") == b"a"
        sandbox.delete()


def test_a_resumed_sandbox_expires_again(server):
    with Sandbox(server, on_expiry="pause") as sandbox:
        sandbox.post("/extend", {"ttl_s": 0.2})
        for _ in range(2):
            sandbox.wait_for_state("paused")
            sandbox.post("/resume")


def test_extending_starts_the_time_again(server):
    with Sandbox(server, ttl_s=100, idle_s=90, on_expiry="stop") as sandbox:
        reply = sandbox.act("extend", ttl_s=1000)
        assert moment(reply["expires_at"]) == pytest.approx(time.time() + 1000, abs=30)
        assert refusal(sandbox.post("/extend", {"ttl_s": 5, "idle_s": "x"}))[0] == 400
        time.sleep(0.01)
        again = sandbox.act("extend")
        assert again["expires_at"] > reply["expires_at"]
        assert (again["ttl_s"], again["idle_s"], again["on_expiry"]) == (1000, 90, "stop")


def test_a_command_holds_off_idleness_but_not_the_time_to_live(sandbox):
    with sandbox.events("POST", "/exec", {"command": ["sleep", "600"]}) as events:
        next(events)
        sandbox.act("extend", idle_s=0.1)
        time.sleep(0.4)
        assert sandbox.state == "running"
        sandbox.post("/extend", {"ttl_s": 0.1})
        assert "expired" in str(list(events)[-1])
    assert sandbox.state is None


@pytest.mark.slow
def test_short_requests_to_a_port_count_as_use(sandbox):
    port = open_port(sandbox)
    sandbox.act("extend", idle_s=1.5)
    for _ in range(10):
        time.sleep(0.2)
        assert port.request("/page").status == 200
    sandbox.wait_for_state(None)


def test_ports_follow_the_sandbox(each_sandbox):
    port = open_port(each_sandbox)
    each_sandbox.act("stop")
    assert port.request("/page").status == 404
    each_sandbox.act("restart")
    assert open_port(each_sandbox).url == port.url


def test_the_network_policy_holds_across_restarts(start_server, mode):
    with Target() as target:
        hosts = [f"{name}.test:{target.port}" for name in "ab"] + [f"127.0.0.1:{target.port}"]
        pins = "a.test=127.0.0.1,b.test=127.0.0.1"
        settings = {"network_hosts": pins, "warm": False}
        first = start_server(mode=mode, network=",".join(hosts), **settings)
        whole, narrow = Sandbox(first), Sandbox(first, network=hosts[:1])

        def reached(sandbox, name):
            reply = sandbox.exec("bash", "-c", f"head -1 < /dev/tcp/{name}/{target.port}")
            refused = {each["host"] for each in reply["refused_hosts"]}
            assert refused == (set() if reply["stdout"] else {name})
            return reply["stdout"] == "127.0.0.1\n"

        def table():
            return [reached(each, f"{name}.test") for each in (whole, narrow) for name in "ab"]

        assert table() == [True, True, True, False]
        narrow.act("restart")
        assert table() == [True, True, True, False]
        first.stop()
        with_less = start_server(account=first.account, network=",".join(hosts[1:]), **settings)
        whole.on(with_less), narrow.on(with_less)
        assert table() == [False, True, False, False]


def test_the_sandbox_outlives_its_memory_limit(each_server):
    with Sandbox(each_server, limits={"memory_mb": 64}) as sandbox:
        sandbox.write("kept", b"x")
        hog = "import time; held = b'x' * (200 << 20); time.sleep(600)"
        response = sandbox.post("/exec", {"command": ["python3", "-c", hog]})
        assert b"memory" in response.body or b"died" in response.body, response.body
        sandbox.wait_for_state("running")
        assert sandbox.sh("cat kept") == "x"


def test_the_sandbox_outlives_its_process_limit(each_server):
    program = """
import subprocess
children = []
try:
    while len(children) < 100:
        children.append(subprocess.Popen(["sleep", "600"]))
except BlockingIOError:
    print(len(children))
for child in children:
    child.kill(), child.wait()
"""
    with Sandbox(each_server, limits={"processes": 20}) as sandbox:
        assert 10 < int(sandbox.exec("python3", "-c", program)["stdout"]) <= 20
        assert sandbox.sh("echo $(echo a)") == "a\n"
        assert sandbox.show()["interruption"] is None


def test_deleting_gives_everything_back(start_server, mode):
    server = start_server(mode=mode, pool_size=1)

    def holdings():
        return len(Process(server.pid).descriptors()), len(Process(server.pid).descendants())

    def use():
        with Sandbox(server) as sandbox:
            sandbox.output("mkdir -p a/b; touch a/b/c; chown -R 7 a; chmod 0 a/b a; sleep 600 &")
            sandbox.snapshot(name="a")
            Sandbox(server, snapshot="a").delete()
            sandbox.act("restart")
            ok(server.request("DELETE", "/v1/snapshots/a"))
        wait_for_disks(server.account, 0)

    use()
    before = holdings()
    use()
    wait_until(lambda: all(map(int.__le__, holdings(), before)), f"it holds {before} again")


def test_the_cli_takes_a_sandbox_through_its_life(start_server, account):
    def hutch(*words, code=0):
        done = account.hutch(*words)
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    assert "hutch serve" in hutch("sandbox", "list", code=125)
    server = start_server(warm=False, sandboxes_mounts="share=/usr/share")
    account.write("notes.txt", "notes")
    options = "--ttl 2h --idle 30m --on-expiry stop --limit disk_mb=50 --network off --env A=b"
    options += " --file notes.txt --mount share=/mnt/s --label"
    made = hutch("sandbox", "create", *options.split(), "task=a&b \033[2J").strip()
    shown = json.loads(hutch("sandbox", "show", made, "--json"))
    assert (shown["ttl_s"], shown["idle_s"], shown["on_expiry"]) == (7200, 1800, "stop")
    assert shown["mounts"] == [{"name": "share", "path": "/mnt/s", "writable": False}]
    assert "disk_mb=50" in hutch("sandbox", "show", made)
    assert json.loads(hutch("sandbox", "extend", made, "--ttl", "90s", "--json"))["ttl_s"] == 90
    states = {"pause": "paused", "resume": "running", "stop": "stopped", "restart": "running"}
    for verb, state in states.items():
        assert hutch("sandbox", verb, made) == ""
        table = hutch("sandbox", "list", "--state", state, "--label", "task=a&b \033[2J")
        assert table.splitlines()[1].split()[:2] == [made, state] and "\033" not in table

    snapshot = hutch("sandbox", "snapshot", made, "--name", "base").strip()
    assert hutch("snapshot", "list").splitlines()[1].split()[::3] == [snapshot, "base"]
    twin = hutch("sandbox", "create", "--snapshot", "base").strip()
    assert hutch("sandbox", "exec", twin, "--", "cat", "notes.txt") == "notes"
    assert "such as 90s" in hutch("sandbox", "create", "--ttl", "soon", code=2)
    assert "--mount takes" in hutch("sandbox", "create", "--mount", "a=b", code=2)
    assert "no sandbox" in hutch("sandbox", "delete", made, "absent", twin, code=2)
    hutch("snapshot", "delete", "base")
    assert listed(server) == ok(server.get("/v1/snapshots"))["snapshots"] == []
