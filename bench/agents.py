#!/usr/bin/env python3
"""Measures an agent's second init, and what Hutch adds to a run, beside installing it afresh.

The agent is a stand-in with the real Python runtime, so no index is needed. A missed target is
reported. The exit code is 1 only if Hutch could not be measured, which includes a wrong answer.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from client import Client
from options import new_parser
from rows import Row, report_rows
from servers import BenchError, Server, serve_hutch

TARGET_MS = 100
CONCURRENCY = 8
RECIPE = """\
runtime: python
install: python -c 'import ssl, sqlite3'
run: cp "$task_file" answer
"""


def timed(client: Client, route: str, **fields: object) -> tuple[float, Any]:
    began = time.perf_counter()
    reply = client.call("POST", route, {"recipe": RECIPE, **fields})
    elapsed_ms = (time.perf_counter() - began) * 1e3
    if reply["status"] != "ok":
        raise BenchError(f"{route} failed: {reply['error']}")
    return elapsed_ms, reply


def init_ms(client: Client, is_first: bool) -> float:
    elapsed_ms, reply = timed(client, "/v1/agent-inits")
    sandbox = f"/v1/sandboxes/{reply['sandbox']}"
    command = {"command": "$bin_dir/python -c 'import sys; print(sys.prefix)'"}
    prefix = client.call("POST", f"{sandbox}/sessions/agent/run", command)["output"]
    if reply["installed_before"] == is_first or prefix != "/.agent\n":
        raise BenchError(f"an init gave {reply}, with Python in {prefix!r}")
    client.call("DELETE", sandbox)
    return elapsed_ms


def run_ms(server: Server, number: int) -> float:
    task = f"task-{number}\n"
    elapsed_ms, reply = timed(Client(server), "/v1/agent-runs?wait=true", task=task)
    if not reply["patch"].endswith(f"+{task}"):
        raise BenchError(f"run {number} gave the patch {reply['patch']!r}")
    return elapsed_ms


def benchmark(options: argparse.Namespace, scratch: Path) -> list[Row]:
    numbers = range(options.runs)
    with serve_hutch(options.binary, scratch / "data", "--install-network", "off") as server:
        server.settled_status()
        client = Client(server)
        first_ms = init_ms(client, is_first=True)
        later_ms = [init_ms(client, is_first=False) for _ in numbers]
        whole_ms = statistics.median(run_ms(server, number) for number in numbers)
        began = time.perf_counter()
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            count = len(list(pool.map(lambda number: run_ms(server, number), numbers)))
        rate = count / (time.perf_counter() - began)
    second_ms, usual_ms = later_ms[0], statistics.median(later_ms)
    target = f"under {TARGET_MS} ms"
    usual = f"{usual_ms:.1f} ms, {first_ms / usual_ms:.0f} times as fast as the first"
    return [
        ("First init, which installs a Python runtime", f"{first_ms:.0f} ms", "", None),
        ("Second init", f"{second_ms:.1f} ms", target, second_ms < TARGET_MS),
        ("Later inits, p50", usual, target, usual_ms < TARGET_MS),
        ("A whole run of an agent that writes one file, p50", f"{whole_ms:.1f} ms", "", None),
        (f"Such runs, {CONCURRENCY} at a time", f"{rate:.0f} a second", "", None),
    ]


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=100, help="inits or runs for each figure")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be positive")
    return report_rows("Agents", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
