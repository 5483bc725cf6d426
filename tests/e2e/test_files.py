"""A long-lived sandbox's files, reached through the API."""

import concurrent.futures
import hashlib
import http.client
import io
import itertools
import random
import tarfile

import pytest

from harness import PATIENCE_S, Response, wait_until
from host import Process
from sandboxes import Sandbox, archive, exact, ok, refusal

LONG_NAME = "/".join(["é" * 60] * 4)
TREE = f"""
    mkdir -p tree/empty tree/{LONG_NAME}
    cd tree
    seq 50000 >numbers
    printf x >{LONG_NAME}/deep
    printf '#!/bin/sh' >tool
    chmod 750 tool
    touch -d @1500000000 tool
    ln -s {LONG_NAME}/deep link
"""
DESCRIBE = "find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -printf '%Ts\\n' -exec cksum {} ';'"


def begin_upload(sandbox, path, size, start):
    connection = sandbox.server.connect()
    connection.sendall(
        f"PUT {sandbox.url('/files', path=path)} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {sandbox.server.key}\r\nContent-Length: {size}\r\n\r\n".encode()
        + start
    )
    return connection


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Response.read(response)


def describe(sandbox, folder):
    return sorted(sandbox.sh(DESCRIBE, cwd=folder).splitlines())


@pytest.mark.parametrize("size", [0, 1, 65528, 262144, 5 << 20])
def test_write_and_read(each_sandbox, size):
    content = random.Random(size).randbytes(size)
    entry = ok(each_sandbox.write("new/folder/file", content))
    assert (entry["name"], entry["type"], entry["size"]) == ("file", "file", size)
    assert each_sandbox.read(entry["path"]) == content
    assert hashlib.md5(content).hexdigest() in each_sandbox.sh("md5sum new/folder/file")
    assert each_sandbox.names("new/folder") == ["file"]


@pytest.mark.parametrize("name", ["a b+c&d=%41?#", "é\n\t'\"", "-", "~", "$(x)", b"\xff"])
def test_names_stay_as_they_are(sandbox, name):
    name = name if isinstance(name, bytes) else name.encode()
    ok(sandbox.write(b"/tmp/in/" + name, b"x"))
    (entry,) = ok(sandbox.get("/files/list", path="/tmp/in"))["entries"]
    assert exact(entry, "path") == b"/tmp/in/" + name
    assert sandbox.read(exact(entry, "path")) == b"x"


def test_write_keeps_the_mode_and_follows_a_link(sandbox):
    assert ok(sandbox.write("tool", b"1", mode="0750"))["mode"] == "0750"
    sandbox.sh("ln -s tool link; ln -s made/later dangling")
    assert ok(sandbox.write("link", b"2"))["mode"] == "0750"
    assert ok(sandbox.write("dangling", b"3"))["mode"] == "0644"
    assert sandbox.sh("cat tool made/later; readlink link") == "23tool\n"


def test_stat_and_list(sandbox):
    sandbox.sh("mkdir -p /tmp/a/b; cd /tmp/a; echo 12 >b/c; touch -d @86400.5 b/c; ln -s b l")
    assert ok(sandbox.get("/files/stat", path="/tmp//a/./b/c")) == {
        "path": "/tmp/a/b/c",
        "name": "c",
        "type": "file",
        "size": 3,
        "mode": "0644",
        "uid": 0,
        "gid": 0,
        "owner": "root",
        "group": "root",
        "modified_at": "1970-01-02T00:00:00.500000Z",
        "target": None,
        "target_type": None,
        "attributes": {},
    }
    link = ok(sandbox.get("/files/stat", path="/tmp/a/l"))
    assert (link["type"], link["target"]) == ("symlink", "b")
    assert ok(sandbox.get("/files/stat", path="/tmp/a/l", follow=True))["type"] == "folder"
    assert sandbox.names("/tmp/a") == ["b", "l"]
    assert sandbox.names("/tmp/a", depth=9) == ["b", "c", "l"]
    assert b"Name:" in sandbox.read("/proc/1/status")


def test_long_listing(sandbox):
    sandbox.sh("mkdir many; cd many; seq -w 5000 | xargs touch")
    assert sandbox.names("many") == [f"{number:04}" for number in range(1, 5001)]


def test_mkdir_move_and_remove(sandbox):
    assert ok(sandbox.post("/files/mkdir", path="a/b", mode=700))["mode"] == "0700"
    assert refusal(sandbox.post("/files/mkdir", {}, path="a/b")) == (409, "exists")
    ok(sandbox.write("a/b/c", b"c"))
    assert refusal(sandbox.post("/files/mkdir", path="a/b/c")) == (400, "not_a_folder")
    assert ok(sandbox.post("/files/move", path="a/b", to="/tmp/x/y"))["path"] == "/tmp/x/y"
    assert (sandbox.read("/tmp/x/y/c"), sandbox.names("a")) == (b"c", [])

    sandbox.sh("ln -s /tmp/x a/link")
    assert refusal(sandbox.request("DELETE", "/files", path="a")) == (409, "not_empty")
    for path in "/", "a/..":
        assert sandbox.request("DELETE", "/files", path=path, recursive=True).status == 400
    ok(sandbox.request("DELETE", "/files", path="a", recursive=True))
    assert refusal(sandbox.request("DELETE", "/files", path="a")) == (404, "file_not_found")
    assert sandbox.read("/tmp/x/y/c") == b"c"


def test_move_to_another_mount(each_sandbox):
    each_sandbox.sh(TREE + "mkfifo pipe")
    before = describe(each_sandbox, "tree")
    ok(each_sandbox.post("/files/move", path="tree", to="/dev/shm/tree"))
    assert describe(each_sandbox, "/dev/shm/tree") == before
    assert (each_sandbox.names("."), each_sandbox.names("/dev/shm")) == ([], ["tree"])


@pytest.mark.parametrize(
    ("method", "tail", "query", "expected"),
    [
        ("GET", "", {}, (400, "invalid_request")),
        ("GET", "", {"path": "a\0b"}, (400, "invalid_request")),
        ("GET", "", {"path": "a/" * 3000}, (400, "invalid_request")),
        ("GET", "", {"path": "a", "pth": "b"}, (400, "invalid_request")),
        ("GET", "", {"path": "missing"}, (404, "file_not_found")),
        ("GET", "", {"path": "loop"}, (400, "invalid_request")),
        ("GET", "", {"path": "pipe"}, (400, "not_a_file")),
        ("GET", "", {"path": "/dev/zero"}, (400, "not_a_file")),
        ("GET", "", {"path": "/tmp"}, (400, "not_a_file")),
        ("GET", "", {"path": "/tmp", "user": "no-one"}, (400, "invalid_request")),
        ("PUT", "", {"path": "pipe"}, (400, "not_a_file")),
        ("PUT", "", {"path": "/dev/null"}, (400, "not_a_file")),
        ("PUT", "", {"path": "/tmp"}, (400, "not_a_file")),
        ("PUT", "", {"path": "new/"}, (400, "not_a_file")),
        ("PUT", "", {"path": "loop"}, (400, "invalid_request")),
        ("PUT", "", {"path": "pipe/a"}, (400, "not_a_folder")),
        ("PUT", "", {"path": "/usr/a"}, (403, "forbidden")),
        ("PUT", "", {"path": "a", "mode": "rw"}, (400, "invalid_request")),
        ("GET", "/list", {"path": "pipe"}, (400, "not_a_folder")),
        ("GET", "/list", {"path": ".", "depth": 0}, (400, "invalid_request")),
        ("GET", "/tar", {"path": "pipe"}, (400, "not_a_folder")),
        ("PUT", "/tar", {"path": "new"}, (400, "invalid_archive")),
        ("GET", "/watch", {"path": "missing"}, (404, "file_not_found")),
        ("POST", "/move", {"path": "pipe"}, (400, "invalid_request")),
        ("POST", "/move", {"path": "missing", "to": "new/a"}, (404, "file_not_found")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusal(sandbox, method, tail, query, expected):
    sandbox.sh("mkfifo pipe; ln -s loop loop")
    body = b"x" * (1 << 20) if method == "PUT" else None
    assert refusal(sandbox.request(method, f"/files{tail}", body, **query)) == expected
    assert sandbox.names(".") == ["loop", "pipe"]


def test_link_to_a_host_path_stays_in_the_sandbox(each_sandbox, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("the host's")
    each_sandbox.sh(f"ln -s {canary} absolute; ln -s ../../..{canary} climbing")
    for path in "absolute", "climbing", f"../../..{canary}", f"/proc/1/root{canary}":
        assert each_sandbox.get("/files", path=path).status in (403, 404)
    ok(each_sandbox.write("absolute", b"the guest's"))
    assert (each_sandbox.read("climbing"), canary.read_text()) == (b"the guest's", "the host's")


def test_cut_upload_leaves_the_old_file_whole(each_sandbox):
    ok(each_sandbox.write("file", b"old"))
    with begin_upload(each_sandbox, "file", 2 << 20, bytes(1 << 20)):
        each_sandbox.wait_for("hutch-service", 2)
        assert each_sandbox.read("file") == b"old"
    each_sandbox.wait_for("hutch-service", 1)
    assert (each_sandbox.read("file"), each_sandbox.names(".")) == (b"old", ["file"])


def test_upload_that_the_guest_kills_says_so(sandbox):
    with begin_upload(sandbox, "file", 2, b"a") as connection:
        sandbox.wait_for("hutch-service", 2)
        sandbox.exec("sh", "-c", "kill -9 -1")
        connection.sendall(b"b")
        assert "killed" in read_reply(connection).json["error"]["message"]
    assert sandbox.get("/files/stat", path="file").status == 404


def test_deletion_during_transfers(sandbox):
    sandbox.sh("head -c 60000000 /dev/zero >large")
    with (
        begin_upload(sandbox, "file", 2, b"a") as upload,
        sandbox.server.open("GET", sandbox.url("/files", path="large")) as download,
    ):
        sandbox.delete()
        upload.sendall(b"b")
        assert refusal(read_reply(upload)) == (410, "sandbox_lost")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            download.read()


def test_full_disk(server):
    with Sandbox(server, limits={"disk_mb": 2}) as sandbox:
        ok(sandbox.write("/dev/shm/file", b"old"))
        large = bytes(9 << 20)
        for response in (
            sandbox.write("/dev/shm/file", large),
            sandbox.request("PUT", "/files/tar", archive(("file", large)), path="/dev/shm"),
        ):
            assert refusal(response) == (507, "disk_full")
            assert "limits.disk_mb" in response.json["error"]["message"]
        assert (sandbox.read("/dev/shm/file"), sandbox.names("/dev/shm")) == (b"old", ["file"])
        ok(sandbox.write("/dev/shm/other", bytes(1 << 20)))


def test_files_work_when_the_processes_are_used_up(each_server):
    content = random.Random(4).randbytes(2 << 20)
    with Sandbox(each_server, limits={"processes": 2}) as sandbox:
        sandbox.start("exec sleep 600")
        sandbox.output("true")
        assert sandbox.exec("true")["error"]["type"] == "process_limit"
        with begin_upload(sandbox, "slow", 2, b"a") as slow:
            assert sandbox.output("echo not delayed") == "not delayed\n"
            slow.sendall(b"b")
            ok(read_reply(slow))
        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: ok(sandbox.write(f"in/{name}", content)), "abc"))
            assert list(pool.map(sandbox.read, ["in/a", "in/b", "slow"])) == [content] * 2 + [b"ab"]
        ok(sandbox.request("DELETE", "/files", path="in", recursive=True))
        assert refusal(sandbox.get("/files/watch", path=".")) == (409, "sandbox_full")


def test_transfers_hold_little_of_the_servers_memory(start_server):
    server = start_server(warm=False, env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    piece, count = random.Random(5).randbytes(1 << 20), 100

    def peak_kb():
        return int(Process(server.pid).status["VmHWM"].split()[0])

    with Sandbox(server, limits={"disk_mb": 256}) as sandbox:
        before = peak_kb()
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_S)
        route, headers = (
            sandbox.url("/files", path="big"),
            {"Authorization": f"Bearer {server.key}"},
        )
        connection.request("PUT", route, itertools.repeat(piece, count), headers)
        assert Response.read(connection.getresponse()).json["size"] == count << 20
        connection.request("GET", route, headers=headers)
        download = connection.getresponse()
        sandbox.sh("sleep .3")
        assert all(download.read(len(piece)) == piece for _ in range(count))
        connection.close()
        assert peak_kb() - before < 16 << 10


def test_tar_goes_down_and_up_without_a_tar_program(each_sandbox):
    each_sandbox.sh(TREE)
    before = describe(each_sandbox, "tree")
    each_sandbox.sh("mkfifo tree/pipe")
    packed = each_sandbox.get("/files/tar", path="tree").body
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert tar.extractfile(f"{LONG_NAME}/deep").read() == b"x"
        assert tar.getmember("link").linkname == f"{LONG_NAME}/deep"
    ok(each_sandbox.request("PUT", "/files/tar", packed, path="/tmp/new/copy"))
    assert describe(each_sandbox, "/tmp/new/copy") == before


@pytest.mark.parametrize("format", ["gnu", "pax", "ustar"])
def test_archives_of_gnu_tar_are_unpacked(sandbox, format):
    name = "d" * 90 + "/" + "f" * 90
    sandbox.sh(f"mkdir -p tree/{name[:90]}; cd tree; seq 999 >{name}; echo >a; ln a b; ln -s a c")
    packed = exact(sandbox.exec("tar", "-cf-", f"--format={format}", ".", cwd="tree"), "stdout")
    for _ in range(2):
        ok(sandbox.request("PUT", "/files/tar", packed, path="copy"))
    assert describe(sandbox, "copy") == describe(sandbox, "tree")
    assert sandbox.sh("stat -c %h copy/a") == "2\n"


@pytest.mark.parametrize(
    ("packed", "named"),
    [
        (archive(("../out", b"x")), ".."),
        (archive(("file", bytes(9000)))[:5000], "ends"),
        (b"\x1f\x8b" + bytes(9), "compressed"),
        (b"", "ends"),
    ],
    ids=["climbing", "cut", "gzip", "empty"],
)
def test_bad_archive_harms_nothing(sandbox, packed, named):
    ok(sandbox.write("in/file", b"old"))
    response = sandbox.request("PUT", "/files/tar", packed, path="in")
    assert refusal(response) == (400, "invalid_archive")
    assert named in response.json["error"]["message"]
    assert (sandbox.names(".", depth=2), sandbox.read("in/file")) == (["in", "file"], b"old")


def test_watch(each_sandbox):
    sandbox = each_sandbox
    sandbox.sh("mkdir -p top/old")

    def changes(events, count):
        return [tuple(data.values()) for _, data in itertools.islice(events, count)]

    with (
        sandbox.events("GET", "/files/watch", path="top") as flat,
        sandbox.events("GET", "/files/watch", path="top", recursive=True) as deep,
    ):
        assert (next(flat)[0], next(deep)[0]) == ("started", "started")
        sandbox.sh("cd top; echo >old/a; chmod 600 old/a; mv old new")
        assert changes(deep, 6) == [
            ("create", "old/a"),
            ("write", "old/a"),
            ("chmod", "old/a"),
            ("rename", "old"),
            ("create", "new"),
            ("create", "new/a"),
        ]
        sandbox.sh("rm top/new/a")
        assert changes(deep, 1) == [("remove", "new/a")]
        for _ in range(2):
            ok(sandbox.write("top/b", b"uploaded"))
        assert changes(flat, 5)[2:] == [("create", "b"), ("write", "b"), ("write", "b")]
        sandbox.sh("rm -r top")
        assert "removed" in dict(flat)["error"]["error"]["message"]
    wait_until(lambda: sandbox.count("hutch-service") == 1, "the watches have ended")


def test_a_tilde_is_the_home(sandbox):
    assert ok(sandbox.write("~/a", b"a"))["path"] == "/root/a"
    assert ok(sandbox.post("/files/move", path="~//a", to="~/./b/c"))["path"] == "/root/b/c"
    assert ok(sandbox.get("/files/stat", path="~"))["path"] == "/root"
    assert refusal(sandbox.write("~", b"")) == (400, "not_a_file")
    for path in ("./~/a", "~b"):
        assert ok(sandbox.write(path, b""))["path"] == "/workspace/" + path.removeprefix("./")
