"""Many runs, a tenth of them abusive. Every answer is checked, and nothing may pile up."""

import collections
import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from census import assert_no_leak, settled_census
from conftest import serving
from enclosure import Enclosure
from soak_runs import ABUSIVE, HONEST, Client

CLIENTS = 4
KINDS = HONEST | ABUSIVE
DECK = [name for name, (share, _) in KINDS.items() for _ in range(share)]
# Allocators and the kernel's caches wander. Over the full soak these are 11 and 88 bytes a run.
MEMORY_SLACK_KB = 2048
KERNEL_SLACK_KB = 16384


def row(cells):
    return "".join(f"{cell:>14}" for cell in cells)


def play(server, names, seed):
    """Returns what was wrong."""
    turns = collections.deque(enumerate(names))

    def as_client():
        client, wrong = Client(server), []
        with contextlib.closing(client.connection), contextlib.suppress(IndexError):
            while True:
                number, name = turns.popleft()
                token = f"t{seed}x{number}x"
                try:
                    KINDS[name][1](client, token, random.Random(token))
                except AssertionError as error:
                    wrong.append(f"{name}, {token}: {str(error)[:1000]}")
        return wrong

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(as_client) for _ in range(CLIENTS)]
        return [each for client in clients for each in client.result()]


def fill_pools(server):
    """A pool is kept from its second use, but not while its sandboxes are too slow to come."""
    for attempt in range(5):
        assert not play(server, [*KINDS] * 2, f"w{attempt}")
        census = settled_census(server)
        if all(pool["ready"] >= CLIENTS for pool in server.status()["pools"]):
            return census
    pytest.fail("the pools do not fill")


@pytest.mark.slow
def test_soak(size, seed, report, capsys):
    decks, rounds = size(1, 200), size(2, 20)
    names = DECK * decks
    random.Random(seed).shuffle(names)
    # No pool is then ever asked for more than it keeps, so at rest the counts are exact.
    options = {"pool_size": 2 * CLIENTS, "cgroups": "require", "log_level": "warning"}
    wrong, samples = [], []
    with (
        Enclosure(memory_mb=2048, processes=2048) as enclosure,
        serving(wrapper=enclosure.wrapper, **options) as server,
    ):
        first, began = fill_pools(server), time.monotonic()
        for index in range(rounds):
            wrong += play(server, names[index::rounds], f"{seed}r{index}")
            sample = {
                "runs": len(names) * (index + 1) // rounds,
                "wrong": len(wrong),
                **vars(assert_no_leak(server, first)),
                "kernel_kb": enclosure.kernel_kb(),
                "dying_memcgs": enclosure.dying_cgroups(),
                "seconds": round(time.monotonic() - began),
                "cpu_s": round(enclosure.cpu_s()),
            }
            for line in [row(sample)] * (index == 0) + [row(sample.values())]:
                report(line)
                with capsys.disabled():
                    print(size("", f"\n{line}"), end="", flush=True)
            samples.append(sample)
        refusals = enclosure.refusals()

    abusive = sum(name in ABUSIVE for name in names)
    report(f"soak: {len(names)} runs, {abusive} of them abusive; {len(wrong)} wrong answers")
    assert not wrong, "\n".join(wrong[:20])
    assert refusals == 0, "an abuse got past its own limit, and was stopped by the outer one"
    assert samples[-1]["memory_kb"] - samples[0]["memory_kb"] < MEMORY_SLACK_KB
    assert samples[-1]["kernel_kb"] - samples[0]["kernel_kb"] < KERNEL_SLACK_KB
