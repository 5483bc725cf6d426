"""Every way in which the isolations are known to differ.

Each row's probe says what it finds, in the words of that isolation's cell. Run this file to write
the table into docs/isolation.md.
"""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from harness import REPOSITORY, wait_until
from isolations import ISOLATIONS
from notebooks import Notebook
from sandboxes import Sandbox
from test_ports import Port

DOCUMENT = REPOSITORY / "docs/isolation.md"
TABLE_IN_DOCUMENT = re.compile(r"(?<=\n## Differences\n)(.*?\n\n)(?:\|[^\n]*\n)+", re.DOTALL)
# The cell of an isolation that lacks the ability which the row needs.
NOT_APPLICABLE = "-"


@dataclass(frozen=True)
class Difference:
    subject: str
    probe: Callable
    cells: dict
    needs: str | None

    def observe(self, server):
        return self.probe(server) if self.needs in (None, *server.abilities) else NOT_APPLICABLE


TABLE = []


def row(subject, needs=None, **cells):
    return lambda probe: TABLE.append(Difference(subject, probe, cells, needs))


def run(server, code, **fields):
    return server.run(textwrap.dedent(code), **fields)


def ability_row(subject, ability, **cells):
    row(subject, **cells)(lambda server: "Yes" if ability in server.abilities else "No")


ability_row("JavaScript", "javascript", native="Yes", gvisor="Yes", wasm="No")
ability_row("bash and other programs", "programs", native="Yes", gvisor="Yes", wasm="No")
ability_row("Images", "images", native="Yes", gvisor="Yes", wasm="No")
ability_row("Long-lived sandboxes", "sandboxes", native="Yes", gvisor="Yes", wasm="No")
ability_row("Network, under the policy", "network", native="Yes", gvisor="Yes", wasm="Yes")


@row(
    "The guest's system calls go to",
    native="The host's kernel",
    gvisor="gVisor's kernel",
    wasm="WASI",
)
def kernel(server):
    code = """
        import os, sys
        def main():
            return sys.platform, sys.platform == "linux" and open("/proc/version").read()
    """
    platform, version = server.call(code)
    if platform != "linux":
        return platform.upper()
    with open("/proc/version") as own:
        return "The host's kernel" if version == own.read() else "gVisor's kernel"


def feature_row(subject, code, **cells):
    row(subject, **cells)(lambda server: "Yes" if run(server, code)["status"] == "ok" else "No")


SERVE_TLS = """
    from ssl import PROTOCOL_TLS_SERVER, MemoryBIO, SSLContext
    SSLContext(PROTOCOL_TLS_SERVER).wrap_bio(MemoryBIO(), MemoryBIO(), server_side=True)
"""
for feature, statement in {
    "Threads": "import threading; threading.Thread().start()",
    "TLS as a server": SERVE_TLS,
    "Compiled packages, such as numpy": "import numpy",
    "Unix sockets": "import socket; socket.socket(socket.AF_UNIX)",
}.items():
    feature_row(feature, statement, native="Yes", gvisor="Yes", wasm="No")


@row("Python", native="The environment's", gvisor="The environment's", wasm="3.14, 32-bit")
def python(server):
    code = "import sys\ndef main(): return sys.executable, sys.version_info[:2], sys.maxsize"
    program, (major, minor), largest = server.call(code)
    if program == server.status()["interpreters"]["python"]:
        return "The environment's"
    return f"{major}.{minor}, {largest.bit_length() + 1}-bit"


@row("`usage.start` of a Python run", native="`fork`", gvisor="`standby`", wasm="`exec`")
def start(server):
    return f"`{server.run('pass')['usage']['start']}`"


@row("Python runs may share a hash seed", native="Yes", gvisor="Yes", wasm="Yes")
def hash_seed(server):
    code = "def main(): return hash('word')"
    first, second = (server.call(code, network="off") for _ in range(2))
    return "Yes" if first == second else "No"


@row(
    "`disk_mb` covers /workspace and /tmp",
    native="Together",
    gvisor="Each, within `memory_mb`",
    wasm="Together",
)
def disk(server):
    code = """
        for path in "/workspace/a", "/tmp/a":
            with open(path, "wb") as file:
                file.write(bytes(1500_000))
    """
    reply = run(server, code, limits={"disk_mb": 2})
    if reply["status"] == "ok":
        return "Each, within `memory_mb`"
    return {"disk_limit": "Together"}[reply["error"]["type"]]


@row(
    "`error.type` after a fork beyond `processes`",
    needs="programs",
    native="`process_limit`",
    gvisor="`BlockingIOError`",
    wasm="-",
)
def process_limit(server):
    code = "import subprocess; [subprocess.Popen(['sleep', '60']) for _ in range(8)]"
    return f"`{run(server, code, limits={'processes': 3})['error']['type']}`"


@row(
    "`refused_hosts` of a run whose network is off",
    needs="network",
    native="Lists them",
    gvisor="Empty",
    wasm="Lists them",
)
def refused_hosts(server):
    reply = run(server, "import socket; socket.getaddrinfo('api.test', 80)", network="off")
    assert reply["status"] == "error", reply
    return "Lists them" if reply["refused_hosts"] else "Empty"


@row(
    "The ports of a run whose network is off",
    native="Can be reached",
    gvisor="Cannot be reached",
    wasm="Cannot be reached",
)
def ports_of_a_run(server):
    code = """
        import http.server as web
        listener = web.HTTPServer(("127.0.0.1", 8000), web.SimpleHTTPRequestHandler)
        print("ready")
        listener.serve_forever()
    """
    with server.events(code, network="off") as events:
        (_, started), _ = next(events), next(events)
        with Port(server, started["id"], 8000).open("/") as response:
            return {200: "Can be reached", 502: "Cannot be reached"}[response.status]


@row("`kill -9 1` in a run", needs="programs", native="Ignored", gvisor="Ends the run", wasm="-")
def killing_init(server):
    reply = server.run("kill -9 1; sleep 0.2; echo alive", "bash")
    return "Ignored" if reply["stdout"] == "alive\n" else "Ends the run"


@row("A context starts by", needs="sandboxes", native="`fork`", gvisor="`exec`", wasm="-")
def context_start(server):
    with Notebook(server) as notebook:
        return f"`{notebook.context().ok('1')['usage']['start']}`"


@row(
    "A long-lived sandbox that exceeds `memory_mb` loses",
    needs="sandboxes",
    native="The largest process",
    gvisor="Every process; files stay",
    wasm="-",
)
def out_of_memory(server):
    with Sandbox(server, limits={"memory_mb": 32}) as sandbox:
        sandbox.write("kept", b"text")
        sandbox.start("exec sleep 600")
        sandbox.post("/exec", {"command": ["python3", "-c", "b'x' * (300 << 20)"]})
        wait_until(lambda: sandbox.post("/exec", {"command": ["true"]}).status == 200, "it answers")
        assert sandbox.read("kept") == b"text"
        return "The largest process" if sandbox.count("sleep") else "Every process; files stay"


@row(
    "Special files and attributes that outlast a restart",
    needs="sandboxes",
    native="FIFOs, sockets, xattrs",
    gvisor="None",
    wasm="-",
)
def special_files(server):
    make = """
        import contextlib, os, socket
        with contextlib.suppress(OSError):
            os.mkfifo("FIFOs")
        socket.socket(socket.AF_UNIX).bind("sockets")
        with contextlib.suppress(OSError):
            os.setxattr(".", "user.xattrs", b"")
    """
    find = """
        import contextlib, os
        print(*sorted(os.listdir()), end=" ")
        with contextlib.suppress(OSError):
            print(*(name[5:] for name in os.listxattr(".") if name == "user.xattrs"))
    """
    with Sandbox(server) as sandbox:
        assert sandbox.exec("python3", "-c", textwrap.dedent(make))["status"] == "ok"
        sandbox.act("restart")
        found = sandbox.exec("python3", "-c", textwrap.dedent(find))["stdout"]
    return ", ".join(found.split()) or "None"


def render():
    lines = [["", *(f"`{name}`" for name in ISOLATIONS)]]
    lines += [[each.subject, *(each.cells[name] for name in ISOLATIONS)] for each in TABLE]
    head, *rows = (f"| {' | '.join(line)} |\n" for line in lines)
    return "".join([head, "|---" * len(lines[0]), "|\n", *rows])


def updated_document():
    text, count = TABLE_IN_DOCUMENT.subn(lambda found: found[1] + render(), DOCUMENT.read_text(), 1)
    assert count == 1
    return text


if __name__ == "__main__":
    DOCUMENT.write_text(updated_document())
