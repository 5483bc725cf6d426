"""What the OpenAPI document says of commands, sessions and files is what the server does."""

import re

import pytest

from sandboxes import archive
from test_openapi import choices_in, document, named, properties, validate  # noqa: F401

PREFIX = "/v1/sandboxes/{id}"
SIZE = {"columns": 9, "rows": 9}
EXCHANGES = [
    ("POST", "/exec", {"command": ["sh", "-c", r"printf '\377'; kill $$"], "stdin": "a"}, {}),
    ("POST", "/exec", {"command": ["nope"], "timeout_s": 5, "cwd": None}, {}),
    ("POST", "/exec", {"command": ["cat"], "background": True, "terminal": SIZE, "tag": "a"}, {}),
    ("POST", "/processes/{pid}/stdin", b"a", {"close": False}),
    ("POST", "/processes/{pid}/resize", SIZE, {}),
    ("GET", "/processes", None, {}),
    ("POST", "/processes/{pid}/signal", {"signal": "SIGKILL", "target": "tree"}, {}),
    ("GET", "/processes/{pid}/output", None, {"replay": True}),
    ("GET", "/processes/{pid}", None, {}),
    ("POST", "/sessions", {"name": "main", "env": {"A": "b"}, "user": "root"}, {}),
    ("POST", "/sessions/{name}/run", {"command": "exit 1", "output_kb": 1}, {}),
    ("GET", "/sessions", None, {}),
    ("POST", "/sessions/{name}/interrupt", None, {}),
    ("DELETE", "/sessions/{name}", None, {}),
    ("POST", "/files/mkdir", None, {"path": "a", "mode": 700}),
    ("PUT", "/files", b"b", {"path": b"a/\xff", "mode": 600}),
    ("GET", "/files", None, {"path": b"a/\xff"}),
    ("PUT", "/files/tar", archive(("c", b"c")), {"path": "a"}),
    ("GET", "/files/tar", None, {"path": "a"}),
    ("GET", "/files/list", None, {"path": "a", "depth": 2}),
    ("GET", "/files/stat", None, {"path": "a", "follow": True}),
    ("POST", "/files/move", None, {"path": "a", "to": "b"}),
    ("DELETE", "/files", None, {"path": "b", "recursive": True}),
]


def test_real_exchanges_match_the_schemas(sandbox, document):  # noqa: F811
    pid = None
    for method, tail, body, query in EXCHANGES:
        operation = document["paths"][PREFIX + tail][method.lower()]
        response = sandbox.request(method, tail.format(pid=pid, name="main"), body, **query)
        media = operation["responses"][str(response.status)]["content"]
        if schema := media[response.headers.get_content_type()].get("schema"):
            validate(document, response.json, schema)
            pid = response.json.get("pid", pid)
        if isinstance(body, dict):
            media = operation["requestBody"]["content"]
            validate(document, body, media["application/json"]["schema"])


def test_events_match_the_schemas(sandbox, document):  # noqa: F811
    with sandbox.events("GET", "/files/watch", path=".") as watch:
        validate(document, next(watch)[1], named("FileEntry"))
        for tail, command, last in [
            ("/exec", ["sh", "-c", "echo a; touch b"], "ExecResult"),
            ("/sessions/main/run", "echo a", "SessionResult"),
        ]:
            with sandbox.events("POST", tail, {"command": command}) as events:
                for name, data in events:
                    schema = {"started": "Process", "result": last}.get(name, "OutputEvent")
                    validate(document, data, named(schema))
            assert name == "result"
        validate(document, next(watch)[1], named("FileChange"))


@pytest.mark.parametrize(
    ("tail", "schema"),
    [
        ("/exec", "ExecRequest"),
        ("/sessions", "SessionRequest"),
        ("/sessions/a/run", "SessionCommand"),
    ],
)
def test_fields_are_the_servers(sandbox, document, tail, schema):  # noqa: F811
    assert choices_in(sandbox.post(tail, {"unknown": 1})) == set(properties(document, schema))


def test_arguments_of_file_routes_are_the_servers(sandbox, document):  # noqa: F811
    tails = [path.removeprefix(PREFIX) for path in document["paths"] if f"{PREFIX}/files" in path]
    assert tails
    for tail in tails:
        for method, operation in document["paths"][PREFIX + tail].items():
            message = sandbox.request(method.upper(), tail, unknown=1).json["error"]["message"]
            listed = {each["name"] for each in operation["parameters"] if each["in"] == "query"}
            assert set(re.findall(r"\w+", message.partition("takes: ")[2])) == listed
