"""MCP's tools on both transports, through the official client."""

import base64
import contextlib
import json
import re
import subprocess

import jsonschema
import pytest

from harness import PATIENCE_S, REPOSITORY, Account, b64

PYTHON = REPOSITORY / ".tools/clients/mcp/bin/python"
PNG = b"\x89PNG\r\n\x1a\n"


class OfficialClient:
    def __init__(self, process):
        self.process = process

    def do(self, operation, **arguments):
        print(json.dumps([operation, arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    @contextlib.contextmanager
    def connected(self, mode="auto", **where):
        self.greeting = self.do("connect", mode=mode, **where)
        yield self
        self.do("close")

    def call(self, tool, **arguments):
        return self.do("call", tool=tool, arguments=arguments)

    def text(self, tool, is_error=False, **arguments):
        result = self.call(tool, **arguments)
        assert result["isError"] == is_error, result
        [block] = result["content"]
        return block["text"].strip()


@contextlib.contextmanager
def official_client():
    command = [PYTHON, "-P", REPOSITORY / "tests/clients/mcp_driver.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={"OTEL_SDK_DISABLED": "true"}, **pipes) as process:
        yield OfficialClient(process)
        process.stdin.close()
        assert process.wait(PATIENCE_S) == 0


def by_stdio(account, *options, env=None):
    return {
        "command": str(account.binary),
        "args": ["mcp", *options],
        "env": account.environment(env),
    }


def by_http(server, path="/mcp"):
    return {"url": server.url + path, "headers": {"Authorization": f"Bearer {server.key}"}}


@pytest.fixture(scope="module", params=["stdio", "http"])
def client(request, server):
    """On stdio, there is no server for it to find."""
    account = Account()
    where = by_stdio(account) if request.param == "stdio" else by_http(server)
    with official_client() as driver, driver.connected(**where):
        yield driver
    account.remove()


def test_the_tools_are_described(client):
    tools = client.do("tools")
    names = [tool["name"] for tool in tools]
    assert names == ["run_code", "run_command", "read_file", "write_file", "reset"]
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        assert f"`{tool['name']}`" in (REPOSITORY / "docs/mcp.md").read_text()
    assert client.greeting["name"] == "hutch"
    assert "no network" in client.greeting["instructions"]


def test_code_keeps_its_state_in_each_language(client):
    assert client.text("run_code", code="heads = 150", language=None) == "[no output]"
    assert client.text("run_code", code="let heads = 3", language="javascript") == "[no output]"
    assert (
        client.text("run_code", code="print('é'); display(1); display(2); heads - 48")
        == "é\n1\n2\n102"
    )
    assert client.text("run_code", code="heads * 2", language="javascript") == "6"


def test_a_traceback_is_an_error_and_a_warning_is_not(client):
    text = client.text("run_code", True, code="kept = 1\nprint('so far')\n1 / 0")
    assert re.fullmatch(r"so far\n\[error\]\nTraceback.*line 3.*ZeroDivisionError.*", text, re.S)
    assert "careful" in client.text("run_code", code="import warnings; warnings.warn('careful')")
    assert client.text("run_code", code="kept") == "1"


def test_the_model_is_told_when_its_state_is_lost(client):
    assert "variables are gone" in client.text("run_code", True, code="import os; os._exit(1)")
    assert "new interpreter" in client.text("run_code", code="1")


@pytest.mark.slow
def test_a_plot_returns_as_an_image(client):
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\nplt.savefig('a.png');"
    for result in client.call("run_code", code=code), client.call("read_file", path="a.png"):
        [image] = result["content"]
        assert (image["type"], image["mimeType"]) == ("image", "image/png")
        assert base64.b64decode(image["data"]).startswith(PNG)


def test_images_are_bounded_and_checked(client):
    def shown(content, count):
        bundle = {"image/png": b64(content), "text/plain": "a picture"}
        return f"for _ in range({count}): display({bundle}, raw=True)"

    note, *images = client.call("run_code", code=shown(PNG, 10))["content"]
    assert (len(images), "images left out: 2" in note["text"]) == (8, True)
    assert client.text("run_code", code=shown("not one", 1)) == "a picture"


def test_long_output_is_cut_in_the_middle(client):
    whole = "start" + "é" * 100_000 + "end"
    client.text("write_file", path="long.txt", content=whole)
    for text in [
        client.text("run_code", code="print(open('long.txt').read(), end='')"),
        client.text("run_command", command="cat /workspace/long.txt"),
        client.text("read_file", path="long.txt"),
    ]:
        head, cut, tail = re.split(r"\n\[\.\.\. (\d+) bytes cut from the middle \.\.\.\]\n", text)
        assert whole.startswith(head) and whole.endswith(tail)
        assert len((head + tail).encode()) + int(cut) == len(whole.encode())
        assert 20_000 < len(text.encode()) < 21_000


def test_the_shell_keeps_its_state_and_shows_failures(client):
    assert client.text("run_command", command="cd /tmp; NAME=hay") == "[no output]"
    text = client.text("run_command", True, command="echo $PWD $NAME; echo oh >&2; (exit 3)")
    assert text == "/tmp hay\noh\n[exit code 3]"


def test_files_are_shared_by_all_tools(client):
    path = "new folder/a'$(b).txt"
    assert client.text("write_file", path=path, content="é\r\n") == "[wrote 4 bytes]"
    assert client.text("run_code", code=f"open({path!r}, 'rb').read().hex()") == "'c3a90d0a'"
    for content, is_error, words in [
        ("señor".encode("utf-16"), False, "señor"),
        (b"", False, "empty"),
        (b"\0\1\2", True, "3 bytes that are neither text nor an image"),
    ]:
        client.text("write_file", path=path, content=b64(content), encoding="base64")
        assert words in client.text("read_file", is_error, path=path)
    client.text("run_command", command="truncate -s 17M /tmp/big")
    assert "over 16 MiB" in client.text("read_file", True, path="/tmp/big")


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("run_code", {}, 'lacks the required property "code"'),
        ("run_code", {"code": "1", "language": "cobol"}, "language must be one of"),
        ("run_code", {"code": "1", "timeout": 1}, "timeout is not allowed"),
        ("run_command", {"command": "a\0b"}, "NUL"),
        ("read_file", {"path": "missing"}, "missing"),
        ("read_file", {"path": "/tmp"}, "/tmp"),
        ("read_file", {"path": ""}, "path"),
        ("write_file", {"path": "/usr/a", "content": "a"}, "/usr/a"),
        ("write_file", {"path": "a", "content": "!", "encoding": "base64"}, "base64"),
    ],
)
def test_a_bad_call_is_explained_to_the_model(client, tool, arguments, words):
    assert words in client.text(tool, True, **arguments)


def test_an_unknown_tool_is_an_error_of_the_protocol(client):
    error = client.call("nope")["error"]
    assert (error["code"], "use one of: run_code" in error["message"]) == (-32602, True)


def test_a_timeout_or_a_cancellation_stops_the_work_and_keeps_the_state(client):
    client.text("run_code", code="import time; kept = 7")
    for tool, work in [
        ("run_code", {"code": "time.sleep(600)"}),
        ("run_command", {"command": "sleep 600"}),
    ]:
        assert "stopped after 0.1 s" in client.text(tool, True, **work, timeout_s=0.1)
        assert (
            client.do("call", tool=tool, arguments=work | {"timeout_s": 1e9}, patience_s=0.3)
            is None
        )
    assert client.text("run_code", code="kept") == "7"


def test_reset(client):
    client.text("run_code", code="kept = open('kept.txt', 'w').write('hay')")
    client.text("reset", keep_files=True)
    assert "NameError" in client.text("run_code", True, code="kept")
    assert client.text("read_file", path="kept.txt") == "hay"
    for _ in range(2):
        assert "so are files" in client.text("reset")
    assert client.text("run_command", command="ls") == "[no output]"


@pytest.mark.slow
def test_both_eras_of_the_protocol_and_what_each_leaves(start_server, account):
    server = start_server(pool_size=1, warm=False)
    with official_client() as client:
        for mode, where, version, left in [
            ("auto", by_http(server), "2025-11-25", 0),
            ("legacy", by_http(server), "2025-11-25", 0),
            ("auto", by_stdio(account), "2026-07-28", 0),
            ("legacy", by_stdio(account), "2025-11-25", 0),
            ("auto", by_http(server, "/mcp/mine"), "2026-07-28", 1),
        ]:
            with client.connected(mode, **where):
                assert client.greeting["version"] == version
                assert client.text("run_command", command="echo [$LEFT]; LEFT=over") == "[]"
                assert len(server.get("/v1/sandboxes").json["sandboxes"]) == 1
            assert len(server.get("/v1/sandboxes").json["sandboxes"]) == left
        with client.connected("legacy", **by_http(server, "/mcp/mine")):
            assert client.text("run_command", command="echo $LEFT") == "over"
