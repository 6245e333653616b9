"""One problem on each implementation that takes it."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import primlib as pl
from primlib.bench.check.reference import reference
from primlib.bench.run.guard import run_guarded
from primlib.bench.run.verify import Verifier
from primlib.planning.require import Declined
from primlib.runtime.backend import Implementation
from tools.fuzzing.problem import DEVICES, Problem

PACKING_ERROR = 1e-6  # of the largest transformed weight; each is a sum of 9 products in f32


@dataclass
class Run:
    family: str
    impl: str
    plan: str = ""
    programs: list[str] = field(default_factory=list)  # digests of its sources
    faults: list[str] = field(default_factory=list)


@functools.cache
def engine(family: str) -> pl.Engine:
    with mock.patch.dict(os.environ, PRIMLIB_KERNELS=family):
        return pl.Engine("opencl" if family == "gpu" else "opencl-cpu")


def targets(problem: Problem) -> list[tuple[str, Implementation]]:
    """Each kernel family with each implementation, but the generic one with only one of them."""
    pairs = ((family, each) for family in DEVICES for each in engine(family).backend.implementations(problem.op))
    return [(family, each) for family, each in pairs if not each.name.endswith(":ref") or family == problem.generic]


class Checker:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._dispatched = functools.cache(lambda family: pl.PrimitiveDesc(engine(family), problem.op, problem.attr))
        self._verifiers: dict[bool, Verifier] = {}

    def forced(self, family: str, implementation: Implementation) -> pl.PrimitiveDesc | None:
        """None if the implementation declines. It raises Unimplemented if the generic one and all others do."""
        problem = self._problem
        device = dataclasses.replace(engine(family).backend.device, **DEVICES[family][problem.devices[family]])
        try:
            plans = list(itertools.islice(implementation.plans(problem.op, problem.attr, device), problem.plan + 1))
        except Declined:
            plans = []
        if not plans:
            if implementation.name.endswith(":ref") and problem.op.parameters.get("algorithm") != "winograd":
                self._dispatched(family)
            return None
        return self._dispatched(family)._forced_to(implementation.name, plans[problem.plan % len(plans)])

    def runs(self, family: str, implementation: Implementation) -> Iterator[Run]:
        """No run if it declines, and a second one for the reorder that packs its weights."""
        run = Run(family, implementation.name)
        try:
            pd = self.forced(family, implementation)
            if pd is None:
                return
            run.plan, verifier = pd.plan.label, self._verifier(pd)
            run.faults = verifier.check(_build(pd, run), self._problem.misalign).faults
            for name in [name for name, desc in pd.descs.items() if desc.packing]:
                yield run
                run = Run(family, "the reorder to packed weights")
                self._check_packing(pd.descs[name], verifier.inputs[name], run)
        except Exception:
            run.faults = traceback.format_exc(limit=-3).splitlines()[1:]
        yield run

    def _verifier(self, pd: pl.PrimitiveDesc) -> Verifier:
        pairs = [(pd.descs[output.name], pd.descs[output.in_place]) for output in pd.op.outputs if output.in_place]
        inplace = self._problem.inplace and all(output == source for output, source in pairs)
        if inplace not in self._verifiers:
            verifier = self._verifiers[inplace] = Verifier(pd, inplace)
            if name := self._problem.spoiled:
                values = verifier.inputs[name]  # which an output in place shares
                values.flat[[values.size // 3, -1]] = self._problem.special
                verifier.expected = reference(pd.op, verifier.inputs, pd.attr)
        return self._verifiers[inplace]

    def _check_packing(self, packed: pl.MemoryDesc, values: np.ndarray, run: Run) -> None:
        pd = pl.PrimitiveDesc(engine(run.family), pl.Reorder(pl.MemoryDesc(packed.dims, packed.dtype), packed))
        run.impl, expected = pd.impl_name, packed.packing.transform(values)
        outputs, run.faults = run_guarded(_build(pd, run), {"src": values}, misalign=self._problem.misalign)
        if not (error := abs(outputs["dst"] - expected).max()) <= PACKING_ERROR * abs(expected).max():
            run.faults.append(f"dst is off by {error} in {packed}")


def _build(pd: pl.PrimitiveDesc, run: Run) -> pl.Primitive:
    primitive = pl.Primitive(pd)
    sources = (kernel.source for kernel in primitive._current[0]._kernels)  # type: ignore[attr-defined]
    run.programs = [hashlib.sha256(source.encode()).hexdigest()[:12] for source in sources]
    return primitive
