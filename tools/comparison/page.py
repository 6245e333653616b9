"""Writing results as a table in Markdown, and as the chart beside it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tools.comparison.results import BadResults, Row

START = "<!-- tools/compare: start -->"
END = "<!-- tools/compare: end -->"
DETAILS = re.compile(rf"(<!-- tools/compare: each problem of ([\w -]+?) -->).*?{END}", re.DOTALL)
WIN_COLOR = "#2a6fb0"
LOSS_COLOR = "#c8452d"


def table(rows: Sequence[Row]) -> str:
    lines = [
        "| work | peer | speed ratio | problems | slower than the peer | worst |",
        "|---|---|---|---|---|---|",
    ]
    for row in rows:
        cells = [
            row.suite.title,
            row.suite.peer,
            f"**{row.ratio:.2f}x** {row.suite.summary}",
            str(len(row.results)),
            str(sum(result.ratio < 1 for result in row.results)),
            f"{row.worst.ratio:.2f}x `{row.worst.problem}`",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    machines = dict.fromkeys(result.machine for row in rows for result in row.results)
    return "\n".join([*lines, "", *(f"Measured on {machine}." for machine in machines)])


def table_of_problems(rows: Sequence[Row]) -> str:
    lines = ["| suite | problem | primlib, ms | the fastest peer | its ms | speed ratio |", "|---|---|--:|---|--:|--:|"]
    for row in rows:
        for result in row.results:
            ours, theirs = _milliseconds(result.seconds), _milliseconds(result.peer_seconds)
            cells = [f"`{row.suite.name}`", f"`{result.problem}`", ours, result.peer, theirs, f"{result.ratio:.2f}x"]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def write_details(page: Path, rows: Sequence[Row]) -> None:
    """Fill each block of the page that asks for the problems of some suites, if all of those have results."""
    by_name = {row.suite.name: row for row in rows}

    def filled(block: re.Match[str]) -> str:
        names = block[2].split()
        if not all(name in by_name for name in names):
            return block[0]
        return f"{block[1]}\n{table_of_problems([by_name[name] for name in names])}\n{END}"

    page.write_text(DETAILS.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")


def write_page(page: Path, rows: Sequence[Row]) -> None:
    """Replace what stands between the page's two marks, and draw the chart under the page's name."""
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise BadResults(f"{page} needs the line {START} and then the line {END}")
    picture = page.with_suffix(".svg")
    draw(rows, picture)
    caption = "Each problem's speed over its peer's, suite by suite"
    page.write_text(f"{before}{START}\n{table(rows)}\n\n![{caption}]({picture.name})\n{END}{after}", encoding="utf-8")


def draw(rows: Sequence[Row], path: Path) -> None:
    """Draw a dot for each problem, and a bar for each suite's summary."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    dots = [(result.ratio, place) for place, row in enumerate(rows) for result in row.results]
    wins = [(ratio, place) for ratio, place in dots if ratio >= 1]
    losses = [(ratio, place) for ratio, place in dots if ratio < 1]
    groups = (wins, WIN_COLOR, "a problem that primlib wins"), (losses, LOSS_COLOR, "one that it loses")
    for group, color, label in groups:
        axes.scatter([x for x, _ in group], [y for _, y in group], 22, color, alpha=0.6, linewidths=0, label=label)
    axes.scatter([row.ratio for row in rows], range(len(rows)), 200, "black", marker="|", label="the suite")
    axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("primlib's speed over the peer's")
    axes.set_yticks(range(len(rows)), [f"{row.suite.title} ({row.suite.peer})" for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="y", alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "primlib"}):  # small, and the same each time
        figure.savefig(path, metadata={"Date": None, "Creator": None})
