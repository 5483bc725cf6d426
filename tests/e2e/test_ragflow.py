"""RAGFlow's executor protocol, as its clients use it."""

import ast
import base64
import contextlib
import json
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from guests import Frame, Guest, frame
from harness import IS_ROOT, Server, b64

TOKEN_VARIABLE = "SANDBOX_EXECUTOR_MANAGER_API_TOKEN"
OPEN_VARIABLE = "SANDBOX_EXECUTOR_MANAGER_ALLOW_UNAUTHENTICATED"
TRIVIAL = {"code_b64": b64("def main(): return 1")}
NO_KEY = {"Authorization": None}
SUCCESS = {
    "status": "success",
    "stdout": "",
    "stderr": "",
    "exit_code": 0,
    "detail": None,
    "resource_limit_type": None,
    "unauthorized_access_type": None,
    "runtime_error_type": None,
    "artifacts": [],
}
KEYS = {*SUCCESS, "time_used_ms", "memory_used_kb", "result"}


def execute(server, code, language="python", **arguments):
    body = {"code_b64": b64(textwrap.dedent(code)), "language": language, "arguments": arguments}
    response = server.post("/run", body)
    assert response.status == 200, response.body
    assert response.json.keys() >= KEYS
    return response.json


def present(value):
    return {"present": True, "value": value, "type": "json"}


def assert_fields(reply, **expected):
    assert {name: reply[name] for name in expected} == expected, reply


def assert_seen_as_failure(reply, **expected):
    """RAGFlow ignores the status: it sees a failure only when stderr is all there is."""
    assert reply["stderr"].strip()
    assert_fields(reply, stdout="", artifacts=[], result=None, **expected)


def test_success(server):
    reply = execute(server, "def main(a, b):\n print('hi')\n return {'sum': a + b}", a=2, b=3)
    assert_fields(reply, **SUCCESS | {"stdout": "hi\n", "result": present({"sum": 5})})
    assert reply["time_used_ms"] > 0


@pytest.mark.parametrize(
    "code",
    [
        "function main(args) { return args.a + 1; }",
        "const main = async ({ a }) => a + 1;",
        "async function main({ a }) { return a + 1; }\nmodule.exports = { main };",
        "export function main({ a }) { return a + 1; }",
        "function main({ a }) { setInterval(() => {}, 10); return a + 1; }",
    ],
    ids=["plain", "async", "exported", "module", "live timer"],
)
def test_javascript_forms(server, code):
    assert_fields(execute(server, code, "nodejs", a=1), status="success", result=present(2))


@pytest.mark.parametrize("fields", [{}, {"arguments": None}, {"base_image": "ignored"}])
def test_optional_and_unknown_fields(server, fields):
    assert server.post("/run", TRIVIAL | fields).json["result"] == present(1)


@pytest.mark.parametrize(
    ("language", "code", "value"),
    [
        ("python", "def main(): pass", None),
        ("python", "def main(): return {1: (2,), None: float('nan')}", {"1": [2], "null": None}),
        ("python", "async def main(): return 10**30", 10**30),
        ("python", "def main(): return __name__\nif __name__ == '__main__': 1 / 0", "main"),
        ("python", "import os\ndef main(): return [60 * 60, open(os.devnull).read()]", [3600, ""]),
        ("nodejs", "function main() { console.log('only logs'); }", None),
        ("nodejs", "function main(args) { return args; }", {}),
        ("nodejs", "function main() { return () => 1; }", None),
        ("nodejs", "const main = () => [NaN, new Date(0)];", [None, "1970-01-01T00:00:00.000Z"]),
        ("nodejs", "const main = () => typeof require('axios').get;", "function"),
    ],
)
def test_values(server, language, code, value):
    assert_fields(execute(server, code, language), status="success", result=present(value))


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "def main(text): return text"), ("nodejs", "const main = (args) => args.text")],
)
def test_200_kb_argument(server, language, code):
    text = "é😀x" * 70_000
    assert execute(server, code, language, text=text)["result"] == present(text)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "def main(): print('open', end=''); return 1"),
        ("nodejs", "function main() { process.stdout.write('open'); return 1; }"),
    ],
)
def test_output_with_no_final_newline(server, language, code):
    assert_fields(execute(server, code, language), stdout="open", result=present(1))


def test_printed_marker_does_not_replace_the_result(server):
    line = "__RAGFLOW_RESULT__:" + b64(json.dumps(present("forged")))
    assert execute(server, "def main(line): print(line); return 1", line=line)["result"] == present(
        1
    )


def test_stderr_is_passed_on_with_a_success(server):
    reply = execute(server, "import sys\ndef main(): sys.stderr.write('warning'); return 1")
    assert_fields(reply, status="success", stderr="warning", result=present(1))


def test_binary_output_is_still_a_success(server):
    reply = execute(server, "import os\ndef main(): return os.write(1, b'\\xff')")
    assert_fields(reply, stdout="\ufffd", result=present(1))


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "def main(): exit(0)"), ("nodejs", "const main = () => new Promise(() => {})")],
)
def test_ending_before_main_returns_is_a_success_without_a_result(server, language, code):
    assert_fields(execute(server, code, language), status="success", result=None)


def test_admin_connection_test(server):
    code = "import json, math\ndef main(): print('TEST_PASSED'); return {'status': 'TEST_PASSED'}"
    assert_fields(execute(server, code), exit_code=0, stdout="TEST_PASSED\n")


@pytest.mark.parametrize(
    ("language", "code", "message"),
    [
        ("python", "def main(): print('x'); open('a.csv', 'w').write('x'); 1 / 0", "ZeroDivision"),
        ("python", "def main(missing): pass", "TypeError"),
        ("python", "", "main"),
        ("python", "def main(:", "SyntaxError"),
        ("python", "def main(): return object()", "object"),
        ("python", "def main(): exit(1)", "1"),
        ("nodejs", "function main() { console.log('x'); throw new Error('boom'); }", "boom"),
        ("nodejs", "async function main() { throw new Error('boom'); }", "boom"),
        ("nodejs", "const main = 1;", "main"),
    ],
)
def test_program_error(server, language, code, message):
    reply = execute(server, code, language)
    assert_seen_as_failure(
        reply, status="program_error", exit_code=1, runtime_error_type="nonzero_exit"
    )
    assert message in reply["stderr"]


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        (
            "import os; os.mkdir('locked', 0); os.listdir('locked')",
            {"status": "unauthorized_access", "unauthorized_access_type": "file_access"},
        ),
        (
            "import os; os.nice(-1)",
            {"status": "unauthorized_access", "unauthorized_access_type": "disallowed_syscall"},
        ),
        (
            "raise MemoryError",
            {"status": "resource_limit_exceeded", "resource_limit_type": "memory"},
        ),
    ],
    ids=["file", "system call", "memory"],
)
def test_failures_are_classified(server, code, fields):
    assert_seen_as_failure(execute(server, code), exit_code=1, **fields)


def test_output_limit(server):
    reply = execute(server, "while True: print('x' * 9999)")
    assert_seen_as_failure(reply, status="resource_limit_exceeded", resource_limit_type="output")


def test_time_and_memory_limits(start_server):
    server = start_server(env={"SANDBOX_TIMEOUT": "2S", "SANDBOX_MAX_MEMORY": "64m"})
    exceeded = {"status": "resource_limit_exceeded"}
    slow = execute(server, "import time; print('x'); time.sleep(20)")
    assert_seen_as_failure(slow, **exceeded, exit_code=-124, resource_limit_type="time")
    assert slow["stderr"].startswith("Execution timeout")
    large = execute(server, "import time; held = b'x' * (128 << 20); time.sleep(20)")
    assert_seen_as_failure(large, **exceeded, exit_code=-137, resource_limit_type="memory")
    assert large["stderr"].startswith("Memory limit exceeded")
    assert server.output("held = b'x' * (128 << 20); print('native')") == "native\n"


@pytest.mark.slow
def test_timeout_without_a_unit_is_in_seconds(start_server):
    """RAGFlow's own executor silently takes this for 10 s."""
    server = start_server(env={"SANDBOX_TIMEOUT": "60"}, limits_timeout_s=10)
    assert execute(server, "import time\ndef main(): time.sleep(10.5)")["status"] == "success"


@pytest.mark.parametrize(
    "variable", ["SANDBOX_TIMEOUT", "SANDBOX_MAX_MEMORY", "SANDBOX_RUN_RATE_LIMIT"]
)
def test_unreadable_setting_stops_the_server(account, variable):
    done = account.hutch("serve", "--listen", "127.0.0.1:0", env={variable: "plenty"})
    assert done.returncode == 2
    assert variable in done.stderr


def test_burst_larger_than_the_pool_queues(start_server):
    server = start_server(env={"SANDBOX_EXECUTOR_MANAGER_POOL_SIZE": "1"}, concurrency=2)
    code = "import time\ndef main(n): time.sleep(0.02); return n"
    with ThreadPoolExecutor(40) as pool:
        replies = pool.map(lambda n: execute(server, code, n=n), range(40))
        assert server.get("/healthz").status == 200
        assert [reply["result"] for reply in replies] == [present(n) for n in range(40)]


def test_busy_server_answers_200(start_server):
    server = start_server(concurrency=1, queue_timeout_s=1)
    with Guest.on(server).hold():
        reply = execute(server, "def main(): pass")
    assert_seen_as_failure(
        reply, status="program_runner_error", exit_code=-10, detail="no_available_container"
    )


@pytest.mark.parametrize(
    ("body", "kind", "field"),
    [
        (b"", "missing", []),
        ([], "model_attributes_type", []),
        ({}, "missing", ["code_b64"]),
        ({"code_b64": 1}, "string_type", ["code_b64"]),
        ({"code_b64": "!!!!"}, "value_error", ["code_b64"]),
        ({"code_b64": "YQ"}, "value_error", ["code_b64"]),
        (TRIVIAL | {"language": "javascript"}, "enum", ["language"]),
        (TRIVIAL | {"language": "bash"}, "enum", ["language"]),
        (TRIVIAL | {"language": None}, "enum", ["language"]),
        (TRIVIAL | {"arguments": []}, "dict_type", ["arguments"]),
    ],
)
def test_validation_errors(server, body, kind, field):
    response = server.post("/run", body)
    (fault,) = response.json["detail"]
    assert (response.status, fault["type"], fault["loc"]) == (422, kind, ["body", *field])
    assert fault["msg"]


def test_malformed_json_gives_its_offset(server):
    response = server.post("/run", b'{"a" 1}')
    (fault,) = response.json["detail"]
    assert (response.status, fault["type"], fault["loc"]) == (422, "json_invalid", ["body", 5])


def test_routing_errors(server):
    absent, wrong_method, slashed = server.get("/absent"), server.get("/run"), server.get("/run/")
    assert (absent.status, absent.json) == (404, {"detail": "Not Found"})
    assert (wrong_method.status, wrong_method.json) == (405, {"detail": "Method Not Allowed"})
    assert (slashed.status, slashed.headers["Location"]) == (307, "/run")


def test_token(start_server):
    server = start_server(env={TOKEN_VARIABLE: " secret ", OPEN_VARIABLE: "true"}, warm=False)

    def post(authorization, token=None):
        headers = {"Authorization": authorization, "X-Sandbox-Token": token}
        return server.post("/run", TRIVIAL, headers)

    accepted = [("Bearer secret",), ("bEARER  secret ",), (None, "secret"), ("Basic x", "secret")]
    assert [post(*headers).status for headers in accepted] == [200] * 4
    assert post(f"Bearer {server.key}").status == 200
    for headers in [(None,), ("Bearer secre",), (None, "wrong"), ("Bearer wrong", "secret")]:
        response = post(*headers)
        assert response.status == 401
        assert response.json == {"detail": "Missing or invalid sandbox executor API token"}
    assert server.get("/v1/status", {"Authorization": "Bearer secret"}).status == 401


def test_without_a_token_the_answer_names_both_variables(server):
    response = server.post("/run", TRIVIAL, NO_KEY)
    assert response.status == 503
    assert TOKEN_VARIABLE in response.json["detail"]
    assert OPEN_VARIABLE in response.json["detail"]


@pytest.mark.parametrize(("value", "status"), [("1", 200), (" YES ", 200), ("false", 503)])
def test_allow_unauthenticated_opens_run_alone(start_server, value, status):
    server = start_server(env={OPEN_VARIABLE: value}, warm=False)
    assert server.post("/run", TRIVIAL, NO_KEY).status == status
    assert server.post("/v1/run", {"language": "bash", "code": ""}, NO_KEY).status == 401
    assert server.get("/v1/status", NO_KEY).status == 401


def test_rate_limit_counts_only_authenticated_runs(start_server):
    variables = {"SANDBOX_RUN_RATE_LIMIT": "2/hour", TOKEN_VARIABLE: "secret"}
    server = start_server(env=variables, warm=False)
    assert server.post("/run", TRIVIAL, NO_KEY).status == 401
    responses = [server.post("/run", TRIVIAL) for _ in range(3)]
    assert [response.status for response in responses] == [200, 200, 429]
    message = "Too many requests, please try again later"
    assert_seen_as_failure(responses[-1].json, exit_code=-429, stderr=message, detail=message)
    assert server.output("print(1)") == "1\n"


def test_preauth_rate_limit_counts_every_request(start_server):
    variables = {"SANDBOX_RUN_PREAUTH_RATE_LIMIT": "2/hour", TOKEN_VARIABLE: "secret"}
    server = start_server(env=variables, warm=False)
    assert [server.post("/run", TRIVIAL, NO_KEY).status for _ in range(3)] == [401, 401, 429]
    assert server.get("/healthz").status == 200


WRITE_FILES = """
    import os
    def main(sizes):
        for path, size in sizes.items():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            open(path, "wb").write(b"x" * size)
"""
OFFICE = "application/vnd.openxmlformats-officedocument."


@pytest.mark.parametrize(
    ("name", "mime_type"),
    {
        "a.png": "image/png",
        "a.JPG": "image/jpeg",
        "a.jpeg": "image/jpeg",
        "a.svg": "image/svg+xml",
        "a.pdf": "application/pdf",
        "a.csv": "text/csv",
        "a.json": "application/json",
        "a.html": "text/html",
        "é.txt": "text/plain",
        "a.xlsx": OFFICE + "spreadsheetml.sheet",
        "a.docx": OFFICE + "wordprocessingml.document",
    }.items(),
)
def test_artifact_types(server, name, mime_type):
    reply = execute(server, WRITE_FILES, sizes={f"artifacts/{name}": 3})
    item = {"name": name, "mime_type": mime_type, "size": 3, "content_b64": b64("xxx")}
    assert_fields(reply, artifacts=[item], stderr="")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "def main(): open('artifacts/a.csv', 'w').write('x')"),
        ("nodejs", "function main() { require('fs').writeFileSync('artifacts/a.csv', 'x'); }"),
    ],
)
def test_artifacts_folder_exists(server, language, code):
    assert [item["name"] for item in execute(server, code, language)["artifacts"]] == ["a.csv"]


def test_file_in_the_working_folder_replaces_its_namesake(server):
    reply = execute(
        server,
        WRITE_FILES,
        sizes={"a.csv": 1, "artifacts/a.csv": 2, "z.csv": 3, "artifacts/z.csv": 4},
    )
    sizes = sorted((item["name"], item["size"]) for item in reply["artifacts"])
    assert sizes == [("a.csv", 1), ("z.csv", 3)]


def test_each_skipped_file_is_reported(server):
    most = 10 << 20
    skipped = {"a.exe": 1, "empty.csv": 0, "large.csv": most + 1, "a\\b.csv": 1, "a..b.csv": 1}
    sizes = {f"artifacts/{name}": size for name, size in (skipped | {"kept.csv": most}).items()}
    reply = execute(server, WRITE_FILES, sizes=sizes | {"artifacts/nested/a.csv": 1})
    (kept,) = reply["artifacts"]
    assert (kept["name"], len(base64.b64decode(kept["content_b64"]))) == ("kept.csv", most)
    assert len(reply["skipped_artifacts"]) == len(skipped) + 1
    assert [name for name in [*skipped, "nested"] if name not in reply["stderr"]] == []


def test_only_ten_artifacts_are_returned(server):
    reply = execute(server, WRITE_FILES, sizes={f"artifacts/{n:02}.csv": 1 for n in range(12)})
    assert (len(reply["artifacts"]), len(reply["skipped_artifacts"])) == (10, 2)


@pytest.fixture(scope="module")
def literal_server():
    with Server(ragflow_reply="literal") as started:
        yield started


@pytest.mark.parametrize(
    "value",
    [
        {"flag": True, "none": None, "list": [1, -2.5, 1e100, False], "big": 10**30},
        "__import__('os').getpid()",
        "quotes ' \" \\ / \n \0 é 😀 \u2028",
        [],
        0,
    ],
    ids=repr,
)
def test_literal_reply_is_only_the_value(literal_server, value):
    code = """
        import sys
        def main(value):
            print("__import__('os').getpid()")
            print("warning", file=sys.stderr)
            open("artifacts/skipped.exe", "w").write("x")
            return value
    """
    reply = execute(literal_server, code, value=value)
    assert_fields(reply, status="success", stderr="")
    assert ast.literal_eval(reply["stdout"]) == value


def test_literal_reply_parses_json_text(literal_server):
    reply = execute(literal_server, "const main = () => JSON.stringify({ a: true })", "nodejs")
    assert ast.literal_eval(reply["stdout"]) == {"a": True}


@pytest.mark.parametrize("forged", [b"print(1)", b"[1] and print(1)", b'"\\"+print(1)#"'])
def test_literal_reply_cannot_be_forged(literal_server, forged):
    report = frame(Frame.RESULT, forged)
    code = f"import os; os.write(1, {forged}); os.write(60, {report}); os._exit(0)"
    printed = execute(literal_server, code)["stdout"]
    assert printed == "" or isinstance(ast.literal_eval(printed), str)


def test_literal_failure_has_no_stdout(literal_server):
    assert_seen_as_failure(execute(literal_server, "print('x'); exit(3)"), exit_code=3)


def test_text_reply_leaves_strings_unquoted(start_server):
    server = start_server(ragflow_reply="text", warm=False)
    assert execute(server, "def main(): print('x'); return 'é \"a\"'")["stdout"] == 'é "a"'
    assert execute(server, "def main(): return [True]")["stdout"] == "[True]"


class Network:
    """A network namespace that lasts as long as its `cat`."""

    def __init__(self, *create):
        self.holder = subprocess.Popen(
            [*create, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.holder.stdin.write(b"x")
        assert self.holder.stdout.read(1) == b"x", "cannot make a network namespace"
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", *user]

    def run(self, *command, stdin=""):
        return subprocess.check_output([*self.enter, *command], input=stdin, text=True)

    def close(self):
        self.holder.communicate()


@pytest.fixture
def two_containers():
    """Two network namespaces joined only to each other, as 192.0.2.1 and 192.0.2.2."""
    with contextlib.ExitStack() as stack:
        executor = Network("unshare", "--net", *([] if IS_ROOT else ["--map-root-user"]))
        stack.callback(executor.close)
        ragflow = Network(*executor.enter, "unshare", "--net")
        stack.callback(ragflow.close)
        peer = f"peer name eth0 netns {ragflow.holder.pid}"
        executor.run("ip", *f"link add eth0 type veth {peer}".split())
        for number, network in enumerate([executor, ragflow], 1):
            steps = f"address add 192.0.2.{number}/24 dev eth0\nlink set eth0 up\n"
            network.run("ip", "-batch", "-", stdin=steps)
        yield executor, ragflow


CLIENT = """
import http.client, json, sys
def ask(method, path, body, headers):
    connection = http.client.HTTPConnection("192.0.2.1", 9385, timeout=60)
    headers = {"Host": "sandbox-executor-manager:9385", **headers}
    connection.request(method, path, body and json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, json.load(response)
print(json.dumps([ask(*request) for request in json.load(sys.stdin)]))
"""


@pytest.mark.parametrize(
    ("variables", "headers"),
    [({OPEN_VARIABLE: "true"}, {}), ({TOKEN_VARIABLE: "t"}, {"Authorization": "Bearer t"})],
    ids=["no token", "token"],
)
def test_set_up_from_another_container(two_containers, start_server, variables, headers):
    executor, ragflow = two_containers
    start_server(listen="0.0.0.0:9385", env=variables, wrapper=executor.enter, warm=False)
    requests = [
        ("GET", "/healthz", None, {}),
        ("POST", "/run", TRIVIAL, headers),
        ("POST", "/v1/run", {"language": "bash", "code": ""}, headers),
    ]
    answers = ragflow.run(sys.executable, "-c", CLIENT, stdin=json.dumps(requests))
    statuses, bodies = zip(*json.loads(answers), strict=True)
    assert (statuses, bodies[1]["result"]) == ((200, 200, 401), present(1))
