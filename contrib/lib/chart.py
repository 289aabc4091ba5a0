"""Turns the sweep's results into the chart of latency and bandwidth against size."""

import json
import subprocess
import sys
from pathlib import Path

from lib.contenders import RunError
from lib.records import Results
from lib.rounds import compare_samples
from lib.rows import BANDWIDTH_SWEEP, LATENCY_SWEEP, TRANSPORTS, Row, size_label

# The system's matplotlib is hidden from a Python that comes from pyenv, conda or a venv.
INTERPRETERS = (sys.executable, "/usr/bin/python3")
PLOT = Path(__file__).with_name("plot.py")


def python_with_matplotlib() -> str:
    for python in filter(lambda each: Path(each).exists(), INTERPRETERS):
        if subprocess.run([python, "-c", "import matplotlib"], capture_output=True).returncode == 0:
            return python
    raise RunError("--svg needs matplotlib: install it, for example as python3-matplotlib with apt")


def panel(title: str, rows: tuple[Row, ...], results: Results) -> dict[str, object]:
    """One of the panels that plot.py takes."""
    curves: dict[str, dict[str, list[tuple[int, float]]]] = {}
    largest = 0
    for transport in TRANSPORTS:
        for row in rows:
            if record := results.get((row.name, transport)):
                comparison = compare_samples(record.samples, row.metric)
                points = curves.setdefault(transport, {"Keel": [], "UCX": []})
                points["Keel"].append((row.size, comparison.keel.median))
                points["UCX"].append((row.size, comparison.ucx.median))
                largest = max(largest, row.size)
    if not curves:
        raise RunError("there is nothing to draw: measure with --rows sweep")
    ticks = [(row.size, size_label(row.size)) for row in rows[1::2] if row.size <= largest]
    return {"title": title, "ticks": ticks, "curves": curves}


def draw(results: Results) -> str:
    """Returns the text of an SVG."""
    panels = [
        panel("Latency in µs (lower is better)", LATENCY_SWEEP, results),
        panel("Bandwidth in MiB/s (higher is better)", BANDWIDTH_SWEEP, results),
    ]
    command = [python_with_matplotlib(), str(PLOT)]
    return subprocess.check_output(command, input=json.dumps(panels), encoding="utf-8")
