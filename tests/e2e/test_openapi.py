"""The served OpenAPI document describes the server that serves it."""

import json
import re

import jsonschema
import openapi_spec_validator
import pytest

from harness import REPOSITORY, b64, files

API_SOURCE = REPOSITORY / "src/api"
RUN = {"language": "bash", "code": ""}
EVERY_FIELD = {
    "language": "python",
    "code": "def main(a): return {'b': a}",
    "arguments": {"a": 1},
    "outputs": {"b": "number"},
    "stdin": "text",
    "files": files({"a.txt": "a"}),
    "env": {"A": "b"},
    "environment": "default",
    "isolation": "native",
    "network": "off",
    "limits": {"timeout_s": 9.5, "memory_mb": 512},
}
WRITE_ARTIFACTS = "def main(): [open(name, 'w').write('x') for name in ('a.csv', 'a.exe')]"


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json", {"Authorization": None}).json


def validate(document, value, schema):
    jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(value)


def named(name):
    return {"$ref": f"#/components/schemas/{name}"}


def properties(document, name):
    return document["components"]["schemas"][name]["properties"]


def choices_in(response):
    """A refusal lists what the server would have taken."""
    return set(re.findall(r"\w+", response.json["error"]["message"].partition("; use ")[2])) - {
        "or"
    }


def test_document_is_valid_and_is_the_one_in_the_tree(document):
    openapi_spec_validator.validate(document)
    parts = [json.loads(part.read_text()) for part in API_SOURCE.glob("native/openapi/*.json")]
    assert document["paths"] == {path: item for p in parts for path, item in p["paths"].items()}


def test_routes_are_the_servers(document):
    # The other dialects are described by their makers.
    described = [API_SOURCE / folder for folder in ("native", "ports", "ragflow")]
    source = "".join(path.read_text() for folder in described for path in folder.rglob("*.c"))
    routes = set(re.findall(r'\.method = "(\w+)",\s*\.path = "(.+?)"', source))
    routes |= set(re.findall(r'\bROUTE\("(\w+)",\s*"(.+?)"', source))
    inner = re.findall(r'BOX_ROUTE\("(\w+)",\s*"(.*?)"', source)
    routes |= {(method, "/v1/sandboxes/{id}" + tail) for method, tail in inner}
    paths = document["paths"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} == routes


def test_only_routes_documented_as_open_need_no_key(server, document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            status = server.request(method.upper(), path, headers={"Authorization": None}).status
            assert status in ((200,) if operation.get("security") == [] else (401, 503)), path


def test_fields_languages_and_limits_are_the_servers(server, document):
    def accepted(fields):
        return choices_in(server.post("/v1/run", RUN | fields))

    request = properties(document, "RunRequest")
    assert accepted({"unknown": 1}) == set(request)
    assert accepted({"language": "unknown"}) == set(request["language"]["examples"])
    assert accepted({"limits": {"unknown": 1}}) == set(properties(document, "Limits"))


def test_least_limits_are_the_servers(server, document):
    for name, schema in properties(document, "Limits").items():
        least = schema["minimum"]
        below = least / 2 if "number" in schema["type"] else least - 1
        replies = [server.post("/v1/run", RUN | {"limits": {name: n}}) for n in (least, below)]
        assert [reply.status for reply in replies] == [200, 400], name


EXCHANGES = {
    "every field": ("/v1/run", EVERY_FIELD, {}, 200),
    "null fields": ("/v1/run", dict.fromkeys(EVERY_FIELD) | RUN, {}, 200),
    "binary": (
        "/v1/run",
        {"language": "bash", "code_base64": b64("tee /dev/stderr"), "stdin_base64": b64(b"\xff")},
        {},
        200,
    ),
    "artifacts": ("/v1/run", RUN | {"code": "echo >a.txt; mkfifo b"}, {}, 200),
    "compiled": (
        "/v1/run",
        {"language": "c", "code": "!", "compile_timeout_s": 60, "artifact_paths": ["program.c"]},
        {},
        200,
    ),
    "exception": ("/v1/run", {"language": "python", "code": "1 / 0"}, {}, 200),
    "timeout": ("/v1/run", RUN | {"code": "sleep 9", "limits": {"timeout_s": 0.1}}, {}, 200),
    "malformed": ("/v1/run", b"{", {}, 400),
    "unknown field": ("/v1/run", {"unknown": 1}, {}, 400),
    "limit too high": ("/v1/run", RUN | {"limits": {"timeout_s": 1e6}}, {}, 400),
    "no key": ("/v1/run", RUN, {"Authorization": None}, 401),
    "foreign host": ("/v1/run", RUN, {"Host": "other.example"}, 403),
    "too large": ("/v1/run", RUN, {"Content-Length": str(1 << 30)}, 413),
    "status": ("/v1/status", None, {}, 200),
    "foreign origin": ("/v1/status", None, {"Origin": "https://other.example"}, 403),
    "health": ("/healthz", None, {}, 200),
    "ragflow success": ("/run", {"code_b64": b64(WRITE_ARTIFACTS)}, {}, 200),
    "ragflow failure": ("/run", {"code_b64": "", "language": "nodejs", "arguments": None}, {}, 200),
    "ragflow malformed": ("/run", {"language": 1}, {}, 422),
    "ragflow no token": ("/run", {}, {"Authorization": None}, 503),
}


@pytest.mark.parametrize("name", EXCHANGES)
def test_real_exchanges_match_the_schemas(server, document, name):
    path, body, headers, status = EXCHANGES[name]
    method = "GET" if body is None else "POST"
    operation = document["paths"][path][method.lower()]
    response = server.request(method, path, body, headers)
    assert response.status == status
    content = operation["responses"][str(status)]["content"]
    validate(document, response.json, content[response.headers.get_content_type()]["schema"])
    if body and status == 200:
        validate(document, body, operation["requestBody"]["content"]["application/json"]["schema"])


def test_events_match_the_schemas(server, document):
    with server.events(r"echo text; printf '\xff' >&2", "bash") as stream:
        events = dict(stream)
    assert events.keys() == {"started", "stdout", "stderr", "result"}
    schemas = {"started": "StartedEvent", "result": "RunResult"}
    for name, data in events.items():
        validate(document, data, named(schemas.get(name, "OutputEvent")))


def test_context_exchanges_match_the_schemas(notebook, document):
    threaded = "import threading; threading.Timer(60, int).start()"
    for method, tail, body, status in [
        ("POST", "", {"name": "a", "language": "python", "cwd": "/tmp", "env": {"A": "b"}}, 201),
        ("POST", "", {"name": "a"}, 409),
        ("POST", "/{name}/run", {"code": "display(1); object()", "timeout_s": 9}, 200),
        ("POST", "/{name}/run", {"code": "1 / 0", "env": {}, "output_kb": 1}, 200),
        ("POST", "/{name}/branch", {"name": "b"}, 201),
        ("POST", "/{name}/run", {"code": threaded}, 200),
        ("POST", "/{name}/branch", {}, 409),
        ("POST", "/{name}/interrupt", None, 200),
        ("GET", "", None, 200),
        ("POST", "/{name}/restart", None, 200),
        ("GET", "/{name}", None, 200),
        ("DELETE", "/{name}", None, 200),
        ("GET", "/{name}", None, 404),
    ]:
        operation = document["paths"][f"/v1/sandboxes/{{id}}/contexts{tail}"][method.lower()]
        response = notebook.request(method, f"/contexts{tail.format(name='a')}", body)
        assert response.status == status, response.body
        content = operation["responses"][str(status)]["content"]
        validate(document, response.json, content["application/json"]["schema"])
        if body:
            sent = operation["requestBody"]["content"]["application/json"]["schema"]
            validate(document, body, sent)
    with notebook.context().stream("print(1); 2") as stream:
        events = dict(stream)
    schemas = {"begun": "BegunEvent", "stdout": "OutputEvent", "display": "DisplayEvent"}
    for name, schema in {**schemas, "result": "CellResult"}.items():
        validate(document, events[name], named(schema))


def test_port_link_matches_its_schema(server, document):
    with server.events("sleep 600", "bash") as events:
        link = server.get(f"/v1/sandboxes/{next(events)[1]['id']}/ports/80").json
    validate(document, link, named("PortLink"))


def test_sandbox_life_matches_the_schemas(start_server, document):
    server = start_server(warm=False, sandboxes_mounts="share=/usr/share")
    one, made = "/v1/sandboxes/{id}", {"id": ""}
    creation = {"labels": {"a": "b"}, "mounts": [{"name": "share"}], "idle_s": 99, "snapshot": None}
    for method, path, body, status in [
        ("POST", "/v1/sandboxes", creation, 201),
        ("POST", f"{one}/extend", {"ttl_s": 99, "on_expiry": "stop"}, 200),
        *(("POST", f"{one}/{verb}", None, 200) for verb in ("pause", "resume", "restart", "stop")),
        ("GET", f"{one}/sessions", None, 409),
        ("GET", one, None, 200),
        ("GET", "/v1/sandboxes", None, 200),
        ("DELETE", one, None, 200),
        ("POST", "/v1/sandboxes", {}, 201),
        ("POST", f"{one}/snapshots", {"name": "a"}, 201),
        ("GET", "/v1/snapshots", None, 200),
        ("DELETE", "/v1/snapshots/{id}", None, 200),
    ]:
        operation, target = document["paths"][path][method.lower()], path.format(id=made["id"])
        response = server.request(method, target, body)
        assert response.status == status, response.body
        made = response.json if status == 201 else made
        reply = operation["responses"][str(status) if status < 400 else "default"]
        validate(document, response.json, reply["content"]["application/json"]["schema"])
        if body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            validate(document, body, schema)
            fields = properties(document, schema["$ref"].split("/")[-1])
            assert choices_in(server.post(target, {"unknown": 1})) == set(fields)


def test_environment_exchanges_match_the_schemas(start_server, document):
    server = start_server(warm=False)
    nothing = {"pip": [], "npm": None, "preload": {"python": ["json"]}}
    for method, path, body, status in [
        ("POST", "/v1/environments", {"name": "a"}, 201),
        ("POST", "/v1/environments", {"name": "a"}, 409),
        ("POST", "/v1/environments", {"name": "b", "python": "/nowhere/python"}, 403),
        ("POST", "/v1/environments/{name}/add", nothing, 200),
        ("POST", "/v1/environments/{name}/add", {"preload": {"python": ["absent"]}}, 422),
        ("POST", "/v1/environments/{name}/remove", nothing, 200),
        ("GET", "/v1/environments", None, 200),
        ("GET", "/v1/environments/{name}", None, 200),
        ("DELETE", "/v1/environments/{name}", None, 200),
        ("GET", "/v1/environments/{name}", None, 404),
        ("POST", "/v1/uploads", b"bytes", 201),
        ("POST", "/v1/prune", None, 200),
    ]:
        operation = document["paths"][path][method.lower()]
        response = server.request(method, path.format(name="a"), body)
        assert response.status == status, response.body
        reply = operation["responses"][str(status)]["content"]["application/json"]
        validate(document, response.json, reply["schema"])
        if isinstance(body, dict):
            request = operation["requestBody"]["content"]["application/json"]
            validate(document, body, request["schema"])
            refusal = server.post(path.format(name="a"), {"unknown": 1})
            schema = request["schema"]["$ref"].split("/")[-1]
            assert choices_in(refusal) == set(properties(document, schema))


def test_every_refusal_in_the_source_has_its_code_listed(document):
    sources = [*API_SOURCE.glob("*.c"), *API_SOURCE.glob("native/*.c")]
    source = "".join(path.read_text() for path in sources)
    codes = set(re.findall(r'\b[345]\d\d,\s*"([a-z_]+)"', source))
    assert "not_found" in codes
    assert codes <= set(properties(document, "Error")["error"]["properties"]["code"]["enum"])


def test_every_route_allows_for_the_refusals_that_all_share(document):
    lacking = [
        (method, path)
        for path, item in document["paths"].items()
        for method, operation in item.items()
        if method != "parameters" and "default" not in operation["responses"]
    ]
    assert lacking == []
