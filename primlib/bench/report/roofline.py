"""--plot: each timed case against the device's measured limits."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from primlib.bench.run.result import Result
from primlib.bench.text import printable
from primlib.errors import check_choice

MAX_NAMES = 12  # with more points, each shows only its case's index
MAX_LABEL = 60  # characters


def check_format(path: Path) -> None:
    check_choice("the suffix of --plot", path.suffix.lower()[1:], FigureCanvasBase.get_supported_filetypes())


def roofline(
    results: Sequence[Result], title: str, peak_gflops: float, bandwidth_gbs: float, names: bool = True
) -> Figure:
    """A primitive that memory bounds counts one operation for each element of its first output."""
    points: dict[str, list[tuple[float, float, str]]] = {}
    for result in results:
        case = result.case
        operations = case.flops or case.op.descs[case.op.outputs[0].name].size
        if result.timing and operations:
            label = f"{case.index} {printable(case.name)[:MAX_LABEL] if names and len(results) <= MAX_NAMES else ''}"
            point = operations / case.bytes, operations / result.timing.min_ms / 1e6, label
            points.setdefault(result.impl, []).append(point)
    every, ridge = [point for group in points.values() for point in group], peak_gflops / bandwidth_gbs
    intensities = [ridge, *(x for x, _, _ in every)]
    knots = np.array([min(intensities) / 4, ridge, max(intensities) * 4])

    figure = Figure(figsize=(10, 6.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="operations per byte", ylabel="GFLOP/s")
    roof = f"measured: {peak_gflops:.0f} GFLOP/s in f32, {bandwidth_gbs:.1f} GB/s"
    axes.plot(knots, np.minimum(knots * bandwidth_gbs, peak_gflops), color="black", label=roof)
    for impl, group in points.items():
        axes.scatter([x for x, _, _ in group], [y for _, y, _ in group], label=impl, zorder=3)
    for x, y, label in every:
        axes.annotate(label, (x, y), (4, -3), textcoords="offset points", fontsize=6, parse_math=False)
    axes.set_title(title, parse_math=False)
    axes.grid(which="both", alpha=0.2)
    for text in axes.legend(loc="lower right").get_texts():
        text.set_parse_math(False)
    return figure
