"""Installs each SDK from a copy outside the checkout, and holds it to the same scenarios.

The programs in tests/sdk print what they see. One test for each ecosystem means one build.
"""

import contextlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
import pytest
import typing_extensions

from harness import BINARY, KEY, REPOSITORY, Account, Server, files, guest_node, wait_until
from models import ScriptedModel
from plans import BARN, BARN_CODE, code, plan_of

pytestmark = pytest.mark.timeout(1200)

TOOLS = (REPOSITORY / ".tools").resolve()
EXAMPLES = REPOSITORY / "examples/sdk"
LEAN_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]

EXPECTED = {
    "run": "é😀",
    "bash": "inb hi",
    "bytes": "ff",
    "failed": "ZeroDivisionError Execution",
    "limit": "timeout",
    "stream": "200000",
    "cancelled": "true",
    "listed": "a&b",
    "exec": "$A; b",
    "session": "kept/tmp",
    "context": "42",
    "restarted": "NameError",
    "files": "é&?#%+.bin2 3000000",
    "removed": "NotFound",
    "process": "fed",
    "states": "paused running",
    "closed": "not_found",
    "name": "InvalidRequest",
    "refused": "InvalidRequest",
    "features": "Oslo true b",
    "steps": "getOrder mood pythonSandbox",
    "thrown": "function_failed no such order",
}
EXPECTED_OF_AGENTS = {"controlled": "ok 1 -old +SHOUT", "batch": "request true true", "crowd": "12"}

RECIPE = """
files:
  ${agent_dir}/toy.py: |
    import json, urllib.request as web
    body = json.dumps({"messages": [{"role": "user", "content": ${task:json}}]}).encode()
    reply = json.load(web.urlopen(${model_url:json} + "/chat/completions", body))
    print(reply["choices"][0]["message"]["content"])
run: python3 "$agent_dir/toy.py" | tee answer
"""


def think(request):
    """The model first gives `mood` a reply that only the SDK's schema can show to be wrong."""
    said = json.dumps(request.messages)
    if BARN in said:
        return plan_of(code(BARN_CODE))
    assert (request.json["model"], request.headers["authorization"]) == ("own", "Bearer own-key")
    if "order 17" not in said and "order 18" not in said:
        return json.dumps({"glad": True if len(request.messages) > 2 else "very"})
    source = "import os\ndef main(city, glad): return f'{city} {glad} {os.environ[\"A\"]}'"
    return plan_of(
        ("getOrder", {"number": 17 if "order 17" in said else 18}),
        ("mood", {"city": "%@_1.city", "items": "%@_1.items"}),
        code(source, city="%@_1.city", glad="%@_2.glad"),
    )


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(otherwise=think) as started:
        yield started


@pytest.fixture(scope="module")
def local(model):
    """Its socket's path is too long for a socket address."""
    account = Account()
    data_dir = account.home / ("long" * 30)
    env = {"HUTCH_DATA_DIR": data_dir}
    settings = {"network": f"127.0.0.1:{model.port}", "max_limits_timeout_s": 600}
    with Server(account=account, env=env, **settings) as server:
        server.data_dir = data_dir
        yield server
    account.remove()


def execute(*command, cwd, env=None):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


@dataclass
class Trial:
    """A user's project in `app`, and a copy of the SDKs in `sdk`."""

    sdk: Path
    app: Path
    account: Account
    local: Server
    model: ScriptedModel
    subtests: pytest.Subtests

    def run(self, *command, **variables):
        env = self.account.environment({"LC_ALL": "C.UTF-8", **variables})
        return execute(*command, cwd=self.app, env=env)

    def check(self, scenarios, example=None, agents=False):
        with self.subtests.test("scenarios"):
            self.check_scenarios(scenarios, EXPECTED | (EXPECTED_OF_AGENTS if agents else {}))
        with self.subtests.test("finding the server"):
            self.check_finding([*scenarios, "find"])
        if example:
            with self.subtests.test("the example, on private servers"):
                self.check_example(example)

    def check_scenarios(self, scenarios, expected):
        server = {"HUTCH_URL": self.local.url, "HUTCH_API_KEY": KEY}
        printed = self.run(*scenarios, "all", MODEL_URL=self.model.url, RECIPE=RECIPE, **server)
        seen = dict(line.split(": ", 1) for line in printed.lower().splitlines())
        assert seen == {name: value.lower() for name, value in expected.items()}

    def check_finding(self, find):
        url = self.local.url
        assert self.run(*find, HUTCH_DATA_DIR=self.local.data_dir) == f"found: {url}\n"
        assert self.run(*find, HUTCH_URL=url, HUTCH_API_KEY="wrong").startswith("Denied: ")
        with cutting_short() as broken_url:
            assert self.run(*find, HUTCH_URL=broken_url).startswith("Unavailable: ")
        missing = self.run(*find, HUTCH_BINARY=self.app / "missing")
        assert missing.startswith("NotInstalled: ") and "Run `make`" in missing
        broken = self.run(*find, HUTCH_BINARY=BINARY, HUTCH_POOL_SIZE="many")
        assert broken.startswith("Unavailable: ") and "HUTCH_POOL_SIZE" in broken

    def check_example(self, example):
        printed = self.run(*example, HUTCH_BINARY=BINARY, **self.model.env)
        assert printed.split() == ["102", "48"]
        assert (self.account.data_dir / "private/1").is_dir()
        assert not any(map(answers, self.account.data_dir.glob("private/*/hutch.sock")))


@contextlib.contextmanager
def cutting_short():
    """Yields the URL of a server whose reply is good JSON, but less than it promised."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"url": "x"}')

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"


def answers(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@pytest.fixture
def trial(tmp_path, account, local, model, subtests):
    built = shutil.ignore_patterns("target", "dist", "bin", "obj", "node_modules")
    sdk = shutil.copytree(REPOSITORY / "sdk", tmp_path / "sdk", ignore=built)
    app = shutil.copytree(REPOSITORY / "tests/sdk", tmp_path / "tests/app", ignore=built)
    shutil.copytree(EXAMPLES, app, dirs_exist_ok=True)
    return Trial(sdk, app, account, local, model, subtests)


@pytest.mark.slow
def test_python(trial):
    uv = [TOOLS / "venv/bin/uv", "--offline", "--no-cache"]
    builder, python = TOOLS / "clients/flit/bin/python", trial.app / "venv/bin/python"
    package = ["--wheel", "--no-build-isolation", "--python", builder, "--out-dir", "dist"]
    execute(*uv, "build", *package, trial.sdk / "python", cwd=trial.app)
    execute(builder, "-m", "venv", "--without-pip", "venv", cwd=trial.app)
    execute(*uv, "pip", "install", "--python", python, *trial.app.glob("dist/*.whl"), cwd=trial.app)
    trial.check([python, "scenarios.py", "blocking"], [python, "barn.py"], agents=True)
    trial.check([python, "scenarios.py", "asyncio"], agents=True)


@pytest.mark.slow
def test_typescript(trial):
    modules = (REPOSITORY / "node_modules").resolve()
    (trial.sdk / "typescript/node_modules").symlink_to(modules)
    (trial.app / "package.json").write_text('{"type": "module"}')
    quiet = ["--offline", "--no-audit", "--no-fund", "--no-update-notifier"]
    execute("npm", "install", "--install-links", *quiet, trial.sdk / "typescript", cwd=trial.app)
    (trial.app / "node_modules/zod").symlink_to(TOOLS / "clients/zod-npm/node_modules/zod")
    options = ["--strict", "--target", "es2022", "--lib", "es2022", "--module", "node16"]
    options += ["--skipLibCheck", "--typeRoots", modules / "@types", "--types", "node"]
    execute(modules / ".bin/tsc", *options, "scenarios.ts", "barn.ts", cwd=trial.app)
    trial.check([guest_node(), "scenarios.js"], [guest_node(), "barn.js"], agents=True)


@pytest.mark.slow
def test_java_and_kotlin(trial):
    maven = [REPOSITORY / "scripts/maven.sh", "--offline", "-Dstrict=true"]
    execute(*maven, "install", cwd=trial.sdk / "jvm")
    execute(*maven, "compile", "dependency:build-classpath", cwd=trial.app)
    classes = f"target/classes:{(trial.app / 'classpath').read_text()}"
    java = [shutil.which("java"), *LEAN_JVM, "-cp", classes]
    trial.check([*java, "Scenarios"], [*java, "Barn"])
    # Kotlin finds its server with Java's code.
    trial.check_scenarios([*java, "scenarios.ScenariosKt"], EXPECTED)
    trial.check_example([*java, "BarnKt"])


@pytest.mark.slow
def test_csharp(trial, tmp_path):
    dotnet, feed = REPOSITORY / "scripts/dotnet.sh", tmp_path / "feed"
    feed.mkdir()
    env = os.environ | {"NUGET_PACKAGES": str(tmp_path / "packages")}
    options = ["--source", feed, "-warnaserror", "--verbosity", "quiet", "--output"]
    execute(dotnet, "pack", *options, feed, cwd=trial.sdk / "csharp", env=env)
    execute(dotnet, "build", *options, "out", "Scenarios.csproj", cwd=trial.app, env=env)
    program = [dotnet, "out/Scenarios.dll"]
    trial.check(program, [*program, "example"])


@pytest.mark.parametrize("base", [TypedDict, typing_extensions.TypedDict])
def test_python_sees_optional_keys_in_postponed_annotations(monkeypatch, base):
    monkeypatch.syspath_prepend(REPOSITORY / "sdk/python/src")
    import hutch

    class Order(base):
        number: "int"
        note: "NotRequired[str]"

    schema = hutch.SynthesizedFunction("f", "", args=Order)._fields["args"]
    assert schema["required"] == ["number"] and schema["properties"]["note"] == {"type": "string"}


def test_python_takes_any_buffer_for_bytes_but_no_number(monkeypatch, local):
    monkeypatch.syspath_prepend(REPOSITORY / "sdk/python/src")
    import hutch

    with hutch.Hutch(local.url, KEY) as client:
        assert client.run("cat", "bash", stdin=bytearray(b"\xff")).stdout_bytes == b"\xff"
        with pytest.raises(TypeError):
            client.sandbox("any").files.write("count", 5)


def test_python_takes_schemas_and_values_from_hints(monkeypatch, local, model):
    monkeypatch.syspath_prepend(REPOSITORY / "sdk/python/src")
    import hutch

    class Pen(pydantic.BaseModel):
        animal: Literal["hen", "hare"]

    class Farm(pydantic.BaseModel):
        pens: list[Pen]

    class Count(TypedDict):
        hens: int

    def count(farm: Farm, more: Annotated[int, "Loose in the yard"] = 0) -> Count:
        return {"hens": more + sum(pen.animal == "hen" for pen in farm.pens)}

    plans = [plan_of(("count", {"farm": {"pens": [{"animal": kind}]}})) for kind in ("cow", "hen")]
    model.script(*plans, otherwise=think)
    with hutch.Hutch(local.url, KEY) as client:
        features = [hutch.InvokeFunction(count)]
        agent = hutch.PlanAgent(hutch.Model("own", model.url), features, client=client)
        assert agent.execute_plan("count") == {"hens": 1}
    assert len(model.requests) == 2 and "Loose in the yard" in model.requests[0].body.decode()


def test_the_docs_show_the_examples_as_they_are():
    page = (REPOSITORY / "docs/sdks.md").read_text()
    examples = [path for path in EXAMPLES.iterdir() if path.is_file()]
    assert examples and [path.name for path in examples if path.read_text() not in page] == []


def start_private(account):
    pipe = subprocess.PIPE
    process = account.spawn("serve", "--private", stdin=pipe, stdout=pipe, text=True)
    return process, Path(process.stdout.readline().strip())


def curl(path, *arguments):
    return json.loads(execute("curl", "-sS", "--unix-socket", path, *arguments, cwd="/"))


def test_private_servers_are_apart_and_leave_no_sandboxes(account):
    def holding(name):
        return json.dumps({"files": files({name: "x"})})

    def stored(name):
        return any(name in names for _, _, names in os.walk(account.data_dir))

    route = "http://localhost/v1/sandboxes"
    first, first_path = start_private(account)
    second, second_path = start_private(account)
    with first, second:
        own = curl(first_path, "--json", holding("own-canary"), route)["id"]
        assert curl(second_path, route)["sandboxes"] == []
        curl(second_path, "--json", holding("lost-canary"), route)
        assert stored("own-canary") and stored("lost-canary")
        curl(first_path, "--json", '{"name": "mine"}', f"{route}/{own}/snapshots")
        empty = curl(first_path, "--json", "{}", route)["id"]
        curl(first_path, "--json", '{"name": "agent-toy"}', f"{route}/{empty}/snapshots")
        second.kill()
    assert first.returncode == 0 and not stored("own-canary")
    with start_private(account)[0], start_private(account)[0]:
        assert curl(second_path, route)["sandboxes"] == []
        snapshots = curl(first_path, "http://localhost/v1/snapshots")["snapshots"]
        assert [snapshot["name"] for snapshot in snapshots] == ["agent-toy"]
        wait_until(lambda: not stored("lost-canary"), "the leftovers are deleted")


def test_private_server_needs_a_pipe(account):
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with account.spawn("serve", "--private", text=True, **streams) as process:
        assert "must be a pipe" in process.stderr.read()
    assert process.returncode == 2
