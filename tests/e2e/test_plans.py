"""Plans: writing, checking and executing them."""

import json

import pytest

from harness import artifacts, files, read_events, wait_until
from models import Raw, Say, Stall
from plans import (
    BARN,
    BARN_CODE,
    EVENTS,
    INTERPRETER,
    code,
    fenced,
    function,
    plan_of,
    record,
    until,
)
from test_openapi import choices_in, document, named, properties, validate  # noqa: F401

BARN_PLAN = plan_of(code(BARN_CODE))
ORDER = function(
    "invoke",
    "getOrder",
    args=record(number="integer"),
    return_type=record(address=record(city="string"), items="array"),
)
MOOD = function(
    "synthesized",
    "mood",
    args=record(text="string"),
    return_type=record(mood={"enum": ["glad", "cross"]}),
)
GET_ORDER = ("getOrder", {"number": 17})
SLEEP = "import time\ndef main():\n    print('begun', flush=True)\n    time.sleep(600)"


def test_the_barn_has_102_chickens(planner, document):  # noqa: F811
    plan = planner.ask(BARN_PLAN)
    validate(document, plan, named("Plan"))
    assert (plan["status"], plan["result"], plan["error"]) == ("ok", {"result": 102}, None)
    [step] = plan["steps"]
    assert (step["code"], step["thought"], step["status"]) == (BARN_CODE, "thought 1", "ok")
    [call] = plan["model_calls"]
    assert (call["purpose"], call["reply"], call["prompt_tokens"]) == ("plan", BARN_PLAN, 10)
    assert call["messages"] == planner.model.requests[0].messages
    assert planner.told() == BARN


@pytest.mark.parametrize(
    "reply",
    [
        f'{{"steps": {BARN_PLAN}}}',
        f"Sure [as asked], here it is:\n```json\n{BARN_PLAN}\n```\nSee [1] for {{more}}.",
        f"Step [1] does it. {BARN_PLAN} Done!",
        f"<think>Perhaps {plan_of(code(BARN_CODE + ' + 1 + 1 + 1'))}</think>{BARN_PLAN}",
        f"\ufeff```\r\n{BARN_PLAN}\r\n```\r\n",
        f"```json\n{BARN_PLAN}",
        BARN_PLAN[1:-1],
        BARN_PLAN[:-1] + ",]",
        BARN_PLAN.replace("\\n", "\n"),
        Raw({"choices": [{"message": {"content": [{"type": "text", "text": BARN_PLAN}]}}]}),
    ],
    ids=range(10),
)
def test_a_plan_is_found_however_it_is_wrapped(planner, reply):
    assert planner.ask(reply, retries=0)["result"] == {"result": 102}


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        (("nope", {}), '"nope" is unknown; use one of: pythonSandbox, mood'),
        (("mood", {}), 'lacks the required property "text"'),
        (("mood", {"text": 5}), "text must be of type"),
        (("mood", {"text": "%@_2"}), "does not refer to an earlier step"),
        (("mood", {"text": "%@_1.result.a", "more": 1}), "more is not allowed"),
        (("mood", {"text": "%@_1.outcome"}), "cannot exist"),
        (("mood", {"text": "%@_1"}), 'which "%@_1" cannot be'),
        (code("print(1)"), "def main("),
        (code("def main():\n    return '%@_1.result'"), 'through its "arguments"'),
    ],
)
def test_nothing_runs_until_the_whole_plan_is_sound(planner, second, complaint):
    bad = plan_of(code(BARN_CODE), second)
    with planner.events(bad, bad, features=[INTERPRETER, MOOD], retries=1) as events:
        events = list(events)
    assert [name for name, _ in events] == ["started", "model_call", "model_call", "result"]
    error = events[-1][1]["error"]
    assert error["type"] == "invalid_plan"
    assert "in 2 attempts: step 2" in error["message"]
    assert complaint in error["message"]
    assert complaint in planner.told()
    assert planner.model.requests[1].messages[-2] == {"role": "assistant", "content": bad}


def test_a_corrected_plan_is_executed(planner):
    plan = planner.ask("I cannot say.", plan_of(*[code(BARN_CODE)] * 65), BARN_PLAN)
    assert plan["result"] == {"result": 102}
    errors = [call["error"] for call in plan["model_calls"]]
    assert errors == ["the reply holds no JSON", "a plan may have at most 64 steps", None]


def test_references_resolve_at_any_depth_and_reach_code_as_data(planner):
    hostile = "'\"); raise SystemExit # %@_1"
    first = f"def main():\n    return {{'a': [{{'b': 10 ** 30}}, {hostile[:-4]!r} + '%' + '@_1']}}"
    arguments = {"deep": [{"n": "%@_1.result.a.0.b"}, "%@_1.result.a[1]"], "text": "%%@_1"}
    second = code(
        "def main(deep, text):\n    return [deep[0]['n'] + 1, deep[1], text]", **arguments
    )
    plan = planner.ask(plan_of(code(first), second))
    assert plan["result"] == {"result": [10**30 + 1, hostile, "%@_1"]}


def test_a_reference_to_what_a_result_lacks_ends_the_plan(planner):
    echo = code("def main(n):\n    return n", n="%@_1.result.legs")
    plan = planner.ask(plan_of(code(BARN_CODE), echo, code(BARN_CODE)))
    assert (plan["error"]["type"], plan["error"]["step"]) == ("invalid_reference", 2)
    assert [step["status"] for step in plan["steps"]] == ["ok", "error", "skipped"]


def test_a_traceback_goes_back_for_repair(planner):
    broken = "def main(heads):\n    return heads / 0"
    mended = "def main(heads):\n    return heads - 48"
    plan = planner.ask(plan_of(code(broken, heads=150)), fenced(mended))
    [step] = plan["steps"]
    assert (plan["result"], step["code"], step["error"]) == ({"result": 102}, mended, None)
    assert [(old["code"], old["error"]["type"]) for old in step["repairs"]] == [
        (broken, "ZeroDivisionError")
    ]
    assert "line 2, in main" in planner.told()
    assert '{"heads":150}' in planner.told()


@pytest.mark.parametrize("retries", [0, 2])
def test_repairs_are_bounded(planner, retries):
    broken = "def main(:"
    plan = planner.ask(
        plan_of(code(broken)), otherwise=json.dumps({"code": broken}), retries=retries
    )
    assert plan["error"]["type"] == "code_failed"
    assert "SyntaxError" in plan["error"]["message"]
    assert len(planner.model.requests) == 1 + retries


def test_a_step_shows_its_output_and_artifacts_and_a_warning_is_no_failure(planner):
    source = """
import os, warnings
def main():
    warnings.warn('careful')
    open('out.txt', 'w').write(open('in.txt').read() + os.environ['TOKEN'])
    print('printed')
"""
    feature = INTERPRETER | {"files": files({"in.txt": "hay-"}), "env": {"TOKEN": "s3cret"}}
    plan = planner.ask(plan_of(code(source)), features=[feature | {"description": "Has hay."}])
    [step] = plan["steps"]
    assert (plan["result"], step["stdout"]) == ({"result": "printed"}, "printed\n")
    assert "careful" in step["stderr"]
    assert artifacts(step) == {"out.txt": b"hay-s3cret"}
    told = planner.model.requests[0].body.decode()
    assert all(word in told for word in ["in.txt", "TOKEN", "Has hay.", "no network"])
    assert not any(word in told for word in ["s3cret", "hay-"])


@pytest.mark.parametrize(
    ("body", "limits", "kinds"),
    [
        ("import time; time.sleep(60)", {"timeout_s": 0.1}, ["code_failed", "timeout"]),
        ("print('x' * 9999)", {"output_kb": 1}, ["code_failed", "output_limit"]),
        ("return 'x' * 2 ** 20", {}, ["too_large", "too_large"]),
    ],
)
def test_limits_are_enforced(planner, body, limits, kinds):
    steps = plan_of(code(f"def main():\n    {body}"))
    plan = planner.ask(steps, features=[INTERPRETER | {"limits": limits}], retries=0)
    assert [plan["error"]["type"], plan["steps"][0]["error"]["type"]] == kinds


def test_a_synthesized_function_is_held_to_its_schema(planner):
    steps = plan_of(("mood", {"text": "Lovely"}))
    plan = planner.ask(steps, '{"mood": "happy"}', 'It is {"mood": "glad"}.', features=[MOOD])
    assert plan["result"] == {"mood": "glad"}
    assert planner.told(1) == '{"text":"Lovely"}'
    assert "mood must be one of" in planner.told(2)
    asked = planner.model.requests[1].json["response_format"]
    assert asked["json_schema"]["schema"] == MOOD["return_type"]

    plan = planner.ask(steps, otherwise='{"mood": 1}', features=[MOOD])
    assert (plan["error"]["type"], len(planner.model.requests)) == ("invalid_result", 4)


def test_a_string_may_come_without_quotes(planner):
    feature = function("synthesized", "title", return_type={"type": "string"})
    assert planner.ask(plan_of(("title", {})), "On [1]", features=[feature])["result"] == "On [1]"


def test_all_three_features_in_one_stream(planner, document):  # noqa: F811
    shout = "def main(city):\n    print('at work')\n    return city.upper()"
    steps = plan_of(
        GET_ORDER, code(shout, city="%@_1.address.city"), ("mood", {"text": "%@_2.result"})
    )
    schemas = {
        "started": "PlanStartedEvent",
        "model_call": "PlanModelCall",
        "planned": "PlannedEvent",
        "step": "PlanStep",
        "invoke": "InvokeEvent",
        "stdout": "PlanOutputEvent",
        "result": "Plan",
    }
    seen = []
    features = [ORDER, INTERPRETER, MOOD]
    validate(document, {"prompt": BARN, "features": features}, named("PlanRequest"))
    with planner.events(steps, '{"mood": "cross"}', features=features) as events:
        for name, data in events:
            validate(document, data, named(schemas[name]))
            seen.append((name, data))
            if name == "invoke":
                assert data["args"] == {"number": 17}
                order = {"result": {"address": {"city": "Oslo"}, "items": []}}
                assert planner.answer(data | {"step": 2}, order).status == 409
                assert planner.answer(data, order).status == 200
                assert planner.answer(data, order).json["error"]["code"] == "not_waiting"
    assert " ".join(name for name, _ in seen if name != "stdout") == (
        "started model_call planned step invoke step step step step model_call step result"
    )
    assert "".join(data["text"] for name, data in seen if name == "stdout") == "at work\n"
    assert (data["result"], planner.told()) == ({"mood": "cross"}, '{"text":"OSLO"}')
    with planner.server.open("GET", f"/v1/plans/{data['id']}", headers=EVENTS) as replay:
        assert list(read_events(replay)) == seen


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        ({"error": "no such order"}, "function_failed", "step 1 (getOrder): no such order"),
        ({"result": {"address": {}, "items": []}}, "invalid_result", "address lacks"),
    ],
)
def test_a_bad_answer_ends_the_plan(planner, answer, kind, words):
    with planner.events(plan_of(GET_ORDER), features=[ORDER]) as events:
        planner.answer(until(events, "invoke"), answer)
        error = until(events, "result")["error"]
    assert error["type"] == kind
    assert words in error["message"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [(Stall(), "the model"), (plan_of(code(SLEEP)), "its code"), (plan_of(GET_ORDER), "answer")],
    ids=["model", "code", "caller"],
)
def test_a_timeout_says_what_it_waited_for(planner, reply, words):
    for timeout_s in 0.3, 3, 30:
        with planner.events(reply, features=[ORDER, INTERPRETER], timeout_s=timeout_s) as events:
            plan = until(events, "result")
        # A busy machine may not have got as far as a step.
        if plan["error"]["step"] or isinstance(reply, Stall):
            break
    assert plan["status"] == "timeout"
    assert words in plan["error"]["message"]


@pytest.mark.parametrize("way", ["hang up", "cancel", "delete"])
def test_a_plan_can_be_stopped_while_its_output_streams(planner, way):
    server = planner.server
    with planner.events(plan_of(code(SLEEP))) as events:
        path = "/v1/plans/" + until(events, "started")["id"]
        assert until(events, "stdout")["text"].startswith("begun")
        assert server.get(path).json["status"] == "running"
        if way == "cancel":
            assert server.post(path + "/cancel", None).json["status"] == "cancelled"
        elif way == "delete":
            assert server.request("DELETE", path).status == 200
            assert server.get(path).status == 404
        if way != "hang up":
            assert until(events, "result")["status"] == "cancelled"
    wait_until(lambda: server.status()["running"] == 0, "the code has stopped")
    assert way == "delete" or server.get(path).json["status"] == "cancelled"


def test_plans_are_bounded_in_number(start_server, planner, document):  # noqa: F811
    server = start_server(
        env=planner.model.env, pool_size=1, warm=False, plans_keep=2, plans_concurrency=1
    )
    planner.model.script(Stall(), otherwise=Say("No."))
    with server.open("POST", "/v1/plans", {"prompt": "first"}, EVENTS):
        wait_until(lambda: planner.model.requests, "the model is called")
        assert server.post("/v1/plans", {"prompt": "a"}).json["error"]["code"] == "busy"
    wait_until(lambda: server.get("/v1/plans").json["plans"][0]["status"] == "cancelled", "it ends")
    for prompt in "ab":
        server.post("/v1/plans", {"prompt": prompt, "retries": 0})
    listed = server.get("/v1/plans").json["plans"]
    assert [plan["prompt"] for plan in listed] == ["b", "a"]
    validate(document, listed[0], named("PlanSummary"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt": " "}, "prompt: is missing"),
        ({"prompt": "x" * (2**20 + 1)}, "longer than 1 MiB"),
        ({"retries": 11}, "retries: must be"),
        ({"retries": 0.5}, "retries: must be"),
        ({"timeout_s": 1e9}, "plans.timeout_s"),
        ({"features": {}}, "features: must be an array"),
        ({"features": [{}]}, "item 0: type: must be"),
        ({"features": [MOOD, MOOD]}, "two are named mood"),
        ({"features": [MOOD | {"name": 'a"b'}]}, "name: must be"),
        ({"features": [MOOD | {"description": None}]}, "description: is missing"),
        ({"features": [MOOD | {"args": {"type": "string"}}]}, "args: must describe an object"),
        ({"features": [MOOD | {"return_type": {"type": "text"}}]}, 'type: "text" is unknown'),
        ({"features": [MOOD | {"args": {"$ref": "http://a.test/"}}]}, "is not in this schema"),
        ({"features": [MOOD | {"args": {"unevaluatedItems": False}}]}, "cannot be checked"),
        ({"features": [INTERPRETER | {"network": "public"}]}, "network"),
        ({"features": [INTERPRETER | {"environment": "nope"}]}, "environment"),
        ({"features": [INTERPRETER | {"isolation": "nope"}]}, "isolation"),
        ({"features": [INTERPRETER | {"limits": {"memory_mb": 1e9}}]}, "memory_mb"),
        ({"features": [ORDER]}, "Accept: text/event-stream"),
        ({"model": {"key": "k"}}, "model: key: is only for a url"),
        ({"planning_model": {"url": "file:///etc"}}, "planning_model: url"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_before_the_model_is_called(planner, fields, words):
    planner.model.script()
    response = planner.post(**fields)
    assert response.status == 400
    assert words in response.json["error"]["message"]
    assert planner.model.requests == []


def test_fields_are_the_documents(planner, document):  # noqa: F811
    unknown = {"unknown": 1}
    for schema, fields in {
        "PlanRequest": unknown,
        "PlanModel": {"model": unknown},
        "CodeInterpreterFeature": {"features": [INTERPRETER | unknown]},
        "SynthesizedFeature": {"features": [MOOD | unknown]},
        "InvokeFeature": {"features": [ORDER | unknown]},
    }.items():
        assert choices_in(planner.post(**fields)) == set(properties(document, schema))
