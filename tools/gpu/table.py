"""The GPU report as Markdown."""

from __future__ import annotations

import statistics
from typing import Any

HEADER = "| problem | plan | ms | TFLOP/s | GB/s | peer | ratio | fastest plan | its gain |\n" + "|---" * 9 + "|"


def table(report: dict[str, Any]) -> str:
    lines = [f"# {report['device']['name']}, {report['device']['driver']}"]
    for suite in dict.fromkeys(row["suite"] for row in report["rows"]):
        rows = [row for row in report["rows"] if row["suite"] == suite]
        timed = [row for row in rows if "ms" in row]
        lines += ["", f"## {suite}", ""]
        lines += [HEADER, *map(_line, timed), ""] if timed else []
        lines += [_summary(rows), *(f"- FAULT `{row['problem']}`: {fault}" for row in rows for fault in row["faults"])]
    lines += _fitted_model(report["fit"]) if report.get("fit") else []
    checked = {name for row in report["rows"] for name in row.get("checked", ())}
    missed = ", ".join(name for name in report["implementations"] if name not in checked) or "none"
    lines += ["", f"Implementations that the verify suite did not check: {missed}."] if checked else []
    return "\n".join([*lines, "", f"{report['unfinished']} problems were not reached.\n"])


def _fitted_model(fit: dict[str, Any]) -> list[str]:
    summary = f"Fitted to {fit['samples']} plans, with a median error of {fit['median_error']:.0%}."
    values = {f"speed of {tile}": speed for tile, speed in fit["speeds"].items()} | fit["constants"]
    rows = [f"| {name} | {value:.3g} |" for name, value in values.items()]
    return ["", "## The cost model", "", summary, "", "| constant | value |", "|---|---|", *rows]


def _ratios(row: dict[str, Any]) -> dict[str, float]:
    """Our speed over each peer's."""
    return {name: ms / row["ms"]["primlib"] for name, ms in row["ms"].items() if name != "primlib"}


def _line(row: dict[str, Any]) -> str:
    ms, sweep, ratios = row["ms"]["primlib"], row["sweep_ms"], _ratios(row)
    fastest, order = min(sweep, key=sweep.get), sorted(ratios, key=ratios.get)
    cells = [f"`{row['problem']}`", row["plan"], f"{ms:.4f}", f"{row['flops'] / ms / 1e9:.3g}"]
    cells += [f"{row['bytes'] / ms / 1e6:.0f}", ", ".join(order), ", ".join(f"{ratios[name]:.2f}" for name in order)]
    cells += [fastest, f"{sweep.get(row['plan'], float('nan')) / sweep[fastest]:.2f}"]
    return f"| {' | '.join(cells)} |"


def _summary(rows: list[dict[str, Any]]) -> str:
    text = f"{len(rows)} problems, {sum(bool(row['faults']) for row in rows)} with faults."
    if verified := sum(row.get("verified", 0) for row in rows):
        text += f" {verified} plans were checked."
    compared = [(row, min(_ratios(row).values())) for row in rows if len(row.get("ms", ())) > 1]
    if compared:
        ratios = [ratio for _, ratio in compared]
        times = [row["count"] * row["ms"]["primlib"] for row, _ in compared]
        summed = sum(time * ratio for time, ratio in zip(times, ratios)) / sum(times)
        mean = statistics.geometric_mean(ratios)
        text += f" Over the fastest peer: geometric mean {mean:.2f}, lowest {min(ratios):.2f}, summed {summed:.2f}."
    return text
