"""Accounts that manage environments, with each supply of uids that a host can grant."""

import json
import os
import pwd
import textwrap
from pathlib import Path

import pytest

from harness import IS_ROOT, Account

# Without root there is only one user to be.
KINDS = ["root", "one-uid", "subordinate-uids"] if IS_ROOT else ["user"]
FIRST_SUBORDINATE = 200_000


def has_subordinate_uids():
    names = {str(os.getuid()), *(user.pw_name for user in pwd.getpwall() if user[2] == os.getuid())}
    lines = Path("/etc/subuid").read_text().split() if Path("/etc/subuid").exists() else []
    return any(line.split(":")[0] in names for line in lines)


class Operator(Account):
    """Its jobs can reach nothing but the registry or index that they are given."""

    def __init__(self, kind):
        super().__init__(ordinary=kind != "root")
        self.many_uids = has_subordinate_uids() if kind == "user" else kind != "one-uid"
        self.store = self.data_dir / "store"
        self.wrapper = []
        if kind == "subordinate-uids":
            self._grant_uids()

    def _grant_uids(self):
        """The grant, and the account that newuidmap wants, exist only in a mount namespace."""
        user = f"tester:x:{self.uid}:{self.uid}::{self.home}:/bin/sh\n"
        self.write("passwd", Path("/etc/passwd").read_text() + user)
        for name in "subuid", "subgid":
            self.write(name, f"tester:{FIRST_SUBORDINATE}:65536\n")
        script = (
            'for name in passwd subuid subgid; do mount --bind $name /etc/$name; done; exec "$@"'
        )
        become = ["setpriv", "--reuid", self.uid, "--regid", self.uid, "--clear-groups"]
        self.wrapper = ["unshare", "--mount", "sh", "-ec", script, "sh", *become]
        self.credentials = {}

    def environment(self, overrides=None):
        return super().environment({"HUTCH_INSTALL_NETWORK": "off", **(overrides or {})})

    def spawn(self, *arguments, wrapper=(), **options):
        return super().spawn(*arguments, wrapper=[*self.wrapper, *wrapper], **options)

    def env(self, *arguments, **options):
        """Returns what `hutch env` prints. It must succeed."""
        done = self.hutch("env", *arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        self.progress = done.stderr
        return json.loads(done.stdout)

    def save(self, archive):
        path = self.home / "image.tar"
        path.write_bytes(archive)
        path.chmod(0o644)
        return path

    def create(self, name, archive):
        return self.env("create", name, "--image", self.save(archive))

    def bash(self, name, script, **options):
        """Returns what the script prints in that environment. It must succeed."""
        command = ["run", "-", "--lang", "bash", "--environment", name]
        done = self.hutch(*command, stdin="set -e\n" + textwrap.dedent(script), **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def shelf(self, name):
        return sorted(os.listdir(self.store / name)) if (self.store / name).exists() else []

    def remove(self):
        """Only Hutch can delete the files of another uid for an ordinary user."""
        if not IS_ROOT:
            for record in self.shelf("environments"):
                self.hutch("env", "delete", record.removesuffix(".json"))
            self.hutch("env", "prune")
        super().remove()


@pytest.fixture(params=KINDS)
def each_operator(request):
    made = Operator(request.param)
    yield made
    made.remove()


@pytest.fixture
def operator():
    made = Operator(KINDS[0])
    yield made
    made.remove()
