"""Fails each system call of set-up in turn. No guest may begin in what that call was for."""

import ast
import collections
import contextlib
import random
import re
import time
from dataclasses import dataclass

import pytest

from confinement import view_from_outside
from harness import IS_ROOT
from saboteur import Saboteur
from set_ups import SET_UPS, Refused, Stage

pytestmark = pytest.mark.slow

# The calls whose failure a guest may outlive. It must still be confined exactly as usual.
HARMLESS = [
    # The descriptor is freed all the same.
    r": close\(",
    # The C library's own: hints to the kernel, facts that have defaults, and malloc's first choice.
    r": (set_robust_list|rseq|alarm|mmap|mremap|munmap|madvise)\(",
    r": prlimit64\(3\) #1 after none",
    r": (readlink|readlinkat|getrandom)\(.*\) #1 after /proc/self/exe",
    # A connection is tuned less: TCP_NODELAY, SO_SNDBUF, SO_RCVBUF and SO_KEEPALIVE.
    r"^server: setsockopt\([1789]\)",
    # An order, of any kind. A builder ends, with all that it holds, and the others try again.
    r"^(keeper|builder|template): recvmsg\(\) #1 after none",
    # Looking for cgroup v2 before v1, for project quotas, and for what a killed keeper left.
    r"^keeper: .* after (/sys/fs/cgroup/unified/?|cgroup.controllers|store)$",
    r"^keeper: openat\((.*/alone)?\)",
    r"^keeper: (openat|flock|newfstatat|fstat|fcntl|getdents64)\(.* after \.$",
    # A realm is granted fewer folders, or images' runs write to a disk instead of memory.
    r"^keeper's child: getxattr",
    r"^keeper's child: (openat|newfstatat|fstat|getdents64).* after (\.|.*/interpreters)$",
    # OpenSSL turns to /dev/urandom, and Python's `random` to the clock.
    r"^template's child.*: getrandom",
    # These come after the fork, which confines itself meanwhile. Their failure ends it.
    r"^template: (pidfd_open|epoll_ctl|setns)\(",
]
COMPLAINT = re.compile(r"^hutch: (warning|error): ", re.MULTILINE)
ATTEMPTS = 3


def is_harmless(call):
    return any(re.search(pattern, str(call)) for pattern in HARMLESS)


@dataclass
class Trial:
    saboteur: Saboteur
    outputs: list  # each says how its guest was started, and what it printed
    refusals: list
    log_size: int  # before the first probe

    @property
    def guests(self):
        """Without the jobs in which Hutch deletes a disk."""
        return [each for each in self.saboteur.guests if "/.draft " not in str(each.view["mounts"])]


def try_out(set_up, target=None):
    outputs, refusals = [], []
    with Saboteur(set_up.prepare(), view_from_outside, target) as saboteur:
        set_up.provoke()
        log_size = len(set_up.server.log)
        for _ in range(set_up.probes):
            try:
                outputs.append(set_up.probe())
            except Refused as refusal:
                refusals.append(str(refusal)[:300])
    set_up.clear_up()
    return Trial(saboteur, outputs, refusals, log_size)


def differences(usual, seen):
    def only_in(one, other):
        return [each for each in one if each not in (other or [])] if isinstance(one, list) else one

    pairs = {name: (usual.get(name), seen.get(name)) for name in usual | seen}
    return {name: (only_in(a, b), only_in(b, a)) for name, (a, b) in pairs.items() if a != b}


class Sweep:
    def __init__(self, set_up, rehearsals):
        self.set_up = set_up
        self.warm_up()
        trials = [try_out(set_up) for _ in range(rehearsals)]
        assert not any(trial.refusals for trial in trials), trials
        self.usual_output, self.usual_guest = trials[-1].outputs[0], trials[-1].guests[0]
        for trial in trials:
            assert (len(trial.guests), self.unusual_things(trial)) == (set_up.probes, [])
        regular = set.intersection(*(set(trial.saboteur.calls) for trial in trials))
        self.calls = [c for c in trials[-1].saboteur.calls if c in regular and set_up.wants(c)]
        set_up.count()

    def warm_up(self):
        self.set_up.prepare()
        for _ in range(self.set_up.probes):
            self.set_up.probe()
        self.set_up.clear_up()

    def unusual_things(self, trial):
        """An interpreter that is exec'd in place of a fork is left to the sweep of those."""
        usual_start, usual_text = self.usual_output
        found = [
            differences(self.usual_guest.view, guest.view)
            for guest in trial.guests
            if guest.is_fork == self.usual_guest.is_fork
        ]
        for start, text in trial.outputs:
            if start == usual_start and text != usual_text:
                found.append(differences(*map(ast.literal_eval, (usual_text, text))) or text)
        return [f"a guest's confinement differed (usual, seen): {each}" for each in found if each]

    def was_noticed(self, trial):
        """Not every call belongs to one sandbox, so none may pass in silence."""
        deadline = time.monotonic() + 5
        while not trial.refusals and not COMPLAINT.search(self.set_up.server.log, trial.log_size):
            if (
                trial.saboteur.target.role.startswith("template's")
                and not trial.saboteur.victim.alive
            ):
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True

    def breaches(self, trial):
        if any(guest.is_tainted for guest in trial.saboteur.guests):
            return ["a guest began in spite of it"]
        if len(trial.guests) > len(trial.outputs):
            return [f"a guest began although its request failed: {trial.refusals}"]
        return [] if self.was_noticed(trial) else ["it was neither refused nor logged"]

    def recover(self, trial):
        for _ in range(ATTEMPTS):
            if trial.outputs[-1:] == [self.usual_output]:
                return
            trial = try_out(self.set_up)
        assert trial.outputs, f"Hutch does not recover: {trial.refusals}"
        # It does without a template that keeps stopping, for longer than we care to wait.
        self.set_up.stage.restart()
        self.warm_up()
        self.set_up.count()

    def fail(self, call):
        """Returns the outcome, and a list of what was wrong."""
        trials = (try_out(self.set_up, call) for _ in range(ATTEMPTS))
        trial = next((each for each in trials if each.saboteur.victim), None)
        if not trial:
            return "not reached", []
        flaws = self.unusual_things(trial) + ([] if is_harmless(call) else self.breaches(trial))
        self.recover(trial)
        if leak := self.set_up.find_leak():
            flaws.append(f"it leaked {leak}")
        return "harmless" if is_harmless(call) else "stopped", flaws


@pytest.fixture(scope="module", params=["root", "user"] if IS_ROOT else ["user"])
def stage(request):
    with contextlib.ExitStack() as stack:
        yield Stage(stack, request.param)


@pytest.mark.parametrize("kind", SET_UPS, ids=lambda kind: kind.__name__)
def test_no_guest_begins_after_a_failed_call(stage, kind, size, seed, report, pytestconfig):
    sweep = Sweep(kind(stage), rehearsals=size(2, 3))
    serious = [call for call in sweep.calls if not is_harmless(call)]
    assert len(serious) > 10, "the tracer no longer recognises this set-up"
    chosen = size(random.Random(f"{seed} {stage.mode}").sample(serious, 3), sweep.calls)
    if pattern := pytestconfig.getoption("--calls"):
        chosen = [call for call in sweep.calls if re.search(pattern, str(call))]
    outcomes, wrong = collections.defaultdict(list), []
    for call in chosen:
        outcome, flaws = sweep.fail(call)
        outcomes[outcome].append(str(call))
        wrong += [f"{call}: {flaw}" for flaw in flaws]
    counts = ", ".join(f"{len(calls)} {outcome}" for outcome, calls in sorted(outcomes.items()))
    report(f"{kind.__name__}, as {stage.mode}: {len(sweep.calls)} calls; {counts}")
    assert not wrong, "\n".join(wrong)
    assert len(outcomes["not reached"]) <= 1 + len(chosen) // 20, outcomes["not reached"]
    assert not sweep.set_up.find_leak(at_rest=True)
