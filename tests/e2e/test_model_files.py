"""`rock model-service`, and ROCK's file protocol."""

import json
import random
import re
import subprocess

import pytest

from harness import REPOSITORY, wait_until
from model_calls import CALLERS, ask, ask_later, chat, prompt_of, serve_model
from models import Say
from sandboxes import ok

LOG = "/data/logs/LLMService.log"
MARKERS = "SESSION_END LLM_REQUEST_START LLM_REQUEST_END LLM_RESPONSE_START LLM_RESPONSE_END"
META = r'\{"timestamp": \d{13}, "index": %d\}\n'
ROCKS_CONTROLLER = """
import asyncio, sys
from rock.sdk.model.client import ModelClient
client = ModelClient(sys.argv[1])
print(asyncio.run(client.anti_call_llm(0)))
asyncio.run(client.push_response(1, sys.argv[2]))
"""


@pytest.fixture
def started(sandbox):
    assert rock(sandbox, "start", "--type", "local") == ""
    return sandbox


def rock(sandbox, *words):
    done = sandbox.exec("rock", "model-service", *words, output_kb=16384)
    assert (done["exit_code"], done["stderr"]) == (0, ""), done
    return done["stdout"]


def complaint(sandbox, *words):
    done = sandbox.exec("rock", "model-service", *words)
    assert done["exit_code"] == 1 and not done["stdout"], done
    return done["stderr"]


def turn(sandbox, index, response=None):
    given = [] if response is None else ["--response", response]
    return rock(sandbox, "anti-call-llm", f"--index={index}", *given)


def saying(text, **options):
    return json.dumps(Say(text).completion(), **options)


def watch(sandbox):
    """Returns what ends the watched process."""
    process = sandbox.start("exec sleep 600")
    rock(sandbox, "watch-agent", "--pid", process.rpartition("/")[2])
    return lambda: ok(sandbox.post(f"{process}/signal", {"signal": "SIGKILL"}))


def wait_for_requests(sandbox, count):
    wait_until(lambda: sandbox.read(LOG).count(b"LLM_REQUEST_START") == count, "they are logged")


def test_the_log_is_rocks_byte_for_byte(each_sandbox):
    sandbox = each_sandbox
    rock(sandbox, "start")
    assert ask(sandbox, None, "/health").json == {"status": "healthy"}
    end_agent = watch(sandbox)
    first = CALLERS.submit(turn, sandbox, 0)
    request = chat('é "a, b": \\/ \t\x01\U0001f600', tools=[], options={}, n=1.5)
    reply = ask_later(sandbox, json.dumps(request, indent=2))
    spelt = json.dumps(request, ensure_ascii=False)
    assert first.result() == spelt + "\n"
    response = saying("yes", separators=(" ,", ":"))
    second = CALLERS.submit(turn, sandbox, 1, response)
    assert reply.result().text == response
    end_agent()
    assert second.result() == "SESSION_END\n"
    assert re.fullmatch(
        re.escape(f"LLM_REQUEST_START{spelt}LLM_REQUEST_END") + META % 1
        + re.escape(f"LLM_RESPONSE_START{response}LLM_RESPONSE_END") + META % 1
        + "SESSION_END\n",
        sandbox.read(LOG).decode(),
    )  # fmt: skip
    trajectory = {"request": request, "response": json.loads(response)}
    assert (
        sandbox.read("/data/logs/LLMTraj.jsonl").decode()
        == json.dumps(trajectory, ensure_ascii=False) + "\n"
    )


def test_requests_are_spelt_as_python_would(started):
    chance = random.Random(6)
    alphabet = ['"', "\\", "/", "u", ",", ":", " ", "\n", "\0", "\x1f", "\x7f", "é", "\u2028", "😀"]
    texts = ["".join(chance.choices(alphabet + MARKERS.split(), k=8)) for _ in range(400)]
    request = {text: [text, {"a": None}, -1e-7, True] for text in texts}
    ask_later(started, json.dumps(request, separators=(",", ":")).replace("/", "\\/"))
    assert turn(started, 0) == json.dumps(request, ensure_ascii=False) + "\n"


@pytest.mark.slow
def test_rocks_own_controller_reads_and_answers_despite_markers(started, tmp_path):
    reply = ask_later(started, chat(MARKERS))
    wait_for_requests(started, 1)
    copy = tmp_path / "log"
    copy.write_bytes(before := started.read(LOG))
    python = REPOSITORY / ".tools/clients/rock/bin/python"
    command = [python, "-c", ROCKS_CONTROLLER, copy, saying(MARKERS)]
    read = subprocess.check_output(command, env={"HOME": tmp_path}, cwd=tmp_path, text=True)
    assert json.loads(read.splitlines()[-1]) == chat(MARKERS)
    # In two writes, as a line may be caught half written.
    added = copy.read_text().removeprefix(before.decode())
    for half in added[:50], added[50:]:
        started.sh(f"cat >>{LOG}", stdin=half)
    assert reply.result().content == MARKERS


def test_long_conversations_markers_and_many_lines(started):
    text = f"{MARKERS}\nSESSION_END\n" * 54_000
    assert len(text) > 5_000_000
    reply = ask_later(started, chat(text, stream=True))
    assert prompt_of(json.loads(turn(started, 0))) == text
    ok(
        started.write(
            "/tmp/answer", ("\ufeff" + saying(text, indent=2).replace("\n", "\r\n")).encode()
        )
    )
    following = CALLERS.submit(
        rock, started, "anti-call-llm", "--index", "1", "--response-file", "/tmp/answer"
    )
    assert reply.result().streamed == text
    ask_later(started, chat("next"))
    assert prompt_of(json.loads(following.result())) == "next"
    assert "answer" not in started.names("/tmp")


def test_calls_at_once_are_each_seen_and_answered_in_any_order(started):
    replies = []
    for number in 1, 2, 3, 4:
        replies.append(ask_later(started, chat(str(number))))
        wait_for_requests(started, number)
    assert prompt_of(json.loads(turn(started, 0))) == "1"
    for index in 2, 2, 1, 3:
        following = turn(started, index, "{}" if index == 1 else saying(f"to {index}"))
        assert prompt_of(json.loads(following)) == str(index + 1)
    assert (replies[0].result().json, replies[1].result().content) == ({}, "to 2")
    assert started.read(LOG).count(b"LLM_RESPONSE_START") == 3
    assert "answered before" in complaint(started, "anti-call-llm", "--index=2", "--response={}")
    watch(started)()
    assert replies[3].result().refusal == (500, "session_ended")


def test_watching_again_begins_another_session(started):
    rock(started, "watch-agent", "--pid", "30000")
    assert turn(started, 0) == "SESSION_END\n"
    assert ask(started, chat()).status == 500
    watch(started)
    ask_later(started, chat("anew"))
    assert prompt_of(json.loads(turn(started, 0))) == "anew"


def test_start_and_stop(started):
    assert "running already" in complaint(started, "start", "--port", "9000")
    waiting = CALLERS.submit(turn, started, 0)
    rock(started, "stop")
    assert waiting.result() == "SESSION_END\n" and ask(started, None, "/health").status == 0
    rock(started, "stop")
    elsewhere = "export ROCK_MODEL_SERVICE_DATA_DIR=/tmp/a/b; rock model-service start --port=9000"
    assert started.output(elsewhere) == ""
    started.sh("kill -9 $(cat /tmp/a/b/model-service.pid)")
    wait_until(lambda: started.run(elsewhere)["status"] == "ok", "a crashed one is replaced")
    assert ask(started, None, "/v1/models", port=9000).json["object"] == "list"


def test_a_recording_of_rocks_is_replayed(sandbox):
    lines = [json.dumps({"status": "success", "response": Say(text).completion()}) for text in "ab"]
    ok(sandbox.write("/tmp/good", ("\ufeff" + "\r\n".join(lines)).encode()))
    ok(sandbox.write("/tmp/bad", f"{lines[0]}\nnonsense\n".encode()))
    assert "line 2" in complaint(sandbox, "start", "--type=proxy", "--replay-file=/tmp/bad")
    rock(sandbox, "start", "--type=proxy", "--replay-file=/tmp/good")
    assert ask(sandbox, chat()).content == "a"
    assert ask(sandbox, chat(stream=True)).streamed == "b"
    assert ask(sandbox, chat()).status == 404


def test_the_proxy_is_the_one_outside(sandbox):
    assert "/model-service" in complaint(sandbox, "start", "--type", "proxy")
    serve_model(sandbox, replay=[{"response": {"from": "outside"}}])
    rock(sandbox, "start", "--type", "proxy")
    assert ask(sandbox, chat()).json == {"from": "outside"}


def test_mistakes_are_named(sandbox):
    assert "model-service start" in complaint(sandbox, "anti-call-llm", "--index=0")
    assert "port 8080" in complaint(sandbox, "watch-agent", "--pid=1")
    rock(sandbox, "start")
    reply = ask_later(sandbox, chat())
    turn(sandbox, 0)
    for words, expected in [
        ("anti-call-llm", "--index needs"),
        ("anti-call-llm --index -1", "--index needs"),
        ("anti-call-llm --index", "needs a value"),
        ("anti-call-llm --index 0 --response {}", "alone"),
        ("anti-call-llm --index 1", "--response"),
        ("anti-call-llm --index 1 --response {", "not valid JSON"),
        ("anti-call-llm --index 1 --response []", "object"),
        ("anti-call-llm --index 1 --response-file /nope", "/nope"),
        ("anti-call-llm --index 2 --response {}", "no request 2"),
        ("start --type other", "local or proxy"),
        ("start --proxy-base-url http://localhost", "outside the sandbox"),
        ("stop --pid 1", "no option"),
    ]:
        assert expected in complaint(sandbox, *words.split()), words
    assert sandbox.exec("rock", "admin")["exit_code"] == 2
    sandbox.sh(f"""echo 'LLM_RESPONSE_START{{LLM_RESPONSE_END{{"index": 1}}' >>{LOG}""")
    assert reply.result().refusal == (502, "bad_response")
