"""Checking a primitive against the reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from primlib.attr import Attr, PostSum
from primlib.bench.compare import EPSILON, Tolerance, describe, wrong_elements
from primlib.bench.data import Arrays, nonzero_integers, quantization
from primlib.bench.drivers import driver_of
from primlib.bench.run.guard import run_guarded, sharing
from primlib.bench.run.reference import finished, reference
from primlib.dtypes import DTYPES, convert
from primlib.layout import MemoryDesc
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.hostdata import pack, unpack

TIE = 9e-6  # an integer result this close to a half may round either way
WINOGRAD_ERROR = 2e-5  # of the largest sum

Given = Mapping[str, float]  # single scales and zero points that were asked for, by argument


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)  # stray writes and the worst elements; empty if all is right
    errors: int = 0  # wrong elements
    total: int = 0  # compared elements
    doubt: str = ""  # why agreement proves too little, if it does

    @property
    def ok(self) -> bool:
        return not self.faults


def make_inputs(pd: PrimitiveDesc, given: Given | None = None) -> Arrays:
    """The same values on every call, in the arguments' types: the inputs, and dst if a sum post-op reads it."""
    rng, op, attr = np.random.default_rng(0), pd.op.with_descs(pd.descs), pd.attr
    values = driver_of(op).fill(op, rng)
    sums = any(isinstance(post_op, PostSum) for post_op in attr.post_ops)
    values |= {name: nonzero_integers(rng, pd.descs[name], 16) for name in [*attr.operands, *["dst"] * sums]}
    values |= {name: values[name] > 0 for name in attr.operands if name.endswith("_condition")}
    values |= {name: quantization(rng, name, pd.descs[name]) for name in attr.quants}
    values |= {name: np.full(pd.descs[name].dims, value) for name, value in (given or {}).items()}
    for name, quant in attr.zero_points.items():
        if name != "dst" and not quant.mask:
            values[name] = values[name] + values[f"{name}_zero_points"]
    return {name: _stored(array, pd.descs[name]) for name, array in values.items()}


def _stored(values: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    values = convert(values, desc.dtype)
    if not desc.overlaps_itself:
        return values
    data = np.empty(desc.nbytes, np.uint8)
    pack(values, data, desc)
    return unpack(data, desc)


class Verifier:
    """One problem's inputs and expected outputs. It can judge many primitives of that problem, in any layouts."""

    def __init__(self, pd: PrimitiveDesc, inplace: bool = False, given: Given | None = None) -> None:
        self._op, self._attr, self._inplace = pd.op, pd.attr, inplace
        self.inputs = make_inputs(pd, given)
        self.inputs |= {output: self.inputs[name] for output, name in sharing(pd, inplace).items()}
        self.expected = reference(pd.op, self.inputs, pd.attr)

    def check(self, primitive: Primitive, misalign: int = 0) -> Verdict:
        outputs, faults = run_guarded(primitive, self.inputs, self._inplace, misalign)
        verdict = Verdict(faults)
        for name, got in outputs.items():
            self._judge(name, got, verdict, primitive.pd.algorithm == "winograd")
        return verdict

    def allowed(self, name: str, is_winograd: bool) -> np.ndarray:
        """The largest error of each element, for a checker that cannot run the reference."""
        values, tolerance = self.expected[name].astype(np.float64), self._tolerance(name)
        sizes = np.nan_to_num(abs(values), posinf=0)
        allowed = tolerance.allowed(sizes)
        if is_winograd:
            return allowed + WINOGRAD_ERROR * sizes.max(initial=0) + EPSILON[self._op.descs[name].dtype] * sizes
        if self._may_tie(name, tolerance):
            return allowed + self._is_near_tie(values, np.arange(values.size)).reshape(values.shape)
        return allowed

    def _tolerance(self, name: str) -> Tolerance:
        own = driver_of(self._op).tolerance(self._op, name, self.expected[name])
        return own.widened(self._attr, self._op.descs[name].dtype)

    def _may_tie(self, name: str, tolerance: Tolerance) -> bool:
        return name == "dst" and tolerance.ties and not DTYPES[self._op.descs[name].dtype].is_float

    def _judge(self, name: str, got: np.ndarray, verdict: Verdict, is_winograd: bool) -> None:
        expected, tolerance = self.expected[name], self._tolerance(name)
        wrong = wrong_elements(got, expected, tolerance)
        if len(wrong) and is_winograd and name == self._op.outputs[0].name:
            wrong = wrong[~self._is_within_winograd(name, got, wrong, tolerance)]
        if len(wrong) and self._may_tie(name, tolerance):
            wrong = wrong[~self._is_near_tie(got, wrong)]
        verdict.errors += len(wrong)
        verdict.total += got.size
        if len(wrong):
            verdict.faults += describe(name, got, expected, wrong)
        elif got.size >= 10 and (zeros := np.mean(got == 0)) > (tolerance.zeros or 0):
            verdict.doubt = f"{zeros:.0%} of {name} is zero"

    def _is_within_winograd(self, name: str, got: np.ndarray, indices: np.ndarray, tolerance: Tolerance) -> np.ndarray:
        """Whether each element is one that the reference gives for sums that are off by Winograd's error, or less."""
        plain = dataclasses.replace(self._op, **{name: MemoryDesc(got.shape)})
        early = Attr(scales={own: quant for own, quant in self._attr.scales.items() if own != "dst"})
        needed = [own for own in (*plain.descs, *early.quants) if own in self.inputs]
        sums = reference(plain, {own: self.inputs[own] for own in needed}, early)[name]
        error = WINOGRAD_ERROR * float(abs(sums).max())
        ends = [finished(self._op, self._attr, self.inputs, sums + step * error) for step in (-1, 0, 1)]
        low, high = (extreme(ends, 0).flat[indices] for extreme in (np.min, np.max))
        slack = np.maximum(tolerance.absolute, tolerance.threshold * np.maximum(abs(low), abs(high)))
        return (low - slack <= got.flat[indices]) & (got.flat[indices] <= high + slack)

    def _is_near_tie(self, got: np.ndarray, indices: np.ndarray) -> np.ndarray:
        op = dataclasses.replace(self._op, dst=MemoryDesc(got.shape))  # type: ignore[call-arg]
        unrounded = reference(op, self.inputs, self._attr)["dst"].flat[indices]
        return abs(abs(got.flat[indices] - unrounded.astype(np.float64)) - 0.5) <= TIE


def verify(primitive: Primitive | PrimitiveDesc, inplace: bool = False, given: Given | None = None) -> Verdict:
    if isinstance(primitive, PrimitiveDesc):
        primitive = Primitive(primitive)
    return Verifier(primitive.pd, inplace, given).check(primitive)


def verify_repeatable(primitive: Primitive, inplace: bool = False) -> Verdict:
    """Whether two runs agree bit for bit."""
    inputs = make_inputs(primitive.pd)
    (first, faults), (second, _) = (run_guarded(primitive, inputs, inplace) for _ in range(2))
    faults += [f"{name} differs between two runs" for name in first if first[name].tobytes() != second[name].tobytes()]
    return Verdict(faults)
