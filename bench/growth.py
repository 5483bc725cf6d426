#!/usr/bin/env python3
"""Shows how time and memory grow with a run's argument and output, and the number of sandboxes."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from client import Client
from latency import PAUSE_MS, UNMEASURED_ROUNDS
from options import new_parser
from report import table
from rows import report_text
from servers import BenchError, Server, available_mib, proc_field, serve_hutch

SIZES_KB = (10, 100, 1000)
ROW_BYTES = 100
COMMANDS = 200
SETTLE_S = 1.0


def pass_argument(client: Client, rows: int) -> Any:
    given = [{"id": f"{index:06}", "text": "x" * (ROW_BYTES - 30)} for index in range(rows)]
    code = "def main(rows): return len(rows)"
    reply = client.run(language="python", code=code, arguments={"rows": given})
    if reply["result"] != rows:
        raise BenchError(f"a run counted {reply['result']} rows, not {rows}")
    return reply


def print_output(client: Client, rows: int) -> Any:
    code = f"for _ in range({rows}): print('x' * {ROW_BYTES - 1})"
    reply = client.run(language="python", code=code)
    if len(reply["stdout"]) != rows * ROW_BYTES:
        raise BenchError(f"a run printed {len(reply['stdout'])} bytes, not {rows * ROW_BYTES}")
    return reply


def server_peak_mib(server: Server) -> str:
    return f"{proc_field(server.pid, 'status', 'VmHWM') / 1024:.1f}"


def measure_size(
    server: Server, run: Callable[[Client, int], Any], size_kb: int, count: int
) -> list[str]:
    client = Client(server)
    times, peaks = [], []
    for _ in range(UNMEASURED_ROUNDS + count):
        time.sleep(PAUSE_MS / 1e3)
        peaks.append(run(client, size_kb * 1000 // ROW_BYTES)["usage"]["peak_memory_kb"] / 1024)
        times.append(client.last_ms)
    medians = (statistics.median(each[UNMEASURED_ROUNDS:]) for each in (times, peaks))
    return [*(f"{median:.1f}" for median in medians), server_peak_mib(server)]


def measure_runs(options: argparse.Namespace, scratch: Path) -> str:
    rows = []
    for label, run in (("An argument", pass_argument), ("Output", print_output)):
        with serve_hutch(options.binary, scratch / run.__name__) as server:
            server.settled_status()
            for size_kb in SIZES_KB:
                figures = measure_size(server, run, size_kb, options.runs)
                rows.append([f"{label} of {size_kb:,} KB", *figures])
    return table(["A Python run with", "p50 ms", "Its peak, MiB", "The server's peak, MiB"], rows)


def time_command(client: Client, sandbox: str, number: int) -> float:
    reply = client.call("POST", f"{sandbox}/exec", {"command": ["echo", str(number)]})
    if reply["stdout"] != f"{number}\n":
        raise BenchError(f"a command gave {reply['stdout']!r}, not {number}")
    return client.last_ms


def measure_sandboxes(options: argparse.Namespace, scratch: Path) -> str:
    rows = []
    with serve_hutch(options.binary, scratch / "sandboxes") as server:
        server.settled_status()
        client = Client(server)
        made: list[str] = []
        time.sleep(SETTLE_S)
        available = available_mib()
        for count in (options.sandboxes, options.sandboxes * 10):
            creations = []
            while len(made) < count:
                made.append(client.sandbox(ttl_s=3600))
                creations.append(client.last_ms)
            time.sleep(SETTLE_S)
            host_mib = available - available_mib()
            commands = [time_command(client, made[n % count], n) for n in range(COMMANDS)]
            rows.append(
                [
                    f"{count:,}",
                    f"{statistics.median(creations[-options.sandboxes :]):.1f}",
                    f"{statistics.median(commands):.1f}",
                    f"{host_mib:.0f}",
                    server_peak_mib(server),
                ]
            )
    head = ["Making one, ms", "An exec, ms", "The host's memory, MiB", "The server's peak, MiB"]
    return table(["Idle sandboxes", *head], rows)


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=50, help="runs of each size")
    add("--sandboxes", type=int, default=100, help="the usual number; ten times as many follow")
    options = parser.parse_args()
    if min(options.runs, options.sandboxes) < 1:
        parser.error("--runs and --sandboxes must be positive")
    return report_text(
        "Growth",
        lambda scratch: (
            f"{measure_runs(options, scratch)}\n\n{measure_sandboxes(options, scratch)}"
        ),
    )


if __name__ == "__main__":
    sys.exit(main())
