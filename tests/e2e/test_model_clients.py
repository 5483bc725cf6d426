"""OpenAI's and Anthropic's own clients, run in a sandbox whose network is off."""

import json
import os
from pathlib import Path

import pytest

from conftest import serving
from harness import REPOSITORY
from model_calls import CALLERS, CHAT, answer, ask, model_events, records, serve_model
from models import Raw, Say
from sandboxes import Sandbox, ok

pytestmark = pytest.mark.slow

TOOLS = (REPOSITORY / ".tools").resolve()
PROGRAMS = Path(__file__).parent / "model_clients"
TEXT = 'Two lines,\nnaïve "ones" 😀'
CALLS = [["edit", {"path": "a b", "text": "\\\n"}], ["ls", {}]]
UNDERSTOOD = [TEXT, CALLS, 5]
USAGE = {"input_tokens": 10, "output_tokens": 5}
ANSWERS = {
    CHAT: Say(TEXT, CALLS).completion(),
    "/v1/responses": {
        "id": "resp_1",
        "object": "response",
        "status": "completed",
        "output": [
            {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "content": [{"type": "output_text", "text": TEXT, "annotations": []}],
            },
            *(
                {
                    "type": "function_call",
                    "id": f"fc_{name}",
                    "call_id": name,
                    "name": name,
                    "arguments": json.dumps(given),
                }
                for name, given in CALLS
            ),
        ],
        "usage": USAGE,
    },
    "/v1/messages": {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "content": [
            {"type": "text", "text": TEXT},
            *(
                {"type": "tool_use", "id": name, "name": name, "input": given}
                for name, given in CALLS
            ),
        ],
        "stop_reason": "tool_use",
        "stop_sequence": None,
        "usage": USAGE,
    },
}
# How many calls of each succeed, before the one that fails.
CLIENTS = {"python": 6, "javascript": 4}


def serving_clients(env):
    interpreters = {
        "HUTCH_PYTHON": TOOLS / "clients/openai/bin/python",
        "HUTCH_NODE": TOOLS / "node22/bin/node",
    }
    mounts = f"npm={TOOLS / 'clients/openai-npm'}"
    return serving(env=env | interpreters, sandboxes_mounts=mounts, warm=False)


@pytest.fixture(scope="module")
def server(model):
    with serving_clients(model.env) as started:
        yield started


@pytest.fixture(scope="module")
def home(server):
    """One sandbox for all, whose context imports Python's clients only once."""
    with Sandbox(server, mounts=[{"name": "npm", "path": "/npm"}]) as made:
        yield made


@pytest.fixture
def sandbox(home):
    yield home
    home.request("DELETE", "/model-service")


def run_python(sandbox, code):
    done = ok(sandbox.post("/contexts/main/run", {"code": code, "timeout_s": 110}))
    assert done["status"] == "ok", done
    return json.loads(done["stdout"])


def run_client(sandbox, language):
    if language == "python":
        return run_python(sandbox, (PROGRAMS / "client.py").read_text())
    done = sandbox.exec("node", stdin=(PROGRAMS / "client.js").read_text())
    assert done["status"] == "ok", done["stderr"]
    return json.loads(done["stdout"])


@pytest.mark.parametrize("client", CLIENTS)
def test_with_a_controller(server, sandbox, client):
    count = CLIENTS[client]
    sequence = ok(server.get("/v1/model-events?wait_s=0"))["next"]
    serve_model(sandbox, mode="controller")

    def control():
        with model_events(server, sandbox=sandbox.id, after=sequence) as events:
            answer(server, next(events), message=Say(TEXT, CALLS).message(), usage=USAGE)
            for _, event in zip(range(count - 1), events, strict=False):
                answer(server, event, response=ANSWERS[event["path"]])
            answer(server, next(events), error={"message": "no", "code": "declined"})

    CALLERS.submit(control)
    assert run_client(sandbox, client) == [UNDERSTOOD] * count + ["declined"]


@pytest.mark.parametrize("client", CLIENTS)
def test_with_an_upstream(server, sandbox, model, client):
    count = CLIENTS[client]
    steps = [Say(TEXT, CALLS)] * 2
    for path in list(ANSWERS)[1:]:
        serve_model(sandbox, replay=[{"path": path, "response": ANSWERS[path]}])
        events = ask(sandbox, {"stream": True}, path).text.encode()
        steps += [Raw(ANSWERS[path]), Raw(events, headers={"Content-Type": "text/event-stream"})]
        ok(sandbox.request("DELETE", "/model-service"))
    model.script(*steps[:count], Say(TEXT, break_after=2))
    service = serve_model(sandbox)
    assert run_client(sandbox, client) == [UNDERSTOOD] * count + ["upstream_failed"]
    recorded = records(server, service)
    assert [each["path"] for each in recorded] == [request.path for request in model.requests]
    assert all(each["response"] == ANSWERS[each["path"]] for each in recorded[2:count])
    assert ok(sandbox.get("/model-service"))["usage"]["output_tokens"] == 5 * count
    for request in model.requests[4:count]:
        assert {"x-api-key", "anthropic-version"} <= set(request.headers)
        assert "unused" not in request.headers.values()


REAL_CALLS = """
import json, openai
client = openai.OpenAI(base_url="http://localhost:8080/v1", api_key="unused", max_retries=0)
name = client.models.list().data[0].id
question = [{"role": "user", "content": "What is the capital of France?"}]
asked = {"model": name, "messages": question, "temperature": 0, "max_tokens": 24}
plain = client.chat.completions.create(**asked).choices[0].message.content
chunks = client.chat.completions.create(**asked, stream=True)
print(json.dumps([plain, "".join(chunk.choices[0].delta.content or "" for chunk in chunks)]))
"""


@pytest.mark.skipif("REAL_MODEL_URL" not in os.environ, reason="opt in with REAL_MODEL_URL")
def test_with_a_real_model():
    env = {
        f"HUTCH_{name}": os.environ.get(f"REAL_{name}")
        for name in ("MODEL", "MODEL_URL", "MODEL_KEY")
    }
    with serving_clients(env) as server, Sandbox(server) as sandbox:
        service = serve_model(sandbox, max_tokens=10_000)
        said = run_python(sandbox, REAL_CALLS)
        assert all("Paris" in text for text in said), said
        responses = [record["response"] for record in records(server, service)]
        assert [each["choices"][0]["message"]["content"] for each in responses] == said
        assert all(each["usage"]["completion_tokens"] > 0 for each in responses)
        ok(sandbox.request("DELETE", "/model-service"))
        serve_model(sandbox, replay=service["id"])
        assert run_python(sandbox, REAL_CALLS) == said
