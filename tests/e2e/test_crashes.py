"""kill -9 at random moments: Hutch recovers by itself, and nothing acknowledged is lost."""

import collections
import contextlib
import os
import random
import signal
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from census import assert_no_leak, homes_of, settled_census
from harness import KEY, PATIENCE_S, Server, wait_until
from host import Process, builder_of, keeper_of, wait_for_death
from sandboxes import Sandbox, listed
from witnesses import HANG_UPS, AgentRuns, Environments, Functions, Keys, Sandboxes, Unacknowledged

FATAL = ["server", "keeper"]
SURVIVABLE = ["builder", "template"]
LONGEST_PAUSE_S = 0.4


def builders(server):
    return [each for each in keeper_of(server).children() if each.command[1:2] == ["build"]]


def templates(server):
    children = [child for builder in builders(server) for child in builder.children()]
    return [child for child in children if len(child.inner_pids) == 1]


class Trial:
    """One data folder, its present server, and the clients."""

    def __init__(self, account, seed):
        self.account = account
        self.chance = random.Random(seed)
        kinds = [Functions, Functions, Sandboxes, Environments, AgentRuns, Keys]
        self.clients = [kind(random.Random(self.chance.random())) for kind in kinds]
        self.kills = collections.Counter()
        self.recoveries_s = collections.defaultdict(list)
        self.start_server()

    def start_server(self):
        self.server = Server(account=self.account, pool_size=1, log_level="warning")
        for client in self.clients:
            client.server = self.server

    @contextlib.contextmanager
    def traffic(self):
        """Yields an event that ends it. Leaving the block waits for each request under way."""
        ending = threading.Event()

        def keep_busy(client):
            while not ending.is_set():
                try:
                    client.step()
                except Unacknowledged:
                    time.sleep(0.02)
                except HANG_UPS:
                    assert self.server.killed, "a server that was to survive hung up"
                    return

        with ThreadPoolExecutor(len(self.clients)) as threads:
            running = [threads.submit(keep_busy, client) for client in self.clients]
            try:
                yield ending
            finally:
                ending.set()
        for each in running:
            each.result()

    def pause(self):
        time.sleep(self.chance.uniform(0, LONGEST_PAUSE_S))

    def kill_a_starting_server(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {"HUTCH_API_KEY": KEY}
        with self.account.spawn("serve", "--listen", "127.0.0.1:0", env=env, **quiet) as starting:
            self.pause()
            starting.kill()
        assert starting.returncode == -signal.SIGKILL
        self.kills["starting server"] += 1

    def kill_for_good(self, victim, twice):
        """The test then does what a service manager would, and no more."""
        with self.traffic() as ending:
            self.pause()
            self.server.killed = True
            everything, homes = Process(self.server.pid).descendants(), homes_of(self.server)
            pid = self.server.pid if victim == "server" else keeper_of(self.server).pid
            ending.set()
            os.kill(pid, signal.SIGKILL)
        code = self.server.process.wait(PATIENCE_S)
        assert code == (-signal.SIGKILL if victim == "server" else 1), self.server.log
        self.server.stop()
        if twice:
            self.kill_a_starting_server()
        began = time.monotonic()
        self.start_server()
        self.recoveries_s[victim].append(time.monotonic() - began)
        wait_for_death(everything)
        wait_until(lambda: not any(home.exists() for home in homes), "the old cgroups are gone")

    def kill_one_of(self, find):
        """Each environment in use has its own, and so has each job."""

        def attempt():
            with contextlib.suppress(IndexError, ProcessLookupError):
                victim = self.chance.choice(find(self.server))
                os.kill(victim.pid, signal.SIGKILL)
                return victim

        return wait_until(attempt, "there is one to kill")

    def kill_a_helper(self, victim, twice):
        find = builders if victim == "builder" else templates
        with self.traffic():
            for _ in range(1 + twice):
                self.pause()
                wait_for_death([self.kill_one_of(find)])
            began = time.monotonic()
            wait_until(self.runs_again, "a run succeeds")
            self.recoveries_s[victim].append(time.monotonic() - began)
        self.kills[victim] += twice

    def runs_again(self):
        reply = self.server.post("/v1/run", {"language": "python", "code": "print(1)"})
        return reply.json.get("stdout") == "1\n" and self.server.get("/healthz").status == 200

    def kill(self, victim, twice):
        (self.kill_for_good if victim in FATAL else self.kill_a_helper)(victim, twice)
        self.kills[victim] += 1
        for client in self.clients:
            client.check()

    def come_to_rest(self):
        for client in self.clients:
            client.check()
            client.clear()
        wait_until(lambda: not listed(self.server), "the agents' sandboxes are gone")
        wait_until(self.has_every_template, "the templates are back")

    def has_every_template(self):
        states = {template["state"] for template in self.server.status()["templates"]}
        return states - {"idle"} == {"ready"}

    def warm_up(self):
        """Makes each pool that the kills may, so that none of them is later taken for a leak."""
        for _ in range(3):
            for client in self.clients:
                client.step()
            Sandbox(self.server).delete()
            for language in Functions.CODE:
                self.server.run("", language, env={"TZ": "UTC"})
        self.come_to_rest()

    def describe(self):
        victims = ", ".join(f"{victim} {count}" for victim, count in sorted(self.kills.items()))
        yield f"kills: {self.kills.total()} ({victims})"
        yield f"requests acknowledged: {sum(client.acknowledged for client in self.clients)}"
        for victim, times in sorted(self.recoveries_s.items()):
            spread = f"{statistics.median(times):.2f} s at the median, {max(times):.2f} s at most"
            yield f"healthy again after killing the {victim}: {spread}"


@pytest.mark.slow
def test_random_kills_lose_and_leak_nothing(account, size, seed, report):
    trial = Trial(account, seed)
    try:
        trial.warm_up()
        before = settled_census(trial.server)
        count = size(short=12, full=200)
        while (done := trial.kills.total()) < count:
            # The last server outlives many kills, so that whatever they leak adds up in it.
            victims = FATAL + SURVIVABLE if done < 0.75 * count else SURVIVABLE
            rarest = min(victims, key=lambda each: (trial.kills[each], trial.chance.random()))
            trial.kill(rarest, twice=done + 1 < count and trial.chance.random() < 0.25)
        trial.come_to_rest()
        assert_no_leak(trial.server, before)
    finally:
        if trial.server.log_path:
            print(trial.server.log)
        trial.server.stop()
    assert str(account.home) not in Process(os.getpid()).read("mountinfo")
    for line in trial.describe():
        report(line)


def test_no_number_of_dead_builders_stops_a_sandbox(start_server):
    server = start_server(warm=False, pool_size=1)
    sandbox = Sandbox(server)
    for _ in range(5):
        last = sandbox.show()["interruption"]
        os.kill(builder_of(server).pid, signal.SIGKILL)
        wait_until(lambda last=last: sandbox.show()["interruption"] != last, "the loss is noticed")
        assert sandbox.on(server).state == "running"


def test_a_record_that_a_kill_left_half_written_is_removed(account, start_server):
    start_server(warm=False, pool_size=1).stop()
    drafts = [account.data_dir / f"store/{shelf}/.a.json.new" for shelf in ("keys", "environments")]
    for draft in drafts:
        draft.write_text('{"format"')
    start_server(warm=False, pool_size=1)
    assert not any(draft.exists() for draft in drafts)
