"""Images as roots, through the CLI and the API."""

import json
import os
import signal
import stat
import struct
import subprocess

import pytest

from conftest import serving
from harness import artifacts, files, read_events, wait_until
from images import (
    MIB,
    Image,
    compress,
    file,
    folder,
    hard_link,
    sha256,
    shell_layer,
    skopeo,
    symlink,
    tar,
)
from indexes import Index
from registries import LOGIN_BASE64, DockerRegistry, FakeRegistry

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID.
CAPABILITIES = f"{0b11111011:016x}"
GREETING = tar(file("etc/greeting", "hello\n"))


def on_shell(*layers, **options):
    return Image(shell_layer(), *layers, compression="cat", **options)


def assert_store_is_empty(operator):
    shelves = ["environments", "layers", "drafts", "uploads", "disks"]
    assert {name: operator.shelf(name) for name in shelves} == dict.fromkeys(shelves, [])


def test_each_source_becomes_a_root(each_operator, tmp_path):
    operator, image = each_operator, on_shell(GREETING)
    layout = image.write_layout(operator.home / "layout")
    skopeo("copy", f"oci:{layout}", f"docker-archive:{operator.home}/saved.tar:test:latest")
    tree = operator.home / "tree"
    tree.mkdir()
    for layer in image.layers:
        subprocess.run(["tar", "-xC", tree], input=layer, check=True)
    subprocess.run(
        ["tar", "--zstd", "-cf", operator.home / "root.tzst", "-C", tree, "."], check=True
    )

    with DockerRegistry(tmp_path) as registry:
        reference = registry.push(f"oci:{layout}", "team/app:v1")
        for source in ["./layout", "saved.tar", "root.tzst", tree, reference]:
            made = operator.env("create", "app", "--image", source)
            assert "Unpacking layer 1 of" in operator.progress
            assert made["image"]["digest"].startswith("sha256:")
            assert operator.bash("app", "cat /etc/greeting; ls /usr/share || :") == "hello\n"
            operator.env("delete", "app")
            operator.env("prune")
            assert_store_is_empty(operator)
    assert (operator.home / "saved.tar").exists()


def test_the_operators_login_pulls_and_stays_out_of_the_image(each_operator, tmp_path):
    operator = each_operator
    layout = on_shell(GREETING).write_layout(tmp_path / "layout")
    with DockerRegistry(tmp_path / "registry", login=True, https=True) as registry:
        address = registry.address.replace("127.0.0.1", "localhost")
        registry.push(f"oci:{layout}", "app")
        create = ["create", "app", "--image", f"{address}/app"]
        trusting = {"HUTCH_NETWORK_CA_FILE": operator.write("ca.pem", registry.ca_file.read_text())}
        assert "network.ca_file" in operator.hutch("env", *create).stderr
        refused = operator.hutch("env", *create, env=trusting)
        assert refused.returncode == 1 and f"docker login {address}" in refused.stderr

        (operator.home / ".docker").mkdir()
        logins = json.dumps({"auths": {address: {"auth": LOGIN_BASE64}}})
        operator.write(".docker/config.json", logins)
        made = operator.env(*create, env=trusting)
    record = (operator.store / "environments/app.json").read_text()
    seen = operator.bash("app", "export; cat /etc/greeting")
    assert "hello" in seen
    assert LOGIN_BASE64 not in str([made, operator.progress, record, seen])


def test_the_api_takes_uploads_and_references(each_operator):
    image = on_shell(GREETING)
    with (
        FakeRegistry(image) as registry,
        serving(account=each_operator, warm=False, install_network=registry.address) as server,
    ):
        raw = {"Content-Type": "application/octet-stream"}
        upload = server.post("/v1/uploads", image.archive(), raw).json["upload"]
        made = server.post("/v1/environments", {"name": "uploaded", "upload": upload}).json
        assert made["image"]["digest"] == image.top["digest"]

        body = {"name": "pulled", "image": registry.reference}
        with server.open(
            "POST", "/v1/environments", body, {"Accept": "text/event-stream"}
        ) as reply:
            *progress, (last, made) = read_events(reply)
        assert (last, made["image"]["source"]) == ("result", registry.reference)
        assert "Already have layer 2 of 2" in "".join(data["text"] for _, data in progress)
        for name in "uploaded", "pulled":
            assert server.output("cat /etc/greeting", "bash", environment=name) == "hello\n"
        no_python = server.post("/v1/run", {"language": "python", "code": "", "environment": name})
        assert "has no python" in no_python.body.decode()

        upload = server.post("/v1/uploads", image.archive()[:9999], raw).json["upload"]
        failed = server.post("/v1/environments", {"name": "cut", "upload": upload})
        assert failed.status == 422 and "truncated" in failed.json["error"]["message"]
        for reference in "--help", "/etc/passwd", "127.0.0.1:1/UPPER":
            refused = server.post("/v1/environments", {"name": "bad", "image": reference})
            assert refused.status == 400 and "not an image reference" in refused.body.decode()
        wait_until(lambda: not each_operator.shelf("drafts"), "the drafts are gone")
        assert each_operator.shelf("uploads") == []


def test_only_the_operator_may_name_a_registry_outside_the_policy(operator):
    with FakeRegistry(on_shell()) as registry, serving(account=operator, warm=False) as server:
        refused = server.post("/v1/environments", {"name": "app", "image": registry.reference})
        assert refused.status == 422 and "install.network" in refused.json["error"]["message"]
        assert registry.requests == []
        operator.env("create", "app", "--image", registry.reference)
        assert server.output("echo here", "bash", environment="app") == "here\n"


def test_an_installer_cannot_spoil_the_record(operator):
    """The version is as deep as a run's result may be, and the record would hold it deeper."""
    report = b'{"requested": ["a"], "installed": {"a": ' + b"[" * 126 + b"]" * 126 + b"}}"
    layer = tar(
        file("forged", struct.pack("II", 1, len(report)) + report),
        file("opt/node", "#!/bin/bash\ncat /forged >&60\n", 0o755),
    )
    image = operator.save(on_shell(layer).archive())
    with Index() as index:
        words = ["app", "--image", image, "--node", "/opt/node", "--npm", "a"]
        refused = operator.hutch("env", "create", *words, env=index.variables)
    assert refused.returncode == 1 and "npm gave no account" in refused.stderr
    assert_store_is_empty(operator)


@pytest.mark.parametrize("workdir", ["/etc", "/not/in the/image", "/link", "/workspace/sub"])
def test_env_and_workdir_apply(operator, workdir):
    env = ["PATH=/opt/bin:/bin", "MODE=image $HOME", "HOME=/home/app", "KEPT=é"]
    layer = tar(symlink("link", "etc"), file("opt/bin/tool", "#!/bin/bash\necho tool", 0o755))
    operator.create("app", on_shell(layer, env=env, workdir=workdir).archive())
    script = 'pwd -P; tool; echo "$MODE,$HOME,$KEPT"; cat /workspace/in.txt >/workspace/out.txt'
    with serving(account=operator, warm=False) as server:
        reply = server.run(script, "bash", environment="app", files=files({"in.txt": "data"}))
        resolved = "/etc" if workdir == "/link" else workdir
        assert reply["stdout"] == f"{resolved}\ntool\nimage $HOME,/home/app,é\n", reply
        assert artifacts(reply) == {"out.txt": b"data"}
        assert server.output("echo $MODE", "bash", environment="app", env={"MODE": "x"}) == "x\n"


def test_layers_stack_as_in_docker(each_operator):
    first = tar(*map(file, ["a/gone", "a/kept", "b/old", "c/inner/old", "d", "e/old", "f/old"]))
    second = tar(
        file("a/.wh.gone"),
        file("b/.wh..wh..opq"),
        file("b/new"),
        file(".wh.c"),
        file("d/new"),
        file("e", "now a file\n"),
        folder("f", pax_headers={"SCHILY.xattr.user.overlay.opaque": "y"}),
    )
    repeated, undo = tar(file("again", "back\n")), tar(file(".wh.again"))
    each_operator.create("app", on_shell(first, repeated, second, undo, repeated).archive())
    script = "cd /; echo [a-df]/*; cat e again; test ! -e c"
    seen = each_operator.bash("app", script).replace("dev ", "")
    assert seen == "a/kept b/new d/new f/old\nnow a file\nback\n"


def test_the_most_layers_mount(operator):
    layers = [tar(file(f"many/{number}")) for number in range(126)]
    operator.create("app", on_shell(*layers).archive())
    assert len(operator.bash("app", "ls /many").split()) == 126


@pytest.mark.parametrize("scratch", ["memory", "disk"])
def test_each_sandbox_has_its_own_copy(each_operator, scratch):
    operator = each_operator
    operator.create("app", on_shell(GREETING, tar(file("old/file"))).archive())
    change = """
        echo changed >/etc/greeting; rm /old/file; mkdir -m 0 /new; chown 7 /new; cat /etc/greeting
        read <><(:)
    """
    look = "cat /etc/greeting; ls /old; test ! -e /new"
    filler = "for ((n = 0; n < 200; n++)); do printf %500000s x >/$n || exit; done; read <><(:)"
    with serving(account=operator, warm=False, image_scratch=scratch) as server:
        with server.stream(change, "bash", environment="app") as events:
            assert "changed" in str(next(events))
            assert bool(operator.shelf("disks")) == (scratch == "disk")
            assert server.output(look, "bash", environment="app") == "hello\nfile\n"
        assert server.output(look, "bash", environment="app") == "hello\nfile\n"
        full = server.run(filler, "bash", environment="app", limits={"disk_mb": 1})
        assert full["error"]["type"] == "disk_limit", full
    stored = operator.store / "layers" / sha256(GREETING) / "etc/greeting"
    assert stored.read_text() == "hello\n"


def test_a_layer_on_disk_can_replace_folders_and_is_deleted(each_operator):
    operator, on_disk = each_operator, {"HUTCH_IMAGE_SCRATCH": "disk"}
    operator.create("app", on_shell(tar(file("old/file"))).archive())
    script = "rm -r /old; mkdir -m 0 /old; chown 7 /old; ls /old; echo done"
    assert operator.bash("app", script, env=on_disk) == "done\n"
    assert operator.shelf("disks") == operator.shelf("drafts") == []

    with serving(account=operator, warm=False, env=on_disk) as server:
        with server.stream(f"{script}; read <><(:)", "bash", environment="app") as events:
            next(events)
            [disk] = [
                path for path in (operator.store / "disks").iterdir() if any(path.rglob("old"))
            ]
            server.kill()
    with serving(account=operator, warm=False):
        wait_until(lambda: not disk.exists() and not operator.shelf("drafts"), "it is swept up")


def test_the_guest_is_root_of_its_namespace_only(each_operator):
    layer = tar(
        file("mail", "private\n", 0o600, uid=8, gid=42),
        file("far", uid=1 << 20),
        file("set-id", mode=0o6755),
    )
    each_operator.create("app", on_shell(layer).archive())
    status = each_operator.bash("app", "cat /proc/self/status")
    status = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert status["Uid"].split() == status["Gid"].split() == ["0"] * 4
    assert {status[name] for name in ["CapPrm", "CapEff", "CapBnd"]} == {CAPABILITIES}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")

    script = "cat /mail; : >/new; chown 1000:65535 /new; stat -c %u:%g /mail /far /new"
    owners = ["8:42", "65534:0", "1000:65535"] if each_operator.many_uids else ["0:0"] * 3
    assert each_operator.bash("app", script).split() == ["private", *owners]

    # No other user of the host can get at a set-id file, and none of them is root's.
    stored = each_operator.store / "layers" / sha256(layer) / "set-id"
    assert stored.stat().st_uid != 0
    on_the_way = [each_operator.data_dir, each_operator.store, each_operator.store / "layers"]
    assert any(not path.stat().st_mode & (stat.S_IXOTH | stat.S_IXGRP) for path in on_the_way)


SPECIAL = ["dev", "proc", "etc", "tmp", ".hutch", "workspace", "root", ".packages", "node_modules"]
INSIDE = ["dev/null", "dev/shm", "dev/pts", "etc/resolv.conf", "etc/hosts", ".hutch/hutch-init"]


@pytest.mark.parametrize("paths", [SPECIAL, INSIDE], ids=["folders", "their contents"])
@pytest.mark.parametrize("kind", ["link to the host", "file"])
def test_an_image_cannot_redirect_the_set_up(each_operator, paths, kind):
    outside = each_operator.home / "outside"
    outside.mkdir(mode=0o777)
    (outside / "canary").write_text("secret")
    entries = [file(p, "fake") if kind == "file" else symlink(p, outside) for p in paths]
    each_operator.create("app", on_shell(tar(*entries)).archive())
    script = f"""
        test -c /dev/null -a -c /dev/ptmx -a -r /proc/self/status -a ! -e {outside}
        for folder in /tmp /dev/shm /workspace /etc; do echo mine >$folder/written; done
        cat /etc/resolv.conf
    """
    assert each_operator.bash("app", script) == "nameserver 127.0.0.1\n"
    assert os.listdir(outside) == ["canary"]


BROKEN = {
    "climbs": (lambda: on_shell(tar(file("../../../escaped"))).archive(), "climbs out"),
    "links out": (lambda: on_shell(tar(hard_link("a", "/etc/passwd"))).archive(), "hard link"),
    "bomb": (lambda: compress(tar(file("zeros", bytes(64 * MIB)))), "install.disk_mb"),
    "truncated": (lambda: compress(on_shell().archive())[:50_000], "truncated"),
    "WORKDIR is a file": (lambda: on_shell(workdir="/bin/cat").archive(), "WORKDIR, /bin/cat"),
    "not an archive": (lambda: b"FROM debian\n", "not a tar archive"),
}


def test_a_bad_image_leaves_nothing(each_operator):
    for make, reason in BROKEN.values():
        create = ["env", "create", "bad", "--image", each_operator.save(make())]
        done = each_operator.hutch(*create, env={"HUTCH_INSTALL_DISK_MB": 32})
        assert done.returncode == 1 and reason in done.stderr.splitlines()[-1], done.stderr
        assert_store_is_empty(each_operator)


def test_a_path_is_told_from_a_reference(operator):
    for path in "/no/such/image", "127.0.0.1:1/image.tar.zst", "":
        missing = operator.hutch("env", "create", "bad", "--image", path)
        assert missing.returncode == 2 and f"no image at {path};" in missing.stderr
    with FakeRegistry(Image(GREETING)) as registry:
        made = operator.env("create", "app", "--image", f"{registry.address}/my.target")
    assert made["image"]["layers"] == [sha256(GREETING)]


def test_interpreters_are_found_without_a_shell(operator):
    programs = [file(path, mode=0o755) for path in ["opt/bin/python3", "bin/python3", "srv/js"]]
    image = Image(tar(*programs, file("bin/bash"), folder("bin/node")), env=["PATH=/opt/bin:/bin"])
    create = ["create", "app", "--image", operator.save(image.archive())]
    missing = operator.hutch("env", *create, "--node", "node")
    assert "the image has no program node" in missing.stderr
    found = operator.env(*create, "--node", "/srv/js")["interpreters"]
    assert found == {"python": "/opt/bin/python3", "javascript": "/srv/js", "bash": None}


def test_an_interrupted_pull_leaves_nothing(each_operator):
    image = on_shell(GREETING)
    last = image.manifest["layers"][-1]["digest"]
    with FakeRegistry(image) as registry:
        registry.script[last] = [(503, {"Retry-After": 10}, b"")] * 3
        create = ["env", "create", "app", "--image", registry.reference]
        with each_operator.spawn(*create, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda: registry.asked_for(last), "the first layer is unpacked")
            process.send_signal(signal.SIGINT)
        assert process.returncode != 0
    assert each_operator.shelf("environments") == []
    each_operator.env("prune")
    assert_store_is_empty(each_operator)


def test_images_share_layers_until_none_uses_them(each_operator):
    operator = each_operator
    stubborn = tar(folder("a", mode=0, uid=7), file("a/b/c", mode=0, uid=9), file("a/.wh.d"))
    first, second = on_shell(GREETING), on_shell(stubborn)
    operator.create("first", first.archive())
    with FakeRegistry(second) as registry:
        operator.env("create", "second", "--image", registry.reference)
        assert [registry.asked_for(layer["digest"]) for layer in second.manifest["layers"]] == [
            0,
            1,
        ]
    assert operator.shelf("layers") == sorted({*first.layer_digests, *second.layer_digests})

    operator.env("delete", "second")
    operator.env("prune")
    assert operator.shelf("layers") == sorted(first.layer_digests)
    assert operator.shelf("drafts") == []
    assert operator.bash("first", "cat /etc/greeting") == "hello\n"


def test_pruning_spares_a_run_in_flight(operator):
    operator.create("app", on_shell(GREETING).archive())
    script = "while cat /etc/greeting; do read -t 0.05 <><(:); done"
    with serving(account=operator, warm=False) as server:
        with server.stream(script, "bash", environment="app") as events:
            next(events)
            operator.env("delete", "app")
            operator.env("prune")
            assert len(operator.shelf("layers")) == 2
            assert next(events)[0] == "stdout"
        wait_until(
            lambda: [operator.env("prune"), not operator.shelf("layers")][1], "they are free"
        )
