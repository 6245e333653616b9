"""Checking one problem on each implementation that takes it."""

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
from primlib.cl.device import Device
from primlib.planning import runtime_dims
from primlib.planning.advice import what_would_help
from primlib.planning.dispatch import implementations_of
from primlib.planning.implementation import Implementation
from primlib.planning.require import Declined
from primlib.sparse_packing import is_packed_sparse
from tools.fuzzing.problem import DEVICES, FuzzProblem

PACKING_ERROR = 1e-6  # as a share of the largest transformed weight; each is a sum of 9 products in f32
DISPATCH = "dispatch's report"  # takes the place of an implementation's name, for the check of the report itself


@dataclass
class ImplementationRun:
    """What one implementation made of one problem."""

    family: str  # the kernel family
    impl: str
    plan: str = ""
    programs: list[str] = field(default_factory=list)  # a digest of each of its sources
    faults: list[str] = field(default_factory=list)


@functools.cache
def engine(family: str) -> pl.Engine:
    with mock.patch.dict(os.environ, PRIMLIB_KERNELS=family):
        return pl.Engine("opencl" if family == "gpu" else "opencl-cpu")


def targets(problem: FuzzProblem) -> list[tuple[str, Implementation]]:
    """Pair each kernel family with each implementation. The generic implementation gets only one family."""
    pairs = []
    for family in DEVICES:
        for implementation in implementations_of(engine(family), problem.op, problem.attr):
            if not implementation.is_generic or family == problem.generic_family:
                pairs.append((family, implementation))
    return pairs


class Checker:
    """Runs one problem on one implementation after another. They share its inputs and expected outputs."""

    def __init__(self, problem: FuzzProblem) -> None:
        self._problem = problem
        self._dispatched = functools.cache(lambda family: pl.PrimitiveDesc(engine(family), problem.op, problem.attr))
        self._verifiers: dict[bool, Verifier] = {}  # by whether the run is in place

    @property
    def kind(self) -> str:
        return type(self._problem.op).__name__

    @property
    def digest(self) -> str:
        return self._problem.digest

    def targets(self) -> list[tuple[str, str]]:
        """Return the kernel family and the name of each implementation to try, and then of each family's report."""
        return [*self._implementations, *((family, DISPATCH) for family in DEVICES)]

    @functools.cached_property
    def _implementations(self) -> dict[tuple[str, str], Implementation]:
        return {(family, each.name): each for family, each in targets(self._problem)}

    def describe(self, run: ImplementationRun) -> list[str]:
        """Say how to repeat a run that failed."""
        problem = self._problem
        special = f", {problem.special} in {problem.special_input}" if problem.special_input else ""
        impl = "all" if run.impl == DISPATCH else run.impl
        return [
            f"FAILED tools/fuzz {problem.seed}: {run.impl}, plan {run.plan or 'default'}",
            f"  device {problem.devices[run.family]}, misalign {problem.misalign}, in place {problem.inplace}{special}",
            f"  PRIMLIB_KERNELS={run.family} {problem.bench_command(impl)}",
        ]

    def forced(self, family: str, implementation: Implementation) -> pl.PrimitiveDesc | None:
        """Return the problem with its plan from this implementation, or None if the implementation declines.

        If the generic implementation declines and so do all others, that is a finding, and Unimplemented is raised.
        """
        problem = self._problem
        device = self._device(family)
        try:
            plans = list(itertools.islice(implementation.plans(problem.op, problem.attr, device), problem.plan + 1))
        except Declined:
            plans = []
        if plans:
            return self._dispatched(family).with_plan(implementation, plans[problem.plan % len(plans)])
        if implementation.is_generic and problem.op.parameters.get("algorithm") != "winograd":
            self._dispatched(family)
        return None

    def _device(self, family: str) -> Device:
        """Return the description of the device that the problem is planned for."""
        return dataclasses.replace(engine(family).backend.device, **DEVICES[family][self._problem.devices[family]])

    def runs(self, family: str, name: str) -> Iterator[ImplementationRun]:
        if name == DISPATCH:
            yield self._report_run(family)
        else:
            yield from self._implementation_runs(family, name)

    def _report_run(self, family: str) -> ImplementationRun:
        """Write dispatch's report, and its advice. Neither may raise.

        Dispatch seeks advice only if no fast implementation takes the problem, which is rare. Here it is always sought.
        """
        run = ImplementationRun(family, DISPATCH)
        problem = self._problem
        try:
            str(pl.dispatch(engine(family), problem.op, problem.attr))
            op, attr = runtime_dims.at_typical_size(problem.op, problem.attr)
            fast = [each for each in implementations_of(engine(family), op, attr) if not each.is_generic]
            what_would_help(fast, op, attr, self._device(family))
        except Exception:
            run.faults = _last_exception()
        return run

    def _implementation_runs(self, family: str, name: str) -> Iterator[ImplementationRun]:
        """Yield the implementation's run, unless it declines. If it packs its weights, that reorder is a second run."""
        run = ImplementationRun(family, name)
        try:
            pd = self.forced(family, self._implementations[family, name])
            if pd is None:
                return
            run.plan = pd.plan.label
            verifier = self._verifier(pd)
            run.faults = verifier.check(_build(pd, run), self._problem.misalign).faults
            for argument, desc in pd.descs.items():
                if desc.packing and not is_packed_sparse(desc):  # only the host packs those
                    yield run
                    run = ImplementationRun(family, "the reorder to packed weights")
                    self._check_packing(desc, verifier.inputs[argument], run)
        except Exception:
            run.faults = _last_exception()
        yield run

    def _verifier(self, pd: pl.PrimitiveDesc) -> Verifier:
        sharing_outputs = [output for output in pd.op.outputs if output.in_place]
        layouts_agree = all(pd.descs[output.name] == pd.descs[output.in_place] for output in sharing_outputs)
        inplace = self._problem.inplace and layouts_agree
        if inplace not in self._verifiers:
            verifier = Verifier(pd, inplace)
            if self._problem.special_input:
                values = verifier.inputs[self._problem.special_input]  # an output in place shares this array
                values.flat[[values.size // 3, -1]] = self._problem.special
                verifier.expected = reference(pd.op, verifier.inputs, pd.attr)
            self._verifiers[inplace] = verifier
        return self._verifiers[inplace]

    def _check_packing(self, packed: pl.MemoryDesc, values: np.ndarray, run: ImplementationRun) -> None:
        pd = pl.PrimitiveDesc(engine(run.family), pl.Reorder(pl.MemoryDesc(packed.dims, packed.dtype), packed))
        run.impl = pd.impl_name
        outputs, run.faults = run_guarded(_build(pd, run), {"src": values}, misalign=self._problem.misalign)
        expected = packed.packing.transform(values)
        error = abs(outputs["dst"] - expected).max()
        if np.isnan(error) or error > PACKING_ERROR * abs(expected).max():
            run.faults.append(f"dst is off by {error} in {packed}")


def _last_exception() -> list[str]:
    return traceback.format_exc(limit=-3).splitlines()[1:]


def _build(pd: pl.PrimitiveDesc, run: ImplementationRun) -> pl.Primitive:
    """Make the primitive, and note its programs in `run`."""
    primitive = pl.Primitive(pd)
    run.programs = [hashlib.sha256(source.encode()).hexdigest()[:12] for source in primitive.executable.sources]
    return primitive
