"""The soak's runs. Each has a token of its own, so that no other run's answer can pass for its."""

import contextlib
import http.client
import json
import socket
import struct

from harness import PATIENCE_S, artifacts, files

# One shape for every abuse, so that they share pools, and small, so that each is cheap.
SMALL = {"memory_mb": 24, "processes": 8, "disk_mb": 1, "open_files": 64, "output_kb": 64}

# The honest ones also show that nobody has had their sandbox before.
PYTHON = """
import os
def main(token, numbers):
    left = os.listdir("/tmp")
    os.mkdir("/tmp/" + token)
    print(token)
    return [token, sum(numbers), left]
"""
PANDAS = """
import os, pandas
def main(token, numbers):
    left = os.listdir("/tmp")
    os.mkdir("/tmp/" + token)
    print(token)
    return [token, pandas.Series(numbers).sum(), left]
"""
JAVASCRIPT = """
const fs = require("fs");
function main({ token, numbers }) {
    const left = fs.readdirSync("/tmp");
    fs.mkdirSync("/tmp/" + token);
    console.log(token);
    return [token, numbers.reduce((a, b) => a + b), left];
}
"""
BASH = """
shopt -s nullglob
read -r piped; read -r filed <input
echo "$piped $TOKEN" /tmp/*; : >"/tmp/$TOKEN"; echo "$filed" >output
"""


class Client:
    def __init__(self, server):
        self.server = server
        self.headers = {"Authorization": f"Bearer {server.key}", "Content-Type": "application/json"}
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port, 2 * PATIENCE_S)

    def run(self, language, code, **fields):
        body = json.dumps({"language": language, "code": code, **fields}).encode()
        self.connection.request("POST", "/v1/run", body, self.headers)
        response = self.connection.getresponse()
        reply = json.loads(response.read())
        assert response.status == 200, reply
        return reply

    def request_bytes(self, code, accept):
        body = json.dumps({"language": "python", "code": code, "limits": SMALL})
        headers = {"Host": "localhost", "Accept": accept, "Content-Length": len(body)}
        lines = [f"{name}: {value}" for name, value in (self.headers | headers).items()]
        return "\r\n".join(["POST /v1/run HTTP/1.1", *lines, "", body]).encode()


def function(language, code):
    def run(client, token, random):
        numbers = [random.randrange(1 << 20) for _ in range(random.randint(1, 20))]
        reply = client.run(language, code, arguments={"token": token, "numbers": numbers})
        answer = reply["status"], reply["result"], reply["stdout"], reply["stderr"]
        assert answer == ("ok", [token, sum(numbers), []], f"{token}\n", ""), reply

    return run


def script(client, token, _):
    line = f"{token}\n"
    reply = client.run("bash", BASH, stdin=line, env={"TOKEN": token}, files=files({"input": line}))
    answer = reply["status"], reply["stdout"], artifacts(reply)
    assert answer == ("ok", f"{token} {token}\n", {"output": line.encode()}), reply


def abuse(language, code, *endings, timeout_s=PATIENCE_S):
    """All that it may print is its token, over and over."""

    def run(client, token, _):
        limits = {**SMALL, "timeout_s": timeout_s}
        reply = client.run(language, code.replace("TOKEN", token), limits=limits)
        assert (reply["error"] or {"type": "ok"})["type"] in endings, reply
        assert f"{token}\n".startswith(reply["stdout"].replace(f"{token}\n", "")), reply
        assert reply["stdout"] or "timeout" in endings, reply

    return run


def hang_up(client, token, random):
    """At any point from the middle of the request to the middle of the reply."""
    moment = random.choice(["while sending", "once sent", "once running"])
    accept = "application/json" if moment == "once sent" else "text/event-stream"
    request = client.request_bytes(f"import time; print('{token}'); time.sleep(600)", accept)
    with client.server.connect() as line:
        line.sendall(request[: random.randrange(len(request))] if "sending" in moment else request)
        heard = b""
        while moment == "once running" and token.encode() not in heard:
            assert (more := line.recv(4096)), heard
            heard += more
        if random.random() < 0.5:
            with contextlib.suppress(OSError):
                line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


# Each with its share of a thousand runs.
HONEST = {
    "Python function": (780, function("python", PYTHON)),
    "JavaScript function": (50, function("javascript", JAVASCRIPT)),
    "bash script": (45, script),
    "pandas function": (25, function("python", PANDAS)),
}
ABUSIVE = {
    "Python fork bomb": (
        10,
        abuse(
            "python",
            "import os\nprint('TOKEN')\nwhile True: os.fork()",
            *("process_limit", "memory_limit"),
        ),
    ),
    "bash fork bomb": (
        10,
        abuse("bash", "echo TOKEN; f() { f | f & wait; }; f", "timeout", timeout_s=0.03),
    ),
    "memory hog": (
        15,
        abuse("python", "print('TOKEN')\nhoard = b'x' * (1 << 30)", "memory_limit"),
    ),
    "Python output flood": (
        10,
        abuse("python", "while True: print('TOKEN\\n' * 500, end='')", "output_limit"),
    ),
    "bash output flood": (10, abuse("bash", "yes TOKEN", "output_limit")),
    "disk filler": (
        5,
        abuse("python", "print('TOKEN')\nopen('/tmp/x', 'wb').write(bytes(2 << 20))", "disk_limit"),
    ),
    "endless loop": (
        5,
        abuse("python", "print('TOKEN')\nwhile True: pass", "timeout", timeout_s=0.01),
    ),
    "daemon left behind": (5, abuse("bash", "echo TOKEN; setsid sleep 600 &", "ok")),
    "hang-up": (30, hang_up),
}
