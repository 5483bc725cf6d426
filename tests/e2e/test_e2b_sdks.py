"""E2B's four SDKs, unmodified, against a real server."""

import re
import shutil

import pytest

from conftest import serving
from harness import REPOSITORY
from scenarios import FOLDER, driving, playing, scenarios_of
from targets import Target

TOOLS = REPOSITORY / ".tools"
NODE_SCENARIOS = FOLDER / "e2b_sdks.mjs"


@pytest.fixture(scope="module")
def variables():
    """No client can fall back on E2B's own servers.

    It inherits no variable, it checks its endpoints before its first call, and the domain that it
    would derive others from cannot exist.
    """
    with Target() as target, serving(network=f"127.0.0.1:{target.port}") as server:
        yield {
            "E2B_API_URL": server.url,
            "E2B_SANDBOX_URL": server.url,
            "E2B_API_KEY": server.key,
            "E2B_DOMAIN": "invalid",
            "TARGET_PORT": str(target.port),
        }


@pytest.fixture(scope="module")
def play_python(variables, tmp_path_factory):
    with playing("e2b", "e2b_sdks", tmp_path_factory.mktemp("e2b"), variables) as play:
        yield play


@pytest.fixture(scope="module")
def play_node(variables, tmp_path_factory):
    home = tmp_path_factory.mktemp("e2b")
    (home / "node_modules").symlink_to(TOOLS / "clients/e2b-npm/node_modules")
    command = [TOOLS / "node22/bin/node", shutil.copy(NODE_SCENARIOS, home)]
    with driving(command, home, variables) as play:
        yield play


@pytest.mark.parametrize("scenario", scenarios_of("e2b_sdks"))
def test_python(play_python, scenario):
    play_python(scenario)


@pytest.mark.parametrize(
    "scenario", re.findall(r"^  async (\w+)\(", NODE_SCENARIOS.read_text(), re.MULTILINE)
)
def test_javascript(play_node, scenario):
    play_node(scenario)
