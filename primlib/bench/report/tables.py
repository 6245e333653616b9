"""The tables that end a timed run: each case's speed under the roofline, or its time beside oneDNN's."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich import box
from rich.console import Console, ConsoleOptions
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from primlib.bench.notation.problems import split_name
from primlib.bench.parse.case import Case
from primlib.bench.run.result import CaseResult
from primlib.bench.text import printable
from primlib.runtime.engine import Engine

MAX_LABEL = 200  # characters
# A label leaves out these options, which say little and would crowd out the rest. The tags are row-major.
_UNSHOWN = re.compile("--(attr-scratchpad=.*|attr-deterministic=.*|alg=auto|.?tag=((a|ab|abc|abcd|abcde)(:|$))+)")


class Roof(NamedTuple):
    """The measured limits of a device."""

    gflops: float
    gbs: float

    def least_ms(self, case: Case) -> float:
        """Return the time that the tighter of the two limits allows."""
        return max(case.flops / self.gflops, case.bytes / self.gbs) / 1e6


@dataclass(frozen=True)
class _HangingText:
    """A cell whose further lines are indented, so that they do not look like new rows."""

    text: str

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement.get(console, options, Text(self.text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        width = max(options.max_width, 8)
        yield from map(Text, textwrap.wrap(self.text, width, subsequent_indent="  ", break_on_hyphens=False))


def speed_table(results: Sequence[CaseResult], roofs: Mapping[Engine, Roof]) -> Iterator[Table | Text]:
    """Yield the table of the timed results, and a legend. The total leaves out what dispatch would not choose."""
    table = _table("problem", "kernel", figures=("count", "time, ms", "GFLOP/s", "GB/s", "roofline"))
    total_ms = least_ms = flops = nbytes = 0.0
    for result in results:
        case = result.case
        ms = _ms(result)
        roof = roofs.get(result.engine) if result.engine else None
        least = roof.least_ms(case) if roof else 0.0
        _add_row(table, _label(case), _kernel(result), case.count, *_speeds(ms, case.flops, case.bytes, least))
        if result.dispatched is not False:
            total_ms += case.count * ms
            least_ms += case.count * least
            flops += case.count * case.flops
            nbytes += case.count * case.bytes
    if total_ms and len(results) > 1:
        table.add_section()
        _add_row(table, "total, by count", "", "", *_speeds(total_ms, flops, nbytes, least_ms), style="bold")
    yield table
    yield _note("The time is that of one execution at its best.")
    yield from _unless_verified(results)
    for engine, roof in roofs.items():
        yield _note(f"The limits of {engine.name} are {roof.gflops:,.0f} GFLOP/s in f32, and {roof.gbs:,.0f} GB/s.")
    if roofs:
        yield _note("The roofline is the speed that they allow. Caches, Winograd and narrow types can pass 100%.")


def comparison_table(results: Sequence[CaseResult]) -> Iterator[Table | Text]:
    """Yield the table of the problems from oneDNN's log, with the costliest first, and then what they add up to."""
    table = _table("problem", figures=("runs", "oneDNN, ms", "primlib, ms", "speed-up"))
    ordered = sorted(results, key=lambda result: result.case.count * _logged_ms(result), reverse=True)
    for result in ordered:
        logged_ms = _logged_ms(result)
        ours = _against(logged_ms, _ms(result)) if result.timing else (result.status.lower(), "")
        _add_row(table, _label(result.case), result.case.count, _milliseconds(logged_ms), *ours)
    timed = [result for result in ordered if result.timing]
    table.add_section()
    drivers = dict.fromkeys(result.case.driver.name for result in timed)
    if len(drivers) > 1:
        for name in drivers:
            _add_total(table, f"all runs of {name}", [result for result in timed if result.case.driver.name == name])
    repeated = [result for result in timed if result.case.count > 1]
    if 0 < len(repeated) < len(timed):
        _add_total(table, "problems that ran more than once", repeated, style="bold")
    if timed:
        _add_total(table, "total", timed, style="bold")
    yield table
    yield from _comparison_notes(results, timed)


def _comparison_notes(results: Sequence[CaseResult], timed: Sequence[CaseResult]) -> Iterator[Text]:
    logs = [result.case.settings.logged for result in results if result.case.settings.logged]
    logged_ms = sum(log.total_ms for log in logs)
    covered_ms = sum(result.case.settings.logged.total_ms for result in timed if result.case.settings.logged)
    devices = ", ".join(dict.fromkeys(log.device for log in logs))
    engines = ", ".join(dict.fromkeys(result.engine.name for result in results if result.engine))
    yield _note(f"oneDNN ran on {devices}, and primlib on {engines}.")
    coverage = f"{covered_ms / logged_ms:.1%} of the {_milliseconds(logged_ms)} ms" if logged_ms else "the 0 ms"
    yield _note(f"The total covers {len(timed)} of {len(results)} problems, which took {coverage} in the log.")
    yield _note("Each side's time is that of one execution at its best, and a total counts it for every run.")
    yield from _unless_verified(timed)
    if any(result.case.settings.cold_cache == "none" for result in timed):
        yield _note("primlib ran with warm caches, which an application may lack; --cold-cache=all empties them.")
    single = sum(result.case.count == 1 for result in timed)
    if single:
        yield _note(f"{single} ran only once. A first run is often slow, so their speed-ups may be too high.")


def _table(*texts: str, figures: Sequence[str]) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in texts:
        table.add_column(title, overflow="fold", no_wrap=title != "problem")
    for title in figures:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _add_row(table: Table, label: str, *cells: object, style: str = "") -> None:
    """Add the cells as plain text, so that a name is never read as markup."""
    texts = [Text(printable(str(cell))) for cell in cells]
    table.add_row(_HangingText(printable(label)[:MAX_LABEL]), *texts, style=style)


def _add_total(table: Table, title: str, results: Sequence[CaseResult], style: str = "") -> None:
    runs = sum(result.case.count for result in results)
    logged_ms = sum(result.case.count * _logged_ms(result) for result in results)
    ms = sum(result.case.count * _ms(result) for result in results)
    _add_row(table, title, runs, _milliseconds(logged_ms), *_against(logged_ms, ms), style=style)


def _note(sentence: str) -> Text:
    return Text(printable(sentence))


def _unless_verified(results: Sequence[CaseResult]) -> Iterator[Text]:
    if any(result.case.settings.mode != "CP" for result in results):
        yield _note("The results were not verified; --mode=CP does that.")


def _ms(result: CaseResult) -> float:
    return result.timing.min_ms if result.timing else 0.0


def _logged_ms(result: CaseResult) -> float:
    logged = result.case.settings.logged
    return logged.best_ms if logged else 0.0


def _against(logged_ms: float, ms: float) -> tuple[str, str]:
    return _milliseconds(ms), f"{logged_ms / ms:.2f}x"


def _speeds(ms: float, flops: float, nbytes: float, least_ms: float) -> tuple[str, ...]:
    gflops = f"{flops / ms / 1e6:,.1f}" if flops else ""
    share = f"{least_ms / ms:.0%}" if least_ms else ""
    return _milliseconds(ms), gflops, f"{nbytes / ms / 1e6:,.1f}", share


def _milliseconds(ms: float) -> str:
    return f"{ms:,.4f}"


def _kernel(result: CaseResult) -> str:
    """Return the implementation's name without its back end and its family."""
    return result.impl.split(":", 2)[-1]


def _label(case: Case) -> str:
    """Give a case's name, or else its driver and its sizes, and then the options that are not at their default."""
    name = case.name.removesuffix(f"*{case.count}")
    if not name or re.fullmatch("line[0-9]+", name):  # --replay gives such names
        body, _ = split_name(case.problem.text)
        name = f"{case.driver.name} {body.removesuffix('_')}"
    options = [_short_option(word) for word in case.spelled if not _UNSHOWN.fullmatch(word)]
    return " ".join([name, *options])


def _short_option(word: str) -> str:
    name, _, value = word.removeprefix("--").removeprefix("attr-").partition("=")
    fields = value.split(":")
    if name.endswith("dt") and len(set(fields)) == 1:
        value = fields[0]
    return value if name in ("dir", "dt", "alg") else f"{name}={value}"
