"""`hutch doctor`, on this host and on damaged ones made in namespaces of the test's own."""

import os
import re
import subprocess
import tempfile

import pytest

from harness import guest_node, guest_python
from operators import KINDS, Operator
from sandboxes import Sandbox

LAYERS = [
    *("namespaces", "file system", "network", "privileges", "seccomp"),
    *("time limit", "memory limit", "process limit", "disk limit", "python", "javascript"),
    *("gateway", "root's layer", "data folder"),
]
NO_USER_NAMESPACES = "echo 0 >/proc/sys/user/max_user_namespaces"


def after(damage):
    """A wrapper for an ordinary user, whose damage stays in new user and mount namespaces."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{damage}; exec "$@"', "sh"]


def findings(done):
    """Maps each subject to its verdict, and to the text that follows with its fix."""
    entries = re.findall(r"^(ok|warning|FAILED) +(.{16})(.*(?:\n .*)*)", done.stdout, re.MULTILINE)
    return {subject.strip(): (verdict, text) for verdict, subject, text in entries}


def test_every_layer_works(each_server, mode):
    flags = ["--cgroups", "off"] if mode.endswith("no-cgroups") else []
    done = each_server.account.hutch("doctor", *flags)
    found = findings(done)
    assert done.returncode == 0, done.stdout
    assert {layer: found[layer][0] for layer in LAYERS} == dict.fromkeys(LAYERS, "ok")

    status = each_server.status()
    assert (found["Landlock"][0] == "ok") == (status["landlock_abi"] > 0)
    verdict, text = found["cgroups"]
    assert status["enforcement"] in text
    assert (verdict, "fix:" in text) == (
        ("warning", True) if status["enforcement"] == "soft" else ("ok", False)
    )


def test_a_running_server_is_left_alone(start_server):
    server = start_server(warm=False)
    with Sandbox(server) as sandbox:
        sandbox.output("word=kept; echo $word >file")
        before = sorted(os.listdir(server.account.data_dir))
        found = findings(server.account.hutch("doctor"))
        assert sorted(os.listdir(server.account.data_dir)) == before
        assert sandbox.output("echo $word; cat file").split() == ["kept", "kept"]
        is_polled = sandbox.get("").json["usage"]["disk_enforcement"] == "soft"
    verdict, text = found["sandbox disks"]
    assert (verdict, "prjquota" in text) == (("warning", True) if is_polled else ("ok", False))


@pytest.mark.parametrize("kind", KINDS)
def test_uids_are_counted_and_nothing_is_left(kind, request):
    operator = Operator(kind)
    request.addfinalizer(operator.remove)
    before = sorted(os.listdir(operator.home))
    done = operator.hutch("doctor")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert sorted(os.listdir(operator.home)) == before
    verdict, text = findings(done)["uids"]
    assert verdict == ("ok" if operator.many_uids else "warning")
    assert ("has 65536" if operator.many_uids else "usermod --add-subuids") in text


@pytest.mark.parametrize(
    "mount, advice",
    [
        ("-t overlay -o userxattr,lowerdir=a,upperdir=b,workdir=c", "It is on overlayfs"),
        ("-t ramfs", "--data-dir"),
        ("-t tmpfs -o ro", "Name a folder of your own"),
    ],
)
def test_data_folder_that_cannot_hold_disks(ordinary_account, mount, advice):
    wrapper = after(f"mkdir a b c data; mount {mount} none data")
    done = ordinary_account.hutch("doctor", "--data-dir", "data/new", wrapper=wrapper)
    found = findings(done)
    verdict, text = found["data folder"]
    assert (done.returncode, found["root's layer"][0], verdict) == (1, "ok", "FAILED")
    assert advice in text
    assert "tidying" not in found


def test_forbidden_user_namespaces(ordinary_account):
    done = ordinary_account.hutch("doctor", wrapper=after(NO_USER_NAMESPACES))
    verdict, text = findings(done)["namespaces"]
    assert (done.returncode, verdict) == (1, "FAILED")
    assert "sysctl user.max_user_namespaces=" in text


def test_other_commands_point_at_the_doctor(ordinary_account):
    wrapper = after(NO_USER_NAMESPACES)
    run = ordinary_account.hutch("run", "-", stdin="print('ran')", wrapper=wrapper)
    serve = ordinary_account.hutch("serve", "--listen", "127.0.0.1:0", wrapper=wrapper)
    assert (run.returncode, run.stdout, serve.returncode) == (125, "", 1)
    assert "hutch doctor" in run.stderr
    assert "hutch doctor" in serve.stderr
    assert "listening" not in serve.stderr


def test_container_that_masks_proc(ordinary_account):
    container = (
        "mount -t tmpfs run /run; touch /run/.containerenv; mount --bind /dev/null /proc/version"
    )
    done = ordinary_account.hutch("doctor", wrapper=after(container))
    verdict, text = findings(done)["namespaces"]
    assert (done.returncode, verdict) == (1, "FAILED")
    assert "--security-opt" in text


def test_named_interpreter_is_missing(account):
    done = account.hutch("doctor", "--node", "/absent/node")
    assert done.returncode == 1
    assert re.search("fix: /absent/node .*install", done.stdout)


def test_an_interpreter_under_tmp_is_no_fault_of_the_data_folder(account):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        subprocess.run([guest_python(), "-m", "venv", "--without-pip", f"{folder}/v"], check=True)
        done = account.hutch("doctor", "--python", f"{folder}/v/bin/python")
    assert (done.returncode, findings(done)["data folder"][0]) == (0, "ok"), done.stdout


def test_host_without_node(ordinary_account):
    nodes = {guest_node(), "/usr/local/bin/node", "/usr/bin/node"}
    hide = "; ".join(f"mount --bind /dev/null {node}" for node in filter(os.path.exists, nodes))
    options = {"wrapper": after(hide), "env": {"HUTCH_NODE": None}}
    done = ordinary_account.hutch("doctor", **options)
    found = findings(done)
    assert (done.returncode, found["python"][0], found["javascript"][0]) == (1, "ok", "FAILED")
    assert "install" in found["javascript"][1]
    assert ordinary_account.hutch("run", "-", stdin="print(1)", **options).stdout == "1\n"
