"""`hutch doctor`, on this host and on damaged ones made in namespaces of the test's own."""

import os
import re

from harness import guest_node

LAYERS = [
    *("namespaces", "file system", "network", "privileges", "seccomp"),
    *("time limit", "memory limit", "process limit", "disk limit", "python", "javascript"),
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


def test_host_without_node(ordinary_account):
    nodes = {guest_node(), "/usr/local/bin/node", "/usr/bin/node"}
    hide = "; ".join(f"mount --bind /dev/null {node}" for node in filter(os.path.exists, nodes))
    options = {"wrapper": after(hide), "env": {"HUTCH_NODE": None}}
    done = ordinary_account.hutch("doctor", **options)
    found = findings(done)
    assert (done.returncode, found["python"][0], found["javascript"][0]) == (1, "ok", "FAILED")
    assert "install" in found["javascript"][1]
    assert ordinary_account.hutch("run", "-", stdin="print(1)", **options).stdout == "1\n"
