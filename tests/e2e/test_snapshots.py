"""Snapshots of a sandbox's files, and the sandboxes that are made from them."""

import pytest

from conftest import serving
from operators import KINDS, Operator
from sandboxes import Sandbox, ok, refusal, wait_for_disks

FURNISH = """
    set -e; mkdir /t; cd /t
    mkdir -p gone/deep replaced/old moved/in closed
    echo one > changed; echo x > deleted; echo same > linked; ln linked twin
    ln -s /etc/passwd absolute; ln -s nowhere dangling; mkfifo fifo; truncate -s 1G sparse
    python3 -c 'import os, socket; socket.socket(socket.AF_UNIX).bind("socket")'
    python3 -c 'import os; os.setxattr("linked", "user.a", b"b")'
    echo secret > closed/file; chown -R 12:34 closed; chmod 0 closed/file closed
    touch -d 2001-02-03 $'odd \\n\\xff name' setuid; chmod 4751 setuid
"""
ALTER = """
    set -e; cd /t
    echo two >> changed; rm -r deleted gone replaced; mkdir replaced; touch replaced/new
    mv moved elsewhere; chmod 700 setuid
"""
SURVEY = """
    cd /t; find . ! -type d -printf '%p %y %m %U:%G %s %n %l %T@\\n' -o -printf '%p %m %U:%G\\n' |
        sort | cat -v
    cat changed closed/file; python3 -c 'import os; print(os.getxattr("twin", "user.a"))'
"""


@pytest.fixture
def own_server(start_server):
    return start_server(warm=False, pool_size=1)


def names(server):
    return [each["name"] for each in ok(server.get("/v1/snapshots"))["snapshots"]]


def delete(server, snapshot):
    return server.request("DELETE", f"/v1/snapshots/{snapshot}")


@pytest.mark.parametrize("kind", KINDS)
def test_a_chain_of_snapshots_carries_everything_over(kind):
    operator = Operator(kind)
    with serving(account=operator, warm=False, pool_size=1) as server:
        with Sandbox(server) as first:
            first.sh(FURNISH)
            original = first.sh(SURVEY)
            assert ("12:34" in original) == operator.many_uids
            first.snapshot(name="lower")
        with Sandbox(server, snapshot="lower") as second:
            assert second.sh(SURVEY) == original
            second.sh(ALTER)
            altered = second.sh(SURVEY)
            assert "replaced/old" not in altered and "gone" not in altered
            second.snapshot(name="upper")
        with Sandbox(server, snapshot="lower") as one, Sandbox(server, snapshot="upper") as other:
            assert (one.sh(SURVEY), other.sh(SURVEY)) == (original, altered)
            ok(delete(server, "lower")), ok(delete(server, "upper"))
            one.delete()
            wait_for_disks(operator, 3)
            other.act("restart")
            assert other.sh(SURVEY) == altered
        wait_for_disks(operator, 0)
    operator.remove()


def test_many_sandboxes_share_one_copy(own_server):
    with Sandbox(own_server, env={"A": "b"}, labels={"a": "b"}) as source:
        digest = source.sh("head -c 8M /dev/urandom > big; echo 0 > small; md5sum big")
        snapshot = source.snapshot()
        source.sh("echo later > small")
    twins = [Sandbox(own_server, snapshot=snapshot, limits={"disk_mb": 1}) for _ in range(8)]
    for number, twin in enumerate(twins):
        twin.sh(f"echo {number} >> small")
    for number, twin in enumerate(twins):
        assert twin.sh("md5sum big; cat small; echo ${A-unset}") == f"{digest}0\n{number}\nunset\n"
        assert twin.show().items() >= {"snapshot": snapshot, "labels": {}}.items()
    wait_for_disks(own_server.account, 9)
    copies = (own_server.account.data_dir / "store/disks").glob("*/*/*/workspace/big")
    assert len(list(copies)) == 1


@pytest.mark.parametrize("state", ["running", "paused", "stopped"])
def test_a_snapshot_is_of_one_moment_and_leaves_the_state(each_server, each_sandbox, state):
    source = each_sandbox
    source.sh("head -c 4M /dev/zero > between")
    source.start("for ((;;)); do echo >> a; echo >> /root/z; done")
    source.wait_for_file("/root/z")
    mark = source.mark()
    source.act({"running": "resume", "paused": "pause", "stopped": "stop"}[state])
    snapshot = source.snapshot()
    assert source.state == state
    assert (
        mark.status.get("State", "X")[0] in {"running": "SR", "paused": "T", "stopped": "X"}[state]
    )
    with Sandbox(each_server, snapshot=snapshot) as twin:
        first, second = map(int, twin.sh("stat -c %s a /root/z").split())
        assert first - second in (0, 1)
    ok(delete(each_server, snapshot))


def test_names_and_refusals(own_server):
    server, sandbox = own_server, Sandbox(own_server)
    made = ok(sandbox.post("/snapshots", {"name": "base"}), 201)
    assert made.items() >= {"name": "base", "sandbox": sandbox.id, "environment": "default"}.items()
    sandbox.snapshot()
    assert names(server) == [None, "base"]
    for name in "base", made["id"]:
        assert refusal(sandbox.post("/snapshots", {"name": name})) == (409, "exists")
    for body in {"name": "Not/Valid"}, {"name": ""}, {"name": 1}, {"label": "a"}:
        assert refusal(sandbox.post("/snapshots", body)) == (400, "invalid_request")
    response = server.post("/v1/sandboxes", {"snapshot": "base", "environment": "other"})
    assert "taken on default" in response.json["error"]["message"]
    assert ok(delete(server, "base")) == {"deleted": made["id"]}
    assert refusal(delete(server, made["id"])) == (404, "not_found")
    assert refusal(server.post("/v1/sandboxes", {"snapshot": "base"})) == (404, "not_found")
    sandbox.snapshot(name="base")


@pytest.mark.slow
def test_a_chain_ends_at_the_stated_depth(own_server):
    snapshot = None
    for depth in range(32):
        with Sandbox(own_server, snapshot=snapshot) as sandbox:
            sandbox.sh(f"touch {depth}")
            snapshot = sandbox.snapshot()
    deepest = Sandbox(own_server, snapshot=snapshot)
    assert len(deepest.names("/workspace")) == 32
    assert "32 snapshots" in deepest.post("/snapshots").json["error"]["message"]


def test_links_to_the_host_are_copied_as_links(own_server):
    canary = own_server.account.write("canary", "canary")
    before = canary.stat()
    source = Sandbox(own_server)
    source.sh(f"ln -s {canary} file; ln -s {canary.parent} folder; ln -s /.hutch/../.. /files")
    twin = Sandbox(own_server, snapshot=source.snapshot(name="a"))
    assert twin.sh("readlink file; cat file folder/canary 2>/dev/null; true") == f"{canary}\n"
    source.delete(), twin.delete(), delete(own_server, "a")
    wait_for_disks(own_server.account, 0)
    assert canary.stat() == before
