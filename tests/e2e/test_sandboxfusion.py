"""SandboxFusion's protocol: through its real clients, under load, and with bad input."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import b64, wait_until
from host import Process
from sandboxes import ok
from scenarios import playing, scenarios_of

NO_KEY = {"Authorization": None}
TRIVIAL = {"language": "bash", "code": ":"}


@pytest.fixture(scope="module")
def play(server, tmp_path_factory):
    variables = {
        "SANDBOX_FUSION_ENDPOINT": f"http://hutch:{server.key}@127.0.0.1:{server.port}",
        "VERL_URL": f"{server.url}/run_code?key={server.key}",
    }
    home = tmp_path_factory.mktemp("fusion")
    with playing("sandboxfusion", "fusion_clients", home, variables) as function:
        yield function
    assert server.key not in server.log


@pytest.mark.parametrize("scenario", scenarios_of("fusion_clients"))
def test_clients(play, scenario):
    play(scenario)


def run(server, code, language="python", **fields):
    return ok(server.post("/run_code", {"language": language, "code": code, **fields}))


def at_once(server, count, code, **fields):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: run(server, code, **fields), range(count)))


def test_the_two_steps_have_their_own_output(server):
    code = "#warning careful\n#include <stdio.h>\nint main() { putchar(getchar()); return 0; }"
    reply = run(server, code, "c", stdin="x")
    compiled, ran = reply["compile_result"], reply["run_result"]
    assert (reply["status"], compiled["return_code"], compiled["stdout"]) == ("Success", 0, "")
    assert "careful" in compiled["stderr"] and compiled["execution_time"] > 0
    assert (ran["stdout"], ran["stderr"]) == ("x", "")


@pytest.mark.parametrize(
    ("language", "code", "fields", "text"),
    [
        ("python", "x = b'x' * (200 << 20); input()", {"memory_limit_MB": 32}, "memory_mb"),
        ("bash", "yes", {}, "output_kb"),
        ("bash", "kill -9 -1; kill -SEGV $$", {}, ""),
        ("python", "import no_such_module", {}, "ModuleNotFoundError"),
    ],
)
def test_a_program_cannot_blame_the_sandbox(server, language, code, fields, text):
    reply = run(server, code, language, **fields)
    assert (reply["status"], reply["run_result"]["status"]) == ("Failed", "Finished")
    assert reply["run_result"]["return_code"] != 0 and text in reply["run_result"]["stderr"]


def test_a_file_that_cannot_be_fetched_is_named(server):
    reply = run(server, "mkfifo pipe; echo >a; ln -s a link", "bash", fetch_files=["pipe", "link"])
    assert reply["files"] == {"link": b64("\n")} and "pipe was not fetched" in reply["message"]


@pytest.mark.parametrize(
    ("body", "place", "text"),
    [
        (b"[", [], "not valid JSON"),
        ({"language": "python"}, ["code"], "is missing"),
        (TRIVIAL | {"language": "lean"}, ["language"], "section languages"),
        (TRIVIAL | {"run_timeout": 0}, ["run_timeout"], "must be a number"),
        (TRIVIAL | {"compile_timeout": 9999}, ["compile_timeout"], "max_limits.timeout_s"),
        (TRIVIAL | {"files": {"a": "not base64!"}}, ["files"], "must be base64"),
        (TRIVIAL | {"files": {"../a": ""}}, ["files"], "../a"),
        (TRIVIAL | {"fetch_files": [1]}, ["fetch_files"], "array of strings"),
    ],
)
def test_a_bad_request(server, body, place, text):
    [detail] = ok(server.post("/run_code", body), 422)["detail"]
    assert detail["loc"] == ["body", *place] and text in detail["msg"]


def test_the_other_routes(server):
    assert ok(server.get("/v1/ping", NO_KEY)) == "pong"
    assert "context" in ok(server.post("/run_jupyter", {}), 501)["detail"]
    assert server.get(f"/v1/status?key={server.key}", NO_KEY).status == 401


def test_its_own_token_opens_nothing_else_and_is_not_logged(start_server):
    server = start_server(env={"HUTCH_SANDBOXFUSION_TOKEN": "to ken"}, warm=False)
    assert ok(server.post("/run_code?key=to%20ken", TRIVIAL, NO_KEY))["status"] == "Success"
    for query in "", "?key=", "?key=to%20kenn":
        assert "key=KEY" in ok(server.post(f"/run_code{query}", TRIVIAL, NO_KEY), 401)["detail"]
    assert server.get("/v1/status", {"Authorization": "Bearer to ken"}).status == 401
    with server.connect() as connection:
        connection.sendall(b"POST /run_code?key=to%20ken HTTP/1.1\r\nContent-Length: x\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"
    assert "ken" not in server.log.replace("token", "")


def test_an_operator_adds_languages(account, start_server):
    config = account.write(
        "hutch.yaml",
        """
        languages:
          upper: {file: a.txt, compile: tr a-z A-Z <a.txt >b.txt, run: cat b.txt -}
          absent: {file: a.txt, run: no-such-interpreter a.txt}
        """,
    )
    server = start_server(config=config, warm=False)
    assert run(server, "abc", "upper", stdin="def")["run_result"]["stdout"] == "ABCdef"
    assert server.run("abc", "upper")["stdout"] == "ABC"
    reply = run(server, "", "absent")
    assert reply["status"] == "SandboxError" and "no-such-interpreter" in reply["message"]


def test_the_native_api_and_the_cli_compile_too(server, account):
    reply = server.run("int main() { return x; }", "c")
    assert reply["error"]["type"] == "compile_error" and "undeclared" in reply["compile"]["stderr"]
    done = account.hutch("run", account.write("a.c", "int main() { return 5; }"))
    assert done.returncode == 5, done.stderr


@pytest.mark.slow
def test_the_clock_starts_at_execution(start_server):
    server = start_server(concurrency=1)
    replies = at_once(server, 8, "import time; time.sleep(0.25)", run_timeout=1.5)
    assert {reply["status"] for reply in replies} == {"Success"}


@pytest.mark.slow
def test_waiting_for_a_core_is_not_the_programs_time(start_server):
    server = start_server(wrapper=["taskset", "-c", min(os.sched_getaffinity(0))])
    code = "import time\nwhile time.process_time() < 0.15: pass"
    replies = at_once(server, 12, code, run_timeout=1.2, compile_timeout=100)
    assert {reply["status"] for reply in replies} == {"Success"}, replies


@pytest.mark.slow
def test_time_that_init_is_kept_from_a_core_does_not_count_either(server):
    code = "exec -a stalled-program sleep 600"
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(run, server, code, "bash", run_timeout=2, compile_timeout=100)
        [program] = wait_until(lambda: Process(server.pid).named("stalled-program"), "it runs")
        init = int(program.status["PPid"])
        os.kill(init, signal.SIGSTOP)
        os.kill(program.pid, signal.SIGTERM)
        time.sleep(2.2)
        os.kill(init, signal.SIGCONT)
        assert reply.result()["run_result"]["return_code"] == 128 + signal.SIGTERM


@pytest.mark.parametrize("setting", [{"queue_timeout_s": 0.1}, {"sandboxfusion_grace_s": 0.1}])
def test_load_is_shed_only_with_504(start_server, setting):
    server = start_server(concurrency=1, queue_size=1, warm=False, **setting)
    body = TRIVIAL | {"run_timeout": 0.1, "compile_timeout": 0.1}
    with server.events("sleep 600", "bash") as events, ThreadPoolExecutor(4) as pool:
        next(events)
        statuses = pool.map(lambda _: server.post("/run_code", body).status, range(4))
        assert list(statuses) == [504] * 4
