"""Runs the functions of tests/clients/scenarios in a third-party client's own interpreter."""

import ast
import contextlib
import json
import subprocess

from harness import REPOSITORY

FOLDER = REPOSITORY / "tests/clients/scenarios"


def scenarios_of(module):
    body = ast.parse((FOLDER / f"{module}.py").read_text()).body
    names = [getattr(node, "name", "") for node in body]
    return [name.removeprefix("check_") for name in names if name.startswith("check_")]


def playing(client, module, home, variables):
    """Yields a function that plays one scenario. The client gets no variables but these."""
    python = REPOSITORY / ".tools/clients" / client / "bin/python"
    return driving([python, FOLDER / "driver.py", module], home, variables)


@contextlib.contextmanager
def driving(command, home, variables):
    """The same for any program that answers as driver.py does."""
    assert command[0].exists(), f"{command[0]} is missing: `make test` installs it"
    with subprocess.Popen(
        command,
        env={"HOME": str(home), "TMPDIR": str(home), **variables},
        cwd=home,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as driver:

        def play(name):
            print(name, file=driver.stdin, flush=True)
            failure = json.loads(driver.stdout.readline())
            assert failure is None, failure

        try:
            yield play
        finally:
            driver.kill()
