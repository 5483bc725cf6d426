"""A real distribution as a root, with its own pip, npm and apt."""

import hashlib
import subprocess

import pytest

from conftest import serving
from images import Image, distribution_tarball, file, tar
from indexes import Index, build_wheel
from notebooks import Notebook
from operators import KINDS, Operator
from registries import DockerRegistry

pytestmark = pytest.mark.slow

ROOMY = {"timeout_s": 120, "memory_mb": 1024}
CONTROL = """\
Package: greeter
Version: 1.0
Architecture: all
Maintainer: Nobody <nobody@localhost>
Description: A package that makes a user and gives it a folder
"""
POSTINST = """\
#!/bin/sh -e
useradd --system --uid 777 greeter
chown greeter /usr/share/greeter
"""


def publish_deb(index, folder):
    """Makes /apt a flat repository."""
    contents = {
        "DEBIAN/control": CONTROL,
        "DEBIAN/postinst": POSTINST,
        "usr/bin/greet": "#!/bin/sh\ncat /usr/share/greeter/text",
        "usr/share/greeter/text": "from apt\n",
    }
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    build = ["dpkg-deb", "--root-owner-group", "--build", folder, folder.with_suffix(".deb")]
    subprocess.run(build, check=True, capture_output=True)
    deb = index.files["/apt/greeter.deb"] = folder.with_suffix(".deb").read_bytes()
    about = f"Filename: greeter.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    index.files["/apt/./Packages"] = (CONTROL + about).encode()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with Index(https=True) as started:
        started.wheel("greeter", "1.0")
        command = "#!/usr/bin/env node\nconsole.log('from npm')"
        started.npm("greeter", "1.0.0", files={"cli.js": command}, bin={"greet": "cli.js"})
        publish_deb(started, tmp_path_factory.mktemp("apt") / "greeter")
        yield started


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distribution")
    app = tar(file("srv/app/settings.txt", "from the image"))
    layers = distribution_tarball().read_bytes(), app
    image = Image(*layers, compression="zstd", env=["MODE=test"], workdir="/srv/app")
    with DockerRegistry(folder / "registry") as registry:
        yield registry.push(f"oci:{image.write_layout(folder / 'layout')}", "distribution")


@pytest.fixture(scope="module", params=KINDS)
def server(request, index, reference):
    operator = Operator(request.param)
    settings = {"network": index.address, "network_ca_file": index.ca_file}
    settings["install_network"] = reference.partition("/")[0]
    # As on a kernel before 6.6.
    if request.param == "one-uid":
        settings["image_scratch"] = "disk"
    try:
        with serving(account=operator, env=index.variables, warm=False, **settings) as started:
            made = started.post("/v1/environments", {"name": "distribution", "image": reference})
            assert made.status in (200, 201), made.body
            yield started
    finally:
        operator.remove()


def bash(server, script):
    return server.output(f"set -e\n{script}", "bash", environment="distribution", limits=ROOMY)


def test_its_interpreters_run_functions(server):
    python = """
        import os

        def main(word):
            return [word, open("settings.txt").read(), os.environ["MODE"], os.getuid()]
    """
    javascript = """
        function main({ word }) {
            const text = require("fs").readFileSync("settings.txt", "utf8");
            return [word, text, process.env.MODE, process.getuid()];
        }
    """
    for language, code in ("python", python), ("javascript", javascript):
        result = server.call(code, language, {"word": "hi"}, environment="distribution")
        assert result == ["hi", "from the image", "test", 0]


def test_pip_installs_within_a_run(server, index):
    script = f"""
        pip install --quiet --disable-pip-version-check --index-url {index.pip_url} greeter
        python3 -c 'import greeter; print(greeter.VERSION)'
    """
    assert bash(server, script) == "1.0\n"
    assert bash(server, "python3 -c 'import greeter' 2>/dev/null || echo gone") == "gone\n"


def test_npm_installs_globally_within_a_run(server, index):
    flags = "--no-audit --no-fund --no-update-notifier --fetch-retries 0"
    script = f"npm install -g {flags} --registry {index.npm_url} greeter >&2; greet"
    assert bash(server, script) == "from npm\n"


def test_apt_installs_within_a_run(server, index):
    script = f"""
        echo 'deb [trusted=yes] {index.url}/apt ./' >/etc/apt/sources.list
        rm -f /etc/apt/sources.list.d/*
        (apt-get update && apt-get install -y greeter) >&2
        greet
        stat -c %u /usr/share/greeter
    """
    assert bash(server, script) == f"from apt\n{777 if server.account.many_uids else 0}\n"


def test_switching_user_needs_many_uids(server):
    script = "for tool in su runuser; do $tool nobody -s /usr/bin/whoami || echo refused; done"
    assert bash(server, script).split() == ["nobody" if server.account.many_uids else "refused"] * 2


def test_packages_can_be_added_for_good(server, index):
    index.wheel("lasting", "1.0.0")
    index.npm("lasting", "1.0.0")
    server.account.env("add", "distribution", "lasting")
    added = server.account.env("add", "distribution", "--npm", "lasting")
    assert added["pip"]["installed"] == added["npm"]["installed"] == {"lasting": "1.0.0"}
    for language, code in [
        ("python", "import lasting; print(lasting.VERSION)"),
        ("javascript", "console.log(require('lasting').version)"),
    ]:
        assert server.output(code, language, environment="distribution") == "1.0.0\n"
    # A run can still install more.
    test_pip_installs_within_a_run(server, index)


def test_its_interpreters_serve_contexts(server):
    with Notebook(server, environment="distribution", limits=ROOMY) as notebook:
        python, javascript = notebook.context(), notebook.context("js", "javascript")
        name, wheel = build_wheel("greeter", "1.0")
        notebook.write(f"/tmp/{name}", wheel)
        python.ok("text = open('settings.txt').read()")
        reply = python.ok(f"%pip install --no-index /tmp/{name}")
        assert reply["usage"]["start"] == "exec"
        twin = python.branch()
        assert twin.value("import greeter; text, greeter.VERSION") == ["from the image", "1.0"]
        javascript.ok("import fs from 'fs'; const text = fs.readFileSync('settings.txt', 'utf8')")
        assert javascript.run("await null; for (;;);", timeout_s=0.2)["status"] == "timeout"
        assert javascript.value("text") == "from the image"
