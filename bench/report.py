"""The benchmark's results, as Markdown."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from servers import Memory
from workloads import WORKLOADS

HEALTHY_TARGET_S = 1
MEMORY_TARGET_MIB = 150


@dataclass(frozen=True)
class Figures:
    """What the load client prints."""

    calls: int
    rate: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Measurement:
    paced: Figures
    sustained: Figures


@dataclass(frozen=True)
class Comparison:
    """What a feature costs, beside the same work without it."""

    title: str
    measured: str
    baseline: str
    target: str
    met: bool

    @staticmethod
    def of_latency(
        title: str, p50_ms: float, beside: str, baseline_ms: float, allowance_ms: float
    ) -> "Comparison":
        return Comparison(
            title=f"{title}: p50",
            measured=f"{p50_ms:.2f} ms ({p50_ms - baseline_ms:+.2f})",
            baseline=f"{baseline_ms:.2f} ms with {beside}",
            target=f"adds under {allowance_ms:.2g} ms",
            met=p50_ms - baseline_ms < allowance_ms,
        )


@dataclass
class Results:
    method: str
    status: dict[str, Any]
    healthy_s: float
    idle: Memory
    # Both by (workload, peer).
    measurements: dict[tuple[str, str], Measurement] = field(default_factory=dict)
    failures: dict[tuple[str, str], str] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)

    def gains(self, workload: str, peer: str) -> tuple[float, float] | None:
        """How many times better than bubblewrap the p50 and the rate are."""
        own = self.measurements.get((workload, peer))
        baseline = self.measurements.get((workload, "bubblewrap"))
        if own is None or baseline is None:
            return None
        return (
            baseline.paced.p50_ms / own.paced.p50_ms,
            own.sustained.rate / baseline.sustained.rate,
        )


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def conditions(results: Results) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    status = results.status
    interpreters = ", ".join(f"{name} {path}" for name, path in status["interpreters"].items())
    templates = ", ".join(f"{each['name']} ({each['state']})" for each in status["templates"])
    return (
        f"- Machine: {len(os.sched_getaffinity(0))} cores of"
        f" {model[1] if model else platform.machine()}, Linux {platform.release()},"
        f" as {'an ordinary user' if os.geteuid() else 'root'}\n"
        f"- Limits enforced by: {status['enforcement']}\n"
        f"- Interpreters: {interpreters}\n"
        f"- Templates at idle: {templates}\n"
        f"- {results.method}"
    )


def measurement_table(results: Results) -> str:
    rows = []
    for (workload, peer), measurement in results.measurements.items():
        paced = measurement.paced
        gains = results.gains(workload, peer)
        rows.append(
            [
                WORKLOADS[workload].title,
                peer,
                f"{paced.p50_ms:.2f}",
                f"{paced.p99_ms:.2f}",
                str(paced.calls),
                f"{measurement.sustained.rate:.1f}",
                *([f"{gain:.2f}x" for gain in gains] if gains else ["-", "-"]),
            ]
        )
    head = ["Workload", "Sandbox", "p50 ms", "p99 ms", "Samples", "Runs/s"]
    return table([*head, "p50 vs bubblewrap", "Rate vs bubblewrap"], rows)


def target_table(results: Results) -> str:
    rows = []
    for name, workload in WORKLOADS.items():
        if (gains := results.gains(name, "hutch")) is None:
            continue
        targets = {"p50": workload.latency_target, "rate": workload.rate_target}
        for (figure, target), gain in zip(targets.items(), gains, strict=True):
            title = f"{workload.title}: {figure} vs bubblewrap"
            rows.append([title, f"{target:g}x", f"{gain:.2f}x", verdict(gain >= target)])

    idle = results.idle
    by_rss = f", {idle.counted_by_rss} counted by RSS" if idle.counted_by_rss else ""
    rows += [
        [
            "Healthy after starting",
            f"{HEALTHY_TARGET_S} s",
            f"{results.healthy_s:.2f} s",
            verdict(results.healthy_s <= HEALTHY_TARGET_S),
        ],
        [
            f"Idle PSS ({idle.processes} processes{by_rss})",
            f"{MEMORY_TARGET_MIB} MiB",
            f"{idle.mib:.1f} MiB",
            verdict(idle.mib < MEMORY_TARGET_MIB),
        ],
    ]
    return table(["Figure", "Target", "Measured", "Verdict"], rows)


def comparison_table(comparisons: Iterable[Comparison]) -> str:
    rows = [[c.title, c.measured, c.baseline, c.target, verdict(c.met)] for c in comparisons]
    return table(["Figure", "Measured", "Beside", "Target", "Verdict"], rows)


def render(results: Results) -> str:
    sections = [conditions(results)]
    if results.measurements:
        sections.append(measurement_table(results))
    sections.append(target_table(results))
    if results.comparisons:
        sections.append(comparison_table(results.comparisons))
    for (workload, peer), reason in results.failures.items():
        sections.append(f"NOT MEASURED: {peer}, {workload}: {reason}")
    return "\n\n".join(sections)
