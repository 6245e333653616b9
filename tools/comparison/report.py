"""Check and time primlib against its peers on this machine's CPU. The exit status is 1 if any result is wrong."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from statistics import geometric_mean

import numpy as np
import torch

import primlib as pl
from primlib.bench.case import Case
from primlib.bench.grammar import expand
from primlib.bench.reference import reference
from tools.comparison.overheads import execute_cost, import_cost
from tools.comparison.sides import Problem, peers, prepare_peers, primlib_side
from tools.comparison.timing import best_times, fma_peak

SUITES = {
    "resnet50": ["--conv", "--batch=resnet50"],
    "resnet50-batch8": ["--conv", "--mb=8", "--batch=resnet50"],
    "matmul": ["--matmul", *(f"{size}x{size}:{size}x{size}" for size in (256, 1024, 2048)), "--batch=bert"],
    "mobilenet": ["--conv", "--batch=mobilenet"],
    "vgg19": ["--conv", "--batch=vgg19"],
}
DEFAULT = ["resnet50", "resnet50-batch8", "matmul", "python"]
COLUMNS = f" | {'primlib':>7} {'of peak':>7} {'peer':>7} {'':7} {'ratio':>5}"


class WrongResult(Exception):
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tools/compare", description=__doc__)
    choices = [*SUITES, "python"]
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(choices)} (default: {' '.join(DEFAULT)})")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes (default: 5)")
    options = parser.parse_args(arguments)
    if unknown := [suite for suite in options.suites if suite not in choices]:
        parser.error(f"suite is {unknown[0]!r}; it must be one of {', '.join(choices)}")
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; it must be at least 1")
    try:
        _report(pl.Engine("opencl-cpu"), options.suites or DEFAULT, options.rounds)
    except (WrongResult, pl.Error) as error:
        parser.exit(1, f"tools/compare: {error}\n")
    return 0


def _report(engine: pl.Engine, suites: Sequence[str], rounds: int) -> None:
    device = engine.backend.device
    prepare_peers(device.compute_units)
    peak = fma_peak(engine, 4 * rounds)
    print(f"{engine.name}, {device.driver}; PyTorch {torch.__version__}, NumPy {np.__version__}")
    print(f"FMA peak: {peak / 1e9:.0f} GFLOP/s")
    for suite in suites:
        if suite == "python":
            print(f"\ncached execute: {execute_cost(engine, rounds) * 1e6:.1f} us")
            print(f"import primlib, after NumPy: {import_cost(rounds) * 1e3:.1f} ms")
        else:
            _print_suite(engine, suite, rounds, peak)


def _print_suite(engine: pl.Engine, suite: str, rounds: int, peak: float) -> None:
    print(f"\n{suite + ', GFLOP/s':28} | {'prepacked':37} | row-major\n{'':28}{COLUMNS * 2}")
    ratios = []
    for case in expand(SUITES[suite]):
        results = compare(engine, case, rounds)
        ratios.append([ours / theirs for ours, theirs, _ in results])
        cells = (
            f" | {ours / 1e9:7.1f} {ours / peak:7.0%} {theirs / 1e9:7.1f} {peer:7} {ours / theirs:5.2f}"
            for ours, theirs, peer in results
        )
        print(f"{case.name.partition(':')[2].partition('*')[0] or case.problem.text:28}{''.join(cells)}", flush=True)
    print(f"{'geometric mean':28}{''.join(f' | {geometric_mean(column):37.2f}' for column in zip(*ratios))}")


def compare(engine: pl.Engine, case: Case, rounds: int) -> list[tuple[float, float, str]]:
    """primlib's FLOP/s, then the fastest peer's and its name: first prepacked, then row-major.

    A peer that takes row-major tensors also counts in the first comparison.
    """
    op, rng = case.op, np.random.default_rng(0)
    assert isinstance(op, Problem)
    inputs = {name: rng.standard_normal(desc.dims, np.float32) for name, desc in op.descs.items() if name != "dst"}
    plain = peers(op, inputs, packed=False)
    sides = [*(primlib_side(engine, op, inputs, packed) for packed in (True, False)), *plain]
    sides += peers(op, inputs, packed=True)
    expected = reference(op, inputs)["dst"]
    for side in sides:
        if not side.is_right(expected):
            raise WrongResult(f"{side.name} differs from the reference on {case.repro}")
    packed, row_major, *others = (
        (case.flops / seconds, side.name) for side, seconds in zip(sides, best_times(sides, rounds))
    )
    return [(packed[0], *max(others)), (row_major[0], *max(others[: len(plain)]))]
