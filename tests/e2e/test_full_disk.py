"""The data folder on a small file system, which runs out of bytes or of inodes."""

import contextlib
import errno
import itertools
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from agents import MUTE_TOY, Run, finish
from harness import IS_ROOT, Account, Server, wait_until
from sandboxes import Sandbox, archive, listed, ok, refusal
from witnesses import small_image

SIZE_MB = 320
INODES = 2048
QUICK_S = 10


class SmallDisk(Account):
    """Its data folder is mounted only in a namespace, which its programs enter."""

    def __init__(self, kind):
        super().__init__(ordinary=kind == "tmpfs")
        self.data_dir.mkdir(parents=True)
        source = f"-t tmpfs -o size={SIZE_MB}m,nr_inodes={INODES} small"
        if kind == "ext4":
            source = "-o loop disk.img"
            command = f"mkfs.ext4 -q -m 0 -b 4096 -N {INODES} -J size=4 disk.img {SIZE_MB}M"
            subprocess.run(command.split(), cwd=self.home, env=self.environment(), check=True)
        owner = self.uid if IS_ROOT else 0
        script = f'mount {source} "$0"; chown {owner} "$0"; chmod 700 "$0"; echo mounted; exec cat'
        unshare = ["unshare", "--mount", *([] if IS_ROOT else ["--map-root-user"])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.holder = subprocess.Popen(
            [*unshare, "sh", "-ec", script, self.data_dir], cwd=self.home, **pipes
        )
        assert self.holder.stdout.readline() == b"mounted\n"
        self.filler = Path(f"/proc/{self.holder.pid}/root{self.data_dir}/filler")
        self.filler.mkdir()
        self.names = itertools.count()
        self.credentials = {}

    def spawn(self, *arguments, wrapper=(), **options):
        enter = ["nsenter", "--target", self.holder.pid, "--mount"]
        if IS_ROOT:
            enter += ["--setuid", self.uid, "--setgid", self.uid]
        else:
            own = [f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"]
            enter += ["--user", "--preserve-credentials", "unshare", *own]
        return super().spawn(*arguments, wrapper=[*enter, *wrapper], **options)

    def fill(self, resource):
        """To the very last block or inode."""
        if resource == "inodes":
            with until_full():
                for name in self.names:
                    (self.filler / str(name)).touch()
            return
        with open(self.filler / "bytes", "ab") as file:
            for size in 16 << 20, 1 << 20, 4096:
                with until_full():
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)

    def empty(self):
        shutil.rmtree(self.filler)
        self.filler.mkdir()

    def room(self):
        status = os.statvfs(self.filler)
        return {"bytes": status.f_bavail, "inodes": status.f_favail}

    def remove(self):
        self.holder.communicate()
        super().remove()


@contextlib.contextmanager
def until_full():
    try:
        yield
    except OSError as error:
        assert error.errno == errno.ENOSPC


@pytest.fixture(params=["ext4", "tmpfs"] if IS_ROOT else ["tmpfs"])
def disk(request):
    """As root on ext4, and as an ordinary user on tmpfs."""
    made = SmallDisk(request.param)
    yield made
    made.remove()


def serve(disk):
    return Server(account=disk, pool_size=1)


def growing_writes(server, sandbox):
    """Each kind of request that needs room, by its name."""
    run = {"recipe": MUTE_TOY, "task": "true"}
    return {
        "sandbox": lambda: server.post("/v1/sandboxes", {}),
        "snapshot": lambda: sandbox.post("/snapshots"),
        "file": lambda: sandbox.write("kept", b"new" * 100_000),
        "archive": lambda: sandbox.request("PUT", "/files/tar", archive(("a", b"a")), path="."),
        "folder": lambda: sandbox.post("/files/mkdir", path="a-folder"),
        "upload": lambda: server.post("/v1/uploads", small_image()),
        "environment": lambda: server.post("/v1/environments", {"name": "new"}),
        "preload": lambda: server.post(
            "/v1/environments/old/add", {"preload": {"python": ["csv"]}}
        ),
        "agent run": lambda: server.post("/v1/agent-runs?wait=true", run),
        "key": lambda: server.post("/v1/keys", {"name": "new"}),
        "key's terms": lambda: server.request("PATCH", "/v1/keys/old", {"use_model": True}),
        "recording": lambda: sandbox.post("/model-service", {"mode": "controller"}),
    }


def sent_while_full(send, sandbox, disk, resource):
    """The reply and its time. Topping the disk up may get the sandbox stopped once more."""
    for _ in range(5):
        running(sandbox)
        disk.fill(resource)
        began = time.monotonic()
        response = send()
        if response.status != 409:
            break
    return response, time.monotonic() - began


def assert_refused_with_advice(name, response, took_s):
    assert took_s < QUICK_S, name
    assert response.status == 507 and refusal(response)[1] == "disk_full", (name, response.body)
    message = response.json["error"]["message"]
    assert "the data folder's disk" in message and "free some" in message, (name, message)


def running(sandbox):
    """One that is active while the free space falls is stopped, as the likely cause."""
    assert sandbox.act("resume")["state"] == "running"
    return sandbox


@pytest.mark.slow
@pytest.mark.parametrize("resource", ["bytes", "inodes"])
def test_a_full_disk_refuses_writes_loses_nothing_and_can_be_emptied(disk, resource):
    with serve(disk) as server:
        kept, doomed = Sandbox(server), Sandbox(server)
        ok(kept.write("kept", b"old"))
        ok(doomed.write("large", os.urandom(1 << 20)))
        snapshot = doomed.snapshot()
        for name in "old", "doomed":
            ok(server.post("/v1/environments", {"name": name}), 201)
        ok(server.post("/v1/keys", {"name": "old"}), 201)
        ended = Run(server, finish(server, "echo done", recipe=MUTE_TOY)["id"])
        kept.act("stop")
        time.sleep(0.6)  # for what was discarded to be deleted
        running(kept)
        disk.fill(resource)

        for name, send in growing_writes(server, kept).items():
            # These two need an inode, but perhaps no block.
            if resource == "inodes" or name not in ("folder", "recording"):
                assert_refused_with_advice(name, *sent_while_full(send, kept, disk, resource))
        assert kept.read("kept") == b"old"
        assert server.get("/healthz").status == 200
        assert server.output("open('a', 'w').write('a'); print(1)") == "1\n"
        assert server.output("echo 1", "bash", environment="old") == "1\n"
        for ttl_s in range(1000, 1100):
            kept.act("extend", ttl_s=ttl_s)
        server.kill()

    for _ in range(2):
        disk.fill(resource)
        with serve(disk) as server:
            assert listed(server) == [doomed.id, kept.id]
            assert kept.on(server).show()["ttl_s"] == 1099
            assert kept.id in disk.hutch("sandbox", "list").stdout
            assert server.output("print(1)") == "1\n"

    disk.fill(resource)
    with serve(disk) as server:
        assert Run(server, ended.id).wait()["output"] == "done\n"
        disk.fill(resource)
        ok(doomed.on(server).delete())
        ok(server.request("DELETE", f"/v1/snapshots/{snapshot}"))
        wait_until(lambda: disk.room()[resource] > 5, "deleting has made room")
        for path in ended.path, "/v1/environments/doomed":
            disk.fill(resource)
            ok(server.request("DELETE", path))
        disk.fill(resource)
        ok(server.post("/v1/prune", {}))

        disk.empty()
        assert running(kept.on(server)).read("kept") == b"old"
        for name, send in growing_writes(server, kept).items():
            response = send()
            assert response.status in (200, 201), (name, response.body)


@pytest.mark.slow
def test_an_agent_run_that_cannot_be_stored_is_no_success(disk):
    with serve(disk) as server:
        task = "echo ready; until [ -e /dev/shm/go ]; do sleep 0.05; done"
        run = Run.start(server, task, recipe=MUTE_TOY).wait_for_output("ready")
        sandbox = ok(run.get())["sandbox"]
        # A record that is being replaced just then gives an inode back.
        for _ in range(3):
            disk.fill("inodes")
            time.sleep(0.3)
        ok(server.request("PUT", f"/v1/sandboxes/{sandbox}/files?path=/dev/shm/go", b"x"))
        result = run.wait()
        assert (result["status"], result["error"]["type"]) == ("error", "disk_full"), result
        assert "free some" in result["error"]["message"]
        disk.empty()
    with serve(disk) as run.server:
        assert run.wait() == result
