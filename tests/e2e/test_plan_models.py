"""Which model a plan calls, with which key, and what happens when it fails."""

import socket

import pytest

from models import MODEL_KEY, MODEL_NAME, HangUp, Raw, ScriptedModel, Stall, fail
from plans import BARN, BARN_CODE, code, fenced, function, plan_of

BARN_PLAN = plan_of(code(BARN_CODE))
OWN_KEY = "sk-own-" + "4b" * 12


def calls(model):
    return [(each.json["model"], each.headers.get("authorization")) for each in model.requests]


def test_without_a_model_it_says_what_to_set(server):
    response = server.post("/v1/plans", {"prompt": BARN})
    assert (response.status, response.json["error"]["code"]) == (400, "no_model")
    assert "HUTCH_MODEL_URL" in response.json["error"]["message"]


def test_the_planning_model_plans_and_repairs_and_the_other_plays(planner, other_model):
    other_model.script(plan_of(code("def main(): 1 / 0"), ("one", {})), fenced(BARN_CODE))
    features = [{"type": "code_interpreter"}, function("synthesized", "one")]
    planning = {"url": other_model.url, "name": "big"}
    assert planner.ask("1", features=features, planning_model=planning)["result"] == 1
    assert calls(other_model) == [("big", None)] * 2
    assert calls(planner.model) == [(MODEL_NAME, f"Bearer {MODEL_KEY}")]


def test_a_plans_own_key_goes_to_its_url_and_nowhere_else(planner, other_model):
    other_model.script(BARN_PLAN, fail(401, f"the key {OWN_KEY} is wrong"))
    own = {"url": other_model.url, "name": "own", "key": OWN_KEY}
    good, bad = planner.ask(model=own), planner.ask(model=own)
    assert (good["result"], bad["error"]["type"]) == ({"result": 102}, "model_failed")
    assert calls(other_model) == [("own", f"Bearer {OWN_KEY}")] * 2
    assert planner.model.requests == []
    assert OWN_KEY not in f"{good}{bad}{planner.server.log}"
    stored = [path for path in planner.server.account.data_dir.rglob("*") if path.is_file()]
    assert stored
    assert not any(OWN_KEY.encode() in path.read_bytes() for path in stored)


def test_a_url_outside_the_policy_is_not_called(planner):
    with ScriptedModel(BARN_PLAN) as outsider:
        error = planner.ask(model={"url": outsider.url})["error"]
    assert error["type"] == "model_failed"
    assert "network" in error["message"]
    assert outsider.requests == []


def test_a_redirect_is_not_followed(planner, other_model):
    other_model.script(Raw({}, 307, {"Location": planner.model.url + "/chat/completions"}))
    assert planner.ask(BARN_PLAN, model={"url": other_model.url})["status"] == "error"
    assert planner.model.requests == []


def test_structured_output_gives_way_to_what_the_server_takes(planner):
    refusal = fail(400, "response_format is not supported")
    assert planner.ask(refusal, refusal, "Hm.", BARN_PLAN, retries=1)["status"] == "ok"
    formats = [each.json.get("response_format", {}).get("type") for each in planner.model.requests]
    assert formats == ["json_schema", "json_object", None, None]


def test_a_passing_rate_limit_is_waited_out(planner):
    assert planner.ask(fail(429, retry_after=0), BARN_PLAN, retries=0)["status"] == "ok"


@pytest.mark.parametrize(
    ("step", "kind", "words", "count"),
    [
        (fail(429, "slow down", retry_after=0), "model_failed", "slow down", 2),
        (fail(401, "bad key"), "model_failed", "bad key", 1),
        (HangUp(), "model_failed", "model", None),
        (Raw(b"<html>"), "model_failed", "ending in /v1", 3),
        ("Moo.", "invalid_plan", "in 3 attempts: the reply holds no JSON", 3),
        ("[" * 100_000, "invalid_plan", "not valid", 3),
        ("x" * 300_000, "model_failed", "longer than 256 KiB", 3),
        (
            Raw({"choices": [{"message": {"content": '[{"id'}, "finish_reason": "length"}]}),
            "invalid_plan",
            "ran out of tokens",
            3,
        ),
    ],
    ids=["limited", "refusing", "hanging up", "a page", "prose", "deep", "long", "cut"],
)
def test_a_failing_model_gives_a_clear_error_after_bounded_retries(
    planner, step, kind, words, count
):
    error = planner.ask(otherwise=step)["error"]
    assert error["type"] == kind
    assert words in error["message"]
    assert len(planner.model.requests) == count or count is None


def test_a_model_that_is_down_or_silent(account):
    with socket.socket() as closed, ScriptedModel(otherwise=Stall()) as silent:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        env = silent.env | {"HUTCH_MODEL_RETRIES": 0, "HUTCH_MODEL_TIMEOUT_S": 0.2}
        for url, words in [(down, "connect"), (silent.url, "0.2 s")]:
            done = account.hutch("ask", BARN, env=env | {"HUTCH_MODEL_URL": url})
            assert (done.returncode, done.stdout) == (1, "")
            assert words in done.stderr
