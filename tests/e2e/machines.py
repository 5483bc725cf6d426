"""Stand-ins for a user's machine: namespaces of the test's own, and Debian with the .deb in it."""

import fcntl
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from harness import BINARY, IS_ROOT, REPOSITORY

TEST_IMAGE = REPOSITORY / ".tools/test-image.tar"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
APT_INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends"
HOLD = "echo up; read -r _"

needs_root = pytest.mark.skipif(not IS_ROOT, reason="installs packages and runs containers")


class Namespaces:
    """Private mounts, processes and, unless online, a network. Closing them ends everything."""

    def __init__(self, set_up, online=False, env=None):
        self.env = {"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8", **(env or {})}
        self.kinds = ["--mount", "--pid", "--ipc", "--uts", *([] if online else ["--net"])]
        loopback = "" if online else "ip link set lo up"
        script = f"{loopback}\n{textwrap.dedent(set_up)}\n{HOLD}"
        self.holder = subprocess.Popen(
            ["unshare", *self.kinds, "--kill-child", "--mount-proc", "bash", "-ec", script],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"up\n"
        pid = self.holder.pid
        self.pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.holder.communicate()

    def run(self, *words, stdin="", env=None):
        command = ["nsenter", "--target", self.pid, *self.kinds, *map(str, words)]
        variables = self.env | (env or {})
        return subprocess.run(command, env=variables, input=stdin, text=True, capture_output=True)

    def output(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 0, f"{words}:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done.stdout

    def bash(self, script, **options):
        return self.output("bash", "-euo", "pipefail", "-c", textwrap.dedent(script), **options)


def boot(root, online=False, scratch=None):
    """Given an empty folder as scratch, it leaves the root as it was."""
    layers = f"lowerdir={root},upperdir=upper,workdir=work"
    cover = f"""
        cd {scratch} && mkdir upper work && cp --archive {root}/var/lib/hutch data
        mount -t overlay -o {layers} root {root}
        mount --bind data {root}/var/lib/hutch
    """
    # In a mere chroot, the kernel would refuse user namespaces.
    return Namespaces(
        f"""
        {cover if scratch else f"mount --bind {root} {root}"}
        cd {root}
        mount -t proc proc proc
        mount --rbind /dev dev
        pivot_root . mnt
        hash -r
        umount --lazy /mnt
        """,
        online,
    )


def make_deb(folder):
    """Of the build under test."""
    command = [REPOSITORY / "scripts/make-deb.sh", BINARY.parent, folder]
    return Path(subprocess.check_output(command, text=True).strip())


def unpack_test_image(root):
    assert TEST_IMAGE.exists(), "run `scripts/setup.sh images`"
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(mode=0o755)
    subprocess.run(
        ["tar", "--extract", "--numeric-owner", "-f", TEST_IMAGE, "-C", root], check=True
    )
    for name in "etc/resolv.conf", "etc/hosts":
        shutil.copy(f"/{name}", root / name)
    (root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")


def install_deb(root, deb):
    """curl is for the health check, and uidmap is one of those that the package recommends."""
    shutil.copy(deb, root / "root/hutch.deb")
    with boot(root, online=True) as machine:
        machine.bash(f"""
            apt-get -qq -o Acquire::Languages=none update
            {APT_INSTALL} /root/hutch.deb curl uidmap
            rm -r /var/lib/apt/lists/*_* /var/cache/apt/*
        """)


@pytest.fixture(scope="session")
def installed_root(tmp_path_factory, worker_id):
    """The test image with the .deb installed, made once for all workers. Leave it as it is."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    root, mark = folder / "installed-root", folder / "installed-root.done"
    with open(folder / "installed-root.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not mark.exists():
            unpack_test_image(root)
            install_deb(root, make_deb(folder))
            mark.touch()
    return root
