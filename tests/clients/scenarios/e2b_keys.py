"""E2B's Python SDK with two keys. OTHER_KEY may have one sandbox."""

import os

from e2b_sdks import everything, raises, same

from e2b import Sandbox
from e2b import exceptions as errors


def check_two_keys():
    other = {"api_key": os.environ["OTHER_KEY"]}
    mine, theirs = Sandbox.create(), Sandbox.create(**other)
    same(theirs.commands.run("echo hello").stdout, "hello\n")
    same([each.sandbox_id for each in everything(Sandbox.list(**other))], [theirs.sandbox_id])
    with raises(errors.NotFoundException):
        Sandbox.connect(mine.sandbox_id, **other)
    same(Sandbox.kill(mine.sandbox_id, **other), False)
    with raises(errors.RateLimitException, "quota sandboxes"):
        Sandbox.create(**other)
    same((mine.kill(), theirs.kill()), (True, True))
