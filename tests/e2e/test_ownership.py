"""Every route of every dialect, tried by another key on what one key has made.

The routes are read from the source, and one that fits none of the tables here fails the test.
"""

import json
import re
from types import SimpleNamespace

import pytest

from agents import MUTE_TOY, finish
from conftest import serving
from harness import REPOSITORY, wait_until
from model_calls import ask_later, chat, serve_model
from models import ScriptedModel
from plans import code, plan_of
from sandboxes import Sandbox, archive, listed, ok, refusal
from test_ports import Port

ROCK = "/apis/envs/sandbox/v1"
PREFIXES = {"BOX_ROUTE": "/v1/sandboxes/{id}", "ROCK_ROUTE": ROCK, "DIFY_ROUTE": "/v1/sandbox"}
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18"},
}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def rows_of(table):
    depth, start = 0, 0
    for token in re.finditer(r'"[^"]*"|[(){},]', table):
        depth += (token[0] in ("(", "{")) - (token[0] in (")", "}"))
        if token[0] == "," and depth == 0:
            yield table[start : token.start()].strip()
            start = token.end()


def read_routes():
    """Yields each row of each route table as "METHOD PATH", with the name of its table."""
    for path in (REPOSITORY / "src/api").rglob("*.c"):
        source = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
        for name, table in re.findall(
            r"^const struct route (\w+)\[] = {(.*?)^};", source, re.S | re.M
        ):
            for row in rows_of(table.replace('MCP_PATH "', '"/mcp').replace("MCP_PATH", '"/mcp"')):
                if row != "{0}":
                    macro, texts = re.match(r"\w*", row)[0], re.findall(r'"(.*?)"', row)
                    method, tail = ["POST", *texts][:2] if macro == "E2B_RPC_ROUTE" else texts[:2]
                    yield f"{method} {PREFIXES.get(macro, '')}{tail}", name


ROUTES = dict(read_routes())

PUBLIC = {
    *("GET /", "GET /healthz", "GET /health", "GET /v1/ping", "GET /openapi.json"),
    *("GET /console", "GET /console/{name}"),
}
FOR_ADMINS = {
    *(route for route in ROUTES if " /v1/keys" in route),
    *("POST /v1/environments", "DELETE /v1/environments/{name}", "POST /v1/prune"),
    *("POST /v1/environments/{name}/add", "POST /v1/environments/{name}/remove"),
    *("POST /v1/doctor", "GET /metrics"),
}
SHARED = {"GET /v1/environments", "GET /v1/environments/{name}", "GET /v1/agents"} | {
    "GET /v1/agents/{name}"
}
UNSUPPORTED = {
    *(route for route, table in ROUTES.items() if table == "e2b_unsupported_routes"),
    *(route for route in ROUTES if "/v1/sandbox/dependencies" in route),
    *(f"GET {ROCK}/get_token", f"POST {ROCK}/sandboxes/{{id}}/archive", "POST /run_jupyter"),
    *(f"POST {ROCK}/commit", f"GET {ROCK}/commit/{{id}}"),
}
# What their bodies can name is in REFERENCES, and in the tests of names.
MAKERS = {
    *("POST /v1/run", "POST /run", "POST /run_code", "POST /v1/sandbox/run", "POST /v1/plans"),
    *("POST /v1/sandboxes", "POST /sandboxes", "POST /v2/sandboxes", "POST /v1/uploads"),
    *("POST /v1/agent-runs", "POST /v1/agent-inits", f"POST {ROCK}/start"),
    *(f"POST {ROCK}/start_async", "POST /mcp/{name}", "DELETE /mcp/{name}"),
}
REPORTS = {"GET /v1/key", "GET /v1/status", "GET /v1/activity"}
LISTS = {
    "GET /v1/sandboxes": "sandbox",
    "GET /v1/snapshots": "snapshot",
    "GET /v1/agent-runs": "agent_run",
    "GET /v1/plans": "plan",
    "GET /v1/recordings": "recording",
    "GET /v1/model-events": "recording",
    "GET /sandboxes": "e2b_sandbox",
    "GET /v2/sandboxes": "e2b_sandbox",
    "GET /snapshots": "snapshot",
}
# These take no key, but a sandbox's own token.
BY_TOKEN = {
    route
    for route, table in ROUTES.items()
    if re.fullmatch(r"e2b_(process|filesystem|upload|watch|interpreter)_routes", table)
} - PUBLIC
# The rest look one thing up. How their paths begin says what it is.
COLLECTIONS = {
    "/v1/sandboxes/{id}": "sandbox",
    "/v1/snapshots/{id}": "snapshot",
    "/v1/agent-runs/{id}": "agent_run",
    "/v1/plans/{id}": "plan",
    "/v1/recordings/{id}": "recording",
    "/v1/model-requests/{id}": "model_request",
    "/sandboxes/{id}": "e2b_sandbox",
    "/v2/sandboxes/{id}": "e2b_sandbox",
    "/templates/{id}": "e2b_snapshot",
    ROCK: "rock_sandbox",
    "/mcp": "mcp_session",
}
OTHERS = PUBLIC | FOR_ADMINS | SHARED | UNSUPPORTED | MAKERS | REPORTS | LISTS.keys() | BY_TOKEN
LOOKUPS = sorted(ROUTES.keys() - OTHERS)

REFERENCES = [
    ("snapshot", "/v1/sandboxes", lambda id: {"snapshot": id}),
    ("snapshot_name", "/v1/sandboxes", lambda id: {"snapshot": id}),
    ("snapshot", "/v2/sandboxes", lambda id: {"templateID": id}),
    ("snapshot_name", "/v2/sandboxes", lambda id: {"templateID": id}),
    ("sandbox", "/v1/agent-runs", lambda id: {"recipe": MUTE_TOY, "task": ":", "sandbox": id}),
    (
        "upload",
        "/v1/agent-runs",
        lambda id: {"recipe": MUTE_TOY, "task": ":", "project_upload": id},
    ),
    ("upload", "/v1/agent-inits", lambda id: {"recipe": MUTE_TOY, "source_upload": id}),
]


def call_tool(caller, path, command, headers=None):
    params = {"name": "run_command", "arguments": {"command": command}}
    body = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
    return ok(caller.post(path, body, headers))["result"]["content"][0]["text"]


def start_rock(caller, **fields):
    reply = ok(caller.post(f"{ROCK}/start", {"image": "python:3.11", **fields}))
    assert reply["status"] == "Success", reply
    return reply["result"]["sandbox_id"]


def make_things(owner, model):
    sandbox = Sandbox(owner)
    things = {
        "sandbox": sandbox.id,
        "snapshot": sandbox.snapshot(name="private-name"),
        "snapshot_name": "private-name",
        "e2b_snapshot": sandbox.snapshot(),
        "e2b_sandbox": ok(owner.post("/v2/sandboxes", {}), 201)["sandboxID"],
        "rock_sandbox": start_rock(owner, sandbox_id="chosen-by-the-client"),
        "agent_run": finish(owner, ":", recipe=MUTE_TOY, batch="b", task_id="t")["id"],
        "recording": serve_model(sandbox, mode="controller")["id"],
        "upload": ok(owner.post("/v1/uploads", archive(("a", b"a"))), 201)["upload"],
        "mcp_session": owner.post("/mcp", INITIALIZE).headers["Mcp-Session-Id"],
    }
    model.script(plan_of(code("def main(): return 1")))
    things["plan"] = ok(owner.post("/v1/plans", {"prompt": "one"}))["id"]
    ask_later(sandbox, chat())
    events = ok(owner.get(f"/v1/model-events?sandbox={sandbox.id}&wait_s=60"))["events"]
    return things | {"model_request": events[0]["id"]}


@pytest.fixture(scope="module")
def world():
    with ScriptedModel() as model, serving(env=model.env, pool_size=1, warm=False) as admin:
        owner = admin.with_new_key("owner", use_model=True)
        other = admin.with_new_key("other", use_model=True)
        things = make_things(owner, model)
        yield SimpleNamespace(admin=admin, owner=owner, other=other, things=things, model=model)


@pytest.fixture(params=["other", "admin"])
def stranger(request, world):
    """Even an admin finds only its own, until it says whom it acts as."""
    return getattr(world, request.param)


def kind_of(route):
    kinds = [kind for start, kind in COLLECTIONS.items() if route.split()[1].startswith(start)]
    assert kinds, f"say in {__name__} whose things {route} reaches"
    return kinds[0]


def send(caller, route, id="none"):
    """Calls the route so that it would get as far as looking the id up."""
    method, pattern = route.split()
    path = re.sub(r"{\w+}", "1", pattern.replace("{id}", id))
    body, headers = None, {}
    if pattern == f"{ROCK}/upload":
        parts = {'"sandbox_id"': id, '"target_path"': "/tmp/a", '"file"; filename="a"': "a"}
        form = "--b\r\nContent-Disposition: form-data; name={}\r\n\r\n{}\r\n"
        body = ("".join(form.format(*part) for part in parts.items()) + "--b--\r\n").encode()
        headers["Content-Type"] = "multipart/form-data; boundary=b"
    elif pattern.startswith(ROCK) and method == "GET":
        path += f"?sandbox_id={id}"
    elif pattern.startswith(ROCK):
        command = ["true"] if pattern.endswith("execute") else "true"
        body = {"sandbox_id": id, "command": command, "session": "s", "path": "a", "content": "a"}
    elif pattern == "/mcp":
        body, headers = PING if method == "POST" else None, {"Mcp-Session-Id": id}
    elif pattern.endswith("/answer"):
        body = {"message": "answered"} if "model" in pattern else {"result": 1}
    elif pattern == "/v1/model-events":
        path += "?wait_s=0"
    return caller.request(method, path, body, headers)


def made_up(id):
    return re.sub(r"^(.{8})(.)", lambda found: found[1] + "ab"[found[2] == "a"], id)


def gist(response, id):
    return response.status, response.body.decode().replace(id, "ID")


def test_the_tables_have_every_documented_route_and_no_other(world):
    paths = ok(world.admin.get("/openapi.json"))["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} <= ROUTES.keys()
    assert OTHERS <= ROUTES.keys()
    assert {kind_of(route) for route in LOOKUPS} == set(COLLECTIONS.values())


def test_what_another_key_owns_is_like_what_does_not_exist(world, stranger):
    for route in LOOKUPS:
        id = world.things[kind_of(route)]
        reply = gist(send(stranger, route, id), id)
        assert reply == gist(send(stranger, route, made_up(id)), made_up(id)), route
        # ROCK's failures are 200, as is an answer that comes too late.
        assert reply[0] == (200 if kind_of(route) in ("rock_sandbox", "model_request") else 404)
    things = world.things
    assert ok(world.owner.get(f"/v1/sandboxes/{things['sandbox']}/model-service"))["pending"] == 1
    assert ok(send(world.owner, f"GET {ROCK}/is_alive", things["rock_sandbox"]))["result"][
        "is_alive"
    ]


@pytest.mark.parametrize("kind, path, body_for", REFERENCES)
def test_a_body_cannot_name_it_either(world, stranger, kind, path, body_for):
    id = world.things[kind]
    replies = [gist(stranger.post(path, body_for(each)), each) for each in (id, made_up(id))]
    assert replies[0] == replies[1] and replies[0][0] in (400, 404)


def test_a_recording_is_replayed_only_for_its_key(world, stranger):
    with Sandbox(stranger) as sandbox:
        response = sandbox.post("/model-service", {"replay": world.things["recording"]})
    assert response.status == 400 and b"there is no recording" in response.body


def test_lists_show_only_the_keys_own(world, stranger):
    for route, kind in LISTS.items():
        assert world.things[kind] in json.dumps(ok(send(world.owner, route))), route
        text = json.dumps(ok(send(stranger, route)))
        assert not [id for id in world.things.values() if id in text], route


def test_what_keys_share_needs_an_admin_to_change(world):
    for route in FOR_ADMINS:
        assert send(world.other, route).status == 403, route
    for route in SHARED:
        path = route.split()[1].format(name="default" if "environ" in route else "swe-agent")
        assert ok(world.other.get(path)) == ok(world.admin.get(path))


def test_only_public_routes_do_without_a_key(world):
    for route in ROUTES.keys() - PUBLIC - BY_TOKEN:
        expected = 503 if route == "POST /run" else 401
        assert send(world.admin.as_key("e2b_" + "0" * 40), route).status == expected, route


def test_what_is_unsupported_looks_nothing_up(world):
    for route in UNSUPPORTED:
        with_key = world.other.request(
            route.split()[0],
            re.sub(r"{\w+}", world.things["e2b_sandbox"], route.split()[1]),
            headers={"X-Api-Key": world.other.key},
        )
        assert with_key.status == 501 or with_key.json["status"] == "Failed", route


def test_no_key_and_no_other_token_stands_in_for_a_sandboxs_token(world, stranger):
    own = ok(stranger.post("/v2/sandboxes", {}), 201)
    headers = {
        "E2b-Sandbox-Id": world.things["e2b_sandbox"],
        "X-API-KEY": stranger.key,
        "X-Access-Token": own["envdAccessToken"],
        "E2B-Traffic-Access-Token": own["trafficAccessToken"],
    }
    for route in BY_TOKEN:
        method, path = route.format(id="python").split()
        assert stranger.request(method, path, headers=headers).status == 401, route
    assert stranger.request("DELETE", f"/sandboxes/{own['sandboxID']}").status == 204


def test_names_are_each_keys_own(world):
    owner, other = world.owner, world.other
    with Sandbox(other) as sandbox:
        assert sandbox.snapshot(name="private-name") != world.things["snapshot"]
        ok(other.request("DELETE", "/v1/snapshots/private-name"))
    assert world.things["snapshot"] in json.dumps(ok(owner.get("/v1/snapshots")))

    start_rock(other, sandbox_id=world.things["rock_sandbox"])
    ok(send(other, f"POST {ROCK}/stop", world.things["rock_sandbox"]))
    assert ok(send(owner, f"GET {ROCK}/is_alive", world.things["rock_sandbox"]))["result"][
        "is_alive"
    ]

    call_tool(owner, "/mcp/notes", "echo mine > note")
    assert "mine" not in call_tool(other, "/mcp/notes", "cat note")
    ok(other.request("DELETE", "/mcp/notes"))
    assert "mine" in call_tool(owner, "/mcp/notes", "cat note")

    once = {"Idempotency-Key": "once"}
    made = [ok(each.post("/v2/sandboxes", {}, once), 201) for each in (owner, other, owner)]
    assert made[0]["sandboxID"] == made[2]["sandboxID"] != made[1]["sandboxID"]


@pytest.mark.slow
def test_one_key_has_no_say_in_anothers_installation(world):
    names = [each["name"] for each in ok(world.owner.get("/v1/snapshots"))["snapshots"]]
    [installation] = [name for name in names if name and name.startswith("agent-")]
    with Sandbox(world.other) as sandbox:
        sandbox.sh("mkdir /.agent; echo planted > /.agent/proof")
        sandbox.snapshot(name=installation)
    fields = {"recipe": MUTE_TOY, "batch": "b", "task_id": "t", "resume": True}
    run = finish(world.admin, 'cat "$agent_dir/proof"', **fields)
    assert run["id"] != world.things["agent_run"]
    assert (run["output"], run["installed_before"]) == ("installed\n", False)


def test_ports_and_a_runs_id(world, stranger):
    echo = "import http.server as h\nclass E(h.BaseHTTPRequestHandler):\n"
    echo += " def do_GET(s): s.wfile.write(b'HTTP/1.0 200 OK\\r\\n\\r\\n' + bytes(s.headers))\n"
    echo += "s = h.HTTPServer(('', 8000), E); print('up', flush=True); s.serve_forever()"
    with world.owner.events(echo) as events:
        id = next(events)[1]["id"]
        next(events)
        assert refusal(stranger.get(f"/v1/sandboxes/{id}/ports/8000"))[0] == 404
        assert world.other.status()["running"] == 0
        assert world.owner.status()["running"] == world.admin.status()["running"] == 1
        port = Port(world.owner, id, 8000)
        with port.open("/", Authorization=f"Bearer {stranger.key}") as response:
            assert response.status == 404
        secrets = {"Authorization": f"Bearer {world.owner.key}", "X-API-Key": stranger.key}
        with port.open("/", Marker="passed", **secrets) as response:
            seen = response.read().decode()
        assert "passed" in seen and "e2b_" not in seen


def test_reports_tell_an_ordinary_key_only_of_itself(world):
    def runs_seen(caller):
        return sum(second["runs"] for second in ok(caller.get("/v1/activity"))["seconds"])

    world.owner.run("", "bash")
    wait_until(lambda: runs_seen(world.owner) and runs_seen(world.admin), "the run is counted")
    assert runs_seen(world.other) == 0
    assert world.other.status()["pools"] == [] != world.admin.status()["pools"]
    assert ok(world.other.get("/v1/key"))["name"] == "other"


def test_an_admin_and_nobody_else_acts_as_another_key(world):
    path, as_owner = f"/v1/sandboxes/{world.things['sandbox']}", {"Hutch-As-Key": "owner"}
    assert ok(world.admin.get(path, as_owner))["id"] in listed(world.owner)
    assert refusal(world.admin.get("/v1/keys", as_owner)) == (403, "forbidden")
    assert refusal(world.other.get(path, as_owner)) == (403, "forbidden")
    assert refusal(world.admin.get(path, {"Hutch-As-Key": "nobody"})) == (400, "invalid_request")


@pytest.mark.slow
def test_the_walk_would_notice_a_route_that_let_a_stranger_in(world):
    """The owner's replies do depend on the id. What destroys comes last, and its parts first."""
    owner = world.admin.with_new_key("second-owner", use_model=True)
    things = make_things(owner, world.model)
    ends = ("DELETE", f"POST {ROCK}/stop")
    for route in sorted(LOOKUPS, key=lambda r: (r.startswith(ends), "model-req" not in r, -len(r))):
        id = things[kind_of(route)]
        reply = gist(send(owner, route, id), id)
        if route != f"POST {ROCK}/stop":  # which reports success either way
            assert reply != gist(send(owner, route, made_up(id)), made_up(id)), route
