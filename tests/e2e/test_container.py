"""Hutch under Podman, with the permissions that the Compose override gives it and no more.

The short form's image is the root that has the .deb. With `--full` it is the Containerfile's own.
"""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import vm
from containers import IMAGE, OVERRIDE, SERVICE, TOKEN, Podman, image_instructions, run_options
from harness import REPOSITORY, b64, wait_until
from indexes import build_wheel
from machines import PATH, needs_root, unpack_test_image

PROFILE = OVERRIDE.with_name("seccomp.json")
HARD_LIMITS = OVERRIDE.with_name("ragflow-hard-limits.yaml")
INDEX_HOST = "10.200.0.1"


def assemble_image(podman, root, folder):
    owner = (root / "var/lib/hutch").stat()
    (folder / "uids").write_text(f"+{owner.st_uid} +9385\n")
    (folder / "gids").write_text(f"+{owner.st_gid} +9385\n")
    owners = f"--owner-map {folder}/uids --group-map {folder}/gids"
    gvisor = f"--transform s,^setup/,usr/lib/hutch/setup/,S -C {REPOSITORY}/.tools setup/gvisor"
    options = f"{owners} {gvisor} -C {root}"
    podman.import_root(root, IMAGE, image_instructions(), options)


def build_image(folder):
    """On the test image. The host lends its CAs, its Go and what that has compiled before."""
    root = folder / "base"
    unpack_test_image(root)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "usr/local/share/host.pem")
    go = shutil.which("go") or REPOSITORY / ".tools/go/bin/go"
    lent = json.loads(
        subprocess.check_output([go, "env", "-json", "GOROOT", "GOCACHE", "GOMODCACHE"])
    )
    variables = lent | {"PATH": f"{PATH}:{lent['GOROOT']}/bin", "GOTOOLCHAIN": "local"}
    variables |= dict.fromkeys(
        ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], "/usr/local/share/host.pem"
    )
    with Podman(folder, online=True) as podman:
        podman.import_root(root, "localhost/base", [f"ENV {k}={v}" for k, v in variables.items()])
        podman.output(
            *("podman", "build", "--network=host", "--isolation=chroot", "--pull-never"),
            *(f"--build-arg={name}=localhost/base" for name in ("BASE", "GO_IMAGE")),
            *(f"--volume={path}:{path}:O" for path in lent.values()),
            *("--tag", IMAGE, REPOSITORY),
        )
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def podman(request, tmp_path_factory, size):
    folder = tmp_path_factory.mktemp("podman")
    if is_full := size(short=False, full=True):
        build_image(folder)
    with Podman(folder) as started:
        if not is_full:
            assemble_image(started, request.getfixturevalue("installed_root"), folder)
        yield started
    shutil.rmtree(folder)


def execute(podman, code, language="python"):
    """RAGFlow's call, to the port that its Compose file publishes."""
    body = json.dumps({"code_b64": b64(code), "language": language, "arguments": {"a": 2}})
    headers = ["-H", f"Authorization: Bearer {TOKEN}", "-H", f"Host: {SERVICE}:9385"]
    return json.loads(podman.output("curl", "-sS", *headers, "--json", body, "127.0.0.1:9385/run"))


def bring_up(podman):
    podman.compose("up", "--detach", "--no-build")
    container = podman.output("podman", "ps", "--all", "--quiet").strip()

    def is_healthy():
        log = podman.run("podman", "logs", container).stderr
        assert "error" not in log, log
        return "listening on" in log

    wait_until(is_healthy, "the container listens")
    podman.output("podman", "healthcheck", "run", container)
    return container


def serve_index(podman):
    name, content = build_wheel("greeter", "1.0")
    folder = podman.project / "index"
    (folder / "greeter").mkdir(parents=True)
    (folder / "greeter" / name).write_bytes(content)
    podman.bash(f"""
        ip address add {INDEX_HOST}/32 dev lo
        python3 -m http.server --bind {INDEX_HOST} --directory {folder} 80 &>/dev/null &
    """)
    return {"PIP_INDEX_URL": f"http://{INDEX_HOST}/", "PIP_TRUSTED_HOST": INDEX_HOST}


@needs_root
@pytest.mark.slow
def test_the_override_replaces_the_executor_and_keeps_added_packages(podman, size):
    podman.set_variables(**serve_index(podman), HUTCH_INSTALL_NETWORK="off")
    first = bring_up(podman)
    [details] = json.loads(podman.output("podman", "inspect", first))
    assert not details["HostConfig"]["Privileged"]
    assert [mount["Destination"] for mount in details["Mounts"]] == ["/var/lib/hutch"]
    status = podman.output("podman", "exec", first, "cat", "/proc/1/status")
    for line in "Uid:\t9385", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2":
        assert line in status

    kernel = "import os\ndef main(a): return os.popen('dmesg').read()"
    assert "gVisor" in execute(podman, kernel)["result"]["value"]
    assert execute(podman, "function main({a}) { return a + 1 }", "nodejs")["result"]["value"] == 3
    hog = "import time\ndef main(a): held = b'x' * (600 << 20); time.sleep(30)"
    assert execute(podman, hog)["resource_limit_type"] == "memory"
    imports = size(short="greeter", full="greeter, matplotlib, numpy, pandas, requests")
    greet = f"import {imports}\ndef main(a): return greeter.VERSION"
    assert "hutch env add default greeter" in execute(podman, greet)["stderr"]
    podman.compose("exec", "-T", SERVICE, "hutch", "env", "add", "default", "greeter")

    podman.compose("down")
    podman.set_variables(HUTCH_ISOLATION="native")
    assert bring_up(podman) != first
    assert execute(podman, greet)["result"]["value"] == "1.0"
    podman.compose("down", "--volumes")


def profile_without(call, folder):
    profile = json.loads(PROFILE.read_text())
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name != call]
    (folder / "seccomp.json").write_text(json.dumps(profile))
    return f"--security-opt=seccomp={folder}/seccomp.json"


@needs_root
@pytest.mark.slow
def test_each_permission_is_needed_and_the_doctor_names_it(podman, tmp_path, size):
    granted = run_options(podman.service())

    def doctor(without=None, *instead):
        options = [option for option in granted if not without or without not in option]
        command = ["run", "--rm", "--network=none", "--env=HUTCH_ALLOWED_ISOLATIONS=native"]
        done = podman.run("podman", *command, *options, *instead, IMAGE, "doctor")
        advised = re.findall(r"^ +--(?:security-opt )?(\w+)", done.stdout, re.M)
        return done.returncode, advised, done.stdout + done.stderr

    assert doctor()[:2] == (0, [])
    assert doctor("systempaths")[:2] == (1, ["systempaths"])
    assert doctor("seccomp")[:2] == (1, ["seccomp"])
    assert doctor(None, "--user=0:0")[:2] == (1, ["user"])
    set_up_calls = json.loads(PROFILE.read_text())["syscalls"][1]["names"]
    for call in size(short=["setns", "umount2", "unshare"], full=set_up_calls):
        code, _, text = doctor("seccomp", profile_without(call, tmp_path))
        assert (code, f"refused the system call {call}." in text) == (1, True), text


def test_the_seccomp_profile_is_hutchs_own_policy_and_little_more():
    policy = (REPOSITORY / "src/isolation/native/syscall_policy.c").read_text()
    lists = dict(re.findall(r'char (\w+)_calls\[\] =(.*?");', policy, re.S))
    del lists["privileged"]
    own = "".join(re.findall(r'"(.*?)"', '" "'.join(lists.values()))).split()
    allowed = {
        name for rule in json.loads(PROFILE.read_text())["syscalls"] for name in rule["names"]
    }
    assert allowed == {*own, "socket", "socketpair", "setdomainname", "syncfs", "quotactl_fd"}


@needs_root
@pytest.mark.full
def test_docker_compose_merges_the_overrides_over_an_included_service(tmp_path):
    program = REPOSITORY / ".tools/docker-compose/bin/docker-compose"
    if not program.exists():
        create = (
            "micromamba create --yes --quiet --override-channels --channel conda-forge --prefix"
        )
        subprocess.run([*create.split(), program.parents[1], "docker-compose=5.5.1"], check=True)
    with Podman(tmp_path) as podman:

        def merge(*overrides):
            files = [
                f"--file={path}" for path in (podman.project / "docker-compose.yml", *overrides)
            ]
            merged = podman.output(program, "--profile=sandbox", *files, "config", "--format=json")
            return json.loads(merged)["services"][SERVICE]

        assert merge()["privileged"]
        service = {"privileged": False} | merge(OVERRIDE)
        assert (service["image"], service["privileged"]) == (IMAGE, False)
        assert [volume["source"] for volume in service["volumes"]] == ["hutch"]
        assert run_options(service) == run_options(podman.service())
        assert "writable-cgroups=true" in merge(OVERRIDE, HARD_LIMITS)["security_opt"]


@needs_root
@pytest.mark.full
def test_hard_limits_under_cgroup_v2(installed_root, tmp_path):
    with Podman(tmp_path) as podman:
        podman.set_variables(HUTCH_WRITABLE_CGROUPS="unmask=/sys/fs/cgroup")
        service = podman.service(HARD_LIMITS)
    [entry_point] = service["entrypoint"]
    start = [
        *("podman", "run", "--detach", "--name=hutch", "--network=none", *run_options(service)),
        *(f"--memory={service['mem_limit']}", f"--pids-limit={service['pids_limit']}"),
        *(f"--volume={OVERRIDE.parent}:{Path(entry_point).parent}:ro", "--volume=/var/lib/hutch"),
        *("--env=HUTCH_DATA_DIR=/var/lib/hutch", "--env=container=oci"),
        *("--rootfs", f"{installed_root}:O", entry_point, *service["command"]),
    ]
    script = f"""
        mkdir -p /var/lib /var/tmp && mount --bind /tmp /var/lib
        export CONTAINERS_CONF=/tmp/containers.conf
        printf '[engine]\\ncgroup_manager="cgroupfs"\\nevents_logger="none"' >$CONTAINERS_CONF
        {shlex.join(start)}
        until podman logs hutch 2>&1 | grep -E 'listening|error|containers.md'; do sleep 2; done
        podman exec hutch grep -E '^(Uid|CapPrm)' /proc/1/status
        echo 'held = b"x" * (200 << 20)' |
            podman exec -i --user hutch hutch hutch run - --limit memory_mb=64 --json || true
        podman logs hutch
    """
    outcome = vm.boot(["bash", "-ec", script], shares=[installed_root], timeout_s=1800)
    assert outcome.status == 0, outcome.console
    for expected in '"memory_limit"', '"cgroup v2"', "CapPrm:\t0000000000000000":
        assert expected in outcome.console
    assert "Uid:\t0" not in outcome.console
