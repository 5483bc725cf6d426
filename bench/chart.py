"""Draws the latencies as an SVG. They span three decades, so each is a dot on a log scale."""

import math
from collections.abc import Iterator

from report import Results
from workloads import WORKLOADS

NAMES = {"hutch": "Hutch", "runsc": "gVisor, cold"}
WIDTH, LEFT, RIGHT, TOP, ROW = 720, 130, 70, 64, 22
TICKS_MS = (1, 10, 100, 1000)
LEAST_MS, MOST_MS = 0.5, 5000
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #57606a }
.strong { font-weight: 600; fill: #1f2328 }
line { stroke: #d8dee4 }
circle { fill: #8c959f }
circle.strong { fill: #0969da }
"""


def x_of(ms: float) -> int:
    share = math.log(ms / LEAST_MS) / math.log(MOST_MS / LEAST_MS)
    return round(LEFT + min(max(share, 0), 1) * (WIDTH - LEFT - RIGHT))


def text(x: int, y: int, words: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" class="{kind}" text-anchor="{anchor}">{words}</text>'


def rows_of(results: Results) -> Iterator[tuple[str, float | None]]:
    """A heading has no figure."""
    for name, workload in WORKLOADS.items():
        figures = [
            (NAMES.get(peer, peer), measurement.paced.p50_ms)
            for (measured, peer), measurement in results.measurements.items()
            if measured == name
        ]
        if figures:
            yield workload.title, None
            yield from sorted(figures, key=lambda figure: figure[1])


def draw(results: Results) -> str:
    rows = list(rows_of(results))
    height = TOP + ROW * len(rows)
    title = "Median time to call a function in a fresh sandbox (log scale)"
    parts = [text(16, 20, title, "strong")]
    for ms in TICKS_MS:
        x = x_of(ms)
        parts.append(f'<line x1="{x}" x2="{x}" y1="{TOP - 6}" y2="{height - 10}"/>')
        parts.append(text(x, TOP - 16, f"{ms:,} ms", anchor="middle"))
    for index, (label, p50_ms) in enumerate(rows):
        y = TOP + ROW * index
        if p50_ms is None:
            parts.append(text(16, y, label, "strong"))
            continue
        kind, x = "strong" if label == NAMES["hutch"] else "", x_of(p50_ms)
        figure = f"{p50_ms:.1f} ms" if p50_ms < 10 else f"{p50_ms:,.0f} ms"
        parts.append(text(28, y, label))
        parts.append(f'<circle cx="{x}" cy="{y}" r="5" class="{kind}"/>')
        parts.append(text(x + 11, y, figure, kind))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}">',
            f"<title>{title}</title><style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
