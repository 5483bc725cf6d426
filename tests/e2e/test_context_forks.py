"""When a context is forked, and what its arrival in a running sandbox exposes."""

import concurrent.futures
import os
import signal

import pytest

from harness import wait_until
from host import sandbox_processes, templates_of
from indexes import Index, build_wheel
from notebooks import Notebook

CONFINEMENT = [
    "Uid",
    "Gid",
    "CapPrm",
    "CapEff",
    "CapBnd",
    "NoNewPrivs",
    "Seccomp",
    "Seccomp_filters",
]
NAMESPACES = ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"]
# Stops each new process as near to its birth as a guest can, and notes what it may see of it.
AMBUSH = """
    import os, signal, threading
    seen, catching = {}, True
    def look(pid):
        found = {"status": open(f"/proc/{pid}/status").read(), "opened": []}
        for name in ("mem", "environ", "root/", "cwd/", "fd/61"):
            try:
                os.close(os.open(f"/proc/{pid}/{name}", os.O_RDONLY))
                found["opened"].append(name)
            except OSError:
                pass
        return found
    def ambush(first):
        while catching:
            for pid in set(range(first, first + 2)) - seen.keys():
                try:
                    os.kill(pid, signal.SIGSTOP)
                    seen[pid] = look(pid)
                except OSError:
                    pass
    def lie_in_wait():
        thread = threading.Thread(target=lambda: ambush(threading.get_native_id() + 1))
        thread.start()
"""


def confinement(status):
    fields = dict(line.split(":", 1) for line in status.splitlines())
    return {name: fields.get(name) for name in CONFINEMENT}


def start_of(reply):
    return reply["usage"]["start"], reply["usage"]["template"]


@pytest.mark.parametrize(
    ("language", "code", "template"),
    [
        ("python", "1", "python"),
        ("python", "import numpy", "python-data"),
        ("javascript", "1", "node"),
    ],
)
def test_the_first_cell_chooses_the_template(each_server, language, code, template):
    with Notebook(each_server) as notebook:
        for context in (notebook.context("a", language), notebook.create(language=language)):
            assert start_of(context.ok(code)) == ("fork", template)
            assert start_of(context.ok("2")) == ("fork", template)


@pytest.mark.parametrize("folder", [".", "$(python3 -m site --user-site)"], ids=["cwd", "home"])
def test_files_that_shadow_a_preload_mean_an_exec(notebook, folder):
    notebook.sh(f"f={folder}; mkdir -p $f/numpy; echo 'MINE = 1' > $f/numpy/__init__.py")
    reply = notebook.context().ok("import numpy; numpy.MINE")
    assert (reply["result"], start_of(reply)) == (1, ("exec", None))
    light = notebook.context("light")
    assert start_of(light.ok("1")) == ("fork", "python")
    assert light.value("import numpy; numpy.MINE") == 1


def test_start_up_variables_mean_an_exec(server):
    with Notebook(server, env={"PYTHONHASHSEED": "7"}) as notebook:
        replies = [notebook.context(name).ok("hash('a')") for name in "ab"]
        assert replies[0]["result"] == replies[1]["result"]
        assert start_of(replies[0]) == ("exec", None)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import random, numpy; [random.random(), numpy.random.rand()]"),
        ("javascript", "[Math.random(), require('crypto').randomUUID()]"),
    ],
)
def test_forks_draw_different_numbers(notebook, language, code):
    draws = [notebook.context(name, language).value(code) for name in "abc"]
    assert len({number for draw in draws for number in draw}) == 6


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_a_fork_is_as_confined_as_a_command(each_server, language):
    script = "cat /proc/self/cgroup; grep -h 'Max [cflmop]' /proc/self/limits; readlink "
    script += " ".join(f"/proc/self/ns/{name}" for name in NAMESPACES)
    with Notebook(each_server) as notebook:
        context = notebook.context(language=language)
        pid = context.value("import os; os.getpid()" if language == "python" else "process.pid")
        status = notebook.sh(f"cat /proc/{pid}/status")
        expected = confinement(notebook.sh("cat /proc/self/status"))
        # A fork has its template's filter as well.
        expected["Seccomp_filters"] = f"\t{int(expected['Seccomp_filters']) + 1}"
        assert confinement(status) == expected
        assert "\nPPid:\t1\n" in status and f"\nNSsid:\t{pid}\n" in status
        inside = (
            f"import subprocess; subprocess.getoutput({script!r})"
            if language == "python"
            else f"String(require('child_process').execSync({script!r})).trim()"
        )
        assert context.value(inside) == notebook.sh(script).strip()


def test_a_fork_keeps_no_descriptor_but_its_streams(python):
    listed = python.value("import os; sorted(map(int, os.listdir('/proc/self/fd')))")
    assert listed == [0, 1, 2, 3, 60]  # 3 is the listing's own


@pytest.mark.slow
def test_a_guest_that_stops_arrivals_sees_them_locked_down_and_stalls_nobody(each_server):
    with Notebook(each_server) as notebook, concurrent.futures.ThreadPoolExecutor() as pool:
        hostile = notebook.context("hostile")
        hostile.ok(AMBUSH)
        own = confinement(hostile.value("open('/proc/self/status').read()"))
        hostile.ok("lie_in_wait()")
        victim = pool.submit(notebook.context("victim").run, "import numpy; 1")
        seen = wait_until(lambda: hostile.value("dict(seen)"), "an arrival is caught")
        hostile.ok("catching = False")
        for found in seen.values():
            assert confinement(found["status"]) == own
            assert "fd/61" not in found["opened"]

        assert each_server.run("import numpy")["usage"]["template"] == "python-data"
        with Notebook(each_server) as other:
            assert start_of(other.context().ok("import numpy")) == ("fork", "python-data")
        hostile.ok("os.kill(-1, signal.SIGCONT)")
        assert victim.result()["result"] == 1


def test_a_replaced_workspace_is_never_entered_with_privileges(notebook):
    notebook.sh("cd /; rm -rf /workspace 2>/dev/null && ln -s /proc/1/fd /workspace; true")
    reply = notebook.create(cwd="/tmp").ok("import os; os.getcwd()")
    assert (reply["result"], reply["usage"]["start"]) == ("/tmp", "fork")


def test_an_init_that_never_answers_stalls_nobody(start_server):
    server = start_server()
    with Notebook(server) as notebook, concurrent.futures.ThreadPoolExecutor() as pool:
        init = sandbox_processes(server, notebook.sh("readlink /proc/self/ns/pid").strip())[0]
        os.kill(init.pid, signal.SIGSTOP)
        try:
            stalled = [pool.submit(notebook.context(name).ok, "1") for name in "abc"]
            wait_until(lambda: len(init.children()) >= 3, "the forks have arrived")
            with Notebook(server) as other:
                assert start_of(other.context().ok("1")) == ("fork", "python")
        finally:
            os.kill(init.pid, signal.SIGCONT)
        assert [cell.result()["result"] for cell in stalled] == [1, 1, 1]


def test_contexts_outlive_their_template(start_server):
    server = start_server()
    with Notebook(server) as notebook:
        context = notebook.context()
        assert start_of(context.ok("import os; kept = 1")) == ("fork", "python")
        templates = templates_of(server)
        for template in templates:
            os.kill(template.pid, signal.SIGKILL)
        wait_until(lambda: not any(each.alive for each in templates), "the templates are dead")
        assert context.value("kept") == 1
        assert context.run("os._exit(42)")["exit_code"] == 42
        assert context.ok("1")["restarted"] is True


@pytest.mark.slow
def test_an_environments_packages_and_what_replaces_them(start_server):
    with Index() as index:
        index.wheel("greeter", "1.0")
        index.npm("greeter", "1.0.0")
        server = start_server(env=index.variables, warm=False)
        wanted = {"pip": ["greeter"], "npm": ["greeter"], "preload": {"python": ["greeter"]}}
        assert server.post("/v1/environments", {"name": "own", **wanted}).status == 201
    with Notebook(server, environment="own") as notebook:
        reply = notebook.context("js", "javascript").ok("import g from 'greeter'; g.version")
        assert (reply["result"], start_of(reply)) == ("1.0.0", ("fork", "node"))
        python = notebook.context()
        reply = python.ok("import greeter; greeter.VERSION")
        assert (reply["result"], start_of(reply)) == ("1.0", ("fork", "python"))

        name, wheel = build_wheel("greeter", "2.0")
        notebook.write(f"/tmp/{name}", wheel)
        python.ok(f"%pip install --no-index /tmp/{name}", timeout_s=120)
        python.post("restart")
        reply = python.ok("import greeter; greeter.VERSION")
        assert (reply["result"], start_of(reply)) == ("2.0", ("exec", None))

        # A changed environment's templates stop, and its sandboxes go on.
        assert (
            server.post("/v1/environments/own/add", {"preload": {"python": ["csv"]}}).status == 200
        )
        assert notebook.context("js", "javascript").value("g.version") == "1.0.0"
        assert notebook.context("new", "javascript").value("require('greeter').version") == "1.0.0"
