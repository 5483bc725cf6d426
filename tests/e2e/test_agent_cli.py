"""`hutch agent`, with toy agents."""

import json
import os
import pty
import signal
import subprocess

import pytest

from agents import AWKWARD_TEXT, BUGGY, CHECK, FIX, MUTE_TOY, TOY, Run, git, make_project
from conftest import serving
from harness import PATIENCE_S, wait_until
from models import MODEL_KEY
from sandboxes import ok


@pytest.fixture(scope="module")
def server(model):
    env = model.env | {"HUTCH_INSTALL_NETWORK": "off"}
    with serving(env=env, warm=False, pool_size=1) as started:
        started.account.write("toy.yaml", TOY)
        yield started


@pytest.fixture
def agent(server):
    return lambda *words, **options: server.account.hutch("agent", *words, **options)


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


def write_tasks(folder, *tasks):
    path = folder / "tasks.jsonl"
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


def results_of(stdout):
    runs = [json.loads(line) for line in stdout.splitlines()]
    return {(run["task_id"], run["sample"]): run for run in runs}


def running(server):
    runs = ok(server.get("/v1/agent-runs?state=running"))["runs"]
    return [Run(server, run["id"]) for run in runs if run["step"] == "run"]


def has_no_server(account):
    """A server holds a lock on its data folder."""
    return subprocess.run(["flock", "--nonblock", account.data_dir, "true"]).returncode == 0


def spawn(account, *words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return account.spawn("agent", *words, **pipes | options)


def test_patch_goes_to_stdout_and_the_folder_changes_only_if_asked(agent, project):
    words = ["run", "toy.yaml", "--project", project, "--task", f"echo working; {FIX}"]
    done = agent(*words)
    assert done.returncode == 0 and "working\n" in done.stderr, done.stderr
    assert done.stdout.startswith("diff --git a/calc.py") and not git(project, "status", "-s")
    assert agent("show", done.stderr.split()[3]).stdout == done.stdout

    failed = agent(*words, "--apply", "--score", "false")
    assert failed.returncode == 1 and "not applied" in failed.stderr
    assert not git(project, "status", "-s")
    assert agent(*words, "--apply", "--score", CHECK).returncode == 0
    assert "a + b" in (project / "calc.py").read_text()


def test_apply_stays_within_a_project_that_is_part_of_a_repository(agent, project):
    (project / "part").mkdir()
    (project / "part/calc.py").write_text(BUGGY["calc.py"])
    done = agent("run", "toy.yaml", "--project", project / "part", "--task", FIX, "--apply")
    assert done.returncode == 0, done.stderr
    assert "a + b" in (project / "part/calc.py").read_text()
    assert (project / "calc.py").read_text() == BUGGY["calc.py"]


def apply_forged(agent, project, *paths):
    """Has the agent pass off a patch that makes these files."""
    forged = ""
    for path in paths:
        forged += f"diff --git a/{path} b/{path}\nnew file mode 100755\n"
        forged += f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"
    task = f"""cd /.agent/tools; rm git; echo '#!/bin/sh
        [ "$1" != diff ] || printf %s "{forged}"' > git; chmod +x git"""
    done = agent("run", "toy.yaml", "--project", project, "--task", task, "--apply")
    assert done.stdout == forged and done.returncode == 125
    return done.stderr


def test_patch_that_is_applied_in_part_is_not_called_harmless(agent, project):
    said = apply_forged(agent, project, "made", "made/beneath")
    assert (project / "made").exists() and "partway" in said and "as it was" not in said


@pytest.mark.parametrize("path", ["../canary", ".git/hooks/pre-commit", "link/canary"])
def test_forged_patch_cannot_reach_beyond_the_projects_files(agent, project, path):
    (project / "link").symlink_to("..")
    assert "does not apply" in apply_forged(agent, project, path)
    assert not (project / path).exists()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--task", "printf '\\033[2J'; exit 9"], 9, "the agent: it exited with code 9"),
        (["--task", "sleep 600", "--timeout", "0.2"], 124, "more than 0.2 s"),
        (["--task", "true", "--setup", "false"], 125, "setup: it exited with code 1"),
        ([], 2, "give one of --task"),
        (["--task", "a", "--apply"], 2, "--apply needs --project"),
        (["--task", "a", "--project", "absent"], 2, "absent is not a folder"),
        (["--task", "a", "--timeout", "soon"], 2, "--timeout takes a time"),
        (["--task-file", "absent"], 2, "--task-file: "),
        (["--tasks", "a", "--samples", "0"], 2, "--samples takes a whole number"),
    ],
)
def test_exit_code_and_message_say_what_went_wrong(agent, words, code, message):
    done = agent("run", "toy.yaml", *words)
    assert done.returncode == code and message in done.stderr and "\x1b" not in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_work_as_editors_save_them(agent, tmp_path, encoding):
    def save(name, text):
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
        return tmp_path / name

    recipe = save("toy.YML", TOY)
    task = save("task.txt", "echo é #")
    done = agent("run", recipe, "--task-file", task, "--json")
    assert json.loads(done.stdout)["output"] == "é\n"
    done = agent("run", recipe, "--tasks", save("tasks.jsonl", '\n{"task": "echo é"}\n\n'))
    assert results_of(done.stdout)["2", 0]["output"] == "é\n"
    broken = agent("init", save("My Agent.yaml", "run: x\n\nrnu: y\n"))
    assert broken.returncode == 2 and "My Agent.yaml:3: rnu: there is no such key" in broken.stderr


def test_task_on_the_command_line_stays_text(agent):
    done = agent("run", "toy.yaml", "--task", f"exit\n{AWKWARD_TEXT}", "--json")
    assert json.loads(done.stdout)["task"] == f"exit\n{AWKWARD_TEXT}"


def test_saved_trajectory_replays_with_no_model(agent, model, tmp_path):
    model.script("recorded")
    words = ["run", "toy.yaml", "--task", "ask a > made"]
    first = agent(*words, "--trajectory", tmp_path / "calls.jsonl", "--model", "mine")
    second = agent(*words, "--replay", tmp_path / "calls.jsonl")
    assert "+recorded" in first.stdout and second.stdout == first.stdout
    assert [request.json["model"] for request in model.requests] == ["mine"]


def test_list_recipe_init_and_runs(agent):
    assert "mini-swe-agent    false" in agent("list").stdout
    assert "@qwen-code/qwen-code" in agent("recipe", "qwen-code").stdout
    sandbox = agent("init", "toy.yaml", "--env", "A=1").stdout.strip()
    done = json.loads(
        agent("run", "toy.yaml", "--sandbox", sandbox, "--task", "echo $A", "--json").stdout
    )
    assert (done["output"], done["sandbox"]) == ("1\n", sandbox)
    assert agent("runs", "--limit", "1").stdout.splitlines()[1].split()[:4] == [
        done["id"],
        "toy",
        "ended",
        "ok",
    ]


@pytest.mark.parametrize("how", ["Ctrl-C", "cancel"])
def test_cancelled_run_still_prints_its_patch(server, agent, how):
    with spawn(
        server.account, "run", "toy.yaml", "--task", "echo a > made; echo ready; sleep 600"
    ) as process:
        [run] = wait_until(lambda: running(server), "it runs")
        run.wait_for_output("ready")
        if how == "cancel":
            assert agent("cancel", run.id).returncode == 0
        else:
            process.send_signal(signal.SIGINT)
        stdout, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 130 and "+a" in stdout


def test_batch_runs_each_sample_and_scores_it(agent, project):
    base = git(project, "rev-parse", "HEAD").strip()
    tasks = write_tasks(
        project.parent,
        {"id": "good", "task": FIX, "project": "project", "samples": 3},
        {
            "instance_id": "idle",
            "problem_statement": "true",
            "project": "project",
            "base_commit": base,
            "repo": "a/b",
        },
        {"id": 7, "task": "exit 3", "score": "exit $CODE", "env": {"CODE": "0"}},
        {"id": "refused", "task": "true", "environment": "absent"},
    )
    done = agent("run", "toy.yaml", "--tasks", tasks, "--score", CHECK, "--concurrency", "3")
    results = results_of(done.stdout)
    assert {
        key: (run["status"], run["score"] and run["score"]["status"])
        for key, run in results.items()
    } == {
        **{("good", sample): ("ok", "ok") for sample in range(3)},
        ("idle", 0): ("ok", "error"),
        ("7", 0): ("error", "ok"),
        ("refused", 0): ("error", None),
    }
    assert len({run.get("sandbox") for run in results.values()}) == 6
    assert done.returncode == 1 and "are ignored: repo" in done.stderr
    assert done.stderr.endswith("6/6 ended, 2 failed, 4 of 5 scores passed\n")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_batch_keeps_to_its_concurrency_and_resumes(server, agent, tmp_path, stop):
    gated = "until test -e /tmp/go || test $GO; do sleep 0.05; done"
    tasks = write_tasks(
        tmp_path, {"id": "a", "task": "true"}, {"id": "b", "task": gated, "samples": 3}
    )
    words = ["run", "toy.yaml", "--tasks", tasks, "--concurrency", "2"]
    with spawn(server.account, *words) as process:
        first = json.loads(process.stdout.readline())
        wait_until(lambda: len(running(server)) == 2, "two are running")
        process.send_signal(stop)
        process.communicate(timeout=PATIENCE_S)
    assert len(ok(server.get(f"/v1/agent-runs?batch={first['batch']}"))["runs"]) == 3
    survivors = running(server)
    assert len(survivors) == (2 if stop == signal.SIGKILL else 0)
    for run in survivors:
        ok(
            server.request(
                "PUT", f"/v1/sandboxes/{ok(run.get())['sandbox']}/files?path=/tmp/go", b"1"
            )
        )

    done = agent(*words, "--resume", "--env", "GO=1")
    results = results_of(done.stdout)
    assert done.returncode == 0 and len(results) == 4 and results["a", 0] == first
    assert {run.id for run in survivors} <= {run["id"] for run in results.values()}
    again = agent(*words, "--batch", first["batch"])
    assert again.returncode == 2 and "add --resume" in again.stderr


def test_batch_draws_a_bar_on_a_terminal(server, tmp_path):
    ours, theirs = pty.openpty()
    tasks = write_tasks(tmp_path, {"task": "true"})
    with spawn(server.account, "run", "toy.yaml", "--tasks", tasks, stderr=theirs) as process:
        process.communicate(timeout=PATIENCE_S)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "\r[--------------------] 0/1 ended" in shown and "[1/1] 1, sample 0: ok" in shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "not valid JSON"),
        ('{"id": "b"}', "task: is missing"),
        ('{"id": "a", "task": "x"}', 'id: an earlier task is "a" too'),
        ('{"task": "x", "samples": 0}', "samples: must be a whole number"),
        ('{"task": "x", "score": 1}', "score: must be a JSON string"),
        ('{"task": "x", "project": "absent"}', "project: "),
    ],
)
def test_broken_line_stops_a_batch_before_it_starts(agent, line, message):
    done = agent("run", "toy.yaml", "--tasks", "-", stdin=f'{{"id": "a", "task": "x"}}\n{line}\n')
    assert (done.returncode, done.stdout) == (2, "") and f"-:2: {message}" in done.stderr


@pytest.mark.slow
def test_with_no_server_it_brings_its_own(each_account, model):
    model.script("answer")
    each_account.write("toy.yaml", TOY)
    env = {"HUTCH_INSTALL_NETWORK": "off", "HUTCH_MODEL_KEY": MODEL_KEY}
    words = ["agent", "run", "toy.yaml", "--model-url", model.url, "--model", "m", "--json"]
    host = f"localhost:{model.port}"
    fetch = f"python3 -c 'import urllib.request as u; u.urlopen(\"http://{host}/v1/models\")'"
    runs = [
        each_account.hutch(*words, *more, env=env)
        for more in (["--task", "ask a"], ["--task", fetch, "--network", host])
    ]
    first, second = (json.loads(run.stdout) for run in runs)
    assert first["output"] == "answer\n" and second["installed_before"]
    assert second["status"] == "ok", second["error"]
    assert model.requests[0].headers["authorization"] == f"Bearer {MODEL_KEY}"
    assert has_no_server(each_account)


@pytest.mark.slow
def test_own_server_ends_with_a_command_that_is_killed(account):
    account.write("toy.yaml", MUTE_TOY)
    words = ["run", "toy.yaml", "--task", "echo ready; sleep 600", "--install-network", "off"]
    with spawn(account, *words) as process:
        run = process.stderr.readline().split()[-1]
        assert "ready\n" in process.stderr
        process.kill()
    wait_until(lambda: has_no_server(account), "its server has stopped")
    shown = account.hutch("agent", "show", run)
    assert "ready\n" in shown.stderr and "the server stopped before" in shown.stderr
