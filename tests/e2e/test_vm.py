"""Runs other tests on Debian's stock kernel with cgroup v2, as root and as an ordinary user.

Each Hutch there starts in a cgroup delegated to it, and conftest's `serving` fails any test whose
server does not report "cgroup v2".
"""

import os
import re
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest

import vm
from harness import REPOSITORY, guest_python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# These start by an exec, as bash does.
LIKE_BASH = ["python-exec", "node-exec"]
NEED_PANDAS = ["pandas-fork", "host_variables", "no_request_byte", "templates_have_read_only"]
LEFT_OUT = ["no-cgroups", *LIKE_BASH, *NEED_PANDAS]

# FILE or FILE::TEST, without "test_" and ".py".
SHORT = """
    vm_checks::each_sandbox_has_a_limited_leaf_of_the_delegated_cgroup
    vm_checks::swap_is_no_way_round_the_memory_limit
    isolation::namespaces_are_the_sandboxs_own
    limits::cpu_limit
    limits::process_limit
    limits::full_disk_in_a_shell
    limits::memory_under_the_limit_is_granted_and_measured
    sandbox_storage::the_guest_is_root_of_a_private_tree
"""
FULL = {
    "isolation": "isolation forks neighbours",
    "limits": "limits",
    "checks": "vm_checks",
    "sandboxes": """
        context_forks::a_fork_is_as_confined_as_a_command
        images::layers_stack_as_in_docker
        images::each_sandbox_has_its_own_copy
        sandboxes::pausing_holds_every_process_still
        sandboxes::ports_follow_the_sandbox
        sandboxes::the_sandbox_outlives_its_memory_limit
        sandboxes::the_sandbox_outlives_its_process_limit
        sandboxes::deleting_gives_everything_back
        sandbox_storage::the_guest_is_root_of_a_private_tree
        sandbox_storage::no_file_grows_past_the_disk_limit
        sandbox_storage::many_files_stop_the_sandbox_until_some_are_deleted
        snapshots::a_chain_of_snapshots_carries_everything_over
    """,
}


def node_id(name):
    file, _, test = name.partition("::")
    file = file if file == "vm_checks" else f"test_{file}"
    return f"tests/e2e/{file}.py" + (test and f"::test_{test}")


def pytest_generate_tests(metafunc):
    if "part" in metafunc.fixturenames:
        parts = FULL if metafunc.config.getoption("--full") else {"short": SHORT}
        metafunc.parametrize("part", parts.values(), ids=list(parts))


def make_disks(folder):
    """Swap, and the disks of vm_checks.QUOTA_DISKS."""
    ext4 = ["-t", "ext4", "-O", "quota,project", "-E", "quotatype=prjquota"]
    return [
        vm.make_disk(folder / "swap", 512, "mkswap", "-q"),
        vm.make_disk(folder / "ext4", 1024, "mke2fs", "-q", *ext4),
        vm.make_disk(folder / "xfs", 1024, "mkfs.xfs", "-q"),
    ]


def outcome_of(case):
    return next((each.tag for each in case if each.tag != "properties"), "passed")


def test_on_debians_kernel(part, tmp_path, report, size, pytestconfig):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
    command += [*map(node_id, part.split()), "-k", f"not ({' or '.join(LEFT_OUT)})"]
    # Compiling the tests here spares the emulator that work.
    caching = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([*command, "-qq", "--collect-only"], cwd=REPOSITORY, env=caching, check=True)
    (scratch := tmp_path / "scratch").mkdir()
    # The guests' Python has no packages: emulating pandas's import would cost each server 20 s.
    subprocess.run([guest_python(), "-m", "venv", "--without-pip", scratch / "bare"], check=True)
    env = {
        "HUTCH_TEST_BARE_PYTHON": "/opt/bare/bin/python",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        "PYTEST_PLUGINS": "pytest_timeout",
    }
    script = 'cp -a /scratch/bare /opt && swapon /dev/vdb && uname -r >/scratch/kernel && exec "$@"'
    outcome = vm.boot(
        ["sh", "-c", script, "sh", *command, "-v", "--tb=native", "--junitxml=/scratch/tests.xml"],
        env=env,
        scratch=scratch,
        disks=make_disks(tmp_path),
        modules=size(short=[], full=["quota_v2", "xfs"]),
        timeout_s=3500,
        echo=pytestconfig.getoption("capture") == "no",
    )
    assert outcome.status == 0, outcome.console
    cases = list(ElementTree.parse(scratch / "tests.xml").iter("testcase"))
    assert set(map(outcome_of, cases)) == {"passed"}, outcome.console
    as_user = Counter(bool(re.search(r"[-\[](user|ordinary)", case.get("name"))) for case in cases)
    assert as_user[True] and as_user[False]
    kernel = (scratch / "kernel").read_text().strip()
    report(f"Linux {kernel}: {len(cases)} tests passed, {as_user[True]} as an ordinary user")
