"""Every parser, under libFuzzer with ASan and UBSan. The targets are in tests/fuzz."""

import os
import subprocess

import pytest

import fuzzers
from fuzzers import FAULTS, TARGETS, Fuzzer, statistic

pytestmark = [pytest.mark.slow, pytest.mark.timeout(0)]

SECONDS = int(os.environ.get("HUTCH_FUZZ_SECONDS", 20))


@pytest.fixture(scope="module", autouse=True)
def built():
    fuzzers.build()


def test_every_target_has_seeds():
    listed = {
        (program, name)
        for program in {target.program for target in TARGETS.values()}
        for name in subprocess.check_output([fuzzers.program(program)], text=True).split()
    }
    assert listed == {(target.program, name) for name, target in TARGETS.items()}
    assert FAULTS.keys() <= TARGETS.keys()


@pytest.mark.parametrize("name", TARGETS)
def test_target(name, size, seed, report, tmp_path):
    # A full run goes on from the last one's corpus.
    fuzzer = Fuzzer(name, size(short=tmp_path, full=fuzzers.BUILD / "runs" / name))
    short = [f"-runs={1500 // fuzzer.target.cost}"]
    full = [f"-max_total_time={SECONDS}", "-print_coverage=1"]
    log = fuzzer.run(f"-seed={seed}", *size(short=short, full=full))
    assert statistic(log, "accepted") > 0, "the parser refuses even its seeds"
    if size(short=False, full=True):
        coverage = "{:>4} of {:>3} functions {:>5} of {:>5} edges".format(*fuzzer.coverage(log))
        inputs = statistic(log, "number_of_executed_units")
        report(f"{name:20} {inputs:>10,} inputs {coverage}")
