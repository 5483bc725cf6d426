"""hutch ask."""

import json
import os
import subprocess

import pytest

from isolations import setup_dir_for
from models import Stall
from plans import BARN, BARN_CODE, code, fenced, plan_of


@pytest.fixture(params=["by itself", "through a server"])
def ask(request, planner, account):
    env = planner.model.env
    if request.param == "through a server":
        env = {"HUTCH_URL": planner.server.url, "HUTCH_API_KEY": planner.server.key}
    return lambda *arguments, **options: account.hutch("ask", *arguments, env=env, **options)


def test_the_answer_goes_to_stdout_and_the_steps_to_stderr(planner, ask):
    planner.model.script(
        plan_of(code("def main():\n    print('counting')\n    1 / 0")), fenced(BARN_CODE)
    )
    done = ask(BARN)
    assert (done.returncode, done.stdout) == (0, "102\n")
    for shown in ["step 1: thought 1", "| counting", "step 1, repaired", "range(151)"]:
        assert shown in done.stderr


def test_files_go_in_and_artifacts_come_out(planner, ask, account):
    account.write("in.txt", "hay")
    source = "def main():\n    open('out.txt', 'w').write(open('in.txt').read())\n    return 'é'"
    planner.model.script(plan_of(code(source)))
    options = ["--file", "in.txt", "--artifacts", "kept", "--quiet", "--planning-model", "big"]
    done = ask("-", *options, stdin="Copy it, señor\r\n".encode("utf-16"))
    assert (done.returncode, done.stdout.decode(), done.stderr) == (0, "é\n", b"")
    assert (account.home / "kept/out.txt").read_text() == "hay"
    assert (planner.told(), planner.model.requests[0].json["model"]) == (
        "Copy it, señor\r\n",
        "big",
    )


def test_exit_codes(planner, ask):
    planner.model.script("Moo.", Stall())
    done = ask(BARN, "--retries", "0", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["type"]) == (1, "invalid_plan")
    assert ask(BARN, "--timeout", "0.1").returncode == 124
    assert ask(BARN, "--retries", "99").returncode == 2


def test_without_a_model_it_says_what_to_set(account):
    done = account.hutch("ask", BARN)
    assert done.returncode == 2
    assert "HUTCH_MODEL_URL" in done.stderr


def test_a_model_cannot_drive_the_terminal(planner, account):
    source = "def main():\n    print('\\x1b[2J\\x9b')\n    raise ValueError('\\x1b]0;x\\x07\\x9b')"
    steps = plan_of(code(source)).replace("thought 1", "\\u001b[1m\\u009b")
    planner.model.script(steps)
    ours, theirs = os.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    assert account.spawn("ask", BARN, "--retries=0", env=planner.model.env, **streams).wait() == 1
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"ValueError: " in shown
    assert not {"\x1b", "\x07", "\x9b"} & set(shown.decode())


@pytest.mark.slow
def test_the_code_runs_under_the_isolation_that_is_asked_for(planner, account):
    planner.model.script(plan_of(code("import os\ndef main():\n    return os.uname().release")))
    env = planner.model.env | {"HUTCH_SETUP_DIR": setup_dir_for(account, "gvisor")}
    done = account.hutch("ask", "Which kernel?", "--isolation", "gvisor", env=env)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() not in ("", os.uname().release)
