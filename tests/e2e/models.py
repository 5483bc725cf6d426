"""A scripted OpenAI-compatible model on loopback."""

import contextlib
import http.server
import json
import ssl
import threading
from dataclasses import dataclass, field

from harness import PATIENCE_S

MODEL_NAME = "scripted"
MODEL_KEY = "sk-scripted-" + "7a" * 12
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
PIECE = 7


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # with names in lower case
    body: bytes
    port: int  # the client's, which tells connections apart

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def messages(self):
        return self.json["messages"]


@dataclass
class Say:
    """A completion, streamed if that was asked for. `calls` holds (tool, arguments) pairs.

    A stream may `stall_after` or `break_after` that many events.
    """

    content: str | None = None
    calls: list = field(default_factory=list)
    usage: dict = field(default_factory=USAGE.copy)
    stall_after: int | None = None
    break_after: int | None = None

    def message(self, turn=0):
        message = {"role": "assistant", "content": self.content}
        for index, (name, arguments) in enumerate(self.calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            function = {"name": name, "arguments": text}
            call = {"id": f"call_{turn}_{index}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return message

    def completion(self, model=MODEL_NAME, turn=0):
        reason = "tool_calls" if self.calls else "stop"
        return {
            "id": f"chatcmpl-{turn}",
            "object": "chat.completion",
            "created": 1,
            "model": model,
            "choices": [{"index": 0, "message": self.message(turn), "finish_reason": reason}],
            "usage": self.usage,
        }


@dataclass
class Raw:
    """Exactly this reply. A body that is not bytes becomes JSON."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


class Stall:
    """No reply, until the client hangs up."""


class HangUp:
    """The connection is closed with no reply."""


def call(tool, /, **arguments):
    return Say(calls=[(tool, arguments)])


def fail(status, message="scripted failure", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Raw({"error": {"message": message, "type": "scripted"}}, status, headers)


def pieces(text):
    return [text[start : start + PIECE] for start in range(0, len(text), PIECE)]


def deltas(message):
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for piece in pieces(message["content"] or ""):
        yield {"content": piece}
    for index, made in enumerate(message.get("tool_calls", [])):
        opening = made | {"index": index, "function": made["function"] | {"arguments": ""}}
        yield {"tool_calls": [opening]}
        for piece in pieces(made["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def stream_of(completion, with_usage):
    """The data of each event, cut as small as a real server's."""
    [choice] = completion["choices"]
    common = completion | {"object": "chat.completion.chunk", "usage": None}
    steps = [(delta, None) for delta in deltas(choice["message"])]
    for delta, reason in [*steps, ({}, choice["finish_reason"])]:
        step = {"index": 0, "delta": delta, "finish_reason": reason}
        yield json.dumps(common | {"choices": [step]})
    if with_usage:
        yield json.dumps(common | {"choices": [], "usage": completion["usage"]})
    yield "[DONE]"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 2 * PATIENCE_S

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.send(Raw({"object": "list", "data": [{"id": MODEL_NAME, "object": "model"}]}))

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers["content-length"]))
        request = Request("POST", self.path, headers, body, self.client_address[1])
        turn, step = self.server.model.take(request)
        if isinstance(step, Raw):
            self.send(step)
        elif isinstance(step, Say):
            asked = request.json
            completion = step.completion(asked.get("model", MODEL_NAME), turn)
            if asked.get("stream"):
                with_usage = (asked.get("stream_options") or {}).get("include_usage")
                self.stream(step, stream_of(completion, with_usage))
            else:
                self.send(Raw(completion))
        else:
            self.give_up(stall=isinstance(step, Stall))

    def send(self, raw):
        body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        self.begin(raw.status, usual | raw.headers)
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def stream(self, say, events):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for sent, data in enumerate(events):
            if sent in (say.stall_after, say.break_after):
                self.give_up(stall=sent == say.stall_after)
                return
            event = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def give_up(self, stall):
        self.close_connection = True
        if stall:
            with contextlib.suppress(OSError):
                self.rfile.read(1)
            self.server.model.abandoned += 1


class Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 512


class ScriptedModel:
    """Answers each POST with the next step of its script, and keeps them all in `requests`.

    A step is a text, a Say, a Raw, Stall(), HangUp(), or a function from the Request to one of
    those. Once the script is used up, `otherwise` is the step. `certificate` is a PEM file with
    its key, for https.
    """

    def __init__(self, *steps, otherwise=None, certificate=None):
        self.lock = threading.Lock()
        self.script(*steps, otherwise=otherwise)
        self.listener = Listener(("127.0.0.1", 0), Handler)
        self.listener.model = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.listener.socket = context.wrap_socket(self.listener.socket, server_side=True)
        self.port = self.listener.server_address[1]
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self.listener.serve_forever, args=[0.2], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown()
        self.listener.server_close()

    @property
    def env(self):
        """Makes it a server's default model."""
        return {
            "HUTCH_MODEL_URL": self.url,
            "HUTCH_MODEL": MODEL_NAME,
            "HUTCH_MODEL_KEY": MODEL_KEY,
        }

    def script(self, *steps, otherwise=None):
        """Starts afresh, so that one model can serve a module's tests."""
        with self.lock:
            self.steps = list(steps)
            self.otherwise = fail(400, "the script has run out") if otherwise is None else otherwise
            self.requests = []
            self.abandoned = 0  # stalls that the client gave up on
        return self

    def take(self, request):
        with self.lock:
            self.requests.append(request)
            turn = len(self.requests)
            step = self.steps.pop(0) if self.steps else self.otherwise
        step = step(request) if callable(step) else step
        return turn, Say(step) if isinstance(step, str) else step
