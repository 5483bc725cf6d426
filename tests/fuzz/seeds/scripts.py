"""Scripts for the whole server: each API's requests, with a sandbox's side of the exchange."""

import struct

from . import steps as s
from .parsers import CHAT_STREAM, COMPLETION, FORM, FORM_TYPE, RECIPE, RECORDED, SCHEMA, STEPS
from .steps import EVENTS, call, inside, script
from .target import Target, raw

FILES = [{"path": "a/b", "content_base64": "YQ=="}]
WISHES = {"files": FILES, "env": {"A": "b"}, "network": "off", "limits": {"memory_mb": 99}}
FUNCTION = {"language": "python", "code": "import re", "arguments": {"a": 1}, "stdin": "a"}
LIFETIME = {"ttl_s": 99, "idle_s": 99, "stopped_ttl_s": 99, "on_expiry": "pause"}
EXEC = {"command": ["a", "b"], "cwd": "c", "env": {"A": "b"}, "user": "u", "timeout_s": 9}
TERMINAL = {"columns": 80, "rows": 24}
SOCKET = ["Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13"]
SOCKET += ["Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="]
IMAGE = {"digest": "sha256:a", "layers": ["ab" * 32], "env": ["A=b"], "workdir": "/", "bytes": 1}
PACKAGES = {"requested": ["a"], "installed": {"a": "1"}, "added": ["a"]}
CHAT = {"model": "m", "messages": [], "stream": True, "stream_options": {"include_usage": True}}
ENVD = ["E2b-Sandbox-Id: $S", "X-Access-Token: $T"]
MCP = ["Content-Type: application/json", "Accept: application/json, text/event-stream"]


def whole_server(sources, *scripts):
    return Target(sources, *(script(*steps) for steps in scripts), cost=200)


def socket_says(message):
    return b"w\x81" + bytes([0x80 | len(raw(message))]) + bytes(4) + raw(message)


def completion(text):
    return s.model_reply({"choices": [{"message": {"content": raw(text).decode()}}], "usage": {}})


def rpc(method, params, path="/mcp/$S", *headers):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return call(f"POST {path}", body, *MCP, *headers)


def tool(name, **arguments):
    return rpc("tools/call", {"name": name, "arguments": arguments})


def envd(route, body=""):
    return call(route, body, *ENVD, "Content-Type: application/json")


def envd_stream(path, *messages):
    body = b"".join(struct.pack("!BI", 0, len(raw(each))) + raw(each) for each in messages)
    return call(f"POST {path}", body, *ENVD, "Content-Type: application/connect+json")


def rock(route, **fields):
    return call(f"POST /apis/envs/sandbox/v1/{route}", {"sandbox_id": "$S", **fields})


RUNS = whole_server(
    "api/native/*run*.c engine/transcript.c engine/launch.c engine/run.c engine/advice.c",
    [call("POST /v1/run", FUNCTION | WISHES), s.run_returns({"a": 1})],
    [call("POST /v1/run", FUNCTION | {"outputs": {"a": "number"}}, EVENTS), s.run_returns(1)],
    [call("POST /v1/run", FUNCTION | {"artifact_paths": ["a"]}), s.RUN_FAILS],
    [call("POST /v1/run", {"language": "bash", "code_base64": "YQ=="}), s.frame(5, "no"), b"k"],
    [
        call("POST /v1/run", {"language": "cpp", "code": "", "max_cpu_wait_s": 1}),
        *[s.frame(21), s.frame(23, bytes(8)), s.frame(24, "g++")],
    ],
    [call("GET /v1/status"), call("GET /v1/activity"), call("GET /healthz"), b"r\4\0\0\0"],
)
SANDBOXES = whole_server(
    "api/native/sandbox_*.c api/native/box_call.c api/api.c net/http_request.c",
    [call("POST /v1/sandboxes", LIFETIME | {"labels": {"a": "b"}, "cwd": "/a", "mounts": []})],
    [call("POST /v1/sandboxes", WISHES), s.FILE_ENTRY, call("DELETE /v1/sandboxes/$I")],
    [inside("POST /extend", LIFETIME), call("GET /v1/sandboxes?label=a%3Db&state=running&limit=1")],
    [inside("POST /pause", {"stop_clock": True}), inside("POST /resume"), inside("POST /stop")],
    [inside("PUT /network", {"network": "off"}), inside("GET /ports/80"), inside("POST /restart")],
    [inside("POST /snapshots", {"name": "a"}), s.run_ends(), call("GET /v1/snapshots")],
    [call("GET /healthz", "", "Origin: http://localhost", "X-Request-Id: a"), call("GET /metrics")],
)
COMMANDS = whole_server(
    "api/native/command_*.c api/native/process_*.c api/native/session_routes.c engine/process.c "
    "engine/service.c engine/shell.c engine/command.c",
    [inside("POST /exec", EXEC | {"stdin_base64": "YQ=="}), s.COMMAND],
    [inside("POST /exec", EXEC, EVENTS), s.REFUSED],
    [
        inside("POST /exec", EXEC | {"background": True, "terminal": TERMINAL, "tag": "t"}),
        s.STARTED,
        inside("POST /processes/9/stdin?close=true", "a"),
        s.message(68, 0, struct.pack("=I", 1)),
        inside("POST /processes/9/signal", {"signal": "TERM", "target": "group"}),
        inside("POST /processes/9/resize", TERMINAL),
        inside("GET /processes/9/output?replay=true", "", EVENTS),
        *[s.output("a"), s.EXITED, inside("GET /processes")],
    ],
    [inside("GET /socket", "", *SOCKET), socket_says(EXEC), socket_says({"signal": 2}), s.COMMAND],
    [
        *[inside("POST /sessions", {"name": "a", "env": {"A": "b"}}), s.SHELL_STARTS, s.SHELL_IDLE],
        *[inside("POST /sessions/a/run", {"command": "é"}), inside("POST /sessions/a/interrupt")],
        *[s.message(76), s.SHELL_ANSWERS, s.output("Sa=b\0", s.CHANNEL), s.EXITED],
    ],
)
FILE_ROUTES = whole_server(
    "api/native/file_routes.c engine/files.c",
    [inside("GET /files?path=a&user=u"), s.FILE_CONTENT],
    [inside("PUT /files?path=~/a&mode=644&attribute=a%3Db", "abc"), s.FILE_ENTRY],
    [inside("GET /files/list?path=/&depth=2"), s.STARTED, s.ENTRY, s.ENTRY, s.FILE_DONE],
    [inside("POST /files/move?path=a&to=b"), s.FILE_ENTRY],
    [inside("GET /files/stat?path=a&follow=true"), s.FILE_FAILS],
    [inside("GET /files/watch?path=a&recursive=true&entries=true", "", EVENTS), s.FILE_CHANGES],
    [inside("GET /files/tar?path=a"), s.STARTED, s.output("tar"), s.FILE_DONE],
)
CONTEXTS = whole_server(
    "api/native/context_routes.c api/native/cell_reply.c engine/context*.c",
    [inside("POST /contexts/a/run", {"code": "1", "env": {"A": "b"}}), s.CONTEXT_OPENS, s.CELL],
    [
        *[inside("POST /contexts", {"name": "a", "language": "python"}), s.CONTEXT_OPENS],
        *[inside("POST /contexts/a/run", {"code": "1"}, EVENTS), s.CELL],
        *[inside("POST /contexts/a/run", {"code": "1", "output_kb": 1}), s.CELL_FAILS],
    ],
    [
        *[inside("POST /contexts", {"name": "a"}), s.CONTEXT_OPENS],
        *[inside("POST /contexts/a/branch", {"name": "b"}), s.CONTEXT_OPENS],
        s.message(66, s.CHANNEL, struct.pack("=II", 35, 15) + b'{"exit_code":0}', age=1),
        *[inside("POST /contexts/b/run", {"code": "1"}), inside("POST /contexts/b/interrupt")],
        *[s.EXITED, inside("POST /contexts/a/restart"), inside("GET /contexts")],
    ],
)
ENVIRONMENTS = whole_server(
    "api/native/environment_routes.c engine/change.c engine/installer/package_change.c "
    "engine/job/*.c",
    [
        call("POST /v1/environments", {"name": "a", "pip": ["a>=1"], "requirements": "b\n-e c"}),
        *[s.tool_returns(PACKAGES), s.run_ends(), call("DELETE /v1/environments/a"), s.run_ends()],
    ],
    [
        call(
            "POST /v1/environments/default/add", {"npm": ["@a/b@1"], "package_json": "{}"}, EVENTS
        ),
        *[s.tool_returns(PACKAGES), s.run_ends(), s.run_ends()],
    ],
    [
        *[
            call("POST /v1/uploads", "tar"),
            call("POST /v1/environments", {"name": "b", "upload": "$I"}),
        ],
        *[s.tool_returns(IMAGE), s.tool_returns({"python3": "/bin/python3"}), s.run_ends()],
    ],
    [call("POST /v1/environments", {"name": "c", "preload": {"python": ["a.b"]}}), s.run_ends()],
    [call("GET /v1/environments")],
)
MODELS = whole_server(
    "api/native/model_routes.c api/native/controller_routes.c agent/model/c*.c agent/model/spec.c "
    "agent/model/proxy.c agent/model/upstream.c",
    [
        inside(
            "POST /model-service", {"name": "m", "max_calls": 9, "max_tokens": 99, "port": 8081}
        ),
        *[
            s.agent_call("/v1/chat/completions", CHAT),
            s.model_reply(CHAT_STREAM, "text/event-stream"),
        ],
        *[s.agent_call("/v1/messages", {}), s.model_reply(COMPLETION), call("GET /v1/recordings")],
    ],
    [
        inside(
            "POST /model-service", {"mode": "controller", "batch": "b", "task": "t", "sample": 1}
        ),
        s.agent_call("/v1/chat/completions", CHAT),
        call("GET /v1/model-events?sandbox=$S&wait_s=0"),
        call("POST /v1/model-requests/$I/answer", {"message": {"content": "a"}, "usage": {}}),
    ],
    [
        inside("POST /model-service", {"mode": "replay", "replay": [RECORDED | {"response": {}}]}),
        *[
            s.agent_call("/v1/chat/completions", {}),
            inside("POST /model-service/watch", {"pid": 2}),
        ],
        s.COMMAND,
    ],
)
TASK = {"task": "t", "recipe": "run: a", "setup": "s", "score": "s", "batch": "b", "task_id": "1"}
AGENTS = whole_server(
    "api/native/agent_*.c",
    [
        *[
            call("POST /v1/agent-runs", TASK | {"sandbox": "$S"}),
            call("GET /v1/agent-runs/$I/events"),
        ],
        *[s.SHELL_STARTS, *[s.SHELL_ANSWERS] * 3, s.FILE_ENTRY, *[s.SHELL_ANSWERS] * 3],
    ],
    [
        call(
            "POST /v1/agent-runs",
            TASK | WISHES | {"recipe": RECIPE, "model": {"mode": "controller"}},
        ),
        *[call("POST /v1/agent-runs/$I/cancel"), call("GET /v1/agent-runs?state=ended&batch=b")],
    ],
    [call("POST /v1/agent-inits", {"agent": "swe-agent", "reinstall": True} | LIFETIME)],
)
FEATURES = [
    {
        "type": "code_interpreter",
        "name": "pythonSandbox",
        "description": "d",
        "limits": {"cpu_s": 1},
    },
    {"type": "invoke", "name": "f", "description": "d", "args": SCHEMA, "return_type": SCHEMA},
]
PLANS = whole_server(
    "api/native/plan_*.c agent/plan/plan.c agent/plan/chat.c agent/plan/prompts.c",
    [
        call("POST /v1/plans", {"prompt": "p", "features": FEATURES, "retries": 1}, EVENTS),
        *[completion(STEPS), call("POST /v1/plans/$I/steps/1/answer", {"result": {"a": [1]}})],
        *[s.RUN_FAILS, completion("```python\ndef main(b): pass\n```"), s.run_returns(1)],
    ],
    [
        call(
            "POST /v1/plans", {"prompt": "p", "features": [FEATURES[1] | {"type": "synthesized"}]}
        ),
        *[s.model_reply({"error": {"message": "response_format"}}, status=400)],
        *[completion(STEPS[:1]), completion({"a": 1}), call("GET /v1/plans")],
    ],
)
META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "progressToken": 1}
MCP_ROUTES = whole_server(
    "api/mcp/*.c",
    [
        rpc("initialize", {"protocolVersion": "2025-06-18"}, "/mcp", 'Hutch-Sandbox: {"ttl_s": 9}'),
        rpc("tools/list", {}, "/mcp", "Mcp-Session-Id: $I"),
    ],
    [rpc("tools/list", {"_meta": META}, "/mcp/a", "MCP-Protocol-Version: 2026-07-28")],
    [tool("run_code", code="1"), s.CONTEXT_OPENS, s.CELL, tool("reset")],
    [tool("run_command", command="a"), s.SHELL_STARTS, s.SHELL_ANSWERS],
    [tool("read_file", path="a"), s.FILE_CONTENT],
    [tool("write_file", path="a", content="b"), s.FILE_ENTRY],
)
PROCESS = {"cmd": "a", "args": ["b"], "envs": {"A": "b"}, "cwd": "~/c"}
PTY = {"size": {"cols": 80, "rows": 24}}
CREATION = {"templateID": "base", "timeout": 9, "metadata": {"a": "b"}, "envVars": {"A": "b"}}
E2B = whole_server(
    "api/e2b/*.c api/fields.c",
    [
        call(
            "POST /sandboxes", CREATION | {"network": {"denyOut": ["0.0.0.0/0"]}, "autoPause": True}
        ),
        call("GET /v2/sandboxes?metadata=a%3Db&state=running&limit=1&order=asc"),
    ],
    [
        *[call("POST /sandboxes/$S/pause"), call("POST /sandboxes/$S/connect", {"timeout": 9})],
        call("GET /sandboxes/$S/metrics?start=1"),
    ],
    [
        envd_stream("/process.Process/Start", {"process": PROCESS, "pty": PTY, "tag": "t"}),
        s.STARTED,
        envd("POST /process.Process/SendInput", {"process": {"pid": 9}, "input": {"pty": "YQ=="}}),
        envd("POST /process.Process/Update", {"process": {"tag": "t"}, "pty": PTY}),
        envd_stream("/process.Process/StreamInput", {"start": {"process": {"pid": 9}}}),
        *[envd("POST /process.Process/List", {}), s.output("a"), s.EXITED],
    ],
    [envd("POST /filesystem.Filesystem/ListDir", {"path": "a", "depth": 1}), s.FILE_ENTRY],
    [envd_stream("/filesystem.Filesystem/WatchDir", {"path": "a"}), s.FILE_CHANGES],
    [envd("GET /files?path=a&username=user"), s.FILE_CONTENT],
    [call("POST /files", FORM, *ENVD, f"Content-Type: {FORM_TYPE}"), s.FILE_ENTRY],
    [envd("POST /execute", {"code": "1", "env_vars": {"A": "b"}}), s.CONTEXT_OPENS, s.CELL],
)
ROCK = whole_server(
    "api/rock/*.c",
    [
        call(
            "POST /apis/envs/sandbox/v1/start_async",
            {"image": "default", "memory": "1g", "cpus": 1},
        )
    ],
    [call("GET /apis/envs/sandbox/v1/get_status?sandbox_id=$S"), rock("stop")],
    [rock("execute", command=["a"], timeout=9, env={"A": "b"}, cwd="/", check=True), s.COMMAND],
    [
        *[rock("create_session", session="a", startup_source=["b"]), s.SHELL_STARTS, s.SHELL_IDLE],
        *[rock("run_in_session", session="a", command="b", check="raise"), s.SHELL_ANSWERS],
    ],
    [rock("read_file", path="a", encoding="latin-1", errors="replace"), s.FILE_CONTENT],
    [rock("write_file", path="a", content="b"), s.FILE_ENTRY],
    [
        call(
            "POST /apis/envs/sandbox/v1/upload",
            '--b\r\nContent-Disposition: form-data; name="sandbox_id"\r\n\r\n$S\r\n' + FORM,
            f"Content-Type: {FORM_TYPE}",
        ),
        s.FILE_ENTRY,
    ],
)
FUSION = {"language": "python", "code": "a", "files": {"a": "YQ=="}, "fetch_files": ["a"]}
EXECUTORS = whole_server(
    "api/ragflow/r*.c api/dify/*.c api/sandboxfusion/*.c api/run_call.c",
    [call("POST /run", {"code_b64": "YQ==", "arguments": {"a": 1}}), s.run_returns({"a": None})],
    [call("POST /run", {"code_b64": "YQ==", "language": "nodejs"}), s.RUN_FAILS],
    [
        call("POST /v1/sandbox/run", {"language": "python3", "code": "a"}),
        s.frame(6, "a"),
        s.run_ends(),
    ],
    [call("POST /run_code", FUSION | {"run_timeout": "9", "stdin": "a"}), s.run_ends()],
)
QUOTAS = {"runs": 1, "sandboxes": 1, "requests_per_minute": 99}
KEYS = whole_server(
    "api/native/key_routes.c api/callers.c engine/key/*.c",
    [
        call("POST /v1/keys", {"name": "a", "admin": False, "quotas": QUOTAS}),
        call("POST /v1/sandboxes", WISHES, "Hutch-As-Key: a"),
        *[s.FILE_ENTRY, call("PATCH /v1/keys/a", {"quotas": QUOTAS}), call("GET /v1/key")],
        *[
            call("POST /v1/keys/a/rotate"),
            call("POST /v1/keys/a/revoke"),
            call("DELETE /v1/keys/a"),
        ],
    ],
    [call("GET /v1/keys")],
)

TARGETS = {
    "api_keys": KEYS,
    "api_runs": RUNS,
    "api_sandboxes": SANDBOXES,
    "api_commands": COMMANDS,
    "api_files": FILE_ROUTES,
    "api_contexts": CONTEXTS,
    "api_environments": ENVIRONMENTS,
    "api_models": MODELS,
    "api_agents": AGENTS,
    "api_plans": PLANS,
    "api_mcp": MCP_ROUTES,
    "api_e2b": E2B,
    "api_rock": ROCK,
    "api_executors": EXECUTORS,
}
