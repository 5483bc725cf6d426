"""CPython's own regression tests pass in a fork, inside the sandbox.

The selection favours what a fork or a sandbox could break: processes, signals, threads,
descriptors, clocks and shutdown.
"""

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import importlib, unittest
from test import support

def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]

def main(module, excluded):
    support.verbose = 0
    support.use_resources = []  # none of the tests that want a network or minutes of CPU
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    chosen = [test for test in flatten(suite) if not test.id().endswith(tuple(excluded))]
    outcome = unittest.TextTestRunner().run(unittest.TestSuite(chosen))
    problems = {test.id(): text for test, text in outcome.errors + outcome.failures}
    return {"run": outcome.testsRun - len(outcome.skipped), "problems": problems}
"""

MODULES = """
    atexit contextlib csv epoll exceptions fcntl fileio fork1 gc generators hashlib json locale
    mmap os pathlib posix pty queue random re select shutil popen sys tempfile thread
    threading_local time traceback uuid warnings zoneinfo threading resource
    asyncio.test_streams asyncio.test_unix_events asyncio.test_runners
""".split()

EXCLUDED = [
    # These set the system's clock, which no test may risk.
    ".test_clock_settime",
    ".test_monotonic_settime",
    # A sandbox maps one user, so the kernel answers EINVAL for any other, not EPERM.
    ".test_chown_without_permission",
]
# Some of the tests start a hundred threads.
LIMITS = {"timeout_s": 100, "processes": 256}


@pytest.mark.parametrize("name", MODULES)
def test_module(server, name):
    arguments = {"module": f"test.test_{name}", "excluded": EXCLUDED}
    reply = server.run(PROGRAM, arguments=arguments, limits=LIMITS)
    assert (reply["status"], reply["usage"]["start"]) == ("ok", "fork"), reply
    assert reply["result"]["problems"] == {}
    assert reply["result"]["run"] > 0
