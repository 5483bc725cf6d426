"""Agent runs over the API, with toy agents."""

import contextlib
import os
import random

import pytest

from agents import (
    AWKWARD_TEXT,
    CHECK,
    FIX,
    MUTE_TOY,
    TOY,
    Run,
    finish,
    git,
    make_project,
    recipe,
    request_for,
    upload,
)
from conftest import serving
from harness import files, read_events, wait_until
from isolations import SETUP_DIR
from models import Say
from sandboxes import EVENTS, exact, listed, ok, refusal
from test_openapi import choices_in, named, properties, validate

EVENT_SCHEMAS = {
    "started": "AgentRunSummary",
    "step": "AgentStep",
    "log": "AgentLogEvent",
    "model": "AgentModelEvent",
    "result": "AgentRun",
}


@pytest.fixture(scope="module")
def server(model):
    with serving(env=model.env, warm=False, pool_size=1, setup_dir=SETUP_DIR) as started:
        yield started


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json").json


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


def test_run_gives_its_patch_output_files_and_trajectory(server, model, project, document):
    model.script(FIX)
    task = 'eval "$(ask "what now?")"; echo done; echo notes > "$results_dir/notes.txt"'
    done = finish(server, task, project_upload=upload(server, project), score=f"{CHECK} && echo 1")
    validate(document, done, named("AgentRun"))
    assert (done["status"], done["exit_code"], done["output"]) == ("ok", 0, "done\n"), done
    assert (done["score"], done["score_output"]) == ({"status": "ok", "exit_code": 0}, "1\n")
    assert "-    return a - b\n+    return a + b\n" in done["patch"]
    assert done["files"] == [{"path": "notes.txt", "size": 6}]

    run = Run(server, done["id"])
    assert ok(run.get()) == done
    assert run.read("/patch").decode() == done["patch"]
    assert run.read("/files", path="notes.txt") == b"notes\n"
    assert refusal(run.get("/files", path="../run.json")) == (404, "file_not_found")
    assert run.read("/log", offset=len(run.read("/log")) - 2) == b"1\n"
    [call] = run.trajectory
    assert done["model_calls"] == 1 and call["request"]["messages"][0]["content"] == "what now?"
    assert done["sandbox"] not in listed(server, "state=running")
    assert ok(server.request("DELETE", run.path)) == {"deleted": run.id}
    assert refusal(run.get()) == (404, "not_found")


def test_patch_reproduces_every_kind_of_change(server, tmp_path):
    contents = {"crlf.txt": "a\r\nb\r\n", "gone": "x", "kept.log": "1\n", "latin": b"\xe9\n"}
    rules = {".gitignore": "*.log\n", ".gitattributes": "*.txt text\n"}
    project = make_project(tmp_path / "project", contents | rules)
    (project / "uncommitted").write_text("before the run\n")
    task = r"""
        printf 'c\r\n' >> crlf.txt; printf '\xff\n' >> latin; echo 2 >> kept.log; echo >new.log
        rm gone; mkdir 'new dir'; printf '\0\1\2' > 'new dir/é'; chmod +x latin; ln -s latin link
        git -c user.name=a -c user.email=a@localhost commit -qam "the agent's own commit"
    """
    done = finish(server, task, project_upload=upload(server, project))
    assert done["status"] == "ok", done
    patch = exact(done, "patch")
    assert b"uncommitted" not in patch and b"new.log" not in patch
    git(
        project,
        "apply",
        "--whitespace=nowarn",
        input=patch,
        env=os.environ | {"GIT_DIR": "/dev/null"},
    )
    assert (project / "crlf.txt").read_bytes() == b"a\r\nb\r\nc\r\n"
    assert (project / "latin").read_bytes() == b"\xe9\n\xff\n" and os.access(
        project / "latin", os.X_OK
    )
    assert (project / "kept.log").read_text() == "1\n2\n"
    assert (project / "new dir/é").read_bytes() == b"\0\1\2"
    assert os.readlink(project / "link") == "latin" and not (project / "gone").exists()


def test_base_commit_and_setup_come_before_the_baseline(server, project):
    first = git(project, "rev-parse", "HEAD").strip()
    (project / "later").write_text("x")
    git(project, "add", "later")
    git(project, "commit", "-qm", "Second")
    fields = {"project_upload": upload(server, project), "project_path": "/srv/my app"}
    done = finish(
        server,
        "pwd; ls; echo $MODE",
        base_commit=first,
        setup="export MODE=a; touch made",
        **fields,
    )
    assert done["output"] == "/srv/my app\ncalc.py\nmade\ntest_calc.py\na\n" and done["patch"] == ""
    wrong = finish(server, "true", base_commit="f00d", **fields)
    assert wrong["error"]["step"] == "project" and "no commit f00d" in wrong["error"]["message"]
    assert wrong["exit_code"] is None and wrong["patch"] is None


def test_task_stays_text_wherever_a_recipe_puts_it(server):
    echo = recipe("""
        install: echo installed > "$agent_dir/proof"
        files:
          ${results_dir}/plain: ${task}
          ${results_dir}/quoted: ${task:json}
          ${results_dir}/escaped: $${task}
        env: {TASK: "${task}"}
        run: |
          printf %s "$task" > "$results_dir/variable"; printenv -0 TASK > "$results_dir/env"
          cp "$task_file" "$results_dir/file"; test ! -e /tmp/hit
    """)
    chosen = random.Random(6)
    task = AWKWARD_TEXT + "".join(chr(chosen.randrange(1, 0x180)) for _ in range(2000)) + "\n\n"
    done = finish(server, task, recipe=echo)
    assert (done["status"], done["task"]) == ("ok", task), done["error"]
    run = Run(server, done["id"])
    for name in "plain", "variable", "file":
        assert run.read("/files", path=name).decode() == task
    assert run.read("/files", path="env").decode() == task + "\0"
    assert run.get("/files", path="quoted").json == task
    assert run.read("/files", path="escaped") == b"${task}"


def test_task_of_a_mebibyte_arrives(server):
    task = "echo ${#task} #".ljust(2**20, "'")
    assert finish(server, task)["output"] == f"{2**20}\n"


def test_events_are_the_same_during_and_after(server, model, document):
    model.script("a")
    body = request_for("ask x; yes é | head -c 300000; printf '\\xc3'")
    with server.open("POST", "/v1/agent-runs", body, EVENTS) as response:
        live = list(read_events(response))
    done = live[-1][1]
    run = Run(server, done["id"])
    with run.events() as events:
        later = list(events)
    for events in live, later:
        for name, data in events:
            validate(document, data, named(EVENT_SCHEMAS[name]))
        assert (events[0][0], events[-1]) == ("started", ("result", done))
        assert ("model", {"model_calls": 1}) in events
        steps = [data for name, data in events if name == "step"]
        assert steps[1::2] == done["steps"] and {step["status"] for step in steps[::2]} == {None}
        log = "".join(data["text"] for name, data in events if name == "log")
        assert log == run.read("/log").decode(errors="replace")
    assert done["output"].endswith("é\n\ufffd") and len(done["output"].encode()) < 257 * 1024
    with run.events(f"?offset={len(run.read('/log')) - 4}") as events:
        assert [data["text"] for name, data in events if name == "log"] == ["é\n\ufffd"]


def test_hanging_up_cancels_nothing(server):
    with server.open(
        "POST", "/v1/agent-runs", request_for("sleep 0.3; echo late"), EVENTS
    ) as reply:
        _, started = next(read_events(reply))
    assert Run(server, started["id"]).wait()["output"] == "late\n"


@pytest.mark.parametrize(
    ("ending", "fields", "status", "kind", "exit_code", "advice"),
    [
        ("echo broken; exit 7", {}, "error", "nonzero_exit", 7, "code 7: broken"),
        ("bash -c 'kill -SEGV $$'", {}, "error", "nonzero_exit", 139, "code 139"),
        ("kill -9 $$; sleep 600", {}, "error", "nonzero_exit", 137, "code 137"),
        (
            "trap '' INT TERM; sleep 600",
            {"timeout_s": 1.5},
            "timeout",
            "timeout",
            None,
            "timeout_s",
        ),
        ("yes", {}, "output_limit", "output_limit", None, "64 MiB"),
        ("ask b || :; sleep 600", {"model": {"max_calls": 1}}, "error", "call_limit", None, "call"),
    ],
    ids=["exit", "crash", "killed shell", "hang", "flood", "call limit"],
)
def test_bad_end_keeps_the_work_so_far(
    server, model, ending, fields, status, kind, exit_code, advice
):
    model.script("answer")
    setup = 'answer=$(python3 -I -S "$agent_dir/ask.py" a "$model_url")'
    done = finish(
        server, f"echo $answer > made; {ending}", setup=setup, score="test -s made", **fields
    )
    assert (done["status"], done["error"]["type"], done["exit_code"]) == (status, kind, exit_code)
    assert advice in done["error"]["message"] and done["error"]["step"] == "run"
    assert "+answer" in done["patch"] and done["score"]["status"] == "ok"
    assert Run(server, done["id"]).trajectory[0]["request"]["messages"][0]["content"] == "a"


@pytest.mark.slow
def test_upstream_that_stalls_mid_stream_ends_the_call(start_server, model):
    model.script(Say("half an answer", stall_after=2))
    server = start_server(env=model.env, warm=False, pool_size=1, model_timeout_s=2)
    streaming = recipe("""
        files:
          body: '{"model": "m", "stream": true, "messages": []}'
        run: |
          python3 -c 'import sys, urllib.request as u
          for line in u.urlopen(sys.argv[1], open("body", "rb").read()):
              print(line.decode(), end="")
              assert b"error" not in line' "$model_url/chat/completions"
    """)
    done = finish(server, "any", recipe=streaming)
    assert done["error"]["type"] == "nonzero_exit" and "half an" in done["output"]
    [call] = Run(server, done["id"]).trajectory
    assert call["error"]


@pytest.mark.slow
def test_agent_is_installed_and_run_under_gvisor(server, model):
    model.script("answer")
    text = TOY.replace("echo installed", "uname -r")
    task = 'ask a > made; cat "$agent_dir/proof"; uname -r'
    done = finish(server, task, recipe=text, isolation="gvisor")
    assert done["status"] == "ok" and "+answer" in done["patch"], done["error"]
    [kernel] = set(done["output"].split())
    assert kernel != os.uname().release


def test_cancel_keeps_the_patch_and_skips_the_score(server):
    run = Run.start(server, "echo a > made; echo ready; sleep 600", score="true")
    run.wait_for_output("ready")
    assert refusal(server.request("DELETE", run.path)) == (409, "still_running")
    done = run.cancel()
    assert (done["status"], done["score"]) == ("cancelled", None) and "+a" in done["patch"]
    assert run.cancel() == done


@pytest.mark.slow
def test_cancel_gives_up_on_a_patch_that_never_comes(server, project):
    run = Run.start(server, "mkfifo .gitignore", project_upload=upload(server, project))
    wait_until(lambda: ok(run.get())["step"] == "patch", "the patch is being made")
    done = run.cancel()
    assert (done["status"], done["steps"][-1]["status"]) == ("cancelled", "cancelled")


def test_score_that_fails_or_hangs_is_no_fault_of_the_runs(server):
    failed = finish(server, "true", score="false; echo went on; exit 3")
    assert (failed["status"], failed["score"]) == ("ok", {"status": "error", "exit_code": 3})
    assert failed["score_output"] == "went on\n"
    hung = finish(server, "true", score="sleep 600", score_timeout_s=0.2)
    assert (hung["status"], hung["score"]["status"]) == ("ok", "timeout")


def test_deleted_sandbox_ends_its_run(server):
    run = Run.start(server, "echo ready; sleep 600").wait_for_output("ready")
    ok(server.request("DELETE", f"/v1/sandboxes/{ok(run.get())['sandbox']}"))
    done = run.wait()
    assert (done["error"]["type"], done["output"]) == ("sandbox_lost", "ready\n")


def test_sandbox_lost_while_scoring_is_no_score_and_resume_tries_again(server):
    fields = {"batch": "lost", "task_id": "t", "resume": True}
    run = Run.start(server, "true", score="echo ready; sleep 600", **fields)
    wait_until(lambda: ok(run.get())["score_output"], "the score runs")
    ok(server.request("DELETE", f"/v1/sandboxes/{ok(run.get())['sandbox']}"))
    error = run.wait()["error"]
    assert error and (error["type"], error["step"]) == ("sandbox_lost", "score")
    assert finish(server, "true", score="true", **fields)["score"]["status"] == "ok"


def test_all_who_wait_get_the_result_though_each_deletes_it_at_once(server):
    run = Run.start(server, "echo ready; sleep 600").wait_for_output("ready")
    head = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.key}\r\n\r\n"
    with contextlib.ExitStack() as stack:
        waiters = [stack.enter_context(server.connect()) for _ in range(6)]
        for waiter in waiters:
            waiter.sendall(f"GET {run.path}?wait=true {head}DELETE {run.path} {head}".encode())
        sandbox = ok(run.get())["sandbox"]
        ok(server.request("DELETE", f"/v1/sandboxes/{sandbox}"))
        assert [waiter.recv(12) for waiter in waiters] == [b"HTTP/1.1 200"] * 6
        wait_until(lambda: run.get().status == 404, "the run is deleted")


def test_result_files_are_bounded_and_only_the_sandboxes(server, tmp_path):
    (tmp_path / "canary").write_text("the host's")
    task = f"""
        ln -s {tmp_path}/canary "$results_dir/0-link"; mkfifo "$results_dir/0-pipe"
        for i in {{100..220}}; do echo $i > "$results_dir/$i"; done
    """
    done = finish(server, task)
    assert [each["path"] for each in done["files"]] == [str(i) for i in range(100, 200)]
    assert b"at most 100" in Run(server, done["id"]).read("/log")


def test_init_leaves_a_sandbox_for_commands_and_runs(server, model):
    model.script("one", "two")
    fields = {
        "recipe": TOY,
        "model": {"name": "chosen", "port": 9000},
        "files": files({"a": "1\n"}),
    }
    made = ok(server.post("/v1/agent-inits", fields), 201)
    assert (made["kind"], made["status"]) == ("init", "ok")
    path = f"/v1/sandboxes/{made['sandbox']}"
    command = "cat $agent_dir/proof; echo $model_url; : </dev/tcp/127.0.0.1/9000"
    said = ok(server.post(f"{path}/sessions/agent/run", {"command": command}))
    assert (said["output"], said["exit_code"]) == ("installed\nhttp://127.0.0.1:9000/v1\n", 0)
    for word in "one", "two":
        done = finish(server, f"ask {word} >> a", sandbox=made["sandbox"])
        assert [line for line in done["patch"].splitlines()[4:] if line[0] == "+"] == [f"+{word}"]
    assert [request.json["model"] for request in model.requests] == ["chosen"] * 2

    other = finish(server, "any", recipe="install: 'true'\nrun: x", sandbox=made["sandbox"])
    assert "another agent" in other["error"]["message"]
    busy = Run.start(server, "sleep 600", sandbox=made["sandbox"])
    second = server.post("/v1/agent-runs", request_for("true", sandbox=made["sandbox"]))
    assert refusal(second) == (409, "exists")
    busy.cancel()
    ok(server.request("DELETE", path))


def test_kept_sandbox_has_the_agents_files(server):
    done = finish(server, "echo a > made", keep_sandbox=True, ttl_s=500)
    path = f"/v1/sandboxes/{done['sandbox']}"
    assert server.get(f"{path}/files?path=made").body == b"a\n"
    assert ok(server.get(path))["ttl_s"] == 500
    ok(server.request("DELETE", path))


@pytest.mark.slow
def test_controller_answers_a_batch_and_its_time_is_not_the_agents(server):
    fields = {"model": {"mode": "controller"}, "batch": "b1", "task_id": "t", "timeout_s": 3}
    with server.open("GET", "/v1/model-events?batch=b1", None, EVENTS) as response:
        runs = [Run.start(server, 'exit "$(ask code)"', sample=n, **fields) for n in (0, 1)]
        events = read_events(response)
        asked = [next(events)[1] for _ in runs]
        wait_until(lambda: ok(runs[0].get())["usage"]["waiting_ms"] > 3200, "the timeout is past")
        for request in reversed(asked):
            answer = {"response": Say(str(request["sample"])).completion()}
            ok(server.post(f"/v1/model-requests/{request['id']}/answer", answer))
        rest = [next(events)[1] for _ in range(4)]
    for sample, run in enumerate(runs):
        end, result = (event for event in rest if event["agent_run"] == run.id)
        assert (end["event"], end["task"], end["exit_code"]) == ("end", "t", sample)
        assert result["result"]["exit_code"] == run.wait()["exit_code"] == sample


def test_controller_that_vanishes_ends_the_run_and_resume_tries_again(server):
    model = {"mode": "controller", "controller_timeout_s": 0.2}
    fields = {"model": model, "batch": "b2", "task_id": "t", "resume": True}
    done = finish(server, "ask a || sleep 600", **fields)
    assert done["error"]["type"] == "controller_timeout"
    assert Run(server, done["id"]).trajectory[0]["request"]["messages"][0]["content"] == "a"
    again = finish(server, "exit 1", **fields)
    assert ok(server.post("/v1/agent-runs", request_for("true", **fields))) == again


@pytest.mark.slow
def test_runs_outlast_the_server(each_account, start_server):
    options = {"account": each_account, "warm": False, "pool_size": 1, "agents_concurrency": 1}
    first = start_server(**options)
    done = finish(first, "echo a > made", recipe=MUTE_TOY)
    assert done["status"] == "ok", done
    cut = Run.start(first, "echo ready; sleep 600", recipe=MUTE_TOY).wait_for_output("ready")
    queued, dropped = (Run.start(first, "true", recipe=MUTE_TOY) for _ in "ab")
    assert ok(queued.get())["state"] == "queued" and dropped.cancel()["steps"] == []
    record = each_account.data_dir / "store/agent-runs" / cut.id / "run.json"
    wait_until(lambda: '"step":"run"' in record.read_text(), "its record says that it runs")
    first.kill()

    second = start_server(**options, agents_keep=4)
    assert ok(Run(second, done["id"]).get()) == done
    interrupted = Run(second, cut.id).wait()
    assert (interrupted["status"], interrupted["output"]) == ("interrupted", "ready\n")
    assert Run(second, queued.id).wait()["status"] == "interrupted"
    wait_until(lambda: not listed(second), "no sandbox is left")
    assert finish(second, "true", recipe=MUTE_TOY)["installed_before"]
    page = ok(second.get("/v1/agent-runs?limit=3&state=ended"))
    rest = ok(second.get(f"/v1/agent-runs?after={page['next']}"))
    assert [run["id"] for run in page["runs"][1:] + rest["runs"]] == [dropped.id, queued.id, cut.id]
    refused = second.post("/v1/agent-runs", request_for("true"))
    assert "HUTCH_MODEL_URL" in refused.json["error"]["message"]


def test_shipped_recipes_are_listed(server, document):
    agents = ok(server.get("/v1/agents"))
    validate(document, agents, named("AgentList"))
    assert {agent["name"]: agent["runtime"]["type"] for agent in agents["agents"]} == {
        "iflow-cli": "node",
        "mini-swe-agent": "python",
        "qwen-code": "node",
        "swe-agent": "python",
    }
    assert "pip install" in ok(server.get("/v1/agents/mini-swe-agent"))["recipe"]
    validate(document, ok(server.get("/v1/agent-runs")), named("AgentRunList"))


@pytest.mark.parametrize(("route", "schema"), [("inits", "Init"), ("runs", "Run")])
def test_fields_are_the_documents(server, document, route, schema):
    accepted = choices_in(server.post(f"/v1/agent-{route}", {"unknown": 1}))
    assert accepted == set(properties(document, f"Agent{schema}Request"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"task": None}, "task: is missing"),
        ({"task": " \n"}, "task: must be a string that is not blank"),
        ({"task": "a\0b"}, "without NUL"),
        ({"task": "x" * (2**20 + 1)}, "task: it is over"),
        ({"recipe": None}, "agent: is missing"),
        ({"recipe": None, "agent": "mini"}, "use iflow-cli, mini-swe-agent"),
        ({"agent": "../x", "recipe": TOY}, "agent: a name has"),
        ({"project_path": "relative"}, "project_path: must be an absolute"),
        ({"project_path": "/a/../b"}, "project_path: must be an absolute"),
        ({"project_upload": "../../api-key"}, "project_upload: there is no such upload"),
        ({"base_commit": "--help"}, "base_commit: must be"),
        ({"source": "ext::sh -c x"}, "source: must be a git URL"),
        ({"image": "a b"}, "image: "),
        ({"image": "a", "environment": "b"}, "cannot go with image"),
        ({"sandbox": "a", "limits": {"memory_mb": 99}}, "cannot go with sandbox"),
        ({"environment": "absent"}, "environment: "),
        ({"timeout_s": 0}, "timeout_s: must be"),
        ({"sample": 1.5}, "sample: must be"),
        ({"resume": True}, "needs batch and task_id"),
        ({"model": {"mode": "x"}}, "model: mode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_request_names_its_field(server, fields, message):
    response = server.post("/v1/agent-runs", request_for("true") | fields)
    assert response.status in (400, 404) and message in response.json["error"]["message"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("install: x", "1: run: it is missing"),
        ("run: x\ninstal: y", "2: instal: there is no such key; use format, description"),
        ("run: x\nrun: y", "2: run: it is given twice"),
        ("run: x\nruntime:\n  type: ruby", "3: runtime.type: must be python or node"),
        ("run: x\nruntime: {type: node, version: 'x; y'}", "2: runtime.version: must be like"),
        ("run: x\ntimeouts:\n  run_s: soon", "3: timeouts.run_s: must be a number"),
        ("run: x\ninstall:\n  - a\n  - echo a: b", "4: install.echo a: there is no such key"),
        ("run: x\nenv:\n  A: ${tsak}", "3: env.A: ${tsak} is unknown; use agent_dir"),
        ("run: x\nenv:\n  A B: c", "3: env.A B: a variable's name"),
        ("run: x\nfiles:\n  a: ${task", "3: files.a: a ${ has no }"),
        ("run: x\ninstall:\n\t- a", "3: install: not valid YAML"),
        ("run: &a x\ninstall: *a", "2: install: aliases and tags"),
        ("run: " + "[" * 5000, "1: run: "),
        ("run: x\n---\nrun: y", "2: a second document"),
        ("format: 2\nrun: x", "1: format: must be 1"),
        ("- a", '1: must be lines of the form "key: value"'),
    ],
    ids=lambda value: value[:24],
)
def test_broken_recipe_names_its_line_and_key(server, text, message):
    response = server.post("/v1/agent-inits", {"recipe": text})
    assert response.status == 400
    assert response.json["error"]["message"].startswith(f"recipe:{message}")
