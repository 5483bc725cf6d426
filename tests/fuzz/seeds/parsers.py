"""Parsers of bytes in memory."""

import gzip
import struct

from .target import Target, parts, raw

DOCUMENT = r'{"a": [1, -2.5e+3, true, false, null], "é\u00e9\ud83d\ude00\n": {"b": "\"\\\u0000"}}'
TOOL_CALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{"}}
MESSAGE = {"role": "assistant", "content": "hi", "tool_calls": [TOOL_CALL]}
USAGE = {"prompt_tokens": 1, "completion_tokens": 2, "input_tokens": 1, "output_tokens": 2}
COMPLETION = {
    "id": "a",
    "model": "m",
    "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}],
    "usage": USAGE,
}
RESPONSE = {
    "id": "a",
    "status": "completed",
    "output": [
        {"type": "message", "id": "b", "content": [{"type": "output_text", "text": "hi"}]},
        {"type": "function_call", "name": "f", "arguments": "{}"},
    ],
}
ANTHROPIC = {
    "type": "message",
    "content": [{"type": "text", "text": "hi"}, {"type": "tool_use", "input": {"a": 1}}],
    "stop_reason": "end_turn",
    "usage": USAGE,
}
RECORDED = {"format": 1, "index": 1, "path": "/v1/chat/completions", "request": {}}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": ["integer", "array"], "items": {"$ref": "#/$defs/b"}}},
    "required": ["a"],
    "additionalProperties": False,
    "$defs": {"b": {"anyOf": [{"enum": [1, "x"]}, {"$ref": "#"}]}},
}
STEPS = [
    {"id": 1, "thought": "t", "functionName": "f", "args": {"a": [1]}},
    {
        "id": 2,
        "functionName": "pythonSandbox",
        "args": {"code": "def main(b): return b", "arguments": {"b": ["%@_1.a.0", "%%@_"]}},
    },
]
RECIPE = """\
format: 1
description: d
runtime: {type: python, version: ">=3.10"}
source: https://git.test/a.git#main
pre_init: [a, {command: b, timeout_s: 2}]
install: c
files:
  ${agent_dir}/a: |
    ${task:json} $${b} ${model_url}
env: {A: "${model}"}
results: [a, "${results_dir}/*"]
timeouts: {install_s: 1, run_s: 2}
run: >
  d "$task"
"""
FORM_TYPE = 'multipart/form-data; boundary="b"'
FORM = (
    '--b\r\nContent-Disposition: form-data; name="target_path"\r\n\r\n/a\r\n'
    '--b \r\nContent-Disposition: form-data; name=file; filename="a/\\"b%22"\r\n'
    "Content-Type: text/plain\r\n\r\nx\r\n-\r\n--b--\r\n"
)
CHUNKS = "3;a=b\r\nabc\r\nA\r\n0123456789\r\n0\r\nTrailer: a\r\n\r\n"


def events(*data):
    return b"".join(b"event: e\r\ndata: " + raw(each) + b"\n\n" for each in data)


def lines(*values):
    return b"".join(raw(value) + b"\n" for value in values)


def query(*labels):
    name = b"".join(bytes([len(label)]) + label for label in labels)
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + name + struct.pack("!BHH", 0, 1, 1)


CHAT_STREAM = events(
    {"id": "a", "choices": [{"index": 0, "delta": MESSAGE, "logprobs": {"content": [1]}}]},
    {"choices": [{"index": 0, "delta": MESSAGE, "finish_reason": "stop"}]},
    {"choices": [], "usage": USAGE},
    "[DONE]",
)

TARGETS = {
    "json": Target("base/json_*.c", DOCUMENT, '"\\udc00"', "[" * 127 + "0" + "]" * 127),
    "base64": Target("base/base64.c", "YQ==", "YWI=", "+/+/"),
    "utf8": Target("base/utf8.c", "aé€😀" * 9, "a😀".encode("utf-16"), b"\xfe\xff\xd8\0\0a"),
    "percent": Target("base/percent.c", "a%20%c3%A9"),
    "number": Target("base/span.c", "-1.5e+10", "0"),
    "outputs": Target(
        "engine/outputs.c",
        parts({"a": "array<number>", "b": "string"}, {"a": [1], "b": "c"}),
        parts({"a": "object"}, {"b": True}),
    ),
    "python_literal": Target("api/ragflow/python_literal.c", DOCUMENT),
    "rock_text": Target("api/rock/text.c", "\ufeffa\r\n\x1b[1;2mé\x1b]0;t\a\r", b"\xff", "1.5GiB"),
    "port_request": Target(
        "net/http_head.c api/ports/heads.c api/ports/site.c",
        "POST /a?b=c&hutch_token=the-token HTTP/1.1\r\nHost: 80-abc.localhost:9386\r\n"
        "Cookie: a=b; hutch_token=the-token\r\nAuthorization: Bearer the-key\r\n"
        "Transfer-Encoding: chunked\r\nConnection: close, X\r\nX: y\r\n\r\n",
        "GET / HTTP/1.0\r\nContent-Length: 3\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
        "E2B-Traffic-Access-Token: the-token-for-all\r\nReferer: /?hutch_token=the-token\r\n\r\n",
    ),
    "port_response": Target(
        "net/http_head.c api/ports/heads.c",
        "HTTP/1.1 200 OK\r\nSet-Cookie: a=b; Domain=localhost\r\nContent-Length: 1\r\n\r\n",
        "HTTP/1.0 101 \nUpgrade: websocket\nConnection: upgrade\nSet-Cookie: hutch_token=a\n\n",
    ),
    "chunks": Target("net/http_framing.c", CHUNKS),
    "model_wire": Target(
        "agent/model/wire.c",
        "GET /v1/models?a HTTP/1.0\r\nConnection: keep-alive\r\n\r\nPOST /v1/messages HTTP/1.1\r\n"
        "anthropic-beta: a\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS,
    ),
    "upload": Target(
        "net/multipart.c api/e2b/upload_body.c",
        parts(FORM_TYPE, "", "preamble\r\n" + FORM),
        parts(FORM_TYPE, "gzip", gzip.compress(FORM.encode(), 0, mtime=0)),
        parts("application/octet-stream", "gzip", gzip.compress(b"a" * 99, mtime=0) * 2),
        cost=2,
    ),
    "websocket": Target(
        "net/websocket.c",
        b"\x01\x01\xc3\x89\x00\x80\x01\xa9\x82\x7e\x00\x7e" + b"a" * 126 + b"\x88\x02\x03\xe8",
        b"\x81\x82abcd\x00\x01",
    ),
    "e2b_wire": Target(
        "api/e2b/wire.c",
        b"\0\0\0\0\2{}",
        "Basic dXNlcjo=",
        "2026-01-02T03:04:05.678+01:30",
        "a=b%20c&d=e",
    ),
    "address": Target("net/address.c", "A.test.:80", "[2001:db8::1]:1", "192.0.2.1", "fc00::/7"),
    "policy": Target(
        "net/policy*.c net/permit.c net/special.c",
        parts("public,*.a.test:443 localhost:80-90", "b.a.test:443", "b.a.test"),
        parts("10.0.0.0/8:1-9,[::1]:80,64:ff9b::/96", "10.1.0.0/16:2", "10.1.2.3:2"),
        parts("off", "public", "169.254.169.254"),
    ),
    "dns": Target("net/dns.c net/stub.c", query(b"A", b"test"), query(b"x", b"b", b"test")),
    "syn": Target(
        "net/syn.c",
        struct.pack("!BxHxxHBBxxII", 0x45, 40, 0x4000, 64, 6, 0xC6120001, 0xC0000201)
        + struct.pack("!HHIIBB6x", 40000, 80, 1, 0, 0x50, 2),
    ),
    "line": Target(
        "net/line.c",
        parts(bytes(12) + b"a.test", struct.pack("=III", 1, 0xC6120002, 80), bytes(12) + b"b"),
        cost=10,
    ),
    "proxy": Target(
        "net/proxy.c",
        parts("http://a:b%40@p.test:3128/", ".b.test,10.0.0.0/8,a:1", "HTTP/1.1 200 OK\r\n\r\n"),
    ),
    "url": Target("net/resolver.c", "https://a.test:8443/v1?b", "a.test=192.0.2.1,a.test=::1"),
    "model_stream": Target(
        "agent/model/stream_in.c",
        CHAT_STREAM,
        events({"type": "response.completed", "response": RESPONSE}),
        events(
            {"type": "message_start", "message": ANTHROPIC | {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use"}},
            {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"a":1}'}},
            {"type": "content_block_delta", "index": 0, "delta": {"text": "a"}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
            {"type": "message_stop"},
        ),
        events({"type": "error", "error": {"message": "no"}}),
        "Wed, 21 Oct 2015 07:28:00 GMT",
        cost=10,
    ),
    "model_response": Target(
        "agent/model/stream_out.c agent/model/forms.c", COMPLETION, RESPONSE, ANTHROPIC, cost=5
    ),
    "recording": Target(
        "agent/model/replay.c",
        lines(
            RECORDED | {"response": COMPLETION, "http_status": 200},
            RECORDED | {"index": 0, "status": "failure", "response": None, "http_status": 429},
        ),
        cost=5,
    ),
    "rock_log": Target(
        "agent/model/rock/log_file.c",
        f'LLM_REQUEST_START{DOCUMENT}LLM_REQUEST_END{{"timestamp": 1, "index": 1}}',
        'LLM_RESPONSE_START["SESSION\\u005fEND"]LLM_RESPONSE_END{"index": 2}',
        "SESSION_END",
    ),
    "salvage": Target(
        "agent/plan/salvage.c",
        '<think>[1]</think> So: {"a": "b\nc",}\n```json\n[1, 2,]\n```',
        "```python\nasync def main():\n    return 1\n```",
    ),
    "schema": Target(
        "agent/plan/schema_*.c",
        parts(SCHEMA, {"a": [1, {"a": 2}]}),
        parts({"prefixItems": [{"pattern": "^a+$", "maxLength": 3}], "uniqueItems": True}, ["a"]),
        parts({"if": {"minimum": 1}, "then": {"multipleOf": 0.5}, "not": {"const": 2}}, 1.5),
        parts({"oneOf": [{"contains": True, "minContains": 1}], "allOf": [{}]}, [[], {}]),
        parts({"patternProperties": {"a": {}}, "dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}),
        parts({"propertyNames": {"minLength": 1}, "maxProperties": 2}, {"a": None}),
        cost=3,
    ),
    "plan": Target(
        "agent/plan/steps.c agent/plan/reference.c",
        parts(SCHEMA, {"a": [1]}, STEPS),
        parts({}, {"a": [[]]}, {"steps": STEPS}),
        cost=10,
    ),
    "recipe": Target("agent/recipe.c", RECIPE, "run: a", cost=3),
    "template": Target("agent/template.c", "${task} ${task:json} ${task:shell} $${a} '\n"),
}
