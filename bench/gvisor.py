#!/usr/bin/env python3
"""Measures runs under gVisor, beside the same runsc started cold for each.

A missed target is reported. The exit code is 1 only if something could not be measured, which
includes giving a wrong answer.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from options import new_parser
from rows import Row, report_rows
from servers import BUILD, TIMEOUT_S, BenchError, Server, process_tree, serve_hutch
from workloads import BASELINE_ENVIRONMENT, WORKLOADS, Workload, cold_command

LATENCY_TARGETS = {"python": 10, "pandas": 30}
QUIET_S = 0.15

# Adds one to a number, in a sandbox.
Call = Callable[[int], object]


def pooled(server: Server, workload: Workload) -> Call:
    run = {"language": workload.language, "code": workload.code, "isolation": "gvisor"}
    return lambda number: server.call({**run, "arguments": {"a": number, "b": 1}})


def cold(runsc: Path, python: str, workload: Workload, scratch: Path) -> Call:
    command = [str(runsc), "--network=none", "--ignore-cgroups", f"--root={scratch / 'runsc'}"]
    command += ["--rootless", "do"] if os.geteuid() else ["do"]
    command += cold_command(python, workload.language, workload.code)

    def call(number: int) -> object:
        done = subprocess.run(
            [*command, json.dumps({"a": number, "b": 1})],
            env=BASELINE_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
        )
        if done.returncode != 0:
            raise BenchError(f"runsc failed: {done.stderr.decode(errors='replace')}")
        return json.loads(done.stdout)

    return call


def time_call(call: Call, number: int) -> float:
    began = time.perf_counter()
    if (answer := call(number)) != number + 1:
        raise BenchError(f"{number} + 1 came to {answer}")
    return (time.perf_counter() - began) * 1e3


def cpu_ticks(server: Server) -> dict[int, int]:
    ticks = {}
    for pid in process_tree(server.pid):
        try:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            continue
        ticks[pid] = int(fields[11]) + int(fields[12])
    return ticks


def wait_for_full_pools(server: Server) -> None:
    """They are full once the server's processes stay the same, and are nearly idle."""
    deadline = time.monotonic() + TIMEOUT_S
    after = cpu_ticks(server)
    while time.monotonic() < deadline:
        time.sleep(QUIET_S)
        before, after = after, cpu_ticks(server)
        if before.keys() == after.keys() and sum(after.values()) - sum(before.values()) <= 2:
            return
    raise BenchError(f"the pools were still filling after {TIMEOUT_S} s")


def p50_ms(call: Call, samples: int, server: Server) -> float:
    times = []
    for number in range(samples):
        wait_for_full_pools(server)
        times.append(time_call(call, number))
    return statistics.median(times)


def rate(call: Call, seconds: float, clients: int, head_start: int) -> float:
    """Runs a second. The first few are not counted, as a pool had prepared them already."""
    numbers = count()
    ends: list[float] = []

    def keep_calling(_: int) -> None:
        while len(ends) < head_start + 2 * clients or ends[-1] - ends[head_start] < seconds:
            time_call(call, next(numbers))
            ends.append(time.perf_counter())

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(keep_calling, range(clients)))
    # Both edges fall where every client was still busy.
    steady = ends[head_start : len(ends) - clients + 1]
    return (len(steady) - 1) / (steady[-1] - steady[0])


def benchmark(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    runsc = options.setup_dir.resolve() / "gvisor/runsc"
    version = subprocess.check_output([runsc, "--version"], text=True).split()[2]
    yield "`runsc`", version, "", None
    clients = len(os.sched_getaffinity(0))
    pool_size = 2 * clients
    flags = ["--setup-dir", str(options.setup_dir), "--pool-size", str(pool_size)]
    with serve_hutch(options.binary, scratch / "data", *flags) as server:
        python = server.settled_status()["interpreters"]["python"]
        for name in options.workloads:
            workload, target = WORKLOADS[name], LATENCY_TARGETS[name]
            ours, peer = pooled(server, workload), cold(runsc, python, workload, scratch)
            time_call(ours, 0)  # starts its template
            own_ms, peer_ms = (p50_ms(call, options.samples, server) for call in (ours, peer))
            yield (
                f"{workload.title}: p50 from a ready pool",
                f"{own_ms:.1f} ms; cold {peer_ms:.0f} ms ({peer_ms / own_ms:.1f}x)",
                f"{target}x lower",
                peer_ms / own_ms >= target,
            )
            peer_rate = rate(peer, options.seconds, clients, 0)
            own_rate = rate(ours, options.seconds, clients, pool_size)
            yield (
                f"{workload.title}: sustained, {clients} clients",
                f"{own_rate:.1f}/s; cold {peer_rate:.1f}/s ({own_rate / peer_rate:.2f}x)",
                "no lower",
                own_rate >= peer_rate,
            )


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--samples", type=int, default=9, help="runs for each p50")
    add("--seconds", type=float, default=8, help="for each sustained rate")
    add("--workloads", nargs="+", choices=LATENCY_TARGETS, default=list(LATENCY_TARGETS))
    add("--setup-dir", type=Path, default=BUILD.parent / ".tools/setup", help="holds gvisor/")
    options = parser.parse_args()
    if options.samples < 1:
        parser.error("--samples must be positive")
    return report_rows("gVisor", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
