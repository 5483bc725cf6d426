#!/usr/bin/env python3
"""Shows where a run's latency goes. Guest and client read the same monotonic clock."""

import argparse
import statistics
import sys
import time
from pathlib import Path

from client import Client
from latency import PAUSE_MS, UNMEASURED_ROUNDS
from options import new_parser
from report import table
from rows import report_text
from servers import BenchError, serve_hutch
from workloads import WORKLOADS, Workload

# What goes before and after a workload's code, so that main also says when it began and ended.
STAMPS = {
    "python": (
        "from time import monotonic\nbegan = monotonic()\n",
        "work = main\ndef main(a, b):\n    return work(a, b), began, monotonic()\n",
    ),
    "javascript": (
        "const now = () => Number(process.hrtime.bigint()) / 1e9;\nconst began = now();\n",
        "const work = main;\nmain = (given) => [work(given), began, now()];\n",
    ),
}
PARTS = (
    "From sending the request to the code's first line",
    "The code",
    "From its return to having the reply",
    "The whole",
    "Of that, outside the sandbox",
)


def parts_ms(client: Client, workload: Workload, number: int) -> list[float]:
    time.sleep(PAUSE_MS / 1e3)
    before, after = STAMPS[workload.language]
    reply = client.run(
        language=workload.language,
        code=before + workload.code + after,
        arguments={"a": number, "b": 1},
    )
    answer, began, ended = reply["result"]
    if answer != number + 1 or not client.sent_at < began <= ended < client.answered_at:
        raise BenchError(f"a run gave a wrong answer or time: {reply['result']}")
    return [
        (began - client.sent_at) * 1e3,
        (ended - began) * 1e3,
        (client.answered_at - ended) * 1e3,
        client.last_ms,
        client.last_ms - reply["usage"]["wall_ms"],
    ]


def benchmark(options: argparse.Namespace, scratch: Path) -> str:
    columns = []
    with serve_hutch(options.binary, scratch / "data") as server:
        server.settled_status()
        client = Client(server)
        for workload in WORKLOADS.values():
            runs = [parts_ms(client, workload, n) for n in range(UNMEASURED_ROUNDS + options.runs)]
            parts = zip(*runs[UNMEASURED_ROUNDS:], strict=True)
            columns.append([f"{statistics.median(part):.2f}" for part in parts])
    head = ["Median ms", *(workload.title for workload in WORKLOADS.values())]
    return table(head, zip(PARTS, *columns, strict=True))


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=150, help="runs of each workload")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be positive")
    return report_text("A run's latency", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
