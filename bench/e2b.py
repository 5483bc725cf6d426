#!/usr/bin/env python3
"""Measures create, run_code and kill through E2B's own Python SDK.

A missed target is reported. The exit code is 1 only if Hutch could not be measured, which includes
giving a wrong answer.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from options import new_parser
from rows import Row, report_rows
from servers import BenchError, Server, serve_hutch

TARGET_MS = 30
REFILL_S = 0.1
CLIENT = Path(__file__).with_name("e2b_cycles.py")
CLIENT_PYTHON = Path(__file__).parents[1] / ".tools/clients/e2b/bin/python"


def cycles_ms(server: Server, count: int, pause_s: float) -> list[list[float]]:
    """For each cycle, the times of its three calls."""
    url = f"http://127.0.0.1:{server.port}"
    env = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": server.key}
    client = subprocess.run(
        [CLIENT_PYTHON, "-I", CLIENT, str(count), str(pause_s)],  # -I, or this file hides the SDK
        env={**env, "E2B_DOMAIN": "invalid"},  # so that nothing can lead to E2B's own servers
        capture_output=True,
        text=True,
    )
    if client.returncode:
        raise BenchError(f"the SDK failed: {client.stderr.strip()}")
    return [json.loads(line) for line in client.stdout.splitlines()]


def benchmark(options: argparse.Namespace, scratch: Path) -> list[Row]:
    if not CLIENT_PYTHON.exists():
        raise BenchError("E2B's SDK is missing: run `scripts/setup.sh e2b`")
    rows: list[Row] = []
    with serve_hutch(options.binary, scratch / "data") as server:
        server.get("/healthz")
        server.settled_status()
        for pace, pause_s in [("0.1 s apart", REFILL_S), ("back to back", 0)]:
            cycles = cycles_ms(server, options.cycles, pause_s)
            total_ms = statistics.median(map(sum, cycles))
            parts = ", ".join(
                f"{statistics.median(call):.1f}" for call in zip(*cycles, strict=True)
            )
            label = f"`create`, `run_code` and `kill`, {pace}, p50"
            figure = f"{total_ms:.1f} ms ({parts})"
            rows.append((label, figure, f"under {TARGET_MS} ms", total_ms < TARGET_MS))
    return rows


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--cycles", type=int, default=200, help="sandboxes for each pace")
    options = parser.parse_args()
    if options.cycles < 1:
        parser.error("--cycles must be positive")
    return report_rows("E2B's Python SDK", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
