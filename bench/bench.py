#!/usr/bin/env python3
"""Measures Hutch over HTTP beside other sandboxes, and prints a Markdown report.

A missed target is reported. The exit code is 1 only if Hutch or bubblewrap could not be
measured, which includes giving a wrong answer.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

from chart import draw
from images import measure_images
from latency import PAUSE_MS
from network import measure_network
from options import new_parser
from peers import PEERS, Host, Target
from report import Comparison, Figures, Measurement, Results, render
from servers import BUILD, BenchError, serve_hutch, tree_memory
from workloads import WORKLOADS

REQUIRED_PEERS = {"hutch", "bubblewrap"}
# Long enough for pools to refill, and for the kernel to finish tearing namespaces down.
SETTLE_S = 1.0


FEATURES: dict[str, Callable[[Host, argparse.Namespace], list[Comparison]]] = {
    "network": lambda host, options: measure_network(host, options.seconds),
    "images": lambda host, options: measure_images(host, options.seconds, options.image_mb),
}


def run_load(client: Path, target: Target, clients: int, seconds: float, pause_ms: int) -> Figures:
    try:
        outcome = subprocess.run(
            [str(client), str(clients), str(seconds), str(pause_ms), *target.words],
            env=target.environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds + 180,
        )
    except subprocess.TimeoutExpired as error:
        raise BenchError("a call never finished") from error
    if outcome.returncode != 0:
        raise BenchError(outcome.stderr.strip() or f"the load client gave {outcome.returncode}")
    return Figures(**json.loads(outcome.stdout))


def measure(target: Target, host: Host, options: argparse.Namespace) -> Measurement:
    client = options.load_client.resolve()
    # One unmeasured call fills the page cache, and starts any template that waits for first use.
    run_load(client, target, 1, 0, 0)
    host.hutch.settled_status()
    time.sleep(min(SETTLE_S, options.seconds))
    return Measurement(
        paced=run_load(client, target, 1, options.seconds, PAUSE_MS),
        sustained=run_load(client, target, options.clients, options.seconds, 0),
    )


def benchmark(options: argparse.Namespace, scratch: Path) -> Results:
    with serve_hutch(options.binary, scratch / "data") as server:
        server.get("/healthz")
        healthy_s = time.monotonic() - server.started
        status = server.settled_status()
        time.sleep(SETTLE_S)
        method = (
            f"Latency: one client pausing {PAUSE_MS} ms between calls."
            f" Rate: {options.clients} clients. Each for {options.seconds:g} s."
        )
        results = Results(method, status, healthy_s, tree_memory(server.pid))

        host = Host(options.binary, server, status["interpreters"], scratch)
        for workload in options.workloads:
            for peer in options.peers:
                print(f"measuring {workload} on {peer}", file=sys.stderr)
                try:
                    with PEERS[peer](host, WORKLOADS[workload]) as target:
                        results.measurements[workload, peer] = measure(target, host, options)
                except BenchError as error:
                    results.failures[workload, peer] = str(error)
                    print(f"  failed: {error}", file=sys.stderr)
        for feature in options.features:
            print(f"measuring {feature}", file=sys.stderr)
            try:
                results.comparisons += FEATURES[feature](host, options)
            except (BenchError, subprocess.SubprocessError) as error:
                results.failures[feature, "hutch"] = str(error)
                print(f"  failed: {error}", file=sys.stderr)
        return results


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if not set(names) <= set(known):
            raise argparse.ArgumentTypeError(f"choose from {','.join(known)}, or none")
        return names

    return parse


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--workloads", type=some_of(WORKLOADS), default=",".join(WORKLOADS), help="what to run")
    add("--peers", type=some_of(PEERS), default=",".join(PEERS), help="where to run it")
    add("--features", type=some_of(FEATURES), default=",".join(FEATURES), help="whose cost to show")
    add("--image-mb", type=int, default=512, help="size of the large image")
    add("--seconds", type=float, default=20, help="length of each measurement")
    add("--clients", type=int, default=8, help="clients for the sustained rate")
    add("--load-client", type=Path, default=BUILD / "bench/hutch-load", help="the load client")
    add("--chart", type=Path, default=BUILD / "performance.svg", help="where to draw the results")
    options = parser.parse_args()
    if options.seconds <= 0 or options.clients < 1:
        parser.error("--seconds and --clients must be positive")
    return options


def main() -> int:
    options = parse_options()
    try:
        with tempfile.TemporaryDirectory(prefix="hutch-bench-") as scratch:
            results = benchmark(options, Path(scratch))
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    print(render(results))
    options.chart.write_text(draw(results))
    return int(any(peer in REQUIRED_PEERS for _, peer in results.failures))


if __name__ == "__main__":
    sys.exit(main())
