"""E2B's Python SDKs through nginx: the scenarios of one server, and those of several."""

import io
import urllib.error
import urllib.request

import e2b_sdks
from e2b_sdks import Sandbox, errors, everything, raises, same

NAMES = ["n001", "n002", "n003"]


def __getattr__(name):
    return getattr(e2b_sdks, name)


def check_snapshots():
    with Sandbox.create() as sandbox:
        sandbox.files.write("file", "first")
        snapshot = sandbox.create_snapshot("base-of-e2b")
        same(everything(sandbox.list_snapshots()), [snapshot])
    for template in ["base-of-e2b", snapshot.snapshot_id] * 2:
        with Sandbox.create(template) as copy:
            same(copy.files.read("file"), "first")
    same([Sandbox.delete_snapshot("base-of-e2b") for _ in range(2)], [True, False])


def check_each_node():
    for name in NAMES:
        headers = {"Hutch-Node": name}
        id = Sandbox.create(headers=headers, metadata={"on": name}).sandbox_id
        assert id.startswith(name)
        assert id in [each.sandbox_id for each in everything(Sandbox.list(headers=headers))]
        sandbox = Sandbox.connect(id)
        sandbox.files.write("file", io.BytesIO(name.encode()))
        same(sandbox.commands.run("cat file").stdout, name)
        url = sandbox.download_url("file")
        same(urllib.request.urlopen(f"{url}&sandbox_id={id}").read(), name.encode())
        with raises(urllib.error.HTTPError, "400"):
            urllib.request.urlopen(url)
        assert sandbox.kill()
    with raises(errors.SandboxException, "Hutch-Node"):
        everything(Sandbox.list())
