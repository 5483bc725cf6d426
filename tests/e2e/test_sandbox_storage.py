"""What a long-lived sandbox's files lie on: its root, packages, host folders, and limits."""

import os

import pytest

from conftest import serving
from harness import IS_ROOT, wait_until
from images import Image, file, shell_layer, tar
from indexes import Index
from sandboxes import Sandbox, listed, ok, refusal, shelf, wait_for_disks

IMAGE = {"env": ["PATH=/bin", "FROM_IMAGE=1"], "workdir": "/app", "compression": "cat"}


def fails(sandbox, script):
    reply = sandbox.exec("bash", "-c", script)
    assert reply["exit_code"] != 0, script
    return reply["stderr"]


def test_the_guest_is_root_of_a_private_tree(each_server, each_sandbox):
    script = "id -u; echo $HOME $PWD; mkdir /new; touch /new/a ~/a /etc/a /tmp/a; chown 5 /new/a"
    assert each_sandbox.sh(f"set -e; {script}") == "0\n/root /workspace\n"
    for path in "/usr/bin/a", "/usr/a", "/.hutch/a":
        assert "Read-only" in fails(each_sandbox, f"touch {path}")
    with Sandbox(each_server) as other:
        assert other.sh("ls -d /new ~/a /etc/a /tmp/a 2>/dev/null; true") == ""


@pytest.mark.slow
def test_pip_and_npm_install_into_home(each_account, start_server):
    with Index() as index:
        module = {"greeter.py": "def cli(): print('pip')"}
        index.wheel("greeter", files=module, scripts={"greet": "greeter:cli"})
        program = {"cli.js": "#!/usr/bin/env node\nconsole.log('npm')"}
        index.npm("hailer", files=program, bin={"hail": "cli.js"})
        server = start_server(account=each_account, network=index.address, warm=False)
        quiet = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
        variables = index.variables | quiet | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        sandbox = Sandbox(server, env=variables)
        sandbox.sh("python3 -m pip install greeter && npm install hailer && npm install -g hailer")
    sandbox.act("restart")
    script = "greet; hail; type -p greet hail; node -p 'require.resolve(\"hailer\")'"
    assert sandbox.sh(script).split() == [
        *("pip", "npm", "/root/.local/bin/greet", "/root/.local/bin/hail"),
        "/workspace/node_modules/hailer/index.js",
    ]


@pytest.mark.slow
def test_a_sandbox_keeps_its_image_until_it_is_deleted(each_operator):
    operator = each_operator
    old, new = (Image(shell_layer(), tar(file("usr/v", v), file("usr/x")), **IMAGE) for v in "12")
    operator.create("app", old.archive())
    with serving(account=operator, warm=False, pool_size=1) as server:
        sandbox = Sandbox(server, environment="app")
        assert sandbox.sh("echo $FROM_IMAGE $PWD; rm /usr/x; echo + >> /usr/y") == "1 /app\n"
        sandbox.snapshot(name="old")
        sandbox.act("stop")
        operator.env("delete", "app")
        assert operator.env("prune") == {"removed_layers": 0}
    operator.create("app", new.archive())
    assert operator.env("prune") == {"removed_layers": 0}

    with serving(account=operator, warm=False, pool_size=1) as server:
        look = "cat /usr/v; ls /usr/[xy]"
        sandbox.on(server).act("restart")
        assert sandbox.sh(look) == "1/usr/y\n"
        sandbox.delete()
        assert operator.env("prune") == {"removed_layers": 0}
        with Sandbox(server, snapshot="old") as twin, Sandbox(server, environment="app") as fresh:
            assert (twin.sh(look), fresh.sh(look)) == ("1/usr/y\n", "2/usr/x\n")
        ok(server.request("DELETE", "/v1/snapshots/old"))
        wait_for_disks(operator, 0)
        assert operator.env("prune") == {"removed_layers": 1}


@pytest.mark.slow
def test_packages_change_at_a_restart_and_outlast_their_environment(operator):
    def installed(sandbox):
        return [
            n
            for n in ("one", "two")
            if not sandbox.exec("python3", "-c", f"import {n}")["exit_code"]
        ]

    with Index() as index:
        for name in "one", "two":
            index.wheel(name)
        with serving(account=operator, env=index.variables, warm=False) as server:
            operator.env("create", "app", "one")
            sandbox = Sandbox(server, environment="app")
            operator.env("add", "app", "two")
            operator.env("prune")
            assert installed(sandbox) == ["one"]
            sandbox.act("restart")
            assert installed(sandbox) == ["one", "two"]
            sandbox.snapshot(name="both")
    operator.env("delete", "app")
    operator.env("prune")
    with serving(account=operator, warm=False) as server:
        assert installed(sandbox.on(server)) == ["one", "two"]
        sandbox.delete()
        operator.env("prune")
        with Sandbox(server, snapshot="both") as twin:
            assert installed(twin) == ["one", "two"]
        ok(server.request("DELETE", "/v1/snapshots/both"))
        operator.env("prune")
        wait_until(lambda: not shelf(operator, "packages"), "the packages are deleted")


@pytest.fixture
def lent(each_account):
    """A folder that anyone may write to, so that only the mount stands in a guest's way."""
    top = each_account.home / "lent"
    (top / ".git/hooks").mkdir(parents=True)
    for name in "file", ".git/config":
        (top / name).write_text("host\n")
    for path in [top, *top.rglob("*")]:
        path.chmod(0o777)
    (top / "link").symlink_to(each_account.write("canary", "canary"))
    return top


@pytest.fixture
def lender(each_account, lent, start_server):
    grants = f"data={lent}, work={lent}:rw"
    return start_server(account=each_account, sandboxes_mounts=grants, warm=False)


def test_host_folders_are_read_only_unless_asked_and_granted(lender, lent):
    mounts = [{"name": "data"}, {"name": "work", "path": "/a b/c:rw"}]
    sandbox = Sandbox(lender, mounts=[*mounts, {"name": "work", "path": "/w", "writable": True}])
    for _ in "created", "restarted":
        for path in "/mnt/data", "'/a b/c:rw'":
            assert sandbox.sh(f"cat {path}/file") == "host\n"
            assert "Read-only" in fails(sandbox, f"echo > {path}/file")
            assert "No such file" in fails(sandbox, f"cat {path}/link")
        sandbox.sh("echo guest >> /w/new && touch /w/.git/index")
        for attack in "touch hooks/pre-commit", "echo > config", "rm config", "mv ../.git ../x":
            fails(sandbox, f"cd /w/.git && {attack}")
        sandbox.act("restart")
    assert Sandbox(lender, snapshot=sandbox.snapshot()).sh("ls -A /w") == ""
    sandbox.delete()
    assert (lent / "new").read_text() == "guest\nguest\n"
    assert ((lent / ".git/config").read_text(), os.listdir(lent / ".git/hooks")) == ("host\n", [])


def test_a_move_onto_itself_through_another_mount_keeps_the_file(lender, lent):
    mounts = [{"name": "work", "path": path, "writable": True} for path in ("/a", "/b")]
    with Sandbox(lender, mounts=mounts) as sandbox:
        ok(sandbox.post("/files/move", path="/a/file", to="/b/file"))
    assert (lent / "file").read_text() == "host\n"


def test_bad_mounts_are_refused(lender, lent):
    paths = ["/", "mnt", "/a/../proc", "/proc", "/dev/a", "/.hutch", 7]
    for mounts in [
        [{"name": "data", "writable": True}],
        [{"name": str(lent)}],
        [{"name": "work", "writable": "yes"}],
        [{"name": "data", "host": "/"}],
        [{"name": "data"}] * 17,
        ["data"],
        {},
        *([{"name": "data", "path": path}] for path in paths),
    ]:
        response = lender.post("/v1/sandboxes", {"mounts": mounts})
        assert refusal(response) == (400, "invalid_request"), mounts
    response = lender.post("/v1/sandboxes", {"mounts": [{"name": "data", "path": "/usr/new"}]})
    assert "mount /usr/new" in response.json["error"]["message"]
    assert listed(lender) == []


def test_a_withdrawn_grant_keeps_the_sandbox_stopped(lender, lent, start_server):
    sandbox = Sandbox(lender, mounts=[{"name": "work", "writable": True}])
    sandbox.write("kept", b"x")
    lender.stop()
    server = start_server(account=lender.account, sandboxes_mounts=f"work={lent}", warm=False)
    assert sandbox.on(server).state == "stopped"
    assert "no longer allows" in sandbox.post("/restart").json["error"]["message"]
    assert Sandbox(server, snapshot=sandbox.snapshot()).read("kept") == b"x"


@pytest.mark.parametrize("grant", ["a", "a=relative", "a=/absent", "a=/etc/passwd", "a={home}"])
def test_a_bad_grant_stops_the_server(account, grant):
    flags = ["--listen", "127.0.0.1:0", "--sandboxes-mounts", grant.format(home=account.home)]
    done = account.hutch("serve", *flags)
    assert done.returncode != 0 and "sandboxes.mounts" in done.stderr


@pytest.mark.slow
def test_links_where_hutch_mounts_lead_nowhere(lender, lent):
    canary = lender.account.home / "canary-folder"
    canary.mkdir()
    canary.chmod(0o777)
    mounts = [{"name": "work", "path": "/mnt/a/work", "writable": True}]
    descriptors = [f"/proc/self/fd/{number}" for number in range(3, 16)]
    sandbox = Sandbox(lender, mounts=mounts)
    before = sorted(os.listdir(lent))
    for turn, target in enumerate([canary, f"../../../..{canary}", "/etc/passwd", *descriptors]):
        script = (
            f"mv /mnt /mnt{turn}; ln -s {target} /mnt; rm -r /workspace; ln -s {target} /workspace"
        )
        sandbox.sh(script, cwd="/")
        if turn < 2:
            with Sandbox(lender, snapshot=sandbox.snapshot(), mounts=mounts) as twin:
                assert twin.sh("touch new; cat /mnt/a/work/file") == "host\n"
        sandbox.act("restart")
        assert sandbox.sh("touch new; pwd -P; cat /mnt/a/work/file") == "/workspace\nhost\n"
    assert (os.listdir(canary), sorted(os.listdir(lent))) == ([], before)


def test_no_link_leads_a_mount_over_proc(lender):
    sandbox = Sandbox(lender, mounts=[{"name": "data", "path": "/mnt/proc"}])
    sandbox.sh("mv /mnt /first; mkdir /mnt; ln -s /proc /mnt/proc")
    sandbox.act("restart")
    assert sandbox.sh("cat /mnt/proc/file; ls -d /proc/1") == "host\n/proc/1\n"
    sandbox.sh("mv /mnt /second; ln -s / /mnt")
    assert "into /proc" in sandbox.post("/restart").json["error"]["message"]


@pytest.mark.parametrize(
    "damage",
    [
        "rm -r /workspace",
        "rm -r /workspace; touch /workspace; mkdir -p /workspace.old/full",
        "rm -rf /tmp /root /etc /dev /proc /.hutch /.layers /mnt /var 2>/dev/null; true",
        "chmod 0 / /workspace /etc /tmp",
    ],
)
def test_a_wrecked_root_still_starts(each_server, each_sandbox, damage):
    each_sandbox.sh(f"echo kept > /kept; {damage}", cwd="/")
    snapshot = each_sandbox.snapshot()
    each_sandbox.act("restart")
    with Sandbox(each_server, snapshot=snapshot) as twin:
        ok(each_server.request("DELETE", f"/v1/snapshots/{snapshot}"))
        for sandbox in each_sandbox, twin:
            assert sandbox.sh("touch new; pwd; cat /kept") == "/workspace\nkept\n"


def test_no_file_grows_past_the_disk_limit(each_server):
    with Sandbox(each_server, limits={"disk_mb": 8}) as sandbox:
        sandbox.post("/exec", {"command": ["bash", "-c", "head -c 50M /dev/zero > big"]})

        def size():
            sandbox.post("/resume")
            return sandbox.get("/files/stat", path="big").json.get("size")

        assert 7 << 20 < wait_until(size, "the file can be looked at") <= 8 << 20


@pytest.mark.parametrize("piece", ["head -c 1M /dev/zero > $n", "touch $n-{1..500}"])
def test_many_files_stop_the_sandbox_until_some_are_deleted(each_server, each_sandbox, piece):
    neighbour = each_sandbox.mark()
    with Sandbox(each_server, limits={"disk_mb": 4}) as sandbox:
        sandbox.start(
            f"for n in {{1..200}}; do {piece} || break; sleep 0.005; done; > /dev/shm/end"
        )
        if sandbox.show()["usage"]["disk_enforcement"] == "soft":
            sandbox.wait_for_state("stopped")
            assert "limits.disk_mb" in sandbox.get("/files", path="1").json["error"]["message"]
            assert sandbox.act("restart")["state"] == sandbox.state == "running"
        else:
            sandbox.wait_for_file("/dev/shm/end")
        sandbox.sh("find . -type f -delete; echo fits > small")
        reply = sandbox.show()
        assert reply["state"] == "running" and reply["usage"]["disk_kb"] < 4 << 10
    assert neighbour.alive


@pytest.mark.slow
def test_the_disk_is_watched_unasked_even_after_many_inspections(start_server):
    server = start_server(warm=False)
    sandbox = Sandbox(server, limits={"disk_mb": 4})
    for _ in range(100):
        is_soft = sandbox.show()["usage"]["disk_enforcement"] == "soft"
    sandbox.start(
        "for n in {1..200}; do head -c 1M /dev/zero > $n || > /dev/shm/full; sleep 0.03; done"
    )
    if is_soft:
        wait_until(lambda: listed(server, "state=stopped"), "it is stopped")
        assert sandbox.show()["usage"]["disk_kb"] < 200 << 10
    else:
        sandbox.wait_for_file("/dev/shm/full")


def small_disk(account, size_mb):
    """A wrapper that gives the server its own data folder, in a mount namespace of its own."""
    account.data_dir.mkdir(parents=True)
    script = f'mount -t tmpfs -o size={size_mb}m,mode=700 small {account.data_dir}; exec "$@"'
    if IS_ROOT:
        return ["unshare", "--mount", "sh", "-ec", script, "sh"]
    own_user = [f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"]
    script = script.replace("exec", f"exec unshare {' '.join(own_user)}")
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]


def test_the_free_space_floor_stops_the_writer_alone(account, start_server):
    server = start_server(wrapper=small_disk(account, 300), warm=False)
    neighbour, writer = Sandbox(server), Sandbox(server)
    mark = neighbour.mark()
    writer.start("for n in {1..100}; do head -c 1M /dev/zero > $n; sleep 0.005; done")
    wait_until(lambda: listed(server, "state=stopped") == [writer.id], "the writer is stopped")
    assert "256 MiB left" in writer.show()["interruption"]["reason"]
    assert refusal(server.post("/v1/sandboxes", {})) == (507, "disk_full")
    assert refusal(neighbour.post("/snapshots")) == (507, "disk_full")
    assert server.output("print(1)") == "1\n"
    writer.act("restart")
    writer.sh("rm 1")
    writer.delete()
    wait_until(lambda: server.post("/v1/sandboxes", {}).status == 201, "there is room again")
    assert mark.alive and neighbour.state == "running"
