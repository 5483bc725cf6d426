#!/usr/bin/env python3
"""Measures making a long-lived sandbox and getting its first command's result, beside bwrap.

A missed target is reported. The exit code is 1 only if Hutch could not be measured, which includes
giving a wrong answer.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from client import Client
from options import new_parser
from rows import Row, report_rows
from servers import BenchError, serve

ALLOWANCE_MS = 5
REFILL_S = 0.1


def bubblewrap_ms(count: int) -> float | None:
    """None if it is missing or does not work here."""
    program = shutil.which("bwrap")
    if not program:
        return None
    options = "--unshare-all --die-with-parent --new-session --ro-bind / / --proc /proc --dev /dev"
    times = []
    for _ in range(count):
        began = time.perf_counter()
        if subprocess.run([program, *options.split(), "--tmpfs", "/tmp", "true"]).returncode:
            return None
        times.append((time.perf_counter() - began) * 1e3)
    return statistics.median(times)


def first_result_ms(client: Client, count: int, pause_s: float) -> tuple[float, float]:
    """The medians of creating alone, and with the command. The deleting is not timed."""
    made, creations, totals = [], [], []
    for number in range(count):
        time.sleep(pause_s)
        began = time.perf_counter()
        made.append(client.sandbox())
        creations.append((time.perf_counter() - began) * 1e3)
        reply = client.call("POST", f"{made[-1]}/exec", {"command": ["echo", str(number)]})
        totals.append((time.perf_counter() - began) * 1e3)
        if reply["stdout"] != f"{number}\n":
            raise BenchError(f"a first command gave {reply['stdout']!r}, not {number}")
    for sandbox in made:
        client.call("DELETE", sandbox)
    return statistics.median(creations), statistics.median(totals)


def benchmark(options: argparse.Namespace, scratch: Path) -> list[Row]:
    peer_ms = bubblewrap_ms(options.sandboxes)
    peer = "could not be run" if peer_ms is None else f"{peer_ms:.1f} ms"
    target = f"bwrap plus {ALLOWANCE_MS} ms"
    rows: list[Row] = [("`bwrap` running `true`, p50", peer, "", None)]
    command = [str(options.binary), "serve", "--listen", "127.0.0.1:0"]
    for index, (pace, pause_s) in enumerate([("ten a second", REFILL_S), ("back to back", 0)]):
        data_dir = str(scratch / f"data-{index}")
        with serve([*command, "--data-dir", data_dir], scratch / f"hutch-{index}.log") as server:
            server.get("/healthz")
            server.settled_status()
            create_ms, total_ms = first_result_ms(Client(server), options.sandboxes, pause_s)
        label = f"Create a sandbox and get its first command's result, {pace}, p50"
        is_met = None if peer_ms is None else total_ms <= peer_ms + ALLOWANCE_MS
        rows.append((label, f"{total_ms:.1f} ms ({create_ms:.1f} to create)", target, is_met))
    return rows


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--sandboxes", type=int, default=100, help="sandboxes for each pace")
    options = parser.parse_args()
    if options.sandboxes < 1:
        parser.error("--sandboxes must be positive")
    return report_rows("Making sandboxes", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
