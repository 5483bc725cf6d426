#!/usr/bin/env python3
"""Measures contexts: a cell beside a Jupyter kernel, a branch, and many idle sandboxes.

A missed target is reported. The exit code is 1 only if Hutch could not be measured, which includes
giving a wrong answer.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from client import Client
from options import new_parser
from rows import Row, report_rows
from servers import TIMEOUT_S, BenchError, Server, available_mib, serve, tree_memory

CELL = "x += 1\nx"
BUILD_FRAME = """
import numpy, pandas
frame = pandas.DataFrame(numpy.random.rand(2_500_000, 10))
int(frame.memory_usage(index=False).sum())
"""
SETTLE_S = 2.0


def median_cell_ms(run: Callable[[str], object], cells: int) -> float:
    run("x = 0")
    times = []
    for count in range(1, cells + 1):
        began = time.perf_counter()
        answer = run(CELL)
        times.append((time.perf_counter() - began) * 1e3)
        if str(answer) != str(count):
            raise BenchError(f"a cell gave {answer!r}, not {count}")
    return statistics.median(times)


def hutch_cell_ms(client: Client, context: str, cells: int) -> float:
    return median_cell_ms(lambda code: client.cell(context, code), cells)


def jupyter_cell_ms(scratch: Path, cells: int) -> float:
    """Straight over ZeroMQ, with no Jupyter server and no sandbox between."""
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
        os.environ[name] = str(scratch / "jupyter")
    from jupyter_client.manager import start_new_kernel

    manager, kernel = start_new_kernel(startup_timeout=TIMEOUT_S)

    def run(code: str) -> object:
        shown: list[Any] = []
        kernel.execute_interactive(code, output_hook=shown.append, timeout=TIMEOUT_S)
        results = [item["content"] for item in shown if item["msg_type"] == "execute_result"]
        return results[0]["data"]["text/plain"] if results else None

    try:
        return median_cell_ms(run, cells)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def measure_cells(client: Client, scratch: Path, cells: int) -> list[Row]:
    sandbox = client.sandbox()
    client.call("POST", f"{sandbox}/contexts", {"name": "js", "language": "javascript"})
    rows: list[Row] = []
    for label, name in (("Python", "py"), ("JavaScript", "js")):
        ms = hutch_cell_ms(client, f"{sandbox}/contexts/{name}", cells)
        rows.append((f"A trivial {label} cell, p50", f"{ms:.2f} ms", "under 1 ms", ms < 1))
    client.call("DELETE", sandbox)
    try:
        jupyter = f"{jupyter_cell_ms(scratch, cells):.2f} ms"
    except (ImportError, RuntimeError, TimeoutError, BenchError) as error:
        jupyter = f"unavailable: {error}"
    return [*rows, ("The same cell in a Jupyter kernel (ipykernel), p50", jupyter, "", None)]


def measure_branch(client: Client, branches: int) -> list[Row]:
    sandbox = client.sandbox()
    context = f"{sandbox}/contexts/data"
    size_mb = client.cell(context, BUILD_FRAME) / 1e6
    expected = client.cell(context, "frame.iat[-1, -1]")
    times = []
    for _ in range(branches):
        began = time.perf_counter()
        twin = f"{sandbox}/contexts/{client.call('POST', f'{context}/branch', {})['name']}"
        times.append((time.perf_counter() - began) * 1e3)
        if client.cell(twin, "frame.iat[-1, -1]") != expected:
            raise BenchError("a twin had other data")
        client.call("DELETE", twin)
        time.sleep(0.05)
    client.call("DELETE", sandbox)
    ms = statistics.median(times)
    return [
        (f"Branch with a {size_mb:.0f} MB DataFrame, p50", f"{ms:.1f} ms", "under 30 ms", ms < 30)
    ]


def measure_idle(client: Client, server: Server, count: int, cells: int) -> list[Row]:
    probe = f"{client.sandbox(ttl_s=3600)}/contexts/py"
    time.sleep(SETTLE_S)
    before_ms = hutch_cell_ms(client, probe, cells)
    available, pss = available_mib(), tree_memory(server.pid).mib
    for _ in range(count):
        client.cell(f"{client.sandbox(ttl_s=3600)}/contexts/py", "x = 1")
    time.sleep(SETTLE_S)
    host_mib = (available - available_mib()) / count
    pss_mib = (tree_memory(server.pid).mib - pss) / count
    after_ms = hutch_cell_ms(client, probe, cells)
    label = f"{count:,} idle sandboxes with a Python context"
    latency = f"{before_ms:.2f} ms, then {after_ms:.2f} ms"
    return [
        (f"{label}: host memory each", f"{host_mib:.2f} MiB", "under 5 MiB", host_mib < 5),
        ("Of that, in processes (PSS)", f"{pss_mib:.2f} MiB", "", None),
        ("A cell before and beside them, p50", latency, "within 20%", after_ms <= 1.2 * before_ms),
    ]


def benchmark(options: argparse.Namespace, scratch: Path) -> list[Row]:
    command = [str(options.binary), "serve", "--listen", "127.0.0.1:0"]
    with serve([*command, "--data-dir", str(scratch / "data")], scratch / "hutch.log") as server:
        server.get("/healthz")
        server.settled_status()
        rows = measure_cells(Client(server), scratch, options.cells)
        rows += measure_branch(Client(server), options.branches)
        return rows + measure_idle(Client(server), server, options.sandboxes, options.cells)


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--cells", type=int, default=3000, help="cells for each latency")
    add("--branches", type=int, default=30, help="branches to time")
    add("--sandboxes", type=int, default=1000, help="idle sandboxes")
    options = parser.parse_args()
    if min(options.cells, options.branches, options.sandboxes) < 1:
        parser.error("--cells, --branches and --sandboxes must be positive")
    return report_rows("Contexts", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
