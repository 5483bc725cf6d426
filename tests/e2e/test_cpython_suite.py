"""CPython's own regression tests pass in a fork, inside the sandbox.

The selection favours what a fork or a sandbox could break: processes, signals, threads,
descriptors, clocks and shutdown.
"""

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import importlib, unittest
from test import support

def main(module):
    support.verbose = 0
    support.use_resources = []  # none of the tests that want a network or minutes of CPU
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    outcome = unittest.TextTestRunner().run(suite)
    problems = {test.id(): text for test, text in outcome.errors + outcome.failures}
    return {"run": outcome.testsRun - len(outcome.skipped), "problems": problems}
"""

MODULES = """
    atexit contextlib csv epoll exceptions fcntl fileio fork1 gc generators hashlib json locale
    mmap os pathlib posix pty queue random re select shutil popen sys tempfile thread
    threading_local time traceback uuid warnings zoneinfo threading resource
    asyncio.test_streams asyncio.test_unix_events asyncio.test_runners
""".split()


@pytest.mark.parametrize("name", MODULES)
def test_module(server, name):
    reply = server.run(PROGRAM, arguments={"module": f"test.test_{name}"}, limits={"timeout_s": 60})
    assert (reply["status"], reply["usage"]["start"]) == ("ok", "fork"), reply
    assert reply["result"]["problems"] == {}
    assert reply["result"]["run"] > 0
