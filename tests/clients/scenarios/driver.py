"""Imports a client once. For each name on stdin, calls check_NAME and prints null or its fault."""

import asyncio
import importlib
import inspect
import json
import os
import sys
import traceback

verdicts = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
module = importlib.import_module(sys.argv[1])
for line in sys.stdin:
    failure = None
    try:
        outcome = getattr(module, f"check_{line.strip()}")()
        if inspect.iscoroutine(outcome):
            asyncio.run(outcome)
    except Exception as error:
        failure = traceback.format_exc()
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name.startswith("check_"):
                failure += "".join(f"{k} = {v!r:.1000}\n" for k, v in frame.f_locals.items())
    print(json.dumps(failure), file=verdicts, flush=True)
