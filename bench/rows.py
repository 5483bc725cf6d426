"""What the benchmarks that report a few rows, each with its own target, share."""

import http.client
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from servers import BenchError

# What was measured, the figure, the target, and whether that is met.
Row = tuple[str, str, str, bool | None]


def report_rows(title: str, benchmark: Callable[[Path], Iterable[Row]]) -> int:
    """Runs the benchmark with a scratch folder, prints its rows, and returns the exit code."""
    try:
        # Not in /tmp, which may be memory, where storing a record or a file would cost nothing.
        with tempfile.TemporaryDirectory(prefix="hutch-bench-", dir="/var/tmp") as scratch:
            rows = list(benchmark(Path(scratch)))
    except (BenchError, OSError, http.client.HTTPException) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    print(f"\n## {title}\n\n| | Measured | Target | |\n|---|---|---|---|")
    verdicts = {True: "met", False: "missed", None: ""}
    for label, figure, target, is_met in rows:
        print(f"| {label} | {figure} | {target} | {verdicts[is_met]} |")
    return 0
