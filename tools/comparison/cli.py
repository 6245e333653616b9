"""Check and time primlib against its peers on this machine's CPU. The exit status is 1 if any result is wrong."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import primlib as pl
from tools.comparison import busy_core, page, results, service, varying
from tools.comparison.language import checks
from tools.comparison.overheads import execute_cost, import_cost
from tools.comparison.results import BadResults, Result, Row
from tools.comparison.sides import prepare_peers
from tools.comparison.suite import Contest, Problem, Suite, WrongResult
from tools.comparison.suites import all_suites
from tools.comparison.timing import best_times, fma_peak

OVERHEADS = "python"  # the command line names it like a suite, but it is no row of the table
SERVICE = "service"  # nor is this
VARYING = "varying"  # nor this
BUSY_CORE = "busy-core"  # nor this
LANGUAGE = "language"  # nor the checks of a language model


def main(arguments: Sequence[str] | None = None) -> int:
    suites = all_suites()
    choices = [*suites, OVERHEADS, SERVICE, VARYING, BUSY_CORE, LANGUAGE]
    parser = argparse.ArgumentParser("tools/compare", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(choices)} (default: the whole table)")
    parser.add_argument("--match", type=_pattern, default="", help="only problems whose name holds this expression")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes (default: 5)")
    parser.add_argument("--check", action="store_true", help="compile and verify, but time nothing")
    parser.add_argument("--save", type=Path, metavar="FILE", help="append each result to FILE, as a line of JSON")
    parser.add_argument("--load", type=Path, metavar="FILE", help="measure nothing, and take the results from FILE")
    parser.add_argument("--page", type=Path, help="write the table into this Markdown page, and the chart beside it")
    parser.add_argument("--details", type=Path, nargs="+", default=[], help="pages whose tables of problems to fill")
    options = parser.parse_args(arguments)
    for name in options.suites:
        if name not in choices:
            parser.error(f"suite is {name!r}; it must be one of {', '.join(choices)}")
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; it must be at least 1")
    chosen = [suite for name, suite in suites.items() if name in options.suites or not options.suites]
    try:
        found = results.read(options.load) if options.load else list(_measure(chosen, options))
        rows = results.rows(chosen, [result for result in found if options.match.search(result.problem)])
        if rows:
            print(f"\n{page.table(rows)}")
            if options.page:
                page.write_page(options.page, rows)
            for path in options.details:
                page.write_details(path, rows)
        elif options.load or (chosen and not options.check):
            raise BadResults(f"no problem of the chosen suites matches {options.match.pattern!r}")
    except (WrongResult, BadResults, pl.Error, OSError) as error:
        parser.exit(1, f"tools/compare: {error}\n")
    return 0


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _measure(suites: Sequence[Suite], options: argparse.Namespace) -> Iterator[Result]:
    engine = pl.Engine("opencl-cpu")
    device = engine.backend.device
    prepare_peers(device.compute_units)
    peers = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "ncnn"))
    machine = f"{device.compute_units} cores of {device.name} ({device.lanes} lanes), {device.driver}; {peers}"
    print(machine)
    if not options.check:
        print(f"FMA peak: {fma_peak(engine, options.rounds) / 1e9:.0f} GFLOP/s")
    for suite in suites:
        print(f"\n{suite.name:40} {'ms':>9} {'GFLOP/s':>8} {'peer, ms':>9} {'ratio':>6}")
        measured = list(_measure_suite(engine, suite, machine, options))
        if measured:
            print(f"{suite.summary:69} {Row(suite, measured).ratio:6.2f}")
        yield from measured
    if OVERHEADS in options.suites:
        print(f"\ncached execute: {execute_cost(engine, options.rounds) * 1e6:.1f} us")
        print(f"import primlib, after NumPy: {import_cost(options.rounds) * 1e3:.1f} ms")
    if SERVICE in options.suites:
        print()
        for line in service.report(engine, options.rounds):
            print(line, flush=True)
    if VARYING in options.suites:
        print()
        for line in varying.report(engine, options.rounds):
            print(line, flush=True)
    if BUSY_CORE in options.suites:
        print()
        for line in busy_core.report(engine, options.rounds, options.match):
            print(line, flush=True)
    if LANGUAGE in options.suites:
        print()
        for line in checks.report(engine):
            print(line, flush=True)


def _measure_suite(engine: pl.Engine, suite: Suite, machine: str, options: argparse.Namespace) -> Iterator[Result]:
    for problem in suite.problems():
        if not options.match.search(problem.name):
            continue
        contest = problem.contest(engine)
        contest.verify(f"{suite.name} {problem.name}")
        if options.check:
            print(f"{problem.name:40} is right  {contest.ours.detail}", flush=True)
            continue
        result = _time_contest(suite, problem, contest, machine, options.rounds)
        rate = f"{problem.flops / result.seconds / 1e9:.0f}" if problem.flops else ""
        times = f"{result.seconds * 1e3:9.3f} {rate:>8} {result.peer_seconds * 1e3:9.3f} {result.ratio:6.2f}"
        print(f"{problem.name:40} {times}  {result.peer}; {result.detail}", flush=True)
        if options.save:
            results.append(options.save, result)
        yield result


def _time_contest(suite: Suite, problem: Problem, contest: Contest, machine: str, rounds: int) -> Result:
    our_seconds, *peers_seconds = best_times(contest.sides, rounds)
    fastest_peer = contest.peers[peers_seconds.index(min(peers_seconds))]
    return Result(
        suite=suite.name,
        problem=problem.name,
        count=problem.count,
        flops=problem.flops,
        seconds=our_seconds,
        detail=contest.ours.detail,
        peer=f"{fastest_peer.name} {fastest_peer.detail}".strip(),
        peer_seconds=min(peers_seconds),
        machine=machine,
    )
