"""What another semiring costs: primlib's min-plus matmul against its own ordinary one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

import primlib as pl
from tools.comparison.sides import Side, primlib_side, random_inputs
from tools.comparison.suite import Contest, Problem, Suite

SIZE = 1024


@dataclass(frozen=True)
class Unlike(Contest):
    """The peer computes something else, so only our side meets the oracle."""

    def verify(self, problem: str) -> None:
        Contest(self.ours, [], self.oracle).verify(problem)


def min_plus(engine: pl.Engine) -> Contest:
    op = pl.Matmul(*[pl.MemoryDesc((SIZE, SIZE))] * 2)
    inputs = random_inputs(op)
    ours, ordinary = (primlib_side(pl.PrimitiveDesc(engine, x), inputs) for x in (replace(op, semiring="min_plus"), op))
    oracle = Side("NumPy", lambda: np.array([(row[:, None] + inputs["weights"]).min(0) for row in inputs["src"]]))
    return Unlike(ours, [ordinary], oracle)


def _problems() -> list[Problem]:
    return [Problem(str(SIZE), min_plus, flops=2 * SIZE**3)]


SUITES = [
    Suite("min-plus", f"min-plus matmul, {SIZE}", "primlib's ordinary matmul", _problems, position=112, target=0.4)
]
