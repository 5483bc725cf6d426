"""Compares the latency of runs that differ in one respect."""

import json
import random
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count
from typing import Any

from servers import TIMEOUT_S, BenchError, Server

PAUSE_MS = 30
# They start templates and make pools.
UNMEASURED_ROUNDS = 3


@dataclass(frozen=True)
class Variant:
    server: Server
    # Given a number, a request whose run returns or prints that number.
    request: Callable[[int], dict[str, Any]]


def time_run(connection: HTTPConnection, variant: Variant, number: int) -> float:
    body = json.dumps(variant.request(number)).encode()
    started = time.perf_counter()
    connection.request("POST", "/v1/run", body, {"Authorization": f"Bearer {variant.server.key}"})
    text = connection.getresponse().read()
    elapsed_ms = (time.perf_counter() - started) * 1e3
    reply = json.loads(text)
    if reply.get("result") != number and reply.get("stdout") != f"{number}\n":
        raise BenchError(f"expected {number} from the run: {text.decode()}")
    return elapsed_ms


def median_latencies(variants: Mapping[str, Variant], seconds: float) -> dict[str, float]:
    """The variants take turns in a changing order, so that drift falls on all alike."""
    order = random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in variants}
    deadline = time.monotonic() + seconds
    with ExitStack() as stack:
        connections = {
            name: stack.enter_context(
                closing(HTTPConnection("127.0.0.1", variant.server.port, timeout=TIMEOUT_S))
            )
            for name, variant in variants.items()
        }
        for number in count():
            if number > UNMEASURED_ROUNDS and time.monotonic() > deadline:
                break
            for name, variant in order.sample(list(variants.items()), len(variants)):
                samples[name].append(time_run(connections[name], variant, number))
                time.sleep(PAUSE_MS / 1e3)
    return {name: statistics.median(each[UNMEASURED_ROUNDS:]) for name, each in samples.items()}
