"""The shipped recipes. mini-swe-agent and Qwen Code are the real ones, from a local index."""

import json
import tarfile

import pytest

from agents import AWKWARD_TEXT, CHECK, FIX, Run, finish, make_project, recipe, upload
from conftest import serving
from harness import REPOSITORY
from indexes import BACKEND, PYPROJECT, Index, build_wheel
from models import MODEL_NAME, call

pytestmark = pytest.mark.slow

TOOLS = REPOSITORY / ".tools"
TASK = f"{AWKWARD_TEXT}\nFix the failing test."


def publish_agents(index):
    assert (TOOLS / "agents/wheels.txt").is_file(), "run scripts/setup.sh agents"
    for wheel in (TOOLS / "agents/wheels").iterdir():
        index.publish(wheel.name.partition("-")[0], wheel.name, wheel.read_bytes())
    [tarball] = (TOOLS / "agents").glob("*.tgz")
    with tarfile.open(tarball, "r|gz") as archive:
        member = next(each for each in archive if each.name == "package/package.json")
        index.publish_npm(json.load(archive.extractfile(member)), tarball.read_bytes())


@pytest.fixture(scope="module")
def index():
    with Index() as started:
        publish_agents(started)
        yield started


@pytest.fixture(scope="module")
def server(model, index):
    env = model.env | index.variables
    with serving(env=env, warm=False, pool_size=1) as started:
        node = (TOOLS / "node22/bin/node").resolve()
        made = started.account.hutch("env", "create", "node-22", "--node", node)
        assert made.returncode == 0, made.stderr
        yield started


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


def fix_the_bug(server, agent, project):
    run = Run.start(server, TASK, agent=agent, project_upload=upload(server, project), score=CHECK)
    # As events, since an installation may take longer than a plain request's patience.
    with run.events() as events:
        *_, (_, done) = events
    assert done["status"] == "ok", run.read("/log").decode()[-4000:]
    changed = [line for line in done["patch"].splitlines() if line[0] in "+-"]
    assert changed == ["--- a/calc.py", "+++ b/calc.py", "-    return a - b", "+    return a + b"]
    assert done["score"]["exit_code"] == 0 and done["refused_hosts"] == []
    assert server.get(f"/v1/agents/{agent}").json["installed"]
    another_key = server.with_new_key(f"for-{run.id}")
    assert another_key.post("/v1/agent-inits", {"agent": agent}).json["installed_before"]
    return run, done


def texts_in(messages):
    parts = [message["content"] or "" for message in messages]
    return "".join(p if isinstance(p, str) else "".join(q["text"] for q in p) for p in parts)


def test_mini_swe_agent_fixes_a_bug(server, model, project):
    finale = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    model.script(*(call("bash", command=command) for command in (CHECK, FIX, finale)))
    run, done = fix_the_bug(server, "mini-swe-agent", project)
    assert TASK in texts_in(model.requests[0].messages)
    assert "AssertionError" in texts_in(model.requests[1].messages[-1:])
    assert done["model_calls"] == len(run.trajectory) == 3
    assert run.get("/files", path="trajectory.json").json["info"]["exit_status"] == "Submitted"


def test_qwen_code_fixes_a_bug(server, model, project):
    path = "/workspace/calc.py"
    model.script(
        call("run_shell_command", command=CHECK, is_background=False),
        call("read_file", file_path=path),
        call("edit", file_path=path, old_string="a - b", new_string="a + b"),
        "It adds now.",
    )
    run, done = fix_the_bug(server, "qwen-code", project)
    assert TASK in texts_in(model.requests[0].messages) and model.requests[0].json["stream"]
    assert "AssertionError" in texts_in(model.requests[1].messages[-1:])
    assert "It adds now." in done["output"] and len(run.trajectory) == 4
    [chat] = done["files"]
    assert b"It adds now." in run.read("/files", path=chat["path"])


# Neither of the other two programs can be had from a package registry. These stand-ins show that
# their recipes install and start a program, and what it is given, but not that the real one agrees.


def test_swe_agents_recipe_with_a_stand_in(server, project, tmp_path):
    code = recipe("""
        import json, sys
        def main():
            path = sys.argv[sys.argv.index("--problem_statement.path") + 1]
            print(json.dumps([sys.argv[1:], open(path, newline="").read()]))
    """)
    name, wheel = build_wheel(
        "sweagent", "1.1.0", {"stand_in.py": code}, scripts={"sweagent": "stand_in:main"}
    )
    backend = BACKEND.format(wheel=name) + "\nbuild_editable = build_wheel\n"
    contents = {
        "pyproject.toml": PYPROJECT.format(requires="[]"),
        "backend.py": backend,
        "build_script.py": "",
        name: wheel,
    }
    source = upload(server, make_project(tmp_path / "source", contents))
    done = finish(
        server,
        TASK,
        agent="swe-agent",
        source_upload=source,
        project_upload=upload(server, project),
    )
    assert done["status"] == "ok", done["error"]
    (command, *words), task = json.loads(done["output"])
    flags = dict(zip(words[::2], words[1::2], strict=True))
    assert (command, task) == ("run", TASK)
    assert flags.items() >= {
        ("--env.deployment.type", "local"),
        ("--env.repo.repo_name", "workspace"),
        ("--agent.model.name", f"openai/{MODEL_NAME}"),
        ("--agent.model.api_base", "http://127.0.0.1:8080/v1"),
    }


def test_iflows_recipe_with_a_stand_in(server, index):
    code = """#!/usr/bin/env node
        const settings = require(require("os").homedir() + "/.iflow/settings.json");
        console.log(JSON.stringify([process.argv.slice(2), settings]));
    """
    index.npm("@iflow-ai/iflow-cli", "0.5.17", files={"cli.js": code}, bin={"iflow": "cli.js"})
    done = finish(server, TASK, agent="iflow-cli")
    assert done["status"] == "ok", done["error"]
    words, settings = json.loads(done["output"])
    assert words == ["-p", f"Your task: {TASK}", "--yolo"]
    assert (settings["baseUrl"], settings["modelName"]) == ("http://127.0.0.1:8080/v1", MODEL_NAME)
