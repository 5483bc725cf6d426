#!/usr/bin/env python3
"""Judges a trainer's mixed programs through /run_code, and compares the rate with bubblewrap's.

The exit code is 1 if anything could not be measured, or if any verdict was wrong.
"""

import argparse
import functools
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from options import new_parser
from peers import Host, bubblewrap_words
from rows import Row, report_rows
from servers import TIMEOUT_S, BenchError, Server, serve_hutch
from workloads import BASELINE_ENVIRONMENT

RATE_TARGET = 3
# Short, so that any of the load that was counted against a program would time it out.
RUN_TIMEOUT_S = 0.25
ONE_LOOP_IN = 100
ATTEMPTS = 3
SOLUTIONS = {
    "right": "print(sum(sorted(numbers)[-3:]))",
    "wrong": "print(sum(sorted(numbers)[:3]))",
    "crashing": "print(sorted(numbers)[len(numbers)])",
    "looping": "while numbers: numbers.sort()",
}
# verl puts these before the solution to a function-style problem.
IMPORTS = (
    "import traceback, string, re, datetime, collections, heapq, bisect, copy, math, random\n"
    "import statistics, itertools, functools, operator, io, sys, json, typing\n"
)


@dataclass(frozen=True)
class Program:
    kind: str
    code: str
    stdin: str
    answer: str

    def judge(self, exit_code: int | None, stdout: str) -> str:
        if exit_code != 0:
            return "looping" if exit_code is None else "crashing"
        return "right" if stdout.strip() == self.answer else "wrong"


def make_programs(count: int) -> list[Program]:
    chance = random.Random(1)
    programs = []
    for index in range(count):
        kind = chance.choices(["right", "wrong", "crashing"], [6, 3, 1])[0]
        kind = "looping" if index % ONE_LOOP_IN == ONE_LOOP_IN // 2 else kind
        numbers = chance.sample(range(10**9), 200)
        code = f"numbers = list(map(int, input().split()))\n{SOLUTIONS[kind]}\n"
        code = IMPORTS + code if chance.random() < 0.5 else code
        stdin = " ".join(map(str, numbers))
        programs.append(Program(kind, code, stdin, str(sum(sorted(numbers)[-3:]))))
    return programs


def post(server: Server, body: bytes) -> tuple[int, bytes]:
    """Without http.client, which would take a good part of the cores that are being measured."""
    head = (
        f"POST /run_code?key={server.key} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.socket() as connection:
        connection.settimeout(TIMEOUT_S)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(head.encode() + body)
        reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    return int(reply[9:12] or 0), reply.partition(b"\r\n\r\n")[2]


def judge_in_hutch(server: Server, shed: list[Program], program: Program) -> str:
    request = {
        "language": "python",
        "code": program.code,
        "stdin": program.stdin,
        "run_timeout": RUN_TIMEOUT_S,
        "memory_limit_MB": 1024,
    }
    for _ in range(ATTEMPTS):
        status, body = post(server, json.dumps(request).encode())
        if status != 504:
            break
        shed.append(program)
    ran = json.loads(body)["run_result"] if status == 200 else None
    return program.judge(ran["return_code"], ran["stdout"]) if ran else f"not run ({status})"


def judge_by_command(command: list[str], program: Program) -> str:
    done = subprocess.run(
        [*command, program.code],
        input=program.stdin,
        env=BASELINE_ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    return program.judge(done.returncode, done.stdout)


def judge_all(judge: Callable[[Program], str], programs: list[Program], clients: int) -> float:
    """Returns how many were judged each second."""
    started = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        verdicts = list(pool.map(judge, programs))
    rate = len(programs) / (time.monotonic() - started)
    pairs = zip(programs, verdicts, strict=True)
    mistakes = Counter(f"{each.kind} as {got}" for each, got in pairs if got != each.kind)
    if mistakes:
        raise BenchError(f"MISSED: wrong verdicts among {len(programs)}: {dict(mistakes)}")
    return rate


def benchmark(options: argparse.Namespace, scratch: Path) -> list[Row]:
    programs = make_programs(options.programs)
    ending = [each for each in programs if each.kind != "looping"][: options.compared]
    shed: list[Program] = []
    with serve_hutch(options.binary, scratch / "data") as server:
        host = Host(options.binary, server, server.settled_status()["interpreters"], scratch)
        hutch = functools.partial(judge_in_hutch, server, shed)
        judge_all(hutch, programs, options.clients)
        retries = len(shed)
        own = judge_all(hutch, ending, options.clients)
    command = [*bubblewrap_words(host), host.interpreters["python"], "-c"]
    peer = judge_all(functools.partial(judge_by_command, command), ending, options.clients)
    kinds = Counter(each.kind for each in programs)
    mix = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    return [
        (f"Wrong verdicts, from {options.clients} clients: {mix}", "none", "none", True),
        ("Of those requests, shed with 504 and sent again", str(retries), "", None),
        (
            f"Rate on {len(ending):,} that end, beside bubblewrap",
            f"{own:.0f}/s and {peer:.0f}/s: {own / peer:.1f}x",
            f"{RATE_TARGET}x",
            own >= RATE_TARGET * peer,
        ),
    ]


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--programs", type=int, default=10_000, help="whose verdicts are checked")
    add("--compared", type=int, default=1500, help="how many of them both rates are taken on")
    add("--clients", type=int, default=64, help="requests at once")
    options = parser.parse_args()
    if min(options.programs, options.compared, options.clients) < 1:
        parser.error("--programs, --compared and --clients must be positive")
    return report_rows("SandboxFusion", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
