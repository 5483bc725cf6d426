"""Runs schemathesis against a server, in the network namespace that test_schema.py gives it.

Usage: schema_trial.py FOLDER [SCHEMATHESIS_OPTION]...
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import agents
import plans
from harness import REPOSITORY, Server
from models import ScriptedModel
from sandboxes import Sandbox, ok

SCHEMATHESIS = REPOSITORY / ".tools/clients/schemathesis/bin/schemathesis"
METHODS = {"get", "put", "post", "patch", "delete"}
# These would wait for something to happen. A command may be a sleep that a listing showed.
WAITING = {
    "/v1/sandboxes/{id}/exec": "checks.max_response_time = 90",
    "/v1/sandboxes/{id}/sessions/{name}/run": "checks.max_response_time = 90",
    "/v1/sandboxes/{id}/files/watch": "max-stream-events = 1",
    "/v1/model-events": 'parameters."query.wait_s" = 0',
}

# Values that the server takes, so that most requests get past the first check of a name.
LIKELY = {
    "query.user": ["root"],
    "query.path": ["/workspace", "/workspace/a", "/etc/passwd", "/tmp"],
    "body.user": ["root"],
    "body.cwd": ["/tmp"],
    "body.language": ["python", "javascript"],
    "body.environment": ["default"],
    "body.recipe": [agents.MUTE_TOY],
}

CONFIGURATION = f"""
hooks = {json.dumps(str(REPOSITORY / "tests/clients/schemathesis_hooks.py"))}
continue-on-failure = true
max-redirects = 0

[generation]
database = "none"
no-shrink = true

# A schema cannot say which paths, names and combinations of fields make sense, and the document
# gives these statuses for those that do not.
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "400", "404", "409", "410", "422"]
"""


class Furniture:
    """Real things for the parameters of a route to name. Each route gets its own to spoil."""

    def __init__(self, server):
        self.server = server

    def parameters(self, path):
        kind = path.split("/")[2].replace("-", "_") if "{" in path else ""
        return getattr(self, kind, lambda _: {})(path)

    def sandboxes(self, path):
        sandbox = Sandbox(self.server, ttl_s=86400)
        named = {"id": sandbox.id}
        if "/files" in path:
            sandbox.write("a", b"a")
        if "/processes" in path:
            terminal = {"terminal": {"columns": 80, "rows": 24}} if "resize" in path else {}
            script = "echo done" if "output" in path else "trap '' {1..31}; cat; sleep 1d"
            named["pid"] = int(sandbox.start(script, keep_stdin=True, **terminal).split("/")[-1])
        if "/sessions" in path:
            named["name"] = ok(sandbox.post("/sessions", {"name": "main"}), 201)["name"]
        if "/contexts" in path:
            named["name"] = ok(sandbox.post("/contexts", {"name": "main"}), 201)["name"]
        if "/model-service" in path:
            ok(sandbox.post("/model-service", {"mode": "controller"}), 201)
        return named

    def snapshots(self, _):
        with Sandbox(self.server) as sandbox:
            return {"id": ok(sandbox.post("/snapshots", {}), 201)["id"]}

    def recordings(self, _):
        with Sandbox(self.server) as sandbox:
            return {"id": ok(sandbox.post("/model-service", {}), 201)["id"]}

    def environments(self, _):
        name = os.urandom(4).hex()
        return {"name": ok(self.server.post("/v1/environments", {"name": name}), 201)["name"]}

    def agents(self, _):
        return {"name": "mini-swe-agent"}

    def agent_runs(self, _):
        return {"id": agents.finish(self.server, "echo done", recipe=agents.MUTE_TOY)["id"]}

    def keys(self, _):
        name = os.urandom(4).hex()
        return {"name": ok(self.server.post("/v1/keys", {"name": name}), 201)["name"]}

    def plans(self, _):
        return {"id": ok(self.server.post("/v1/plans", {"prompt": plans.BARN}))["id"]}


def configure(server):
    furniture = Furniture(server)
    lines = [CONFIGURATION]
    for number, values in enumerate(LIKELY.values()):
        lines += [f"[dictionaries.likely{number}]", f"values = {json.dumps(values)}"]
    lines.append("[parameters]")
    for number, name in enumerate(LIKELY):
        lines.append(f'"{name}" = {{dictionary = "likely{number}", probability = 0.8}}')
    for path, item in server.get("/openapi.json").json["paths"].items():
        for method in sorted(METHODS & item.keys()):
            name = f"{method.upper()} {path}"
            lines += ["[[operations]]", f"include-name = {json.dumps(name)}"]
            lines += ["request-timeout = 120", WAITING.get(path, "")]
            for parameter, value in furniture.parameters(path).items():
                if f"{{{parameter}}}" in path:
                    lines.append(f'parameters."path.{parameter}" = {json.dumps(value)}')
    return "\n".join(lines)


def main(folder, *options):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a closed network"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    plan = plans.plan_of(plans.code(plans.BARN_CODE))
    settings = {"install_network": "off", "ragflow_rate_limit": "1000/second"}
    with ScriptedModel(otherwise=plan) as model, Server(env=model.env, **settings) as server:
        configuration = Path(folder) / "schemathesis.toml"
        configuration.write_text(configure(server))
        command = [SCHEMATHESIS, "--config-file", configuration, "run", *options]
        command += [f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {server.key}"]
        # Nothing of the caller's, such as a proxy.
        variables = {"HOME": folder, "NO_COLOR": "1", "COLUMNS": "120", "PYTHONHASHSEED": "0"}
        status = subprocess.run(command, cwd=folder, env=variables).returncode
        assert server.output("print(6 * 7)") == "42\n"
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
