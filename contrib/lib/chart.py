"""Draws the sweep's latency and bandwidth against size, as the text of one SVG."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lib.contenders import RunError
from lib.records import Results
from lib.rounds import judge
from lib.rows import BANDWIDTH_SWEEP, LATENCY_SWEEP, Row, size_label

WIDTH, HEIGHT = 880, 390
PLOT_WIDTH, PLOT_TOP, PLOT_BOTTOM = 345, 34, 310
# The background is the page's own, so each of these stands out from both white and black.
INK = "#768390"
COLOURS = {"Keel": "#2f81f7", "UCX": "#d4700a"}
DASHES = {"shm": "none", "tcp": "6 4"}
TRANSPORT_NAMES = {"shm": "shared memory", "tcp": "TCP"}

# For each library and transport, a value by size.
Curves = dict[tuple[str, str], dict[int, float]]


def curves_of(rows: tuple[Row, ...], results: Results) -> Curves:
    curves: Curves = {}
    for transport in DASHES:
        for row in rows:
            if record := results.get((row.name, transport)):
                verdict = judge(record.samples, row.metric)
                # Keel comes last, and so lies on top.
                for library, spread in (("UCX", verdict.ucx), ("Keel", verdict.keel)):
                    curves.setdefault((library, transport), {})[row.size] = spread.median
    if not curves:
        raise RunError("there is nothing to draw: measure with --rows sweep")
    return curves


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def stroke(library: str, transport: str) -> str:
    dashes = f'stroke-dasharray="{DASHES[transport]}"'
    return f'fill="none" stroke="{COLOURS[library]}" stroke-width="2.2" {dashes}'


@dataclass(frozen=True)
class Panel:
    left: int
    title: str
    rows: tuple[Row, ...]

    def x(self, size: int) -> float:
        return self.left + PLOT_WIDTH * math.log(size) / math.log(self.rows[-1].size)

    def elements(self, results: Results) -> Iterator[str]:
        curves = curves_of(self.rows, results)
        powers = [math.log10(value) for curve in curves.values() for value in curve.values()]
        bottom, top = math.floor(min(powers)), math.floor(max(powers)) + 1

        def y(power: float) -> float:
            return PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * (power - bottom) / (top - bottom)

        yield text(self.left, PLOT_TOP - 14, self.title, 'font-size="14" font-weight="bold"')
        grid = ""
        for power in range(bottom, top + 1):
            grid += f"M{self.left} {y(power):.1f}h{PLOT_WIDTH}"
            label = f"{10.0**power:,.{max(-power, 0)}f}"
            yield text(self.left - 7, y(power) + 4, label, 'text-anchor="end"')
        for row in self.rows[1::2]:
            grid += f"M{self.x(row.size):.1f} {PLOT_TOP}V{PLOT_BOTTOM + 4}"
            label = size_label(row.size)
            yield text(self.x(row.size), PLOT_BOTTOM + 19, label, 'text-anchor="middle"')
        yield f'<path d="{grid}" stroke="{INK}" stroke-opacity="0.3"/>'
        for (library, transport), curve in curves.items():
            points = (f"{self.x(size):.1f},{y(math.log10(at)):.1f}" for size, at in curve.items())
            yield f'<polyline points="{" ".join(points)}" {stroke(library, transport)}/>'


def legend() -> Iterator[str]:
    x, y = 110, HEIGHT - 24
    for transport, name in TRANSPORT_NAMES.items():
        for library in COLOURS:
            yield f'<path d="M{x} {y - 4}h26" {stroke(library, transport)}/>'
            yield text(x + 33, y, f"{library}, {name}", 'font-size="13"')
            x += 110 + 7 * len(name)


def up_to_largest_measured(rows: tuple[Row, ...], results: Results) -> tuple[Row, ...]:
    largest = max(size for curve in curves_of(rows, results).values() for size in curve)
    # An axis needs two sizes.
    return tuple(row for row in rows if row.size <= max(largest, rows[1].size))


def draw(results: Results) -> str:
    latency = up_to_largest_measured(LATENCY_SWEEP, results)
    bandwidth = up_to_largest_measured(BANDWIDTH_SWEEP, results)
    panels = (
        Panel(66, "Latency in µs (lower is better)", latency),
        Panel(506, "Bandwidth in MiB/s (higher is better)", bandwidth),
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img"'
        f' width="{WIDTH}" font-family="sans-serif" font-size="11" fill="{INK}">',
        "<title>Tagged messages by size, on Keel and on UCX</title>",
        *(element for panel in panels for element in panel.elements(results)),
        *legend(),
        "</svg>\n",
    ]
    return "\n".join(lines)
