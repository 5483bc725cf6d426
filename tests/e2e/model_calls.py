"""An agent's calls from inside a sandbox, and a controller outside."""

import contextlib
import json
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness import read_events
from sandboxes import EVENTS, ok

CHAT = "/v1/chat/completions"
CALLERS = ThreadPoolExecutor(32)


def chat(text="hello", **fields):
    return {"model": "asked", "messages": [{"role": "user", "content": text}], **fields}


def prompt_of(request):
    return request["messages"][-1]["content"]


@dataclass
class Reply:
    status: int  # zero if none came
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def content(self):
        assert self.status == 200, self.text
        return self.json["choices"][0]["message"]["content"]

    @property
    def refusal(self):
        return self.status, self.json["error"]["code"]

    @property
    def events(self):
        """The data of a stream's events, but for its [DONE]."""
        lines = [line[5:].strip() for line in self.text.split("\n") if line.startswith("data:")]
        return [json.loads(line) for line in lines if line != "[DONE]"]

    @property
    def streamed(self):
        deltas = [choice["delta"] for each in self.events for choice in each.get("choices", [])]
        return "".join(delta.get("content") or "" for delta in deltas)


def ask(sandbox, body, path=CHAT, *flags, port=8080):
    """A body of None makes it a GET."""
    text = body if isinstance(body, str | None) else json.dumps(body)
    sent = [] if body is None else ["--data-binary", "@-"]
    url = f"http://localhost:{port}{path}"
    done = sandbox.exec("curl", "-si", *sent, *flags, url, stdin=text, output_kb=16384)
    head, _, rest = (
        done["stdout"].removeprefix("HTTP/1.1 100 Continue\r\n\r\n").partition("\r\n\r\n")
    )
    first, *lines = head.split("\r\n")
    headers = dict(line.lower().split(": ", 1) for line in lines)
    return Reply(int(first.split()[1]) if first else 0, headers, rest)


def ask_later(*arguments, **options):
    return CALLERS.submit(ask, *arguments, **options)


def serve_model(sandbox, **spec):
    return ok(sandbox.post("/model-service", spec), 201)


def records(server, service):
    response = server.get(f"/v1/recordings/{service['id']}")
    assert response.status == 200, response.body
    return [json.loads(line) for line in response.body.splitlines()]


@contextlib.contextmanager
def model_events(server, **query):
    path = f"/v1/model-events?{urllib.parse.urlencode(query)}"
    with server.open("GET", path, headers=EVENTS) as response:
        assert response.status == 200, response.read()
        yield (data for _, data in read_events(response))


def answer(server, event, **fields):
    """Returns whether it was delivered."""
    return ok(server.post(f"/v1/model-requests/{event['id']}/answer", fields))["delivered"]
