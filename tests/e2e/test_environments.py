"""The life of an environment: through the API, the CLI and the configuration file."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE_S, b64, guest_python, read_events, wait_until
from host import sandbox_processes
from indexes import Index

STREAM = {"Accept": "text/event-stream"}
VERSION = "import one; print(one.VERSION)"


@pytest.fixture
def index():
    with Index() as started:
        started.wheel("one", "1.0")
        started.wheel("one", "2.0")
        started.wheel("two", "1.0")
        started.npm("one")
        yield started


@pytest.fixture
def serve(start_server, index):
    def start(*flags, **options):
        return start_server(*flags, env=index.variables, **{"warm": False, **options})

    return start


def succeed(response):
    assert response.status in (200, 201), response.body
    return response.json


def create(server, name, **fields):
    return succeed(server.post("/v1/environments", {"name": name, **fields}))


def add(server, name="default", **fields):
    return succeed(server.post(f"/v1/environments/{name}/add", fields))


def names(server):
    return [each["name"] for each in succeed(server.get("/v1/environments"))["environments"]]


def shelf(account, name):
    return sorted(path.name for path in (account.data_dir / "store" / name).iterdir())


def wait_until_tidy(account, packages):
    wait_until(
        lambda: (shelf(account, "drafts"), shelf(account, "packages")) == ([], packages),
        "the job's folders are gone",
    )


def env(account, index, *arguments):
    done = account.hutch("env", *arguments, env=index.variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_from_creation_to_deletion(each_account, serve):
    server = serve(account=each_account)
    made = create(server, "web", pip=["one<2"], npm=["one"])
    assert made["pip"] == {"requested": ["one<2"], "installed": {"one": "1.0"}}
    assert made["npm"] == {"requested": ["one"], "installed": {"one": "1.0.0"}}
    assert server.post("/v1/environments", {"name": "web"}).status == 409
    assert server.run(VERSION)["error"]["type"] == "ModuleNotFoundError"
    advice = server.run("import two", environment="web")["error"]["message"]
    assert advice.endswith("hutch env add web two")

    server.stop()
    server = serve(account=each_account)
    assert names(server) == ["default", "web"]
    assert succeed(server.get("/v1/environments/web")) == made
    assert server.output(VERSION, environment="web") == "1.0\n"
    code = "console.log(require('one').version)"
    assert server.output(code, "javascript", environment="web") == "1.0.0\n"

    assert server.request("DELETE", "/v1/environments/web").status == 200
    assert names(server) == ["default"]
    assert server.get("/v1/environments/web").status == 404
    gone = server.post("/v1/run", {"language": "python", "code": "", "environment": "web"})
    assert 400 <= gone.status < 500 and "hutch env create" in gone.json["error"]["message"]
    succeed(server.post("/v1/prune", {}))
    wait_until_tidy(each_account, [])


@pytest.mark.parametrize("with_server", [False, True])
def test_the_commands(account, index, serve, with_server):
    if with_server:
        serve()
    env(account, index, "create", "web", "one==1.0", "two")
    assert "web" in env(account, index, "list")
    shown = env(account, index, "show", "web")
    assert "one" in shown and "1.0" in shown
    removed = json.loads(env(account, index, "remove", "web", "two", "--json"))
    assert removed["pip"] == {"requested": ["one==1.0"], "installed": {"one": "1.0"}}
    assert account.hutch("run", "-", "--environment", "web", stdin=VERSION).stdout == "1.0\n"
    env(account, index, "delete", "web")
    assert "web" not in env(account, index, "list")
    for verb in ["show"], ["delete"], ["add", "two"]:
        done = account.hutch("env", verb[0], "web", *verb[1:], env=index.variables)
        assert done.returncode == 2 and 'no environment "web"' in done.stderr


def test_the_next_run_has_the_change_and_one_in_flight_does_not(each_account, index, serve):
    server = serve(account=each_account)
    add(server, pip=["one==1.0"])
    old = shelf(each_account, "packages")
    waiting = """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print(os.readlink("/proc/self/ns/pid"), os.getpid())
        signal.sigwait([signal.SIGUSR1])
        import one
        print(one.VERSION)
    """
    with server.stream(waiting) as events:
        printed = ""
        while not printed.endswith("\n"):
            printed += next(events)[1]["text"]
        namespace, pid = printed.split()
        env(each_account, index, "add", "default", "one==2.0")
        assert server.output(VERSION) == "2.0\n"
        succeed(server.post("/v1/prune", {}))
        for process in sandbox_processes(server, namespace):
            if process.inner_pids[-1] == int(pid):
                os.kill(process.pid, signal.SIGUSR1)
        assert "".join(data["text"] for name, data in events if name == "stdout") == "1.0\n"
    wait_until(
        lambda: server.post("/v1/prune", {}) and old[0] not in shelf(each_account, "packages"),
        "the old packages are deleted",
    )


def test_progress_streams_while_the_job_runs(index, serve):
    server = serve()
    gate = index.hold("/files/two-1.0-py3-none-any.whl")
    with server.open("POST", "/v1/environments/default/add", {"pip": ["two"]}, STREAM) as response:
        events = read_events(response)
        assert any("Collecting two" in data["text"] for _, data in events)
        gate.opened.set()
        name, data = list(events)[-1]
    assert (name, data["pip"]["installed"]) == ("result", {"two": "1.0"})
    with server.open(
        "POST", "/v1/environments/default/add", {"pip": ["one", "zzz"]}, STREAM
    ) as response:
        name, data = list(read_events(response))[-1]
    assert name == "error" and "no package that matches zzz" in str(data)


@pytest.mark.slow
def test_a_failure_leaves_everything_as_it_was(each_account, index, serve):
    server = serve(account=each_account)
    before = add(server, pip=["one==1.0"])
    packages = shelf(each_account, "packages")
    index.npm("bad", scripts={"postinstall": "mkdir -p a/b && chmod 0 a; exit 1"})
    # pip's half succeeds, and must be undone too.
    failed = server.post("/v1/environments/default/add", {"pip": ["one==2.0"], "npm": ["bad"]})
    assert failed.status == 422
    assert "the install script of bad failed" in failed.json["error"]["message"]
    assert server.post("/v1/environments", {"name": "new", "pip": ["nowhere"]}).status == 422
    assert names(server) == ["default"]
    assert server.get("/v1/environments/default").json == before
    assert server.output(VERSION) == "1.0\n"
    wait_until_tidy(each_account, packages)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["hang-up", "ctrl-c", "ctrl-c alone", "kill", "kill alone"])
def test_an_interruption_leaves_everything_as_it_was(account, index, serve, how):
    env(account, index, "add", "default", "one==1.0")
    packages = shelf(account, "packages")
    server = None if how.endswith("alone") else serve()
    gate = index.hold("/files/two-1.0-py3-none-any.whl")
    if how == "hang-up":
        with server.open("POST", "/v1/environments/default/add", {"pip": ["two"]}, STREAM):
            assert gate.reached.wait(PATIENCE_S)
    else:
        command = ["env", "add", "default", "one==2.0", "two"]
        with account.spawn(*command, env=index.variables, stderr=subprocess.PIPE) as client:
            assert gate.reached.wait(PATIENCE_S)
            if how == "kill":
                server.kill()
            else:
                client.send_signal(signal.SIGKILL if how == "kill alone" else signal.SIGINT)
            assert client.wait(PATIENCE_S) != 0
    gate.opened.set()
    if how.startswith("kill"):
        serve()
    wait_until_tidy(account, packages)
    assert json.loads(env(account, index, "show", "default", "--json"))["pip"]["installed"] == {
        "one": "1.0"
    }
    assert account.hutch("run", "-", stdin=VERSION).stdout == "1.0\n"


@pytest.mark.slow
def test_a_job_is_held_to_its_limits(account, index, serve):
    server = serve(install_disk_mb="20")
    index.npm("hog", scripts={"install": "while :; do head -c 5M /dev/zero >>f; sleep .05; done"})
    failed = server.post("/v1/environments/default/add", {"npm": ["hog"]})
    assert failed.status == 422 and "install.disk_mb" in failed.json["error"]["message"]
    wait_until_tidy(account, [])
    server.stop()

    server = serve(install_timeout_s="1")
    index.hold("/npm/one")
    failed = server.post("/v1/environments/default/add", {"npm": ["one"]})
    assert failed.status == 422 and "install.timeout_s" in failed.json["error"]["message"]


PROWL = """
import glob, os, sys
found = []
for path in {paths!r} + glob.glob("/.previous/lib/*/*/one/__init__.py"):
    for mode in "r", "a":
        try:
            with open(path, mode) as file:
                if mode == "a" and path.startswith("/.previous"):
                    found.append("wrote " + path)
                elif mode == "a":
                    file.write("tampered")
                elif "canary" in file.read():
                    found.append("read " + path)
        except OSError:
            pass
"""


@pytest.mark.slow
def test_a_hostile_package_reaches_nothing(each_account, index, serve):
    canary = each_account.write("canary", "canary")
    canary.chmod(0o666)
    server = serve(account=each_account)
    index.wheel("private", files={"private.py": "# canary"})
    create(server, "other", pip=["private"])
    (private,) = each_account.data_dir.glob("store/packages/*/content/lib/*/*/private.py")
    add(server, pip=["one==1.0"])

    inside = private.relative_to(each_account.data_dir / "store")
    paths = [
        canary,
        private,
        f"/.previous/../../../{inside}",
        f"/.packages/python/../../../{inside}",
    ]
    prowl = PROWL.format(paths=list(map(str, paths)))
    report = prowl + "open(sys.argv[1], 'w').write(repr(found))"
    build_script = f"import sys; sys.argv[1:] = ['/.packages/python/report']\n{report}"
    pth = f"import sys; exec({prowl + 'sys.found = found'!r})"
    index.sdist("evil", build_script=build_script, files={"evil.pth": pth})
    script = f"python3 prowl.py report; ln -s {canary} link; ln -s {each_account.home} home"
    index.npm("evil", files={"prowl.py": report}, scripts={"postinstall": script})
    add(server, pip=["evil"], npm=["evil"])

    code = """
        import os, sys, one
        evil = "/.packages/node/node_modules/evil"
        print(open("/.packages/python/report").read(), open(evil + "/report").read(), sys.found)
        print(one.VERSION, os.path.exists(evil + "/link"))
    """
    assert server.output(code) == "[] [] []\n1.0 False\n"
    assert server.request("DELETE", "/v1/environments/default").status == 200
    wait_until(
        lambda: server.post("/v1/prune", {}) and len(shelf(each_account, "packages")) == 1,
        "the packages are discarded",
    )
    wait_until_tidy(each_account, [inside.parts[1]])
    assert (canary.read_text(), canary.stat().st_mode & 0o777) == ("canary", 0o666)
    assert private.read_text() == "# canary"


@pytest.mark.slow
@pytest.mark.parametrize("with_server", [False, True])
def test_an_environment_names_its_interpreter(account, index, serve, with_server):
    """This venv has no pip, so the one from ensurepip does the work."""
    venv = account.home / "own venv"
    subprocess.run([guest_python(), "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "mine.py").write_text("")
    if with_server:
        serve()
    env(account, index, "create", "own", "one", "--python", venv / "bin/python")
    code = "import importlib.util as u, mine, one; print(one.VERSION, u.find_spec('pandas'))"
    done = account.hutch("run", "-", "--environment", "own", stdin=code)
    assert done.stdout == "2.0 None\n", done.stderr
    missing = account.hutch("env", "create", "none", "--python", venv / "bin/absent")
    assert missing.returncode != 0 and "absent" in missing.stderr


@pytest.mark.slow
def test_packages_are_installed_again_for_a_new_interpreter(account, index):
    venv = account.home / "venv"
    subprocess.run([guest_python(), "-m", "venv", "--system-site-packages", venv], check=True)
    env(account, index, "add", "default", "one==1.0")
    variables = index.variables | {"HUTCH_PYTHON": venv / "bin/python"}
    stale = account.hutch("run", "-", stdin=VERSION, env=variables)
    assert "`hutch env add default` installs them again" in stale.stderr
    again = account.hutch("env", "add", "default", env=variables)
    assert again.returncode == 0 and "Collecting one==1.0" in again.stderr
    assert account.hutch("run", "-", stdin=VERSION, env=variables).stdout == "1.0\n"


def test_ragflow_runs_in_the_environment_named_for_it(serve):
    server = serve(ragflow_environment="flows")
    body = {"code_b64": b64("import one\ndef main(): return one.VERSION")}
    assert 'no environment "flows"' in server.post("/run", body).json["stderr"]
    create(server, "flows", pip=["one"])
    assert server.post("/run", body).json["result"]["value"] == "2.0"


def test_preloads(index, serve):
    server = serve()
    index.wheel("broken", files={"broken.py": "raise RuntimeError('no licence')"})
    preload = {"python": ["one"], "javascript": ["one"]}
    made = create(server, "warm", pip=["one", "broken"], npm=["one"], preload=preload)
    assert made["preload"] == preload
    programs = {
        "python": "import sys; print('one' in sys.modules); import one",
        "javascript": "console.log(/one/.test(Object.keys(require.cache))); require('one')",
    }
    for language, code in programs.items():
        reply = server.run(code, language, environment="warm")
        assert (reply["stdout"].lower(), reply["usage"]["start"]) == ("true\n", "fork")

    failed = server.post("/v1/environments/warm/add", {"preload": {"python": ["broken"]}})
    assert failed.status == 422 and "no licence" in failed.json["error"]["message"]
    assert server.get("/v1/environments/warm").json == made
    lighter = succeed(server.post("/v1/environments/warm/remove", {"preload": {"python": ["one"]}}))
    assert lighter["preload"] == {"python": [], "javascript": ["one"]}


@pytest.mark.slow
def test_the_configuration_declares_environments(account, index, serve):
    def start(text):
        config = account.write("hutch.yaml", text)
        return serve("--config", config)

    account.write("requirements.txt", "one==1.0\n")
    declared = "environments:\n  web:\n    requirements: requirements.txt\n    npm: [one]\n"
    server = start(declared)
    assert server.output(VERSION, environment="web") == "1.0\n"
    add(server, "web", pip=["two"])
    server.stop()

    index.requests.clear()
    server = start(declared)
    assert server.output(VERSION, environment="web") == "1.0\n"
    assert index.requests == []
    server.stop()

    server = start("environments:\n  web:\n    pip: ['one==2.0']\n")
    assert server.output(VERSION, environment="web") == "2.0\n"
    shown = server.get("/v1/environments/web").json
    assert (shown["pip"]["requested"], shown["npm"]["requested"]) == (["one==2.0", "two"], [])


@pytest.mark.parametrize("with_server", [False, True])
@pytest.mark.slow
def test_two_changes_at_once_both_take_effect(account, index, serve, with_server):
    if with_server:
        serve()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: env(account, index, "add", "default", name), ["one", "two"]))
    shown = json.loads(env(account, index, "show", "default", "--json"))
    assert shown["pip"]["installed"] == {"one": "2.0", "two": "1.0"}


def test_runs_go_on_during_a_job(index, serve):
    server = serve(concurrency="1")
    gate = index.hold("/simple/one/")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(add, server, pip=["one"])
        try:
            assert gate.reached.wait(PATIENCE_S)
            assert server.output("print(1)") == "1\n"
            assert server.get("/v1/environments/default").json["pip"]["requested"] == []
        finally:
            gate.opened.set()
        assert job.result()["pip"]["requested"] == ["one"]


def test_a_bad_request_names_its_fault(index, serve):
    server = serve()
    for body, complaint in [
        *[({"name": name}, "name") for name in ["", "..", "a/b", "-a", "a b", "é", "a" * 300, 7]],
        ({"name": "a", "pip": "one"}, "pip"),
        ({"name": "a", "pip": ["--pre"]}, "looks like a flag"),
        ({"name": "a", "pip": ["one\0two"]}, "pip"),
        ({"name": "a", "npm": ["../one"]}, "local path"),
        ({"name": "a", "packages": ["one"]}, "packages"),
        ({"name": "a", "preload": {"python": ["os; print(1)"]}}, "preload"),
        ({"name": "a", "preload": {"ruby": ["json"]}}, "preload"),
    ]:
        response = server.post("/v1/environments", body)
        assert response.status == 400 and complaint in response.json["error"]["message"], body
    assert names(server) == ["default"] and index.requests == []
