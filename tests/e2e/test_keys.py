"""Making, changing and revoking API keys, their rights and quotas, and how they share the queue."""

import contextlib
import hashlib
import http.client
import itertools
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed

from agents import MUTE_TOY, Run, finish
from conftest import serving
from harness import PATIENCE_S, b64, wait_until
from model_calls import serve_model
from models import Stall
from sandboxes import EVENTS, Sandbox, listed, ok, refusal, shelf
from scenarios import playing
from test_openapi import validate
from test_ports import Port

CONCURRENCY, QUEUE_SIZE = 2, 4
DIFY_TOKEN = "a-token-for-dify"
ROCK = "/apis/envs/sandbox/v1"
RUN = {"language": "bash", "code": ""}
SLEEP = {"language": "bash", "code": "exec sleep 600"}
OVER_QUOTA = (429, "quota_exceeded")
FORBIDDEN = (403, "forbidden")
NAMES = (f"key-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def index():
    """A package index that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def admin(model, index):
    env = model.env | {
        "HUTCH_DIFY_TOKEN": DIFY_TOKEN,
        "PIP_INDEX_URL": f"http://operator:hunter2@{index}/simple",
    }
    with serving(
        env=env,
        warm=False,
        pool_size=1,
        concurrency=CONCURRENCY,
        queue_size=QUEUE_SIZE,
        agents_concurrency=1,
        plans_keep=3,
        install_network="off",
        sandboxes_mounts="share=/usr/share",
        ragflow_allow_unauthenticated=True,
    ) as started:
        yield started


def new_key(admin, /, **terms):
    name = next(NAMES)
    caller = admin.with_new_key(name, **terms)
    caller.name, caller.path = name, f"/v1/keys/{name}"
    return caller


def usage(admin, caller):
    return ok(admin.get(caller.path))["usage"]


@contextlib.contextmanager
def pending(caller, path, body, count=1):
    """Yields connections whose requests are sent, and hangs up afterwards."""
    with contextlib.ExitStack() as stack:
        connections = []
        for _ in range(count):
            connection = http.client.HTTPConnection("127.0.0.1", caller.port, timeout=PATIENCE_S)
            stack.callback(connection.close)
            headers = {"Authorization": f"Bearer {caller.key}"}
            connection.request("POST", path, json.dumps(body), headers)
            connections.append(connection)
        yield connections


@contextlib.contextmanager
def sleeping(admin, caller, running, queued):
    def counts():
        used = usage(admin, caller)
        return used["runs"], used["queued_runs"]

    with contextlib.ExitStack() as stack:
        connections = []
        for count in range(1, running + queued + 1):
            connections += stack.enter_context(pending(caller, "/v1/run", SLEEP))
            wait_until(lambda count=count: sum(counts()) == count, "the run is in")
        wait_until(lambda: counts() == (running, queued), "the runs have started")
        yield connections
    wait_until(lambda: counts() == (0, 0), "the runs are gone")


def test_a_keys_life_matches_the_schemas(admin):
    document = ok(admin.get("/openapi.json"))
    one, secrets = "/v1/keys/{name}", []
    for method, path, body, status in [
        ("POST", "/v1/keys", {"name": "a", "mounts": ["share"], "quotas": {"runs": 1}}, 201),
        ("POST", "/v1/keys", {"name": "a"}, 409),
        ("PATCH", one, {"use_model": True, "quotas": {"runs": None, "plans": 0}}, 200),
        ("DELETE", one, None, 409),
        ("POST", f"{one}/rotate", None, 200),
        ("POST", f"{one}/revoke", None, 200),
        ("GET", "/v1/keys", None, 200),
        ("GET", "/v1/key", None, 200),
        ("GET", one, None, 200),
        ("DELETE", one, None, 200),
    ]:
        operation = document["paths"][path][method.lower()]
        reply = ok(admin.request(method, path.format(name="a"), body), status)
        described = operation["responses"][str(status) if status < 400 else "default"]
        validate(document, reply, described["content"]["application/json"]["schema"])
        secrets += re.findall(r"e2b_\w+", json.dumps(reply))
    assert len(set(secrets)) == len(secrets) == 2
    assert (reply["quotas"], reply["mounts"], reply["use_model"]) == ({"plans": 0}, ["share"], True)
    assert reply["usage"].keys() == document["components"]["schemas"]["Quotas"]["properties"].keys()
    assert admin.get("/v1/keys/a").status == 404
    wait_until(lambda: "the key default has deleted the key a" in admin.log, "that is logged")


@pytest.mark.parametrize(
    "body, words",
    [
        ({}, "name: use up to 63"),
        ({"name": "../a"}, "name: use up to 63"),
        ({"name": "a", "admin": "true"}, "admin: must be true or false"),
        ({"name": "a", "secret": "mine"}, "is not a field"),
        ({"name": "a", "mounts": "share"}, "mounts: must be a list"),
        ({"name": "a", "quotas": {"run": 1}}, "is not a quota; use requests_per_minute"),
        *(({"name": "a", "quotas": {"runs": n}}, "runs: must be a whole") for n in (-1, 0.5, 5e9)),
    ],
)
def test_bad_terms_make_no_key(admin, body, words):
    assert words in ok(admin.post("/v1/keys", body), 400)["error"]["message"]
    assert admin.get("/v1/keys/a").status == 404


def test_the_default_key_cannot_be_locked_out(admin):
    for method, tail in [("PATCH", ""), ("DELETE", ""), ("POST", "/revoke"), ("POST", "/rotate")]:
        assert refusal(admin.request(method, f"/v1/keys/default{tail}")) == (409, "fixed_key")


def test_another_admin_manages_keys_until_it_is_demoted(admin):
    second = new_key(admin, admin=True)
    new_key(second)
    ok(second.request("PATCH", second.path, {"admin": False}))
    assert refusal(second.get("/v1/keys")) == FORBIDDEN


def dialect_runs(secret):
    """A path, a body and headers for each dialect that runs code."""
    return {
        "native": ("/v1/run", RUN, {}),
        "ragflow": ("/run", {"code_b64": b64("def main(): pass")}, {}),
        "dify": ("/v1/sandbox/run", {"language": "python3", "code": ""}, {"X-Api-Key": secret}),
        "sandboxfusion": ("/run_code", RUN, {}),
    }


def test_each_dialect_takes_a_key_and_refuses_in_its_own_form(admin):
    caller = new_key(admin)
    for call in dialect_runs(caller.key).values():
        ok(caller.post(*call))
    ok(admin.request("PATCH", caller.path, {"quotas": {"runs": 0, "sandboxes": 0}}))
    replies = {name: caller.post(*call) for name, call in dialect_runs(caller.key).items()}
    replies["e2b"] = caller.post("/v2/sandboxes", {})
    for reply in replies.values():
        assert reply.headers["Retry-After"] and f"of the key {caller.name}" in reply.body.decode()
    assert refusal(replies["native"]) == OVER_QUOTA
    assert ok(replies["ragflow"], 429)["exit_code"] == -429
    assert ok(replies["dify"], 429)["code"] == -429
    assert ok(replies["sandboxfusion"], 504).keys() == {"detail"}
    assert ok(replies["e2b"], 429)["code"] == 429
    rock = ok(caller.post(f"{ROCK}/start", {"image": "python:3.11"}))
    assert rock["result"]["code"] == 4000 and "quota sandboxes" in rock["error"]
    tool = {"name": "run_command", "arguments": {"command": "true"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
    mcp = ok(caller.post("/mcp/a", call))["result"]
    assert mcp["isError"] and "quota sandboxes" in mcp["content"][0]["text"]


def test_a_dialects_token_and_ragflows_open_door_only_run_code(admin):
    nobody, as_default = admin.as_key(None), {"Hutch-As-Key": "default"}
    for name in ("dify", "ragflow"):
        path, body, headers = dialect_runs(DIFY_TOKEN)[name]
        ok(nobody.post(path, body, headers))
        assert nobody.post(path, body, headers | as_default).status == 403
    assert admin.as_key(DIFY_TOKEN).get("/v1/keys").status == 401


def test_requests_a_minute(admin):
    caller = new_key(admin, quotas={"requests_per_minute": 2})
    replies = [caller.get("/v1/key") for _ in range(3)]
    assert [reply.status for reply in replies] == [200, 200, 429]
    assert 1 < int(replies[2].headers["Retry-After"]) <= 30
    ok(admin.request("PATCH", caller.path, {"quotas": {"requests_per_minute": 600}}))
    ok(caller.get("/v1/key"))


def test_open_requests(admin):
    caller = new_key(admin, quotas={"open_requests": 1})
    with caller.open("GET", "/v1/model-events", headers=EVENTS):
        assert refusal(caller.get("/v1/key")) == OVER_QUOTA
    wait_until(lambda: usage(admin, caller)["open_requests"] == 0, "the stream is gone")
    with Sandbox(caller) as sandbox:
        port = Port(caller, sandbox.id, 80)
        for quota, status in [(0, 429), (2, 502)]:
            ok(admin.request("PATCH", caller.path, {"quotas": {"open_requests": quota}}))
            with port.open("/", Authorization=f"Bearer {port.token}") as response:
                assert response.status == status
    wait_until(lambda: usage(admin, caller)["open_requests"] == 0, "the visits are gone")


def test_runs_at_once_and_waiting(admin):
    caller = new_key(admin, quotas={"runs": 1, "queued_runs": 2})
    with sleeping(admin, caller, running=1, queued=2):
        assert refusal(caller.post("/v1/run", RUN)) == OVER_QUOTA
        assert admin.run("", "bash")["status"] == "ok"
    assert caller.run("", "bash")["status"] == "ok"


def test_raising_a_quota_starts_what_waits(admin):
    caller = new_key(admin, quotas={"runs": 1})
    with sleeping(admin, caller, running=1, queued=1):
        ok(admin.request("PATCH", caller.path, {"quotas": {"runs": 2}}))
        wait_until(lambda: usage(admin, caller)["runs"] == 2, "the second run starts")

    stuck = {"recipe": 'install: sleep 600\nrun: "true"'}
    first, second = (Run.start(caller, ":", **stuck) for _ in range(2))
    ok(admin.request("PATCH", caller.path, {"quotas": {"agent_runs": 0}}))
    first.cancel()
    ok(caller.get(f"{first.path}?wait=true"))
    assert ok(second.get())["state"] == "queued"
    ok(admin.request("PATCH", caller.path, {"quotas": {"agent_runs": None}}))
    assert ok(second.get())["state"] == "running"
    second.cancel()
    ok(caller.get(f"{second.path}?wait=true"))


def test_a_key_that_fills_the_queue_holds_up_no_other(admin):
    hog, guest = new_key(admin), new_key(admin)
    with sleeping(admin, hog, CONCURRENCY, QUEUE_SIZE) as connections:
        refused = hog.post("/v1/run", RUN)
        assert refusal(refused) == (503, "busy") and refused.headers["Retry-After"]
        # None of the hog's runs ever ends, and yet:
        with ThreadPoolExecutor(2) as pool:
            replies = list(pool.map(lambda _: guest.run("", "bash"), range(6)))
        assert {reply["status"] for reply in replies} == {"ok"}
        pushed_out = connections[-1].getresponse()
        assert (pushed_out.status, pushed_out.headers["Retry-After"]) == (503, "1")
        assert usage(admin, hog)["runs"] == CONCURRENCY


@pytest.mark.parametrize(
    "quotas",
    [{"sandboxes": 1}, {"sandbox_memory_mb": 300}, {"sandbox_disk_mb": 300}],
    ids=lambda quotas: next(iter(quotas)),
)
def test_sandboxes(admin, quotas):
    caller = new_key(admin, quotas=quotas)
    limits = {"memory_mb": 200, "disk_mb": 200}
    with Sandbox(caller, limits=limits):
        assert refusal(caller.post("/v1/sandboxes", {"limits": limits})) == OVER_QUOTA
    Sandbox(caller, limits=limits).delete()


def test_snapshots(admin):
    caller = new_key(admin, quotas={"snapshots": 1})
    with Sandbox(caller) as sandbox:
        first = sandbox.snapshot()
        assert refusal(sandbox.post("/snapshots", {})) == OVER_QUOTA
        ok(caller.request("DELETE", f"/v1/snapshots/{first}"))
        assert usage(admin, caller)["snapshots"] == 0


def test_plans_and_whose_ended_ones_are_forgotten(admin, model):
    busy, quiet = (new_key(admin, use_model=True, quotas={"plans": 1}) for _ in range(2))
    model.script(Stall())
    with pending(busy, "/v1/plans", {"prompt": "a"}):
        wait_until(lambda: model.requests, "the plan has begun")
        assert refusal(busy.post("/v1/plans", {"prompt": "a"})) == OVER_QUOTA
        kept = ok(quiet.post("/v1/plans", {"prompt": "a"}))["id"]
    wait_until(lambda: usage(admin, busy)["plans"] == 0, "the plan has ended")
    for _ in range(4):
        ok(busy.post("/v1/plans", {"prompt": "a"}))
    ok(quiet.get(f"/v1/plans/{kept}"))


def test_one_keys_uploads_push_out_only_its_own(admin):
    first, second = new_key(admin), new_key(admin, quotas={"sandbox_disk_mb": 1})
    assert refusal(second.post("/v1/uploads", bytes(2**20 + 1))) == (413, "body_too_large")
    kept = ok(first.post("/v1/uploads", b"a"), 201)["upload"]
    for _ in range(10):
        ok(second.post("/v1/uploads", b"a"), 201)
    names = shelf(admin.account, "uploads")
    assert f"{kept}.{first.name}" in names
    assert len([name for name in names if name.endswith(second.name)]) == 8


def test_the_servers_model_and_mounts_need_a_right(admin, model):
    caller = new_key(admin)
    mounts = {"mounts": [{"name": "share"}]}
    agent = {"recipe": MUTE_TOY, "task": ":"}
    model.script()
    with Sandbox(caller) as sandbox:
        for path, body in [
            ("/v1/plans", {"prompt": "a"}),
            (f"{sandbox.path}/model-service", {}),
            ("/v1/agent-runs", {"agent": "mini-swe-agent", "task": ":"}),
            ("/v1/agent-runs", agent | {"model": {"mode": "proxy"}}),
            ("/v1/sandboxes", mounts),
            ("/v1/agent-runs", agent | mounts),
        ]:
            assert refusal(caller.post(path, body)) == FORBIDDEN, body
        assert model.requests == []
        ok(admin.request("PATCH", caller.path, {"use_model": True, "mounts": ["share"]}))
        serve_model(sandbox)
    Sandbox(caller, **mounts).delete()


def test_agents_change_nothing_shared_for_an_ordinary_key(admin, index):
    caller = new_key(admin, use_installer=True)
    for body in [
        {"agent": "mini-swe-agent", "reinstall": True},
        {"recipe": MUTE_TOY, "image": f"{index}/an/image"},
    ]:
        assert refusal(caller.post("/v1/agent-inits", body)) == FORBIDDEN


def test_a_shipped_agent_is_installed_out_of_the_keys_reach(admin):
    caller = new_key(admin)
    run = Run.start(caller, ":", agent="mini-swe-agent", model={"mode": "controller"})
    [installing] = wait_until(lambda: listed(admin, f"label=agent_run={run.id}"), "it installs")
    assert caller.get(f"/v1/sandboxes/{installing}").status == 404
    run.cancel()
    assert listed(admin, f"label=agent_run={run.id}") == []


@pytest.mark.parametrize("allowed", [False, True])
def test_only_use_installer_shows_a_recipe_the_installers_logins(admin, allowed):
    recipe = 'install: cat /dev/shm/installer/* || true; echo "$PIP_INDEX_URL"; false\nrun: "true"'
    caller = new_key(admin, use_installer=allowed)
    log = Run(caller, finish(caller, ":", recipe=recipe)["id"]).read("/log").decode()
    assert ("hunter2" in log, "lacks use_installer" in log) == (allowed, not allowed)


def test_agent_runs_share_their_queue_and_end_with_their_key(admin):
    stuck = {"recipe": 'install: echo stuck; sleep 600\nrun: "true"'}
    hog, guest = new_key(admin, quotas={"queued_agent_runs": 1}), new_key(admin)
    runs = [Run.start(hog, ":", **stuck) for _ in range(2)]
    assert refusal(hog.post("/v1/agent-runs", stuck | {"task": ":"})) == OVER_QUOTA
    runs.append(Run.start(guest, ":", **stuck))
    assert [ok(run.get())["state"] for run in runs] == ["running", "queued", "running"]
    runs[2].cancel()
    ok(admin.post(f"{hog.path}/revoke", {}))
    for run in runs[:2]:
        ended = admin.get(f"{run.path}?wait=true", {"Hutch-As-Key": hog.name})
        assert ok(ended)["status"] == "cancelled"
    ok(admin.request("DELETE", hog.path))
    assert not {run.id for run in runs[:2]} & set(shelf(admin.account, "agent-runs"))


def test_revoking_cuts_everything_off_and_keeps_the_files(admin):
    caller = new_key(admin)
    sandbox = Sandbox(caller)
    sandbox.write("kept", b"kept")
    marked = sandbox.mark()
    tokens = ok(caller.post(f"/sandboxes/{sandbox.id}/connect", {}))
    by_token = {"X-Access-Token": tokens["envdAccessToken"], "E2b-Sandbox-Id": sandbox.id}
    assert admin.as_key(None).get("/files?path=kept", by_token).body == b"kept"
    with (
        caller.events(SLEEP["code"], "bash") as events,
        sandbox.socket(command=["sleep", "600"]) as opened,
        caller.open("GET", "/v1/model-events", headers=EVENTS) as feed,
    ):
        next(events)
        assert ok(admin.post(f"{caller.path}/revoke", {}))["state"] == "revoked"
        with contextlib.suppress(http.client.IncompleteRead):
            assert list(events) == []
        with pytest.raises(http.client.IncompleteRead):
            feed.read()
        with pytest.raises(ConnectionClosed):
            while True:
                opened.connection.recv(PATIENCE_S)
    assert refusal(caller.get("/v1/key")) == (401, "unauthorized")
    as_it = {"Hutch-As-Key": caller.name}
    wait_until(lambda: ok(admin.get(sandbox.path, as_it))["state"] == "stopped", "it stops")
    assert not marked.alive and usage(admin, caller)["runs"] == 0
    assert refusal(admin.post("/v1/keys", {"name": caller.name})) == (409, "exists")

    sandbox.server = admin.as_key(ok(admin.post(f"{caller.path}/rotate", {}))["secret"])
    sandbox.act("restart")
    assert sandbox.read("kept") == b"kept"
    assert admin.as_key(None).get("/files?path=kept", by_token).status == 401
    assert caller.get("/v1/key").status == 401
    sandbox.delete()


def test_a_request_whose_body_comes_after_the_revocation_does_nothing(admin):
    caller = new_key(admin)
    with caller.connect() as connection:
        head = f"POST /v1/sandboxes HTTP/1.1\r\nAuthorization: Bearer {caller.key}\r\n"
        connection.sendall(f"{head}Host: localhost\r\nContent-Length: 2\r\n\r\n{{".encode())
        wait_until(lambda: usage(admin, caller)["open_requests"], "the request is admitted")
        ok(admin.post(f"{caller.path}/revoke", {}))
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"}")
            assert connection.recv(1) == b""
    assert usage(admin, caller)["sandboxes"] == 0


def test_deleting_a_key_leaves_nothing_to_its_namesake(admin):
    caller = new_key(admin)
    sandbox = Sandbox(caller)
    sandbox.snapshot()
    serve_model(sandbox, mode="controller")
    ok(caller.post("/v1/uploads", b"a"), 201)
    ok(admin.post(f"{caller.path}/revoke", {}))
    ok(admin.request("DELETE", caller.path))
    for name in ("keys", "recordings", "uploads"):
        left = shelf(admin.account, name)
        assert not [file for file in left if caller.name in file.split(".")]
    namesake = admin.with_new_key(caller.name)
    for name in ("sandboxes", "snapshots", "recordings"):
        assert ok(namesake.get(f"/v1/{name}"))[name] == []
    assert ok(namesake.get("/v1/model-events?wait_s=0"))["events"] == []


def test_the_command(admin):
    def hutch(*words, code=0, env=None):
        done = admin.account.hutch(*words, env=env)
        assert done.returncode == code, done.stderr
        return done.stdout if code == 0 else done.stderr

    secret = hutch("key", "create", "cli", "--quota", "runs=2,plans=1", "--allow", "use_model")
    assert re.fullmatch(r"e2b_[0-9a-f]{40}\n", secret)
    hutch("key", "update", "cli", "--quota", "runs=none", "--deny=use_model", "--mounts=share")
    assert re.search(r"^cli +active +false +api +plans=1$", hutch("key", "list"), re.M)
    own = {"HUTCH_URL": admin.url, "HUTCH_API_KEY": hutch("key", "rotate", "cli").strip()}
    shown = json.loads(hutch("key", "self", "--json", env=own))
    assert (shown["name"], shown["mounts"], shown["use_model"]) == ("cli", ["share"], False)
    assert "use an admin key" in hutch("key", "list", env=own, code=2)
    id = hutch("sandbox", "create", env=own).strip()
    assert id not in hutch("sandbox", "list")
    assert hutch("sandbox", "exec", "--as-key", "cli", id, "echo", "in") == "in\n"
    assert "is not a right" in hutch("key", "update", "cli", "--allow", "all", code=2)
    assert "revoke it first" in hutch("key", "delete", "cli", code=125)
    hutch("key", "revoke", "cli")
    assert re.search(r"^state +revoked$", hutch("key", "show", "cli"), re.M)
    hutch("key", "delete", "cli")


@pytest.mark.slow
def test_e2bs_own_client(admin, tmp_path):
    variables = dict.fromkeys(["E2B_API_URL", "E2B_SANDBOX_URL"], admin.url) | {
        "E2B_API_KEY": new_key(admin).key,
        "OTHER_KEY": new_key(admin, quotas={"sandboxes": 1}).key,
        "E2B_DOMAIN": "invalid",
        "TARGET_PORT": "0",
    }
    with playing("e2b", "e2b_keys", tmp_path, variables) as play:
        play("two_keys")


@pytest.mark.slow
def test_a_deleted_keys_sandboxes_do_not_come_back_with_a_crash(start_server):
    first = start_server(warm=False, pool_size=1)
    caller = new_key(first)
    Sandbox(caller).snapshot()
    ok(first.post(f"{caller.path}/revoke", {}))
    ok(first.request("DELETE", caller.path))
    first.kill()
    # What had come back would hold the name.
    namesake = start_server(warm=False, pool_size=1).with_new_key(caller.name)
    for name in ("sandboxes", "snapshots"):
        assert ok(namesake.get(f"/v1/{name}"))[name] == []


@pytest.mark.slow
def test_keys_and_owners_outlast_a_crash(account, start_server):
    generated = dict(
        line.split(": ") for line in account.hutch("key", "generate").stdout.splitlines()
    )
    assert generated["sha256"] == hashlib.sha256(generated["secret"].encode()).hexdigest()
    text = "\ufeffkeys:\r\n  declared:\r\n    sha256: {}\r\n    quotas: {{sandboxes: 1}}\r\n"
    config = account.home / "hutch.yaml"
    config.write_text(text.format(generated["sha256"]))
    first = start_server(warm=False, pool_size=1, config=config)
    declared, stored, revoked = first.as_key(generated["secret"]), new_key(first), new_key(first)
    leftover, sandbox = Sandbox(declared), Sandbox(stored)
    token = ok(declared.post(f"/sandboxes/{leftover.id}/connect", {}))["envdAccessToken"]
    assert refusal(declared.post("/v1/sandboxes", {})) == OVER_QUOTA
    assert refusal(first.post("/v1/keys/declared/revoke", {})) == (409, "fixed_key")
    things = {
        "snapshots": sandbox.snapshot(),
        "recordings": serve_model(sandbox, mode="controller")["id"],
        "agent-runs": finish(stored, ":", recipe='install: "false"\nrun: "true"')["id"],
        "sandboxes": sandbox.id,
    }
    ok(first.request("PATCH", stored.path, {"quotas": {"sandboxes": 1}}))
    ok(first.post(f"{revoked.path}/revoke", {}))
    first.kill()
    kept = [*account.data_dir.glob("sandboxes.db*"), *account.data_dir.glob("store/keys/*")]
    for text in [first.log.encode(), *(path.read_bytes() for path in kept)]:
        assert not [each for each in (declared, stored, revoked) if each.key.encode() in text]

    second = start_server(warm=False, pool_size=1)
    for collection, id in things.items():
        assert id in second.as_key(stored.key).get(f"/v1/{collection}").body.decode()
        assert id not in second.get(f"/v1/{collection}").body.decode()
    assert refusal(second.as_key(stored.key).post("/v1/sandboxes", {})) == OVER_QUOTA
    assert [second.as_key(each.key).get("/v1/key").status for each in (declared, revoked)] == [
        401
    ] * 2
    # Taking a key out of the file revokes it.
    assert ok(second.get("/v1/keys/declared"))["state"] == "revoked"
    assert ok(second.get(leftover.path, {"Hutch-As-Key": "declared"}))["state"] == "stopped"
    second.stop()

    # Putting it back brings back neither its sandboxes nor their tokens.
    back = start_server(warm=False, pool_size=1, config=config).as_key(declared.key)
    assert ok(back.get(leftover.path))["state"] == "stopped"
    ok(back.post(f"{leftover.path}/restart", {}))
    by_token = {"X-Access-Token": token, "E2b-Sandbox-Id": leftover.id}
    assert back.as_key(None).get("/files?path=none", by_token).status == 401


@pytest.mark.parametrize(
    "section, words",
    [
        ("a: {sha256: e2b_secret}", 'keys: "a": sha256: must be'),
        ("default: {sha256: HASH}", "there is a key default already"),
        ("a: {sha256: HASH}, b: {sha256: HASH}", "the key a has this too"),
        ("a: {sha256: HASH, admn: true}", '"admn" is not a field'),
        ("a: {sha256: HASH, quotas: {runs: many}}", "runs: must be a whole number"),
    ],
)
def test_a_bad_declaration_stops_the_server(account, section, words):
    config = account.write("hutch.yaml", f"keys: {{{section}}}".replace("HASH", "ab" * 32))
    done = account.hutch("serve", "--listen", "127.0.0.1:0", "--config", config)
    assert done.returncode == 2 and words in done.stderr and "e2b_secret" not in done.stderr
