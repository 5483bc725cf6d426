"""`make install` and the .deb. Whole builds and the real systemd are for `--full`."""

import configparser
import os
import shutil
import socket
import subprocess

import pytest

import vm
from harness import BINARY, PATIENCE_S, REPOSITORY, Server
from machines import APT_INSTALL, boot, needs_root

INSTALL = REPOSITORY / "scripts/install.sh"


def service():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string((REPOSITORY / "deploy/systemd/hutch.service").read_text())
    return unit["Service"]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def assert_runs_examples(account, prefix):
    account.binary = prefix / "bin/hutch"
    own_choice = {"HUTCH_PYTHON": None, "HUTCH_NODE": None}
    for example in "greet.py", "greet.js":
        path = prefix / "share/doc/hutch/examples" / example
        done = account.hutch("run", path, "--arg", "name=Ada", env=own_choice)
        assert (done.returncode, "Ada" in done.stdout) == (0, True), done.stderr
    with Server(account=account, env=own_choice, pool_size=1) as server:
        reply = server.wait_for_templates().run("import pandas; print(pandas.__file__)")
        assert (reply["status"], reply["usage"]["start"]) == ("ok", "fork"), reply
    return reply["stdout"]


@pytest.mark.slow
def test_a_staged_installation_runs_and_is_removed_whole(account):
    stage, prefix = account.home / "a stage", "/opt/tools"
    root = stage / prefix[1:]
    subprocess.run([INSTALL, "install", prefix, stage, BINARY.parent], check=True, umask=0o077)
    assert all(path.stat().st_mode & 0o026 == 0o004 for path in root.rglob("*"))
    assert f"={prefix}/bin/hutch " in (root / "lib/systemd/system/hutch.service").read_text()
    assert f'"{prefix}/bin/hutch"' in (root / "lib/hutch/apparmor-profile").read_text()
    assert_runs_examples(account, root)

    (root / "share/hutch").mkdir()
    (root / "share/hutch/api-key").touch()
    make = ["make", "-C", REPOSITORY, "uninstall", f"PREFIX={prefix}", f"DESTDIR={stage}"]
    subprocess.run(make, check=True)
    assert files_in(root) == ["share/hutch/api-key"]


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    subprocess.run([INSTALL, "install", tmp_path, "", BINARY.parent], check=True)
    unit = tmp_path / "lib/systemd/system/hutch.service"
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True)
    assert (done.returncode, b"hutch" in done.stderr) == (0, False), done.stderr


def test_a_build_that_needs_the_checkout_is_not_installed(tmp_path):
    python = REPOSITORY / ".tools/conda/bin/python3"
    (tmp_path / "build_info.h").write_text(f'#define HUTCH_PREPARED_PYTHON "{python}"\n')
    done = subprocess.run(
        [INSTALL, "install", "/usr", tmp_path / "stage", tmp_path], capture_output=True, text=True
    )
    assert (done.returncode, files_in(tmp_path / "stage")) == (1, [])
    assert "relies on that part of the checkout" in done.stderr


@pytest.mark.parametrize("prefix", ["", "~/.local", "/opt/a b"])
def test_a_prefix_that_cannot_work_is_refused(tmp_path, prefix):
    done = subprocess.run([INSTALL, "uninstall", prefix, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert "PREFIX must be an absolute path" in done.stderr


def test_a_service_manager_is_told_when_the_server_is_ready(start_server):
    name = f"hutch-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(PATIENCE_S)
        server = start_server(env={"NOTIFY_SOCKET": f"@{name}"}, warm=False, pool_size=1)
        assert manager.recv(64) == b"READY=1"
        assert server.get("/healthz").status == 200


@pytest.fixture
def machine(installed_root, tmp_path):
    """It has no checkout and no network."""
    with boot(installed_root, scratch=tmp_path) as booted:
        yield booted


@needs_root
@pytest.mark.slow
def test_the_deb_serves_as_its_unit_says(machine):
    unit = service()
    output = machine.bash(f"""
        test -L /etc/systemd/system/multi-user.target.wants/hutch.service
        HOME=~hutch setpriv --init-groups --reuid {unit["User"]} --regid {unit["User"]} \\
            {unit["ExecStart"].replace("@PREFIX@", "/usr")} &>/tmp/log &
        until curl -sf localhost:9385/healthz >/dev/null; do kill -0 $!; sleep 0.1; done
        admin() {{ runuser -u hutch -- hutch "$@"; }}
        admin run /usr/share/doc/hutch/examples/greet.py --arg name=Ada
        admin run /usr/share/doc/hutch/examples/greet.js --arg name=Grace
        admin sandbox exec "$(admin sandbox create)" sh -c ': >a; chown 7 a; stat -c owner:%u a'
        curl -s -o /dev/null -w 'no key:%{{http_code}}' localhost:9385/v1/status
        kill $! && wait $!
    """)
    for expected in "Ada", "Grace", "owner:7", "no key:401":
        assert expected in output


@needs_root
@pytest.mark.slow
def test_upgrading_and_purging_the_deb_keep_what_is_the_users(machine):
    machine.bash("""
        test ! -e /etc/apparmor.d/hutch
        mkdir -p /etc/apparmor.d/abi && touch /etc/apparmor.d/abi/4.0 /var/lib/hutch/work
        echo 'cpus: 1' >>/etc/hutch/hutch.yaml
        echo HUTCH_MODEL_KEY=canary >/etc/hutch/environment
        rm /etc/systemd/system/multi-user.target.wants/hutch.service

        dpkg --install /root/hutch.deb
        grep 'profile hutch "/usr/bin/hutch"' /etc/apparmor.d/hutch
        grep 'cpus: 1' /etc/hutch/hutch.yaml
        grep canary /etc/hutch/environment
        test ! -L /etc/systemd/system/multi-user.target.wants/hutch.service

        dpkg --purge hutch
    """)
    left = machine.output("find", "/etc", "/usr", "/var/lib/hutch", "-path", "*hutch*")
    assert left.split() == ["/var/lib/hutch", "/var/lib/hutch/work"]


@pytest.mark.full
@pytest.mark.parametrize("source", ["auto", "conda"])
def test_installed_from_a_clone_that_is_then_deleted(account, source):
    clone, prefix = account.home / "clone", account.home / ".local"
    subprocess.run(["git", "clone", "--quiet", REPOSITORY.as_uri(), clone], check=True)
    variables = os.environ | {"HUTCH_SETUP": source, "CFLAGS": "-Og -g0"}
    subprocess.run(["make", "-C", clone, "install", f"PREFIX={prefix}"], check=True, env=variables)
    shutil.rmtree(clone)
    pandas = assert_runs_examples(account, prefix)
    assert source != "conda" or pandas.startswith(f"{prefix}/lib/hutch/conda/")


UNDER_SYSTEMD = """
    exec >/dev/console 2>&1
    set -x
    trap 'journalctl --no-pager -u hutch; sleep 1; systemctl poweroff -ff' EXIT
    admin() { runuser -u hutch -- hutch "$@"; }
    hog() { echo 'held = b"x" * (200 << 20)' | admin run - --limit memory_mb=64 --json || true; }
    server() { systemctl show --value --property MainPID hutch; }

    systemctl is-active hutch
    hog | grep '"memory_limit".*"cgroup v2"'
    id=$(admin sandbox create)
    admin sandbox exec "$id" sh -c ': >kept && chown 7 kept'

    killed=$(server)
    kill -9 "$killed"
    until [ "$(server)" != "$killed" ] && systemctl is-active --quiet hutch; do sleep 1; done
    hog | grep '"memory_limit".*"cgroup v2"'
    test "$(admin sandbox exec "$id" stat -c %u kept)" = 7

    echo 'echo began; sleep 5; echo drained' | admin run - --lang bash >/tmp/out &
    until grep -q began /tmp/out; do sleep 0.2; done
    systemctl stop hutch
    wait $!
    grep drained /tmp/out
    test "$(systemctl show --value --property Result hutch)" = success

    dpkg --install /root/hutch.deb
    systemctl is-active hutch
    dpkg --purge hutch
    test ! -e /sys/fs/cgroup/system.slice/hutch.service
    echo "every step" "passed"
"""
TRIAL_UNIT = """
[Unit]
Wants=hutch.service
After=hutch.service
[Service]
ExecStart=bash -e /root/trial.sh
"""


@needs_root
@pytest.mark.full
def test_the_service_under_systemd(installed_root, tmp_path):
    root, image = tmp_path / "root", tmp_path / "root.img"
    subprocess.run(["cp", "--archive", installed_root, root], check=True)
    with boot(root, online=True) as machine:
        machine.bash(f"apt-get -qq update && {APT_INSTALL} systemd")
    (root / "root/trial.sh").write_text(UNDER_SYSTEMD)
    (root / "etc/systemd/system/trial.service").write_text(TRIAL_UNIT)
    vm.make_disk(image, 2048, "mke2fs", "-q", "-t", "ext4", "-d", root)
    shutil.rmtree(root)
    arguments = ["systemd.unit=trial.service"]
    init = "/lib/systemd/systemd"
    console = vm.boot(root=image, init=init, kernel_arguments=arguments, timeout_s=1800).console
    image.unlink()
    assert "every step passed" in console, console
