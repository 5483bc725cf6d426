"""The Python SDK's Ray integration, on a real cluster in a network that has only loopback."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agents import TOY
from harness import BINARY, IS_ROOT, REPOSITORY
from scenarios import FOLDER, driving, scenarios_of

SDK = REPOSITORY / "sdk/python/src"
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Without this, Ray finds its own address by way of a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",
}


def in_own_network(*command):
    """Whatever Ray starts has no route out, and ends with the first process."""
    user = [] if IS_ROOT else ["--user", "--map-current-user", "--keep-caps"]
    shed = "" if IS_ROOT else "setpriv --ambient-caps -all --inh-caps -all"
    spaces = ["--net", "--pid", "--mount-proc", "--kill-child"]
    script = f'ip link set lo up && {shed} "$@"; exit $?'
    return [Path(shutil.which("unshare")), *user, *spaces, "sh", "-c", script, "sh", *command]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_on_a_cluster(account, subtests, size, report):
    """The scenarios share one cluster, and the last few take it apart."""
    python = REPOSITORY / ".tools/clients/ray/bin/python"
    assert python.exists(), f"{python} is missing: `make test` installs it"
    items = size(short=24, full=5000)
    variables = QUIET_RAY | {
        "PYTHONPATH": SDK,
        "HUTCH_BINARY": BINARY,
        "HUTCH_POOL_SIZE": 1,
        "ITEMS": items,
        "RECIPE": TOY,
        "EXAMPLE": REPOSITORY / "examples/rollouts.py",
    }
    command = in_own_network(python, FOLDER / "driver.py", "ray_cluster")
    with driving(command, account.home, account.environment(variables)) as play:
        for scenario in scenarios_of("ray_cluster"):
            with subtests.test(scenario):
                play(scenario)
    report(f"ray: {items} runs in order over two nodes, and {items} more as one node was lost")


def test_the_sdk_needs_no_ray_until_asked():
    code = "import hutch; print('imported'); import hutch.ray"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=SDK, capture_output=True, text=True
    )
    assert done.stdout == "imported\n"
    assert "hutch.ray needs Ray; install the SDK with that extra" in done.stderr
