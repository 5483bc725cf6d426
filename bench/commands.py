#!/usr/bin/env python3
"""Measures commands in a long-lived sandbox, and the server's memory over a large transfer.

A missed target is reported. The exit code is 1 only if Hutch could not be measured, which includes
giving a wrong answer.
"""

import argparse
import contextlib
import http.client
import itertools
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from client import Client
from options import new_parser
from rows import Row, report_rows
from servers import TIMEOUT_S, BenchError, Server, serve

PIECE = os.urandom(1 << 20)


def median_ms(ask: Callable[[int], str], count: int) -> float:
    """`ask` must answer each number with a line that holds it."""
    times = []
    for number in range(1, count + 1):
        began = time.perf_counter()
        answer = ask(number)
        times.append((time.perf_counter() - began) * 1e3)
        if answer != f"{number}\n":
            raise BenchError(f"a command gave {answer!r}, not {number}")
    return statistics.median(times)


def measure_commands(client: Client, count: int) -> list[Row]:
    sandbox = client.sandbox()

    def in_session(_: int) -> str:
        body = {"command": "echo $((++count))"}
        return str(client.call("POST", f"{sandbox}/sessions/main/run", body)["output"])

    def by_exec(number: int) -> str:
        body = {"command": ["echo", str(number)]}
        return str(client.call("POST", f"{sandbox}/exec", body)["stdout"])

    session_ms, exec_ms = median_ms(in_session, count), median_ms(by_exec, count)
    client.call("DELETE", sandbox)
    return [
        (
            "A session command (a builtin), p50",
            f"{session_ms:.2f} ms",
            "under 1 ms",
            session_ms < 1,
        ),
        ("An exec of `echo`, p50", f"{exec_ms:.2f} ms", "", None),
    ]


def memory_mib(server: Server, field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    if not found:
        raise BenchError(f"the server's {field} cannot be read")
    return int(found[1]) / 1024


def measure_transfer(server: Server, size_mb: int) -> list[Row]:
    client = Client(server)
    # Room for the file in memory too, in case that is where the sandbox keeps it.
    sandbox = client.sandbox(limits={"disk_mb": size_mb + 64, "memory_mb": size_mb + 256})
    route, headers = f"{sandbox}/files?path=large", {"Authorization": f"Bearer {server.key}"}
    before = memory_mib(server, "VmRSS")
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT_S)
    with contextlib.closing(connection):
        began = time.perf_counter()
        length = {"Content-Length": str(size_mb * len(PIECE))}
        connection.request("PUT", route, itertools.repeat(PIECE, size_mb), headers | length)
        response = connection.getresponse()
        reply = response.read()
        if response.status != 200:
            raise BenchError(f"the upload gave {response.status}: {reply.decode()}")
        uploaded = time.perf_counter()
        connection.request("GET", route, headers=headers)
        response = connection.getresponse()
        if any(response.read(len(PIECE)) != PIECE for _ in range(size_mb)) or response.read():
            raise BenchError("the download differs from the upload")
        downloaded = time.perf_counter()
    growth = memory_mib(server, "VmHWM") - before
    client.call("DELETE", sandbox)
    label = f"Growth of the server's peak memory over {size_mb:,} MiB up and down"
    return [
        (label, f"{growth:.1f} MiB", "under 16 MiB", growth < 16),
        ("Upload, with fsync", f"{size_mb / (uploaded - began):.0f} MiB/s", "", None),
        ("Download", f"{size_mb / (downloaded - uploaded):.0f} MiB/s", "", None),
    ]


def benchmark(options: argparse.Namespace, scratch: Path) -> list[Row]:
    command = [str(options.binary), "serve", "--listen", "127.0.0.1:0"]
    with serve([*command, "--data-dir", str(scratch / "data")], scratch / "hutch.log") as server:
        server.get("/healthz")
        server.settled_status()
        rows = measure_commands(Client(server), options.commands)
        return rows + measure_transfer(server, options.transfer_mb)


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--commands", type=int, default=3000, help="commands for each latency")
    add("--transfer-mb", type=int, default=1024, help="size of the file")
    options = parser.parse_args()
    if min(options.commands, options.transfer_mb) < 1:
        parser.error("--commands and --transfer-mb must be positive")
    return report_rows("Commands and files", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
