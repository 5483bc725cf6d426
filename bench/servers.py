"""Starts a server, asks it questions, and measures its memory."""

import json
import os
import re
import secrets
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parent.parent / "build"
TIMEOUT_S = 60


class BenchError(Exception):
    """Something could not be measured."""


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    key: str
    started: float  # by time.monotonic

    def request(self, method: str, path: str, sent: bytes | None = None) -> bytes:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)) as connection:
            connection.request(method, path, sent, {"Authorization": f"Bearer {self.key}"})
            reply = connection.getresponse()
            body = reply.read()
        if reply.status != 200:
            raise BenchError(f"{method} {path} gave {reply.status}: {body.decode()}")
        return body

    def get(self, path: str) -> bytes:
        return self.request("GET", path)

    def call(self, run: dict[str, Any]) -> Any:
        """The result of a run, which must succeed."""
        reply = json.loads(self.request("POST", "/v1/run", json.dumps(run).encode()))
        if reply["status"] != "ok":
            raise BenchError(f"the run failed: {reply}")
        return reply["result"]

    def settled_status(self) -> dict[str, Any]:
        """Hutch's status, once no template is still starting."""
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            status: dict[str, Any] = json.loads(self.get("/v1/status"))
            if all(template["state"] != "starting" for template in status["templates"]):
                return status
            time.sleep(0.05)
        raise BenchError(f"a template was still starting after {TIMEOUT_S} s")


@contextmanager
def serve(command: Sequence[str], log: Path) -> Iterator[Server]:
    """Runs a server that takes its key from HUTCH_API_KEY and announces its port on stderr."""
    key = f"e2b_{secrets.token_hex(20)}"
    started = time.monotonic()
    # A file, since a pipe that nobody drains would stall a server that logs.
    with log.open("wb") as stderr:
        process = subprocess.Popen(
            command,
            env={**os.environ, "HUTCH_API_KEY": key},
            stdin=subprocess.DEVNULL,
            stderr=stderr,
        )
    try:
        yield Server(process.pid, wait_for_port(process, log), key, started)
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def serve_hutch(binary: Path, data_dir: Path, *flags: str) -> AbstractContextManager[Server]:
    command = [str(binary), "serve", "--listen", "127.0.0.1:0", "--data-dir", str(data_dir)]
    return serve([*command, *flags], data_dir.with_suffix(".log"))


def wait_for_port(process: subprocess.Popen[bytes], log: Path) -> int:
    deadline = time.monotonic() + TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        if match := re.search(rb"listening on http://127\.0\.0\.1:(\d+)\D", log.read_bytes()):
            return int(match[1])
        time.sleep(0.002)
    raise BenchError(f"the server did not start: {log.read_text(errors='replace').strip()}")


def proc_field(pid: int, file: str, name: str) -> int:
    """A number from a file of /proc/PID. Zero for a process that has ended."""
    try:
        text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return 0
    match = re.search(rf"^{name}:\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0


def process_tree(root: int) -> list[int]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    parents = {pid: proc_field(pid, "status", "PPid") for pid in pids}
    tree = [root]
    for parent in tree:
        tree.extend(pid for pid in pids if parents[pid] == parent)
    return tree


@dataclass(frozen=True)
class Memory:
    mib: float
    processes: int
    # Processes whose PSS this user may not read. Their whole RSS counts, which overstates.
    counted_by_rss: int


def tree_memory(root: int) -> Memory:
    tree = process_tree(root)
    kib = counted_by_rss = 0
    for pid in tree:
        try:
            kib += proc_field(pid, "smaps_rollup", "Pss")
        except PermissionError:
            kib += proc_field(pid, "status", "VmRSS")
            counted_by_rss += 1
    return Memory(kib / 1024, len(tree), counted_by_rss)


def available_mib() -> float:
    """The host's, which also shows what the kernel holds for sandboxes."""
    found = re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())
    return int(found[1]) / 1024 if found else 0
