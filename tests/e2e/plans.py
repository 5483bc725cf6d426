"""Plans as a model would write them, and a server whose model follows a script."""

import contextlib
import json

import pytest

from harness import Server, read_events
from models import ScriptedModel

BARN = "A barn holds rabbits and chickens: 150 heads, 396 legs. How many chickens?"
BARN_CODE = "def main():\n    return next(c for c in range(151) if 2 * c + 4 * (150 - c) == 396)"
EVENTS = {"Accept": "text/event-stream"}
INTERPRETER = {"type": "code_interpreter"}


def code(source, **arguments):
    return "pythonSandbox", {"code": source} | ({"arguments": arguments} if arguments else {})


def plan_of(*steps):
    """Each step is a function's name and its args."""
    return json.dumps(
        [
            {"thought": f"thought {number}", "id": number, "functionName": name, "args": args}
            for number, (name, args) in enumerate(steps, 1)
        ]
    )


def fenced(source):
    return f"Try this:\n```python\n{source}\n```\nIt should work."


def record(**properties):
    """The schema of an object with just these. A text stands for that type."""
    properties = {
        name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()
    }
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def function(kind, name, **fields):
    return {"type": kind, "name": name, "description": f"Does what {name} does", **fields}


class Planner:
    def __init__(self, server, model):
        self.server = server
        self.model = model

    def post(self, **fields):
        return self.server.post("/v1/plans", {"prompt": BARN, **fields})

    def ask(self, *script, otherwise=None, **fields):
        self.model.script(*script, otherwise=otherwise)
        response = self.post(**fields)
        assert response.status == 200, response.body
        return response.json

    @contextlib.contextmanager
    def events(self, *script, **fields):
        self.model.script(*script)
        with self.server.open("POST", "/v1/plans", {"prompt": BARN, **fields}, EVENTS) as response:
            assert response.status == 200, response.read()
            yield read_events(response)

    def answer(self, call, body):
        return self.server.post(f"/v1/plans/{call['plan']}/steps/{call['step']}/answer", body)

    def told(self, turn=-1):
        """The last message of one of the model's requests."""
        return self.model.requests[turn].messages[-1]["content"]


def until(events, wanted):
    return next(data for name, data in events if name == wanted)


@pytest.fixture(scope="session")
def other_model():
    """The only one that a request to `planner` may name by its URL."""
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def planner(other_model):
    settings = {"model_retries": 1, "model_network": f"127.0.0.1:{other_model.port}"}
    with ScriptedModel() as model, Server(env=model.env, pool_size=1, **settings) as server:
        yield Planner(server, model)
