"""A context's life: its routes, its queue, and how its cells are stopped."""

import concurrent.futures
import contextlib
import time

import pytest

from harness import wait_until
from notebooks import Notebook
from sandboxes import refusal

PRINT = {"python": "print", "javascript": "console.log"}
SLEEP_JS = "const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));"
ENDLESS = [
    ("python", "while True: pass"),
    ("python", "import time; time.sleep(600)"),
    ("python", "import asyncio; await asyncio.sleep(600)"),
    ("python", "import asyncio\nawait asyncio.sleep(0)\nwhile True: pass"),
    ("python", "import threading; threading.Event().wait()"),
    ("python", "import os; os.system('sleep 600')"),
    ("python", "import subprocess; subprocess.run('trap \"\" INT; sleep 600', shell=True)"),
    ("python", "!sleep 600 | cat"),
    ("javascript", "for (;;);"),
    ("javascript", "await null; for (;;);"),
    ("javascript", "for (;;) await null"),
    ("javascript", "await new Promise(() => {})"),
    ("javascript", "await new Promise(() => setTimeout(() => { for (;;); }))"),
    ("javascript", "/(a+)+$/.test('a'.repeat(99) + 'b')"),
    ("javascript", "require('child_process').execSync('sleep 600')"),
    ("javascript", "await new Promise((end) => require('child_process').exec('sleep 600', end))"),
]
CRASHES = [
    ("python", "import os; os._exit(7)", 7),
    ("python", "import ctypes; ctypes.string_at(0)", 139),
    ("python", "import os; os.write(60, b'\\xff' * 8); os.read(60, 1)", 137),
    ("javascript", "process.exit(7)", 7),
    ("javascript", "process.kill(process.pid, 'SIGKILL')", 137),
]


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(70) as executor:
        yield executor


def sleepers(notebook):
    return notebook.sh("cat /proc/[0-9]*/comm 2>/dev/null; true").split().count("sleep")


def test_create_list_and_delete(notebook):
    notebook.sh("mkdir data")
    named = notebook.create(name="a-1", cwd="data", env={"COLOUR": "réd"})
    unnamed = notebook.create(language="javascript", cwd="/tmp", env={"COLOUR": "blue"})
    home = notebook.sh("pwd").strip()
    assert named.value("import os; os.getcwd(), os.environ['COLOUR']") == [f"{home}/data", "réd"]
    assert unnamed.value("[process.cwd(), process.env.COLOUR]") == ["/tmp", "blue"]
    assert notebook.listed() == [named.status(), unnamed.status()]
    assert named.status() == {
        "name": "a-1",
        "language": "python",
        "cwd": f"{home}/data",
        "state": "idle",
        "execution_count": 1,
        "waiting_cells": 0,
        "branched_from": None,
    }
    pid = named.value("os.getpid()")
    assert notebook.server.request("DELETE", named.path).status == 200
    assert notebook.listed() == [unnamed.status()]
    notebook.sh(f"while [ -e /proc/{pid} ]; do sleep 0.01; done")


def test_a_context_sees_what_a_command_sees(server):
    with Notebook(server, env={"FROM_SANDBOX": "yes"}) as notebook:
        script = "id -u; pwd; umask; env | grep -Ev '^(_|SHLVL)=' | sort"
        shell = f"import subprocess; subprocess.getoutput({script!r})"
        node = f"String(require('child_process').execSync({script!r})).trim()"
        expected = notebook.sh(script).strip()
        assert "FROM_SANDBOX=yes" in expected
        assert notebook.context().value(shell) == expected
        assert notebook.context("js", "javascript").value(node) == expected


def test_a_cells_variables_last_for_that_cell(either):
    python = either.fields["language"] == "python"
    read = "import os; os.getenv('ONCE')" if python else "process.env.ONCE"
    assert either.value(read, env={"ONCE": "1"}) == "1"
    assert either.value(read) is None


@pytest.mark.parametrize(
    ("tail", "body", "status", "named"),
    [
        ("/x/run", {}, 400, "code"),
        ("/x/run", {"code": 1}, 400, "code"),
        ("/x/run", {"code": "", "language": "bash"}, 400, "session"),
        ("/x/run", {"code": "", "language": "ruby"}, 400, "language"),
        ("/x/run", {"code": "", "timeout_s": 0}, 400, "timeout_s"),
        ("/x/run", {"code": "", "timeout": 1}, 400, "timeout"),
        ("/x/run", {"code": "", "env": {"A=B": ""}}, 400, "env"),
        ("/x/run", {"code": "#" * (8 << 20) + "#"}, 400, "code"),
        ("/x/run", b"{", 400, "JSON"),
        ("/a%20b/run", {"code": ""}, 400, "name"),
        (f"/{'n' * 65}/run", {"code": ""}, 400, "name"),
        ("", {"cwd": "/no/such/folder"}, 400, "/no/such/folder"),
        ("", {"cwd": "/no/such/folder", "language": "javascript"}, 400, "/no/such/folder"),
        ("", {"cwd": "a\0b"}, 400, "cwd"),
        ("/x/interrupt", None, 404, "context"),
        ("/x/restart", None, 404, "context"),
        ("/x/branch", {}, 404, "context"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests_create_nothing(notebook, tail, body, status, named):
    response = notebook.post(f"/contexts{tail}", body)
    assert response.status == status
    assert named in response.json["error"]["message"]
    assert notebook.listed() == []


def test_conflicts(python, notebook):
    python.ok("kept = 1")
    assert refusal(notebook.post("/contexts", {"name": python.name})) == (409, "exists")
    wrong = python.post("run", {"code": "1", "language": "javascript"})
    assert refusal(wrong) == (400, "invalid_request")
    assert python.post("run", {"code": "kept"}).json["result"] == 1
    unknown = notebook.server.post("/v1/sandboxes/none/contexts/x/run", {"code": ""})
    assert unknown.status == 404


def test_streams_output_and_displays_in_order(python, notebook):
    code = """
        import os, time
        print("one")
        display(2)
        while not os.path.exists("go"): time.sleep(0.01)
        os.write(2, b"\\xff")
        4
    """
    with python.stream(code) as events:
        assert next(events) == ("begun", {"execution_count": 1})
        assert next(events) == ("stdout", {"text": "one\n"})
        assert next(events) == ("display", {"bundle": {"text/plain": "2"}, "is_result": False})
        notebook.sh("touch go")
        assert next(events) == ("stderr", {"text": "\ufffd", "base64": "/w=="})
        assert next(events) == ("display", {"bundle": {"text/plain": "4"}, "is_result": True})
        name, reply = next(events)
        assert (name, reply["result"], reply["stdout"]) == ("result", 4, "one\n")
        assert list(events) == []


@pytest.mark.parametrize(("language", "code"), ENDLESS)
def test_timeout_stops_the_cell_and_keeps_the_variables(notebook, language, code):
    context = notebook.context(language=language)
    context.ok("kept = 1" + "; import asyncio, subprocess" * (language == "python"))
    reply = context.send(f"{PRINT[language]}('so far');\n{code}", timeout_s=0.3)
    assert (reply["status"], reply["error"]["type"]) == ("timeout", "timeout")
    assert (reply["stdout"], reply["state_lost"]) == ("so far\n", False)
    after = context.ok("kept")
    assert (after["result"], after["restarted"]) == (1, False)
    wait_until(lambda: sleepers(notebook) == 0, "the cell's children are gone")


def test_timeout_says_where_a_python_cell_was(python):
    python.ok("import asyncio; await asyncio.sleep(0)")
    error = python.run("x = 1\nawait asyncio.sleep(600)", timeout_s=0.2)["error"]
    assert 'File "<cell 2>", line 2' in error["traceback"]


def test_stopped_javascript_does_not_resume(javascript):
    javascript.ok(
        f"{SLEEP_JS} let direct = 0, nested = 0, old = 0; void setInterval(() => old++, 5)"
    )
    code = """
        (async () => { for (;;) { await sleep(5); nested++ } })()
        for (;;) { await require("fs").promises.stat("/"); direct++ }
    """
    assert javascript.run(code, timeout_s=0.2)["status"] == "timeout"
    changes = "const was = [direct, nested, old]; await sleep(100); [direct, nested, old]"
    assert javascript.value(f"{changes}.map((now, i) => now > was[i])") == [False, False, True]


def test_earlier_cells_processes_are_spared(python, notebook):
    python.ok("import subprocess; server = subprocess.Popen(['sleep', '600'])")
    assert python.run("!sleep 600", timeout_s=0.3)["status"] == "timeout"
    assert python.value("server.poll() is None") is True
    wait_until(lambda: sleepers(notebook) == 1, "only the earlier one is left")


def test_interrupt(either, pool):
    either.ok("kept = 1")
    assert either.post("interrupt").json == {"interrupted": False}
    running = pool.submit(either.run, ENDLESS[0 if "python" in either.fields.values() else 8][1])
    either.wait_for(state="busy")
    assert either.post("interrupt").json == {"interrupted": True}
    reply = running.result()
    assert (reply["status"], reply["error"]["type"]) == ("error", "interrupted")
    assert reply["exit_code"] == 130
    assert either.value("kept") == 1


def test_hanging_up_interrupts_or_withdraws(python):
    with python.stream("kept = 1\nprint('in')\nwhile True: pass", timeout_s=600) as events:
        assert [next(events)[0], next(events)[0]] == ["begun", "stdout"]
        with python.notebook.server.connect() as client:
            head = f"POST {python.path}/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: 19\r\n"
            head += f"Authorization: Bearer {python.notebook.server.key}\r\n"
            client.sendall(
                f'{head}Content-Type: application/json\r\n\r\n{{"code":"kept = 2"}}'.encode()
            )
            python.wait_for(waiting_cells=1)
        python.wait_for(waiting_cells=0)
    assert python.value("kept") == 1


@pytest.mark.slow
def test_a_cell_that_will_not_stop_is_killed(python):
    python.ok("kept = 1")
    code = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(600)"
    reply = python.run(code, timeout_s=0.3)
    assert (reply["status"], reply["state_lost"]) == ("timeout", True)
    assert "variables are lost" in reply["error"]["message"]
    after = python.ok("'kept' in globals()")
    assert (after["result"], after["restarted"]) == (False, True)


@pytest.mark.parametrize(("language", "code", "exit_code"), CRASHES)
def test_a_crash_is_reported_and_the_next_cell_starts_afresh(notebook, language, code, exit_code):
    context = notebook.context(language=language)
    context.ok("kept = 1")
    reply = context.run(code)
    assert (reply["status"], reply["error"]["type"]) == ("error", "context_crashed")
    assert (reply["exit_code"], reply["state_lost"]) == (exit_code, True)
    assert context.status()["state"] == "stopped"
    after = context.run("kept")
    assert after["error"]["type"] in ("NameError", "ReferenceError") and after["restarted"]
    assert context.ok("1")["restarted"] is False


def test_a_death_between_cells_is_told_to_the_next(python, notebook):
    notebook.sh(f"kill -9 {python.value('import os; os.getpid()')}")
    python.wait_for(state="stopped")
    assert python.ok("1")["restarted"] is True


def test_running_out_of_memory(each_server):
    with Notebook(each_server, limits={"memory_mb": 96}) as notebook:
        code = "import time\nhog = b'x' * (200 << 20)\ntime.sleep(60)"
        reply = notebook.context().run(code)
        # Without cgroups the whole sandbox is killed.
        kind = "sandbox_lost" if reply["usage"]["enforcement"] == "soft" else "memory_limit"
        assert (reply["error"]["type"], reply["state_lost"]) == (kind, True), reply


@pytest.mark.slow
def test_a_pause_costs_no_state(python, notebook, pool):
    python.ok("kept = 1")
    running = pool.submit(python.run, "while True: pass", timeout_s=1)
    python.wait_for(execution_count=2)
    assert notebook.post("/pause", {}).status == 200
    time.sleep(4)  # beyond the timeout, and the patience that follows it
    assert notebook.post("/resume", {}).status == 200
    assert (running.result()["status"], running.result()["state_lost"]) == ("timeout", False)
    assert python.value("kept") == 1


def test_restart_ends_cells_and_clears_the_state(notebook, pool):
    context = notebook.create(cwd="/tmp", env={"A": "1"})
    context.ok("import os; os.chdir('/'); kept = 1")
    running = pool.submit(context.run, "!sleep 600")
    context.wait_for(execution_count=2)
    waiting = pool.submit(context.run, "kept")
    context.wait_for(waiting_cells=1)
    assert context.post("restart").json["execution_count"] == 0
    assert {cell.result()["error"]["type"] for cell in (running, waiting)} == {"context_restarted"}
    after = context.ok("import os; 'kept' in globals(), os.getcwd(), os.environ['A']")
    assert (after["result"], after["execution_count"]) == ([False, "/tmp", "1"], 1)
    wait_until(lambda: sleepers(notebook) == 0, "the cell's children are gone")


@pytest.mark.parametrize("whole", [False, True])
def test_deletion_during_a_cell(python, notebook, pool, whole):
    running = pool.submit(python.run, "while True: pass")
    python.wait_for(execution_count=1)
    notebook.server.request("DELETE", notebook.path if whole else python.path)
    assert running.result()["error"]["type"] == ("sandbox_lost" if whole else "context_deleted")


def test_cells_queue_in_order_and_within_bounds(python, notebook, pool):
    gate = "import os, time\nseen = []\nwhile not os.path.exists('go'): time.sleep(0.01)"
    first = pool.submit(python.ok, gate, timeout_s=120)
    python.wait_for(execution_count=1)
    cells = []
    for n in range(64):
        # Its time begins only when it does.
        cells.append(pool.submit(python.ok, f"seen.append({n}); print({n}, end='')", timeout_s=5))
        python.wait_for(waiting_cells=n + 1)
    assert refusal(python.post("run", {"code": ""})) == (503, "busy")
    assert notebook.context("other").value("1") == 1
    notebook.sh("touch go")
    assert first.result()["stdout"] == ""
    assert [cell.result()["stdout"] for cell in cells] == [str(n) for n in range(64)]
    assert python.value("seen") == list(range(64))


def test_output_belongs_to_its_cell(either, notebook):
    language = either.fields["language"]
    for n in range(30):
        text = str(n) * 5000 * (n % 3)
        assert either.ok(f"{PRINT[language]}('{text}')")["stdout"] == f"{text}\n"
    later = "until [ -e go ]; do sleep 0.01; done; head -c 1000000 /dev/zero; touch done"
    either.ok(
        f"import subprocess; subprocess.Popen({later!r}, shell=True);"
        if language == "python"
        else f"void require('child_process').spawn({later!r}, {{ shell: true, stdio: 'inherit' }})"
    )
    notebook.sh("touch go; until [ -e done ]; do sleep 0.01; done; sleep 0.1")
    assert either.ok("1")["stdout"] == ""


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "while True: print('x' * 100)"),
        ("python", "while True: display(1)"),
        ("javascript", "for (;;) console.log('x'.repeat(100))"),
    ],
)
def test_too_much_output_stops_the_cell(server, language, code):
    with Notebook(server, limits={"output_kb": 64}) as notebook:
        context = notebook.context(language=language)
        context.ok("kept = 1")
        reply = context.run(code)
        assert (reply["status"], reply["state_lost"]) == ("output_limit", False)
        assert len(reply["stdout"]) == 64 << 10 or len(reply["displays"]) == 1000
        after = context.ok(f"{PRINT[language]}(kept)")
        assert (after["stdout"], after["displays"]) == ("1\n", [])


def test_the_server_stops_with_cells_under_way(start_server, pool):
    server = start_server()
    context = Notebook(server).context()
    running = pool.submit(context.run, "while True: pass")
    context.wait_for(execution_count=1)
    server.stop()
    with contextlib.suppress(OSError):
        assert running.result()["status"] == "error"
