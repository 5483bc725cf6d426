"""E2B's four SDKs, unmodified, against a real server. The checks are in e2b_clients."""

import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import serving
from harness import REPOSITORY
from targets import Target

TOOLS = REPOSITORY / ".tools"
PYTHON_CHECKS = Path(__file__).parent / "e2b_clients/checks.py"
NODE_CHECKS = PYTHON_CHECKS.with_suffix(".mjs")


@pytest.fixture(scope="module")
def target():
    with Target() as started:
        yield started


@pytest.fixture(scope="module")
def hutch(target):
    with serving(network=f"127.0.0.1:{target.port}") as started:
        yield started


@contextlib.contextmanager
def client(hutch, *command):
    """Yields a function that runs one check.

    No client can fall back on E2B's own servers: it inherits no variable, it checks its endpoints
    before its first call, and the domain that it would derive others from cannot exist.
    """
    env = {
        "E2B_API_URL": hutch.url,
        "E2B_SANDBOX_URL": hutch.url,
        "E2B_API_KEY": hutch.key,
        "E2B_DOMAIN": "invalid",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), env=env, **pipes) as process:

        def check(name):
            print(name, file=process.stdin, flush=True)
            if failure := json.loads(process.stdout.readline())["failure"]:
                pytest.fail(failure, pytrace=False)

        try:
            yield check
        finally:
            process.kill()


@pytest.fixture(scope="module")
def python_sdk(hutch, target):
    with client(hutch, TOOLS / "clients/e2b/bin/python", PYTHON_CHECKS, target.port) as check:
        yield check


@pytest.fixture(scope="module")
def node_sdk(hutch, target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("e2b")
    (folder / "node_modules").symlink_to(TOOLS / "clients/e2b-npm/node_modules")
    script = shutil.copy(NODE_CHECKS, folder)
    with client(hutch, TOOLS / "node22/bin/node", script, target.port) as check:
        yield check


@pytest.mark.parametrize("name", re.findall(r"^def check_(\w+)", PYTHON_CHECKS.read_text(), re.M))
def test_python(python_sdk, name):
    python_sdk(name)


@pytest.mark.parametrize("name", re.findall(r"^  async (\w+)\(", NODE_CHECKS.read_text(), re.M))
def test_javascript(node_sdk, name):
    node_sdk(name)
