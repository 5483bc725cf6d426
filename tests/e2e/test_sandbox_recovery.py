"""Sandboxes through stops and crashes of the server, conflicting requests, and stored formats."""

import contextlib
import json
import os
import random
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import KEY, files, wait_until
from host import Process, builder_of, cgroup_homes, wait_for_death
from sandboxes import Sandbox, listed, ok, refusal, wait_for_disks

FORMAT_1 = Path(__file__).parent / "stored/format-1"
QUICK = {"warm": False, "pool_size": 1}
CHANGING = ("usage", "interruption")
STATES = {"pause": "paused", "resume": "running", "stop": "stopped", "restart": "running"}


def lasting(reply):
    return {name: value for name, value in reply.items() if name not in CHANGING}


@contextlib.contextmanager
def ledger(account):
    with contextlib.closing(sqlite3.connect(account.data_dir / "sandboxes.db")) as database:
        yield database
        database.commit()


def hang_up(server, method, path, after_s):
    with server.connect() as connection:
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
        connection.sendall(f"{head}Content-Length: 0\r\n\r\n".encode())
        time.sleep(after_s)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_files_and_records_outlast_the_server_and_nothing_else_does(start_server, mode, stop):
    first = start_server(mode=mode, warm=False)
    made = [Sandbox(first, files=files({"first": "1"}), env={"A": "b"}) for _ in range(4)]
    for sandbox in made:
        ok(sandbox.write("/root/uploaded", sandbox.id.encode()))
        sandbox.output("echo 2 > /written; setsid sleep 600 &")
    homes = cgroup_homes(made[0].mark())
    made[0].snapshot(name="kept")
    made[0].act("extend", ttl_s=777, on_expiry="stop")
    made[1].act("pause")
    made[2].act("stop")
    before = [lasting(sandbox.show()) for sandbox in made[:3]]
    ok(made.pop().delete())
    everything = Process(first.pid).descendants()
    first.kill() if stop == signal.SIGKILL else first.stop()
    wait_for_death(everything)
    assert [home for home in homes if home.exists()] == []
    assert str(first.account.home) not in Process(os.getpid()).read("mountinfo")

    second = start_server(account=first.account, **QUICK)
    assert listed(second) == [sandbox.id for sandbox in reversed(made)]
    assert [lasting(sandbox.on(second).show()) for sandbox in made] == before
    assert made[0].show()["interruption"]["reason"] == "the server stopped"
    wait_for_disks(second.account, 4, spares=0)
    for sandbox in made:
        sandbox.act("resume")
        assert sandbox.sh("cat first /written ~/uploaded; echo $A") == f"12\n{sandbox.id}b\n"
        assert sandbox.count("sleep") == 0
    assert Sandbox(second, snapshot="kept").read("/written") == b"2\n"


def test_sandboxes_come_back_after_their_builder_is_killed(start_server, mode):
    server = start_server(mode=mode, warm=False)
    running, paused = Sandbox(server), Sandbox(server)
    marks = [running.mark(), paused.mark()]
    running.write("a", b"a")
    paused.act("pause")
    os.kill(builder_of(server).pid, signal.SIGKILL)
    wait_for_death(marks)
    for sandbox, state in (running, "running"), (paused, "paused"):
        wait_until(lambda sandbox=sandbox: sandbox.show()["interruption"], "the loss is noticed")
        sandbox.wait_for_state(state)
    assert running.read("a") == b"a"


def test_a_sandbox_that_keeps_dying_is_left_stopped(sandbox):
    for _ in range(4):
        sandbox.wait_for_state("running")
        last = sandbox.show()["interruption"]
        os.kill(int(sandbox.mark().status["PPid"]), signal.SIGKILL)
        wait_until(lambda last=last: sandbox.show()["interruption"] != last, "the loss is noticed")
    sandbox.wait_for_state("stopped")
    assert sandbox.act("restart")["state"] == "running"


def test_time_passes_while_the_server_is_down(start_server, account):
    first = start_server(**QUICK)
    outcomes = {"delete": None, "pause": "paused", "stop": "stopped"}
    made = {choice: Sandbox(first, on_expiry=choice) for choice in outcomes}
    first.stop()
    with ledger(account) as database:
        database.execute("UPDATE sandboxes SET record = json_set(record, '$.expires_us', 1000)")
    second = start_server(**QUICK)
    for choice, sandbox in made.items():
        sandbox.on(second).wait_for_state(outcomes[choice])
    wait_for_disks(account, 2, spares=0)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("PRAGMA user_version = 2", "a newer Hutch"),
        ("UPDATE sandboxes SET record = '{'", "is not JSON"),
        ("UPDATE sandboxes SET record = json_set(record, '$.disk', '../..')", "malformed"),
        ("UPDATE snapshots SET record = json_set(record, '$.environment.format', 9)", "newer"),
        (b"?" * 9000, "restore it from a backup"),
        (b"", "is empty"),
        (None, "is missing"),
    ],
    ids=["newer", "not JSON", "bad disk", "newer environment", "garbage", "cut", "missing"],
)
def test_records_that_cannot_be_read_cost_no_files(start_server, account, damage, words):
    first = start_server(**QUICK)
    sandbox = Sandbox(first, files=files({"a": "a"}))
    sandbox.snapshot()
    first.stop()
    path = account.data_dir / "sandboxes.db"
    whole = path.read_bytes()
    if isinstance(damage, str):
        with ledger(account) as database:
            database.execute(damage)
    elif damage is None:
        path.unlink()
    else:
        path.write_bytes(damage)
    done = account.hutch("serve", "--listen", "127.0.0.1:0")
    assert done.returncode != 0 and "sandboxes.db" in done.stderr and words in done.stderr
    account.hutch("env", "prune")
    path.write_bytes(whole)
    assert sandbox.on(start_server(**QUICK)).read("a") == b"a"


def test_sandboxes_can_be_given_up_with_their_records(each_account, start_server):
    first = start_server(account=each_account, **QUICK)
    Sandbox(first, files=files({"a": "a"}))
    first.stop()
    store = each_account.data_dir / "store"
    for path in each_account.data_dir.glob("sandboxes.db*"):
        path.unlink()
    (store / "disks").rename(store / "drafts/disks")
    second = start_server(account=each_account, **QUICK)
    assert second.get("/v1/sandboxes").json["sandboxes"] == []
    wait_until(lambda: not any((store / "drafts").iterdir()), "the disks are deleted")


def test_a_missing_disk_stops_only_its_own_sandbox(start_server, account):
    first = start_server(**QUICK)
    robbed = Sandbox(first)
    robbed.write("mine", b"x")
    (file,) = account.data_dir.glob("store/disks/*/*/*/workspace/mine")
    whole = Sandbox(first)
    first.stop()
    file.parents[3].rename(account.home / "elsewhere")
    second = start_server(**QUICK)
    assert (robbed.on(second).state, whole.on(second).state) == ("stopped", "running")
    assert "disk" in robbed.show()["interruption"]["reason"]
    assert refusal(robbed.post("/snapshots"))[0] >= 500
    ok(robbed.delete())


def test_format_1_still_opens_whole(start_server, account):
    """Never change these files: they are what users have on their disks."""
    store = account.data_dir / "store"
    shutil.copytree(FORMAT_1 / "store", store)
    for path in store.glob("disks/*/**"):
        path.chmod(0o777)
    with ledger(account) as database:
        database.executescript((FORMAT_1 / "sandboxes.sql").read_text())
    server = start_server(sandboxes_mounts="share=/usr/share", network="a.test", **QUICK)
    wait_until(lambda: not listed(server, "state=starting"), "they have started")
    for path, expected in json.loads((FORMAT_1 / "replies.json").read_text()).items():
        assert_holds(ok(server.get(path)), expected)
    (running,) = listed(server, "state=running")
    command = ["bash", "-c", "echo $A; cat own inherited; ls -d /mnt/s/doc"]
    reply = ok(server.post(f"/v1/sandboxes/{running}/exec", {"command": command}))
    assert reply["stdout"] == "b\nown\ninherited\n/mnt/s/doc\n"


def assert_holds(reply, expected):
    """Later releases may add members."""
    if isinstance(expected, dict):
        for name in expected:
            assert_holds(reply[name], expected[name])
    elif isinstance(expected, list):
        for pair in zip(reply, expected, strict=True):
            assert_holds(*pair)
    else:
        assert reply == expected


def test_a_creation_that_is_given_up_leaves_nothing(start_server, account):
    server = start_server(**QUICK)
    Sandbox(server).delete()
    for step in range(20):
        hang_up(server, "POST", "/v1/sandboxes", step / 2000)
    with Sandbox(server) as last:
        for acknowledged in set(listed(server)) - {last.id}:
            server.request("DELETE", f"/v1/sandboxes/{acknowledged}")
    wait_for_disks(account, 0)


def test_random_steps_agree_with_a_model(start_server, account):
    chance, server = random.Random(2), start_server(**QUICK)
    states, contents, snapshots = {}, {}, {None: set()}
    for step in range(60):
        sandbox = chance.choice(list(states)) if states else None
        verb = chance.choice([*STATES, "create", "snapshot", "forget", "delete", *["toggle"] * 5])
        if verb == "create" or not sandbox:
            source = chance.choice(list(snapshots))
            sandbox = Sandbox(server, snapshot=source)
            states[sandbox], contents[sandbox] = "running", set(snapshots[source])
        elif verb in STATES:
            if (verb, states[sandbox]) != ("pause", "stopped"):
                states[sandbox] = STATES[verb]
            assert sandbox.act(verb)["state"] == states[sandbox]
        elif verb == "snapshot":
            snapshots[sandbox.snapshot()] = set(contents[sandbox])
        elif verb == "forget" and (source := chance.choice(list(snapshots))):
            ok(server.request("DELETE", f"/v1/snapshots/{source}"))
            del snapshots[source]
        elif verb == "delete":
            ok(sandbox.delete())
            del states[sandbox]
        elif verb == "toggle" and states[sandbox] == "running":
            name = chance.choice("abc")
            sandbox.sh(f"rm {name} || touch {name}")
            contents[sandbox] ^= {name}
        if step % 25 == 24:
            server.kill()
            server = start_server(**QUICK)
            for each in states:
                each.on(server)
    assert listed(server) == [sandbox.id for sandbox in reversed(states)]
    for sandbox, state in states.items():
        assert sandbox.state == state
        sandbox.act("resume")
        assert set(sandbox.names("/workspace")) == contents[sandbox]


@pytest.mark.parametrize("ending", ["delete", "SIGTERM", "SIGKILL"])
def test_conflicting_requests_and_hang_ups_all_end(start_server, account, ending):
    server = start_server(warm=False)
    made = [Sandbox(server, files=files({"a": "a"})) for _ in range(2)]
    calls = [("GET", ""), ("GET", "/files?path=a")]
    calls += [("POST", f"/{verb}") for verb in [*STATES, "resume", "extend", "snapshots"]]

    def pester(seed):
        chance = random.Random(seed)
        for _ in range(15):
            method, tail = chance.choice(calls)
            path = chance.choice(made).path + tail
            if chance.random() < 0.3:
                hang_up(server, method, path, chance.random() / 200)
            else:
                response = server.request(method, path)
                assert response.status in (200, 201, 409, 410, 503), response.body

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(pester, range(6)))
    for sandbox in made:
        assert sandbox.act("resume")["interruption"] is None
        assert sandbox.read("a") == b"a"
        hang_up(server, "POST", f"{sandbox.path}/snapshots", 0.003)
        hang_up(server, "POST", f"{sandbox.path}/restart", 0)
        if ending == "delete":
            ok(sandbox.delete())
    server.kill() if ending == "SIGKILL" else server.stop()

    server = start_server(**QUICK)
    for snapshot in ok(server.get("/v1/snapshots"))["snapshots"]:
        with Sandbox(server, snapshot=snapshot["id"]) as twin:
            assert twin.read("a") == b"a"
        ok(server.request("DELETE", f"/v1/snapshots/{snapshot['id']}"))
    for sandbox in made if ending != "delete" else []:
        assert sandbox.on(server).read("a") == b"a"
        sandbox.delete()
    wait_for_disks(account, 0, spares=0)
