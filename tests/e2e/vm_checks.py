"""Tests that need cgroup v2, or disks to mount. Only test_vm.py's machine runs them."""

import subprocess
from pathlib import Path

import pytest

import harness
from guests import Guest
from host import Process, cgroups_of, wait_for_death
from sandboxes import Sandbox

CGROUPS = Path("/sys/fs/cgroup")
QUOTA_DISKS = {"ext4": "/dev/vdc", "xfs": "/dev/vdd"}
HOG = "held=$(head -c 99M /dev/zero | tr '\\0' x)"


def cgroup_of(process):
    return CGROUPS / cgroups_of(process)[""].lstrip("/")


def setting(cgroup, name):
    return (cgroup / name).read_text().strip()


def children(cgroup):
    return [path.name for path in cgroup.iterdir() if path.is_dir()]


def hog_outcome(server):
    reply = server.run(HOG, "bash", limits={"memory_mb": 16})
    return reply["status"], reply["usage"]["enforcement"]


@pytest.fixture
def start_in(monkeypatch):
    """Has servers start in the given cgroup, and not in a fresh one."""
    return lambda cgroup: monkeypatch.setattr(harness.Account, "delegate", lambda _: cgroup)


@pytest.mark.parametrize("name", ["python-fork", "node-fork", "bash"])
def test_each_sandbox_has_a_limited_leaf_of_the_delegated_cgroup(each_server, mode, name):
    assert each_server.status()["enforcement"] == "cgroup v2"
    (delegated,) = each_server.account.cgroups
    assert delegated.stat().st_uid == (0 if mode == "root" else harness.ORDINARY_UID)
    with Guest.on(each_server, name).hold() as run:
        leaf = cgroup_of(run.program)
        assert delegated in leaf.parents
        assert set(setting(leaf, "cgroup.procs").split()) >= {
            str(run.init.pid),
            str(run.program.pid),
        }
        assert setting(leaf, "memory.max") == str(512 << 20)
        assert setting(leaf, "memory.swap.max") == "0"
        assert 64 <= int(setting(leaf, "pids.max")) <= 75
        assert setting(leaf, "cpu.max") == "200000 100000"
        assert cgroup_of(Process(each_server.pid)) not in (leaf, *leaf.parents)
    wait_for_death(run.processes)


def test_swap_is_no_way_round_the_memory_limit(each_server):
    assert "/dev/vdb" in Path("/proc/swaps").read_text()
    assert hog_outcome(each_server) == ("memory_limit", "cgroup v2")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_delegated_cgroup_is_left_as_it_was_found(each_account, start_server, start_in, ending):
    start_in(delegated := each_account.delegate())
    server = start_server(account=each_account, warm=False, pool_size=1)
    with Guest.on(server, "bash").hold():
        everything = Process(server.pid).descendants()
        getattr(server, ending)()
    wait_for_death(everything)
    assert (children(delegated), setting(delegated, "cgroup.subtree_control")) == ([], "")


def test_root_in_the_root_cgroup(start_server, start_in):
    start_in(CGROUPS)
    before = children(CGROUPS), setting(CGROUPS, "cgroup.subtree_control")
    server = start_server(warm=False, pool_size=1)
    assert hog_outcome(server) == ("memory_limit", "cgroup v2")
    server.stop()
    assert (children(CGROUPS), setting(CGROUPS, "cgroup.subtree_control")) == before


def test_delegation_without_the_cpu_controller(ordinary_account, start_server, monkeypatch):
    """As systemd gave it to users before version 252."""
    parent = ordinary_account.delegate()
    (parent / "cgroup.subtree_control").write_text("+memory +pids")
    monkeypatch.setattr(harness, "DELEGATING_CGROUP", parent)
    server = start_server(account=ordinary_account, warm=False, pool_size=1)
    assert hog_outcome(server) == ("memory_limit", "cgroup v2")
    reply = server.run("while :; do :; done", "bash", limits={"cpu_s": 0.1})
    assert reply["error"]["type"] == "cpu_limit"


def test_a_shared_cgroup_is_left_alone(each_account, start_in):
    """As in a login shell."""
    start_in(shared := each_account.delegate())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as neighbour:
        (shared / "cgroup.procs").write_text(str(neighbour.pid))
        refused = each_account.hutch("serve", "--listen", "127.0.0.1:0", "--cgroups", "require")
        assert refused.returncode != 0 and "other processes share" in refused.stderr
        with harness.Server(account=each_account, pool_size=1) as server:
            assert hog_outcome(server) == ("memory_limit", "soft")
        assert children(shared) == []


@pytest.fixture(scope="module", params=QUOTA_DISKS)
def quota_server(request):
    account = harness.Account()
    account.data_dir.mkdir(parents=True)
    disk = QUOTA_DISKS[request.param]
    mount = ["mount", "-t", request.param, "-o", "prjquota", disk, account.data_dir]
    subprocess.run(mount, check=True)
    account.data_dir.chmod(0o700)
    with harness.Server(account=account, pool_size=1) as server:
        yield server
    subprocess.run(["umount", "--lazy", account.data_dir], check=True)
    account.remove()


def assert_room(sandbox, size_mb, name="piece"):
    """Writes files of 1 MiB until one is refused. On ext4, folders take a part of the last."""
    script = f"for n in {{0..39}}; do head -c 1M /dev/zero >{name}$n || break; done; echo $n"
    reply = sandbox.exec("bash", "-c", script)
    assert "No space left" in reply["stderr"] or "quota exceeded" in reply["stderr"], reply
    assert int(reply["stdout"]) in (size_mb - 1, size_mb)


def test_a_project_quota_refuses_writes_and_stops_nobody(quota_server):
    limits = {"disk_mb": 8}
    with Sandbox(quota_server, limits=limits) as one, Sandbox(quota_server, limits=limits) as other:
        assert one.show()["usage"]["disk_enforcement"] == "project quota"
        assert_room(one, 8)
        assert_room(other, 8)
        assert one.state == "running"
        one.sh("rm piece*; sync")
        assert_room(one, 8)


def test_a_project_quota_counts_deleted_files_that_are_open(quota_server):
    with Sandbox(quota_server, limits={"disk_mb": 8}) as sandbox:
        sandbox.start("exec 3>held; head -c 5M /dev/zero >&3; rm held; >/dev/shm/ready; sleep 600")
        sandbox.wait_for_file("/dev/shm/ready")
        assert_room(sandbox, 3)


def test_a_project_quota_counts_empty_files(quota_server):
    with Sandbox(quota_server, limits={"disk_mb": 1}) as sandbox:
        count = sandbox.exec("bash", "-c", "for n in {1..3000}; do >$n || break; done; echo $n")
        assert 1000 < int(count["stdout"]) <= 1024 + 256


def test_a_guest_cannot_leave_its_project(quota_server):
    with Sandbox(quota_server, limits={"disk_mb": 8}) as sandbox:
        sandbox.sh("mkdir out; command -v chattr; chattr -p 0 out; chattr -P out; true")
        assert_room(sandbox, 8, "out/piece")


def test_a_project_quota_outlasts_a_restart_and_binds_a_snapshots_copy(quota_server):
    with Sandbox(quota_server, limits={"disk_mb": 8}) as sandbox:
        sandbox.sh("head -c 5M /dev/zero >kept")
        snapshot = sandbox.snapshot()
        sandbox.act("restart")
        assert_room(sandbox, 3)
    with Sandbox(quota_server, snapshot=snapshot, limits={"disk_mb": 8}) as copy:
        assert copy.sh("wc -c <kept") == f"{5 << 20}\n"
        assert_room(copy, 8)
