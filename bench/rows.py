"""Runs a benchmark and prints its report, most often a few rows that each have a target."""

import http.client
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from report import table
from servers import BenchError

# What was measured, the figure, the target, and whether that is met.
Row = tuple[str, str, str, bool | None]


def report_text(title: str, benchmark: Callable[[Path], str]) -> int:
    """Runs the benchmark with a scratch folder, prints its report, and returns the exit code."""
    try:
        # Not in /tmp, which may be memory, where storing a record or a file would cost nothing.
        with tempfile.TemporaryDirectory(prefix="hutch-bench-", dir="/var/tmp") as scratch:
            text = benchmark(Path(scratch))
    except (BenchError, OSError, http.client.HTTPException) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    print(f"\n## {title}\n\n{text}")
    return 0


def report_rows(title: str, benchmark: Callable[[Path], Iterable[Row]]) -> int:
    verdicts = {True: "met", False: "missed", None: ""}

    def tabulate(scratch: Path) -> str:
        rows = [(*cells, verdicts[is_met]) for *cells, is_met in benchmark(scratch)]
        return table(["", "Measured", "Target", ""], rows)

    return report_text(title, tabulate)
