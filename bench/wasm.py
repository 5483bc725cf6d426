#!/usr/bin/env python3
"""Measures a Python function under wasm, beside bubblewrap starting a native interpreter.

A missed target is reported. The exit code is 1 only if something could not be measured, which
includes giving a wrong answer.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import measure
from options import new_parser
from peers import Host, bubblewrap_words, http_target
from rows import Row, report_rows
from servers import BUILD, BenchError, serve_hutch
from workloads import WORKLOADS, Workload

FUNCTION = WORKLOADS["python"]
COMPUTATION = Workload(
    title="A million steps of a loop",
    language="python",
    code="def main(a, b):\n    for n in range(10**6):\n        n % 7\n    return a + b\n",
    latency_target=0,
    rate_target=0,
)


def set_up(options: argparse.Namespace) -> None:
    command = [options.binary, "setup", "wasm", "--no-trial", "--setup-dir", options.setup_dir]
    if subprocess.run(command, stdin=subprocess.DEVNULL).returncode != 0:
        raise BenchError("wasm could not be set up")


def benchmark(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    set_up(options)
    flags = ["--isolation", "wasm", "--setup-dir", str(options.setup_dir)]
    with serve_hutch(options.binary, scratch / "data", *flags) as server:
        host = Host(options.binary, server, server.settled_status()["interpreters"], scratch)
        for workload in [FUNCTION] if options.function_only else [FUNCTION, COMPUTATION]:
            own = measure(http_target(server, workload), host, options)
            peer = measure(host.cold_target(bubblewrap_words(host), workload), host, options)
            has_target = workload is FUNCTION
            yield (
                f"{workload.title}: p50",
                f"{own.paced.p50_ms:.1f} ms; bubblewrap {peer.paced.p50_ms:.1f} ms",
                "no higher than bubblewrap's" if has_target else "",
                own.paced.p50_ms <= peer.paced.p50_ms if has_target else None,
            )
            yield (
                f"{workload.title}: runs a second",
                f"{own.sustained.rate:.0f}; bubblewrap {peer.sustained.rate:.0f}",
                "",
                None,
            )


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=8, help="length of each measurement")
    add("--clients", type=int, default=8, help="clients for the sustained rate")
    add("--function-only", action="store_true", help="leave the computation out")
    add("--setup-dir", type=Path, default=BUILD.parent / ".tools/setup", help="where wasm goes")
    add("--load-client", type=Path, default=BUILD / "bench/hutch-load", help="the load client")
    return report_rows("WebAssembly", partial(benchmark, parser.parse_args()))


if __name__ == "__main__":
    sys.exit(main())
