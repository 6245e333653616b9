"""What another semiring costs: primlib's min-plus matmul against its own ordinary one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

import primlib as pl
from tools.comparison.sides import Side, primlib_side, random_inputs
from tools.comparison.suite import Contest, Problem, Suite, UnequalContest

SIZE = 1024


def min_plus(engine: pl.Engine) -> Contest:
    square = pl.MemoryDesc((SIZE, SIZE))
    op = pl.Matmul(square, square)
    inputs = random_inputs(op)
    ours = primlib_side(pl.PrimitiveDesc(engine, replace(op, semiring="min_plus")), inputs)
    ordinary = primlib_side(pl.PrimitiveDesc(engine, op), inputs)
    oracle = Side("NumPy", lambda: np.array([(row[:, None] + inputs["weights"]).min(0) for row in inputs["src"]]))
    return UnequalContest(ours, [ordinary], oracle)


def _problems() -> list[Problem]:
    return [Problem(str(SIZE), min_plus, flops=2 * SIZE**3)]


SUITES = [Suite("min-plus", f"min-plus matmul, {SIZE}", "primlib's ordinary matmul", _problems, position=112)]
