"""The option --plot, which draws each timed case under the device's measured limits of arithmetic and bandwidth."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from primlib.bench.run.result import CaseResult
from primlib.bench.text import printable
from primlib.errors import check_choice

MAX_NAMES = 12  # with more points, each shows only its case's index
MAX_LABEL = 60  # characters


class _RooflinePoint(NamedTuple):
    intensity: float  # operations per byte
    gflops: float
    impl: str
    label: str


def check_format(path: Path) -> None:
    check_choice("the suffix of --plot", path.suffix.lower()[1:], FigureCanvasBase.get_supported_filetypes())


def roofline(
    results: Sequence[CaseResult], title: str, peak_gflops: float, bandwidth_gbs: float, names: bool = True
) -> Figure:
    """Draw the chart. With `names`, the points of a small run are labelled with their cases' names."""
    points = _points(results, with_names=names and len(results) <= MAX_NAMES)
    ridge = peak_gflops / bandwidth_gbs  # the intensity at which the two limits meet
    intensities = [ridge, *(point.intensity for point in points)]
    corners = np.array([min(intensities) / 4, ridge, max(intensities) * 4])

    figure = Figure(figsize=(10, 6.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="operations per byte", ylabel="GFLOP/s")
    roof = f"measured: {peak_gflops:.0f} GFLOP/s in f32, {bandwidth_gbs:.1f} GB/s"
    axes.plot(corners, np.minimum(corners * bandwidth_gbs, peak_gflops), color="black", label=roof)
    for impl in dict.fromkeys(point.impl for point in points):
        group = [point for point in points if point.impl == impl]
        axes.scatter([point.intensity for point in group], [point.gflops for point in group], label=impl, zorder=3)
    for point in points:
        place = point.intensity, point.gflops
        axes.annotate(point.label, place, (4, -3), textcoords="offset points", fontsize=6, parse_math=False)
    axes.set_title(title, parse_math=False)
    axes.grid(which="both", alpha=0.2)
    for text in axes.legend(loc="lower right").get_texts():
        text.set_parse_math(False)
    return figure


def _points(results: Sequence[CaseResult], with_names: bool) -> list[_RooflinePoint]:
    """Place each timed result. A primitive that memory bounds counts one operation for each element of its output."""
    points = []
    for result in results:
        case = result.case
        operations = case.flops or case.op.descs[case.op.outputs[0].name].size
        if result.timing and operations:
            name = printable(case.name)[:MAX_LABEL] if with_names else ""
            gflops = operations / result.timing.min_ms / 1e6
            points.append(_RooflinePoint(operations / case.bytes, gflops, result.impl, f"{case.index} {name}"))
    return points
