"""The model service, with its calls passed to an upstream or answered from a recording."""

import json
import os
import socket
import time

import pytest

from conftest import serving
from harness import wait_until
from model_calls import ask, ask_later, chat, prompt_of, records, serve_model
from models import MODEL_KEY, MODEL_NAME, HangUp, Raw, Say, ScriptedModel, Stall, fail
from registries import make_certificate
from sandboxes import Sandbox, ok, refusal, shelf

STREAM = {"Content-Type": "text/event-stream"}


@pytest.fixture(scope="module")
def upstreams():
    with ScriptedModel() as usual, ScriptedModel() as routed, ScriptedModel() as own:
        yield usual, routed, own


@pytest.fixture(scope="module")
def server(upstreams):
    usual, routed, own = upstreams
    env = usual.env | {
        "HUTCH_MODEL_ROUTES": f"big-*={routed.url}/,keyless={routed.url}",
        "HUTCH_MODEL_ROUTE_KEYS": "big-*=sk-routed-key",
        "HUTCH_MODEL_NETWORK": f"127.0.0.1:{own.port}",
    }
    with serving(env=env, model_retries=2, model_max_recording_mb=8, warm=False) as started:
        yield started


@pytest.fixture
def model(upstreams):
    return upstreams[0].script()


@pytest.fixture
def service(sandbox):
    return serve_model(sandbox)


def test_the_key_is_added_outside_and_never_comes_in(server, sandbox, model, service):
    model.script("hi", fail(401, f"the key {MODEL_KEY} is wrong"))
    body = '{"model": "any", "seed": 12345678901234567890123, "top_p": 0.10}'
    own = ["-H", "Authorization: Bearer the-agents", "-H", "X-Other: 1", "-H", "anthropic-beta: b"]
    assert ask(sandbox, body, "/v1/chat/completions?a=b", *own).content == "hi"
    [request] = model.requests
    assert (request.path, request.body) == ("/v1/chat/completions", body.encode())
    assert request.headers["authorization"] == f"Bearer {MODEL_KEY}"
    assert request.headers["anthropic-beta"] == "b" and "x-other" not in request.headers
    refused = ask(sandbox, chat())
    assert refused.status == 401 and "is wrong" in refused.text
    assert ask(sandbox, None, "/v1/models").json["data"][0]["id"] == MODEL_NAME
    seen = sandbox.sh("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 | tr -d '\\0'")
    assert MODEL_KEY not in f"{seen}{refused.text}{records(server, service)}{server.log}"
    assert ok(sandbox.get("/model-service"))["usage"]["input_tokens"] == 10


def test_the_model_picks_the_upstream_unless_the_service_names_one(sandbox, upstreams, service):
    usual, routed, _ = (each.script(otherwise="ok") for each in upstreams)
    for body in chat(model="big-1"), chat(model="keyless"), chat(model="big"), {}:
        assert ask(sandbox, body).content == "ok"
    keys = [request.headers.get("authorization") for request in routed.requests]
    assert keys == ["Bearer sk-routed-key", None]
    ok(sandbox.request("DELETE", "/model-service"))
    serve_model(sandbox, name="small")
    assert ask(sandbox, '{"model": "big-1", "\\u006dodel": "big-2"}').content == "ok"
    assert [request.json["model"] for request in usual.requests] == ["big", MODEL_NAME, "small"]
    assert b"big" not in usual.requests[-1].body


def test_a_requests_own_upstream_must_be_allowed_and_gets_only_its_own_key(server, upstreams):
    usual, _, own = (each.script(otherwise="ok") for each in upstreams)
    with Sandbox(server) as allowed, Sandbox(server) as forbidden:
        assert "sk-own" not in str(serve_model(allowed, url=own.url, key="sk-own"))
        assert ask(allowed, chat()).content == "ok"
        serve_model(forbidden, url=usual.url)
        assert ask(forbidden, chat()).refusal == (502, "upstream_failed")
    assert [request.headers["authorization"] for request in own.requests] == ["Bearer sk-own"]
    assert usual.requests == []


def test_retries_honour_retry_after(sandbox, model, service):
    model.script(fail(429, retry_after=0.7), fail(503, retry_after=0), "at last")
    began = time.monotonic()
    assert ask(sandbox, chat()).content == "at last"
    assert time.monotonic() - began >= 0.7
    assert ok(sandbox.get("/model-service"))["usage"]["calls"] == 1
    model.script(HangUp(), "again")
    assert ask(sandbox, chat(stream=True)).streamed == "again"


@pytest.mark.parametrize(
    ("step", "status", "attempts", "words"),
    [
        (fail(500, "down", retry_after=0), 500, 3, "down"),
        (fail(400, "too long"), 400, 1, "too long"),
        (fail(429, "tomorrow", retry_after=86400), 429, 1, "tomorrow"),
        (Raw(b"<html>gone", 410), 410, 1, "<html>gone"),
        (Raw(b"", 307, {"Location": "/elsewhere"}), 502, 1, "307"),
        (Raw(b"<html>"), 502, 1, "ends in /v1"),
    ],
)
def test_a_failure_keeps_its_status_and_words(
    server, sandbox, model, service, step, status, attempts, words
):
    model.script(otherwise=step)
    reply = ask(sandbox, chat(stream=True))
    assert (reply.status, len(model.requests)) == (status, attempts)
    assert words in reply.json["error"]["message"]
    assert reply.headers.get("retry-after") == step.headers.get("Retry-After")
    [record] = records(server, service)
    assert (record["status"], record["http_status"]) == ("failure", status)
    assert words in record["error"]


def test_a_stream_is_recorded_as_one_reply(server, sandbox, model, service):
    said = Say('naïve "text"\n' * 9, [("edit", {"path": "a\\b", "line": 3}), ("ls", {})])
    model.script(said)
    reply = ask(sandbox, chat(stream=True, stream_options={"include_usage": True}))
    assert reply.streamed == said.content and len(reply.events) > 20
    assert [each["response"] for each in records(server, service)] == [said.completion("asked", 1)]


def test_a_reader_that_lags_gets_all_of_a_long_stream(sandbox, model, service):
    event = b'data: {"choices":[{"index":0,"delta":{"content":"%s"}}]}\r\n\r\n' % (b"x" * 7000)
    model.script(Raw(event * 1000 + b"data: [DONE]", headers=STREAM))
    script = """
        curl -s0 localhost:8080/v1/chat/completions -d '{"stream": true}' | (sleep 0.3; wc -c)
    """
    assert int(sandbox.sh(script)) == len(event) * 1000 + len("data: [DONE]\n\n")


def test_a_stream_that_breaks_ends_in_an_error_and_keeps_its_part(server, sandbox, model, service):
    part = b'data: {"choices":[{"index":0,"delta":{"content":"1234567"}}]}\n\n'
    model.script(Say("1234567 and more", break_after=2), Raw(part, headers=STREAM))
    for _ in range(2):
        reply = ask(sandbox, chat(stream=True))
        assert reply.streamed == "1234567"
        assert reply.events[-1]["error"]["code"] == "upstream_failed"
    kept = [
        (each["status"], each["response"]["choices"][0]["message"]["content"])
        for each in records(server, service)
    ]
    assert kept == [("failure", "1234567")] * 2


@pytest.mark.slow
def test_an_upstream_that_stalls_is_given_up(start_server, model):
    server = start_server(env=model.env, model_timeout_s=3, model_retries=0, warm=False)
    model.script(
        otherwise=lambda asked: (
            Say("1234567 and more", stall_after=2) if "stream" in asked.json else Stall()
        )
    )
    with Sandbox(server) as sandbox:
        service = serve_model(sandbox)
        silent, stream = ask_later(sandbox, {}), ask(sandbox, chat(stream=True))
        assert silent.result().refusal == (504, "upstream_failed")
        assert stream.streamed == "1234567" and "error" in stream.events[-1]
    assert "1234567" in str(records(server, service))
    wait_until(lambda: model.abandoned == 2, "the upstream sees both given up")


def test_an_agent_that_leaves_frees_the_upstream(server, sandbox, model, service):
    model.script(Say("1234567 and more", stall_after=2))
    sandbox.start("""curl -sN localhost:8080/v1/chat/completions -d '{"stream":true}' >/tmp/got""")
    wait_until(lambda: "1234567" in sandbox.sh("cat /tmp/got; true"), "the stream has begun")
    sandbox.delete()
    wait_until(lambda: model.abandoned, "the upstream sees it given up")
    [record] = records(server, service)
    assert "sandbox_ended" in record["error"] and "1234567" in str(record["response"])


@pytest.mark.parametrize(
    ("spec", "step", "stream", "code"),
    [
        ({"max_calls": 2}, "a", False, "call_limit"),
        ({"max_tokens": 16}, "a", False, "token_limit"),
        ({"max_tokens": 16}, "a", True, "token_limit"),
        ({"max_tokens": 1500}, Say("a" * 4000, usage={}), False, "token_limit"),
        ({}, "a" * (5 << 20), False, "recording_limit"),
    ],
    ids=["calls", "tokens", "streamed tokens", "uncounted tokens", "recording"],
)
def test_limits(sandbox, model, spec, step, stream, code):
    model.script(otherwise=step)
    serve_model(sandbox, **spec)
    *allowed, refused = (ask(sandbox, chat(stream=stream)) for _ in range(3))
    assert [reply.status for reply in allowed] == [200, 200] and len(model.requests) == 2
    assert refused.refusal == (429, code) and refused.headers["x-should-retry"] == "false"
    # The agent did not ask for the event that holds the usage.
    assert all(event["choices"] for event in allowed[0].events)


def test_a_reply_that_cannot_be_read_counts_toward_max_tokens(sandbox, model):
    # Servers that take any true value stream, though Hutch expects one object.
    model.script(otherwise=Say("a" * 100))
    serve_model(sandbox, max_tokens=100)
    refusals = [ask(sandbox, chat(stream=1)).refusal for _ in range(2)]
    assert refusals == [(502, "upstream_failed"), (429, "token_limit")]


def test_https_needs_a_trusted_certificate(account):
    certificate, key = make_certificate(account.home)
    both = account.write("both.pem", certificate.read_text() + key.read_text())
    with ScriptedModel(otherwise="ok", certificate=both) as model:
        for ca_file, status in (None, 502), (certificate, 200):
            with serving(env=model.env, model_ca_file=ca_file, warm=False) as server:
                sandbox = Sandbox(server)
                serve_model(sandbox)
                assert ask(sandbox, chat()).status == status
        assert len(model.requests) == 1


def test_a_recording_replays_with_no_model(server, sandbox, model, service):
    model.script(fail(400, "no"), otherwise=lambda asked: prompt_of(asked.json).upper())
    for text in "abcd":
        ask(sandbox, chat(text, stream=text == "c"))
    recorded = records(server, service)
    model.script()
    for replay in service["id"], recorded:
        with Sandbox(server) as again:
            assert serve_model(again, replay=replay)["mode"] == "replay"
            # The very same request gets its own answer, and any other gets the next.
            assert ask(again, chat("d", stream=False)).content == "D"
            assert ask(again, chat("?")).refusal == (400, "recorded_failure")
            assert ask(again, chat("?", stream=True)).streamed == "B"
            assert ask(again, chat("?")).content == "C"
            assert ask(again, chat("?")).refusal == (404, "replay_exhausted")
    assert model.requests == []


def test_the_deepest_call_leaves_a_recording_that_replays(server, sandbox, model, service):
    model.script(otherwise="deep")
    replies = [ask(sandbox, '{"a":' * depth + "1" + "}" * depth) for depth in (120, 128)]
    assert [reply.status for reply in replies] == [200, 400]
    for replay in service["id"], records(server, service):
        ok(sandbox.request("DELETE", "/model-service"))
        serve_model(sandbox, replay=replay)
        assert ask(sandbox, chat()).content == "deep"


def test_recordings_are_listed_and_deleted(server, sandbox, service):
    route = f"/v1/recordings/{service['id']}"
    assert records(server, service) == []
    assert ok(server.get("/v1/recordings"))["recordings"][0]["id"] == service["id"]
    assert refusal(server.request("DELETE", route)) == (409, "in_use")
    folder = server.account.data_dir / "store/recordings"
    assert os.listdir(folder) and sandbox.exec("ls", str(folder))["status"] == "error"
    sandbox.delete()
    ok(server.request("DELETE", route))
    for missing in route, "/v1/recordings/..":
        assert refusal(server.get(missing)) == (404, "not_found")


def test_recordings_outlast_a_crash_until_they_are_old(start_server, account, model):
    model.script(otherwise="kept")
    server = start_server(env=model.env, warm=False)
    first, second = Sandbox(server), Sandbox(server)
    kept, old = serve_model(first), serve_model(second)
    assert ask(first, chat()).content == "kept"
    server.kill()
    folder = account.data_dir / "store/recordings"
    os.utime(folder / f"{old['id']}.jsonl", (0, time.time() - 31 * 86400))
    with (folder / f"{kept['id']}.jsonl").open("a") as recording:
        recording.write(json.dumps({"response": {}})[:-3])
    first.on(start_server(warm=False))
    assert shelf(account, "recordings") == [f"{kept['id']}.jsonl"]
    serve_model(first, replay=kept["id"])
    assert ask(first, chat()).content == "kept"


def test_an_upstream_that_is_down_is_named(start_server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        routes = f"a=http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with Sandbox(start_server(model_routes=routes, model_retries=0, warm=False)) as sandbox:
            serve_model(sandbox)
            assert ask(sandbox, chat(model="a")).refusal == (502, "upstream_failed")
            unrouted = ask(sandbox, chat(model="b"))
    assert unrouted.refusal == (404, "model_not_found") and "model.routes" in unrouted.text
