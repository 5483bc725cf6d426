"""The model service, with its calls answered over the API."""

import json
import runpy
import secrets
import subprocess
import sys
import time

import pytest

from harness import PATIENCE_S, REPOSITORY, wait_until
from model_calls import (
    CHAT,
    answer,
    ask,
    ask_later,
    chat,
    model_events,
    prompt_of,
    records,
    serve_model,
)
from models import Say
from sandboxes import Sandbox, ok, refusal
from test_openapi import choices_in, document, named, properties, validate  # noqa: F401
from test_ports import Port

RAW_CALL = r"""
exec 3<>/dev/tcp/127.0.0.1/8080
printf 'POST /v1/chat/completions HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}' >&3
"""


@pytest.fixture
def service(sandbox):
    return serve_model(sandbox, mode="controller")


@pytest.fixture
def events(server, sandbox, service):
    with model_events(server, sandbox=sandbox.id) as stream:
        yield stream


def test_a_call_is_answered_with_the_network_off(each_server, each_sandbox, document):  # noqa: F811
    service = serve_model(each_sandbox, mode="controller", port=9000, task="t", sample=3, name="m")
    validate(document, service, named("ModelService"))
    assert service["url"] == "http://127.0.0.1:9000/v1"
    assert [
        each["id"] for each in ask(each_sandbox, None, "/v1/models", port=9000).json["data"]
    ] == ["m"]
    with model_events(each_server, sandbox=each_sandbox.id) as events:
        reply = ask_later(each_sandbox, chat("ping"), port=9000)
        event = next(events)
        validate(document, event, named("ModelRequestEvent"))
        assert (event["task"], event["sample"], event["index"]) == ("t", 3, 1)
        assert event["request"] == chat("ping")
        assert ok(each_sandbox.get("/model-service"))["pending"] == 1
        usage = {"prompt_tokens": 7, "completion_tokens": 2}
        assert answer(each_server, event, message="pong\nping", usage=usage)
        assert reply.result().content == "pong\nping"
        assert reply.result().json["usage"] == usage | {"total_tokens": 9}
        stopped = ok(each_sandbox.request("DELETE", "/model-service"))
        end = next(events)
    validate(document, end, named("ModelEndEvent"))
    assert (end["reason"], end["usage"]) == ("stopped", stopped["usage"])
    assert (end["usage"]["calls"], end["usage"]["input_tokens"]) == (1, 7)
    assert ask(each_sandbox, chat(), port=9000).status == 0
    [record] = records(each_server, service)
    validate(document, record, named("ModelRecord"))
    assert (record["request"], record["response"]) == (chat("ping"), reply.result().json)


def test_answers_come_in_any_order_and_may_be_repeated(server, sandbox, events):
    replies = [ask_later(sandbox, chat(str(number))) for number in range(8)]
    asked = [next(events) for _ in replies]
    for event in reversed(asked):
        assert answer(server, event, message=prompt_of(event["request"]))
        assert not answer(server, event, message="a second thought")
    assert [reply.result().content for reply in replies] == list("01234567")
    sandbox.delete()
    assert not answer(server, asked[0], message="later still")


def test_one_stream_serves_a_batch_and_nothing_else(server):
    batch = secrets.token_hex(8)
    with Sandbox(server) as one, Sandbox(server) as two, Sandbox(server) as other:
        serve_model(other, mode="controller", batch="other")
        ask_later(other, chat("other"))
        wait_until(lambda: ok(other.get("/model-service"))["pending"], "the other has asked")
        for sample, member in enumerate([one, two]):
            serve_model(member, mode="controller", batch=batch, task="a", sample=sample)
        replies = [ask_later(member, chat()) for member in (one, two)]
        with model_events(server, batch=batch) as events:
            for event in next(events), next(events):
                answer(server, event, message=f"{event['task']}{event['sample']}")
            assert [reply.result().content for reply in replies] == ["a0", "a1"]
            two.act("stop")
            end = next(events)
            assert (end["event"], end["reason"], end["sample"]) == ("end", "sandbox_ended", 1)
            assert refusal(two.get("/model-service")) == (404, "not_found")


def test_a_controller_that_comes_back_gets_the_unanswered_again(server, sandbox, service):
    with model_events(server, sandbox=sandbox.id) as events:
        replies = [ask_later(sandbox, chat()) for _ in range(2)]
        first, second = next(events), next(events)
        answer(server, second, message="b")
    with model_events(server, sandbox=sandbox.id, after=second["sequence"]) as events:
        assert next(events) == first
        answer(server, first, message="a")
        ok(sandbox.request("DELETE", "/model-service"))
        assert next(events)["event"] == "end"
    assert {reply.result().content for reply in replies} == {"a", "b"}


@pytest.mark.parametrize(
    "route",
    ["model-events?wait_s=0&after", "sandboxes?limit", "sandboxes?after", "agent-runs?limit"],
)
def test_counts_and_cursors_have_no_fraction(server, route):
    assert server.get(f"/v1/{route}=2").status == 200
    assert server.get(f"/v1/{route}=2.5").status == 400


def test_pages_wait_for_news(server, sandbox, service, document):  # noqa: F811
    route = f"/v1/model-events?sandbox={sandbox.id}"
    empty = ok(server.get(f"{route}&wait_s=0"))
    assert empty["events"] == []
    reply = ask_later(sandbox, chat())
    page = ok(server.get(f"{route}&after={empty['next']}"))
    validate(document, page, named("ModelEventPage"))
    assert ok(server.get(f"{route}&wait_s=0.05&after={page['next']}"))["events"] == []
    assert ok(server.get(route))["events"] == page["events"]
    answer(server, page["events"][0], response={"any": "thing"})
    assert reply.result().json == {"any": "thing"}


def test_a_plain_answer_becomes_a_stream(server, sandbox, events):
    reply = ask_later(sandbox, chat(stream=True, stream_options={"include_usage": True}))
    answer(server, next(events), message=Say("look", [("ls", {"path": "."})]).message())
    assert reply.result().headers["content-type"] == "text/event-stream"
    assert reply.result().text.endswith("data: [DONE]\n\n")
    said, finish, usage = reply.result().events
    assert said["choices"][0]["delta"]["tool_calls"][0]["index"] == 0
    assert finish["choices"][0]["finish_reason"] == "tool_calls"
    assert (usage["choices"], usage["usage"]["total_tokens"]) == ([], 0)


def test_a_controller_chooses_an_error(server, sandbox, service, events):
    reply = ask_later(sandbox, chat(stream=True))
    error = {"status": 400, "message": "too long", "code": "context_length_exceeded"}
    answer(server, next(events), error=error)
    assert reply.result().refusal == (400, "context_length_exceeded")
    [record] = records(server, service)
    assert (record["status"], record["http_status"], record["error"]) == (
        "failure",
        400,
        "too long",
    )


def test_bodies_pass_as_they_are(server, sandbox, service, events):
    long = "SESSION_END\n\ndata: LLM_REQUEST_END é " * 150_000
    body = f'\ufeff{{\r\n "seed": {2**70},\r\n "t": 0.10, "text": {json.dumps(long)}}}'
    reply = ask_later(sandbox, body, CHAT, "-H", "Transfer-Encoding: chunked")
    event = next(events)
    assert event["request"] == {"seed": 2**70, "t": 0.1, "text": long}
    answer(server, event, message=long)
    assert reply.result().content == long
    assert b'"t": 0.10' in server.get(f"/v1/recordings/{service['id']}").body


@pytest.mark.parametrize(("start", "exit_code"), [("command", 7), ("session", None)])
def test_the_watched_agents_exit_is_an_event(server, sandbox, service, events, start, exit_code):
    sandbox.sh("mkfifo /tmp/go")
    agent = RAW_CALL + "read </tmp/go; exit 7"
    if start == "command":
        pid = sandbox.start(agent).rpartition("/")[2]
    else:
        pid = sandbox.output(f"({agent}) & echo $!").split()[-1]
    ok(sandbox.post("/model-service/watch", {"pid": int(pid)}))
    request = next(events)
    sandbox.sh("echo >/tmp/go")
    cancel, end = next(events), next(events)
    assert (cancel["event"], cancel["id"]) == ("cancel", request["id"])
    assert (end["event"], end["reason"], end["exit_code"]) == ("end", "exited", exit_code)
    assert [(each["status"], each["http_status"]) for each in records(server, service)] == [
        ("failure", None)
    ]
    # The service is ready for another agent, even one that is gone before it is watched.
    ok(sandbox.post("/model-service/watch", {"pid": 30000}))
    assert next(events)["reason"] == "exited"


def test_a_controller_that_vanishes_is_waited_for_only_so_long(server, sandbox):
    service = serve_model(sandbox, mode="controller", controller_timeout_s=0.2)
    reply = ask(sandbox, chat())
    assert reply.refusal == (504, "controller_timeout")
    assert reply.headers["x-should-retry"] == "false"
    assert ok(sandbox.get("/model-service"))["usage"]["waited_s"] >= 0.15
    assert [each["request"] for each in records(server, service)] == [chat()]


def test_only_a_call_keeps_a_sandbox_from_being_idle(server, sandbox, events):
    sandbox.start(RAW_CALL + "cat <&3")
    request = next(events)
    sandbox.act("extend", idle_s=0.2)
    time.sleep(0.5)
    assert answer(server, request, message="still there")
    assert next(events)["reason"] == "sandbox_ended"


def test_bad_answers_leave_the_request_waiting(server, sandbox, events):
    reply = ask_later(sandbox, chat(), "/v1/responses")
    event = next(events)
    for body, words in [
        ({}, "exactly one"),
        ({"message": "a", "response": {}}, "exactly one"),
        ({"message": 1}, "message: must be"),
        ({"message": "a"}, "only for chats"),
        ({"response": "{}"}, "response: must be"),
        ({"response": {}, "usage": {}}, "only with message"),
        ({"error": {}}, "error: message"),
        ({"error": {"message": "a", "status": 200}}, "400 to 599"),
        (b"{", "not valid JSON"),
    ]:
        response = server.post(f"/v1/model-requests/{event['id']}/answer", body)
        assert response.status == 400 and words in response.json["error"]["message"], body
    for unknown in "nope", event["id"] + "0":
        assert server.post(f"/v1/model-requests/{unknown}/answer", {"message": ""}).status == 404
    answer(server, event, response={})
    assert reply.result().json == {}


def test_bad_calls_are_refused_and_not_counted(sandbox, service):
    for body, path, flags, status in [
        ("{", CHAT, [], 400),
        ("[]", CHAT, [], 400),
        ('{"a":' * 121 + "1" + "}" * 121, CHAT, [], 400),
        ("{}", CHAT, ["-H", f"Content-Length: {33 << 20}"], 413),
        ("{}", CHAT, ["-H", "Long: " + "a" * 40_000], 431),
        ("{}", "/v1/sandboxes", [], 404),
        (None, CHAT, [], 405),
    ]:
        reply = ask(sandbox, body, path, *flags)
        assert reply.status == status and reply.json["error"]["message"], (body, path)
    assert ok(sandbox.get("/model-service"))["usage"]["calls"] == 0


def test_a_sandbox_can_make_the_server_hold_only_so_much(server, sandbox, service):
    script = r"""
        call() { printf 'POST /v1/messages HTTP/1.1\r\nContent-Length: %d\r\n\r\n' "$1"; }
        for _ in {1..400}; do exec {idle}<>/dev/tcp/127.0.0.1/8080; done
        curl -s localhost:8080/health
        for _ in {1..5}; do
            exec {large}<>/dev/tcp/127.0.0.1/8080
            { call 30000001; head -c 30000000 /dev/zero; } >&$large
        done
        head -c 12 <&$large
        for _ in {1..300}; do
            exec {busy}<>/dev/tcp/127.0.0.1/8080
            { call 2; printf {}; } >&$busy
        done
        head -c 12 <&$busy
    """
    assert sandbox.sh(script) == '{"status":"healthy"}' + "HTTP/1.1 503" * 2
    wait_until(lambda: not ok(sandbox.get("/model-service"))["pending"], "the calls are dropped")
    assert ask(sandbox, None, "/health").status == 200


def test_pipelined_calls_take_turns_with_everything_else(server, sandbox):
    script = r"""
import socket
call = b'POST /v1/messages HTTP/1.%d\r\nContent-Length: 13\r\n\r\n{"model":"%c"}'
many = socket.create_connection(("127.0.0.1", 8080))
many.sendall(call % (1, b"a") * 399 + call % (0, b"a"))
many.recv(1)
lone = socket.create_connection(("127.0.0.1", 8080))
lone.sendall(call % (0, b"b"))
print([each.makefile("rb").read().count(b"replay_exhausted") for each in (many, lone)])
"""

    def has_overtaken():
        service = serve_model(sandbox, replay=[])
        assert sandbox.exec("python3", "-c", script)["stdout"] == "[400, 1]\n"
        ok(sandbox.request("DELETE", "/model-service"))
        return records(server, service)[-1]["model"] == "a"

    wait_until(has_overtaken, "a later call is served before the pipeline's end")


def test_a_pipeline_longer_than_one_read_is_served_whole(sandbox, service):
    script = r"""
        exec 3<>/dev/tcp/127.0.0.1/8080
        call="GET /health HTTP/1.1\r\nPadding: $(printf %01000d 0)\r\n\r\n"
        { printf "$call%.0s" {1..500}; printf 'GET /health HTTP/1.0\r\n\r\n'; } >&3 &
        grep -o healthy <&3 | wc -l
    """
    assert sandbox.sh(script).strip() == "501"


def test_a_ports_token_does_not_reach_the_service(server, sandbox, service):
    port = Port(server, sandbox.id, 8080)
    token = {"Authorization": f"Bearer {port.token}"}
    assert refusal(port.request("/health", **token)) == (502, "port_not_open")
    ok(sandbox.request("DELETE", "/model-service"))
    sandbox.start("python3 -m http.server 8080")
    wait_until(lambda: port.request(**token).status == 200, "the guest's own server is reached")


def test_bad_requests_for_a_service_name_the_field(server, sandbox, document):  # noqa: F811
    for spec, words in [
        ({}, "HUTCH_MODEL_URL"),
        ({"mode": "local"}, "mode: use"),
        ({"mode": "replay"}, "replay:"),
        ({"replay": "../api-key"}, "no recording"),
        ({"replay": [{"response": {}}, 3]}, "record 2"),
        ({"mode": "controller", "port": 80}, "port:"),
        ({"mode": "controller", "max_calls": 1.5}, "max_calls:"),
        ({"mode": "controller", "batch": "a" * 257}, "batch:"),
        ({"mode": "controller", "key": "secret"}, "key:"),
        ({"mode": "controller", "controller_timeout_s": 1e9}, "model.controller_timeout_s"),
        ({"url": "file:///etc/passwd"}, "url:"),
    ]:
        response = sandbox.post("/model-service", spec)
        assert response.status == 400 and words in response.json["error"]["message"], spec
    fields = choices_in(sandbox.post("/model-service", {"unknown": 1}))
    assert fields == set(properties(document, "ModelServiceSpec"))
    sandbox.sh("rock model-service start")
    assert refusal(sandbox.post("/model-service", {"mode": "controller"})) == (409, "port_in_use")
    sandbox.sh("rock model-service stop")
    serve_model(sandbox, mode="controller")
    assert refusal(sandbox.post("/model-service", {"mode": "controller"})) == (409, "exists")
    assert refusal(sandbox.post("/model-service/watch", {"pid": 0})) == (400, "invalid_request")
    for query in "after=x", "wait_s=-1", "task=a":
        assert refusal(server.get(f"/v1/model-events?{query}")) == (400, "invalid_request")


def test_the_example_trainer_runs_its_episodes(server):
    done = subprocess.run(
        [sys.executable, REPOSITORY / "examples/trainer.py"],
        env={"HUTCH_URL": server.url, "HUTCH_API_KEY": server.key},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 0, done.stderr
    episodes = [json.loads(line) for line in done.stdout.splitlines()]
    rewards = {(each["task"], each["sample"]): each["reward"] for each in episodes}
    assert rewards == {(task, sample): 1 for task in ("guess-13", "guess-70") for sample in (0, 1)}
    assert all(each["turns"] >= 1 for each in episodes)


def test_the_example_trainer_reads_any_number_that_an_agent_sends():
    parse = runpy.run_path(REPOSITORY / "examples/trainer.py")["parse"]
    assert parse(b"[7, %s]" % (b"9" * 5000)) == [7, float("inf")]
