"""dify-sandbox's protocol, as Dify's code and template nodes use it."""

import json
import re

import pytest

from harness import b64
from sandboxes import ok

ROUTE = "/v1/sandbox/run"
# Like Dify's wrappers: the inputs are in the script, and the result is printed between markers.
WRAPPERS = {
    "python3": """{code}
import base64, json
value = main(**json.loads(base64.b64decode("{inputs}")))
print("<<RESULT>>" + json.dumps(value, indent=4) + "<<RESULT>>")
""",
    "nodejs": """{code}
var value = main(JSON.parse(Buffer.from("{inputs}", "base64").toString("utf-8")))
console.log(`<<RESULT>>${{JSON.stringify(value)}}<<RESULT>>`)
""",
}


def post(server, body, key=None):
    return server.post(ROUTE, body, {"Authorization": None, "X-Api-Key": key or server.key})


def run(server, code, language="python3", key=None, **fields):
    body = {"language": language, "code": code, "preload": "", "enable_network": True, **fields}
    reply = ok(post(server, body, key))
    assert (reply["code"], reply["message"]) == (0, "success"), reply
    return reply["data"]


def node(server, code, language="python3", **inputs):
    data = run(
        server, WRAPPERS[language].format(code=code, inputs=b64(json.dumps(inputs))), language
    )
    assert data["error"] == ""
    return json.loads(re.search("<<RESULT>>(.*)<<RESULT>>", data["stdout"], re.DOTALL)[1])


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python3", "def main(text, n):\r\n    return {'result': text * n}"),
        ("nodejs", "function main({text, n}) { return {result: text.repeat(n)} }"),
    ],
)
def test_a_code_node(server, language, code):
    assert node(server, code, language, text="é中'", n=2) == {"result": "é中'é中'"}
    assert node(server, code, language, text="x" * 3_000_000, n=1) == {"result": "x" * 3_000_000}


@pytest.mark.parametrize(
    "maker", ["jinja2.Template", "jinja2.sandbox.SandboxedEnvironment().from_string"]
)
def test_a_template_node(server, maker):
    code = f"import jinja2.sandbox\ndef main(t, **inputs): return {maker}(t).render(**inputs)"
    template = "{% for name in names %}{{ name | upper }};{% endfor %}"
    assert node(server, code, t=template, names=["a", "é"]) == "A;É;"


def test_numpy_and_pandas(server):
    code = """
import numpy as np, pandas as pd
def main(rows):
    sums = pd.DataFrame(rows).groupby("k")["v"].sum()
    return {"sums": sums.to_dict(), "det": round(np.linalg.det(np.diag(sums)))}
"""
    rows = [{"k": "a", "v": 1}, {"k": "b", "v": 5}, {"k": "a", "v": 2}]
    assert node(server, code, rows=rows) == {"sums": {"a": 3, "b": 5}, "det": 15}


def test_a_warning_is_no_error_and_the_preload_is_ignored(server):
    data = run(server, "import sys; print('careful', file=sys.stderr)", preload="print('no')")
    assert data == {"stdout": "", "stderr": "careful\n", "error": "", "exit_code": 0}


@pytest.mark.parametrize(
    ("language", "code", "text"),
    [
        ("python3", "1 / 0", "ZeroDivisionError"),
        ("python3", "raise SystemExit(3)", "code 3"),
        ("nodejs", "throw new Error('broken')", "broken"),
        ("python3", "while True: print('x' * 100_000)", "limits.output_kb"),
    ],
)
def test_a_failure_is_in_error(server, language, code, text):
    data = run(server, code, language)
    assert text in data["error"] and data["exit_code"] != 0


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        (b"{", 200, "not valid JSON"),
        ({"language": "python3"}, 200, "body.code: is missing"),
        ({"language": "python3", "code": 1}, 200, "body.code: must be"),
        ({"language": "ruby", "code": ""}, 400, "unsupported language"),
    ],
)
def test_a_bad_request(server, body, status, text):
    reply = ok(post(server, body), status)
    assert (reply["code"], reply["data"]) == (-400, None) and text in reply["message"]


def test_keys_health_and_dependencies(server):
    assert ok(post(server, {}, "dify-sandbox"), 401)["code"] == -401
    assert ok(server.get("/health", {"Authorization": None})) == "ok"
    listed = server.get("/v1/sandbox/dependencies", {"X-Api-Key": server.key})
    assert "hutch env add" in ok(listed, 501)["message"]


def test_its_own_token_timeout_and_queue(start_server):
    options = {"dify_timeout": "1s", "concurrency": 1, "queue_timeout_s": 0.1, "warm": False}
    server = start_server(env={"HUTCH_DIFY_TOKEN": "for-dify"}, **options)
    with server.events("sleep 600", "bash") as events:
        next(events)
        assert ok(post(server, {"language": "python3", "code": ""}), 503)["code"] == -503
    assert server.get("/v1/status", {"Authorization": "Bearer for-dify"}).status == 401
    server.wait_for_templates()
    data = run(server, "import time; time.sleep(600)", key="for-dify")
    assert "error: timeout" in data["error"] and data["exit_code"] == -1


def test_the_operator_decides_about_the_network(server, start_server):
    code = f"import socket; socket.create_connection(('own.test', {server.port})); print('in')"
    assert run(server, code)["exit_code"] == 1
    open_server = start_server(
        dify_network=f"own.test:{server.port},127.0.0.1", network_hosts="own.test=127.0.0.1"
    )
    assert run(open_server, code)["stdout"] == "in\n"
    assert "other.test" in run(open_server, code.replace("own", "other"))["error"].splitlines()[-1]
    assert run(open_server, code, enable_network=False)["exit_code"] == 1
    assert open_server.run(code)["status"] == "error"
