"""Usage: e2b_cycles.py COUNT PAUSE_S. Prints the milliseconds of each cycle's three calls."""

import itertools
import json
import sys
import time

from e2b_code_interpreter import Sandbox


def cycle(number: int) -> list[float]:
    moments = [time.perf_counter()]
    sandbox = Sandbox.create()
    moments.append(time.perf_counter())
    execution = sandbox.run_code(f"{number} + 1")
    moments.append(time.perf_counter())
    killed = sandbox.kill()
    moments.append(time.perf_counter())
    if execution.text != str(number + 1) or not killed:
        sys.exit(f"cycle {number} gave {execution!r}, and kill gave {killed}")
    return [(end - start) * 1e3 for start, end in itertools.pairwise(moments)]


def main() -> None:
    cycle(0)  # the SDK sets up its connections on first use
    for number in range(int(sys.argv[1])):
        time.sleep(float(sys.argv[2]))
        print(json.dumps(cycle(number)))


if __name__ == "__main__":
    main()
