"""Installing an agent from its recipe: once, from its sources, and apart from its runs."""

import pytest

from agents import (
    BUGGY,
    INSTALLING,
    Run,
    finish,
    git,
    make_project,
    recipe,
    step_names,
    upload,
)
from conftest import serving
from harness import wait_until
from images import Image, file, shell_layer, tar
from models import MODEL_KEY
from registries import FakeRegistry
from sandboxes import listed, ok


@pytest.fixture(scope="module")
def registry():
    """An image with bash and little else: no git, and no Python."""
    layer = tar(file("testbed/calc.py", BUGGY["calc.py"]))
    with FakeRegistry(
        Image(shell_layer(), layer, env=["PATH=/bin"], workdir="/testbed")
    ) as started:
        yield started


@pytest.fixture(scope="module")
def server(model, index, registry):
    env = model.env | index.variables | {"HUTCH_INSTALL_NETWORK": registry.address}
    with serving(env=env, warm=False, pool_size=1, network=index.address) as started:
        yield started


def test_installation_is_made_once_even_for_runs_that_come_together(server):
    fields = {"recipe": 'install: echo $RANDOM$RANDOM > mark\nrun: cat "$agent_dir/mark"'}
    runs = [Run.start(server, "any", **fields) for _ in range(3)]
    done = [run.wait() for run in runs] + [finish(server, "any", **fields)]
    assert len({each["output"] for each in done}) == 1 and done[0]["output"].strip().isdigit()
    assert [each["installed_before"] for each in done] == [False, True, True, True]
    assert step_names(done[0])[:3] == INSTALLING and step_names(done[3])[0] == "sandbox"
    fresh = finish(server, "any", reinstall=True, **fields)
    assert fresh["output"] != done[0]["output"] and not fresh["installed_before"]


def test_no_run_changes_the_installation(server):
    assert finish(server, 'echo spoilt > "$agent_dir/proof"')["status"] == "ok"
    assert finish(server, 'cat "$agent_dir/proof"')["output"] == "installed\n"


def test_failed_step_stops_with_its_code_and_log(server):
    broken = recipe("""
        pre_init: [export FROM=pre_init]
        install:
          - echo "$FROM"
          - |
            (echo no such thing; exit 42)
            echo never
        post_init: echo never
        run: "true"
    """)
    before = listed(server)
    for _ in range(2):
        done = ok(server.post("/v1/agent-inits", {"recipe": broken}), 201)
        assert done["error"] == {
            "type": "step_failed",
            "message": "install: it exited with code 42: no such thing",
            "step": "install",
        }
        assert [step["exit_code"] for step in done["steps"]] == [0, 0, 0, 42]
        assert Run(server, done["id"]).read("/log") == b"pre_init\nno such thing\n"
    wait_until(lambda: set(listed(server)) <= set(before), "its sandbox is gone")
    slow = "install: [{command: sleep 600, timeout_s: 0.2}]\nrun: x"
    assert ok(server.post("/v1/agent-inits", {"recipe": slow}), 201)["status"] == "timeout"


def test_only_installing_has_a_network_unless_the_run_asks(server, index):
    index.files["/hello"] = b"hello"
    fetch = (
        f"python3 -c 'import urllib.request as u; print(u.urlopen(\"{index.url}/hello\").read())'"
    )
    fields = {"recipe": f'install: |\n  {fetch} > fetched\nrun: source "$task_file"'}
    offline = finish(server, f'cat "$agent_dir/fetched"; {fetch}', **fields)
    assert offline["output"].startswith("b'hello'\nTraceback") and offline["status"] == "error"
    assert finish(server, fetch, network=[index.address], **fields)["output"] == "b'hello'\n"


def test_key_and_installers_settings_stay_out_of_the_sandbox(server, index):
    task = "cat /proc/[0-9]*/environ 2>/dev/null || :; set; ls /dev/shm; cat /.agent/ask.py"
    output = finish(server, task)["output"]
    assert "PATH=" in output and MODEL_KEY not in output and index.address not in output


@pytest.mark.slow
def test_python_runtime_serves_an_image_that_has_none(server, index, registry):
    code = "import sqlite3, ssl, sys\ndef main(): print('agent on', sys.prefix)"
    index.wheel("toy", files={"toy.py": code}, scripts={"toy": "toy:main"})
    text = recipe("""
        runtime: {type: python, version: ">=3.8"}
        install: pip install toy
        run: '"$bin_dir/toy"; type -P python3 || echo none; pwd; echo "# seen" >> calc.py'
    """)
    env = {"PYTHONPATH": "/nowhere", "PYTHONHOME": "/nowhere"}
    runs = [Run.start(server, "any", recipe=text, image=registry.reference, env=env) for _ in "ab"]
    for done in (run.wait() for run in runs):
        assert done["output"] == "agent on /.agent\nnone\n/testbed\n", done
        assert "+# seen" in done["patch"]
    assert registry.asked_for("latest") == 1
    assert finish(server, "any", recipe=text)["installed_before"]


def test_runtime_of_another_version_says_how_to_get_it(server):
    done = finish(server, "any", recipe="runtime: {type: python, version: '2.7'}\nrun: x")
    assert "hutch env create python-2.7" in done["error"]["message"]


def test_source_comes_from_git_or_an_upload(server, index, tmp_path):
    source = make_project(tmp_path / "source", {"version": "1\n"})
    git(source, "tag", "v1")
    (source / "version").write_text("2\n")
    git(source, "commit", "-qam", "Second")
    git(source, "update-server-info")
    for path in filter(lambda path: path.is_file(), (source / ".git").rglob("*")):
        index.files[f"/agent.git/{path.relative_to(source / '.git')}"] = path.read_bytes()
    index.files["/agent.git/info/refs?service=git-upload-pack"] = index.files[
        "/agent.git/info/refs"
    ]
    text = f'source: {index.url}/agent.git#v1\nrun: cat "$source_dir/version"'
    assert finish(server, "any", recipe=text)["output"] == "1\n"
    for version, was_installed in ("2\n", False), (None, True), ("3\n", False):
        if version:
            (source / "version").write_text(version)
        done = finish(server, "any", recipe=text, source_upload=upload(server, source))
        assert done["output"] == (source / "version").read_text()
        assert done["installed_before"] == was_installed
    search = 'run: grep -r "$task" "$source_dir" || cat "$source_dir/version"'
    private = f"{index.url}/agent.git#v1".replace("://", "://user:canary@")
    assert finish(server, "canary", recipe=search, source=private)["output"] == "1\n"
    missing = finish(server, "any", recipe=text, source=f"{index.url}/agent.git#v9")
    assert "no branch, tag or commit v9" in missing["error"]["message"]
