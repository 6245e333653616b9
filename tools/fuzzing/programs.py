"""Checking the program of a random graph on OpenCL, against the NumPy engine without the compiler's passes."""

from __future__ import annotations

import hashlib
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import primlib as pl
from primlib.graph import Program
from tools.fuzzing.check import ImplementationRun, engine
from tools.fuzzing.graphs import RandomGraph

ROUNDING_ERROR = 2e-5  # as a share of an output's largest magnitude, or of 1 if that is smaller
RUNS_AT_LAST_SIZES = 4  # enough for a recording to take over


@dataclass(frozen=True)
class ProgramChecker:
    """Runs the program of one seed."""

    seed: int
    kind = "program"

    @property
    def family(self) -> str:
        """The kernel family. The CPU kernels get more seeds, since only they share a launch."""
        return "gpu" if self.seed % 4 == 3 else "cpu"

    @property
    def digest(self) -> str:
        """A short hash that is equal for two seeds with the same operations."""
        operations = [str(node.op) for node in RandomGraph(self.seed).graph.nodes]
        return hashlib.sha256(str(operations).encode()).hexdigest()[:16]

    def targets(self) -> list[tuple[str, str]]:
        return [(self.family, f"a program of {self.family} kernels")]

    def runs(self, family: str, name: str) -> Iterator[ImplementationRun]:
        run = ImplementationRun(family, name)
        try:
            _check(RandomGraph(self.seed), run)
        except Exception:
            run.faults = traceback.format_exc(limit=-3).splitlines()[1:]
        yield run

    def describe(self, run: ImplementationRun) -> list[str]:
        return [f"FAILED tools/fuzz --programs {self.seed}: {run.impl}"]


def _check(drawn: RandomGraph, run: ImplementationRun) -> None:
    """Run the program at several sizes, and at the last of them until it is recorded. Note the faults in `run`."""
    reference = drawn.graph.compile(pl.Engine("cpu"), optimize=False)
    program = drawn.graph.compile(engine(run.family))
    tried = drawn.sizes_to_try()
    for sizes in tried:
        run.faults += _faults(drawn, program, reference, sizes)
    for _ in range(RUNS_AT_LAST_SIZES):
        program.prepare()
        run.faults += _faults(drawn, program, reference, tried[-1])
    listing = str(program)
    if "steps that share a launch" in listing:
        run.impl += ", with a shared launch"
    if run.faults:
        run.faults += listing.splitlines()


def _faults(drawn: RandomGraph, program: Program, reference: Program, sizes: dict[str, int]) -> Iterator[str]:
    inputs = drawn.inputs(sizes)
    results = program.run(inputs)
    for name, expected in reference.run(inputs).items():
        result = results[name]
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            yield f"at {sizes}, {name} is {result.dtype}{result.shape} and not {expected.dtype}{expected.shape}"
            continue
        allowed = ROUNDING_ERROR * abs(expected).max(initial=1) if name in drawn.rounded_outputs else 0
        errors = abs(result.astype("f8") - expected.astype("f8"))
        wrong = np.count_nonzero(~(errors <= allowed))
        if wrong:
            yield f"at {sizes}, {wrong} of the {errors.size} elements of {name} are wrong, by up to {errors.max():g}"
