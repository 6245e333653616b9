"""Checking a primitive against the reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from primlib.attr import Attr, PostSum
from primlib.bench.check.block_scales import wrong_in_blocks
from primlib.bench.check.compare import EPSILON, Tolerance, describe_wrong, largest, wrong_elements
from primlib.bench.check.data import Arrays, nonzero_integers, quantization, thinned
from primlib.bench.check.reference import apply_epilogue, reference
from primlib.bench.drivers import driver_of
from primlib.bench.run.guard import in_place_pairs, run_guarded
from primlib.dtypes import DTYPES, convert
from primlib.layout import MemoryDesc
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.hostdata import pack, unpack
from primlib.sparse_packing import is_packed_sparse

TIE = 9e-6  # an integer result this close to a half may round either way
WINOGRAD_ERROR = 2e-5  # the error that Winograd's algorithm may make, as a share of the largest sum
PREPARED_ERROR = 4e-6  # the same share, for a src that went through a prologue or dynamic scales
LEVEL_ERROR = 2**-7  # and for both, where a rounding error of the prologue can break a tie between levels the other way
DROPOUT_ERROR = 4e-7  # relative; OpenCL lets a division be off by 2.5 units in the last place
MIN_ELEMENTS_TO_DOUBT = 10  # a smaller output may well be mostly zeros

Given = Mapping[str, float | np.ndarray]  # the values that the command line gives, by argument


@dataclass
class Verdict:
    """What a check found."""

    faults: list[str] = field(default_factory=list)  # stray writes and the worst elements; empty if all is right
    errors: int = 0  # how many elements are wrong
    total: int = 0  # how many were compared
    doubt: str = ""  # why the agreement proves too little, if it does

    @property
    def ok(self) -> bool:
        return not self.faults


def make_inputs(pd: PrimitiveDesc, given: Given | None = None) -> Arrays:
    """Make values for every argument that is read, in its own type. Every call gives the same values."""
    rng = np.random.default_rng(0)
    descs = pd.descs
    op = pd.op.with_descs(descs)
    values = driver_of(op).fill(op, rng)
    for name in pd.attr.operands:
        values[name] = nonzero_integers(rng, descs[name], 16)
        if name.endswith("_condition"):
            values[name] = values[name] > 0
    if any(isinstance(post_op, PostSum) for post_op in pd.attr.post_ops):
        values["dst"] = nonzero_integers(rng, descs["dst"], 16)
    for name in pd.attr.quants:
        if name not in pd.attr.outputs:
            values[name] = quantization(rng, name, descs[name])
    for name, desc in pd.attr.noise_inputs.items():
        values[name] = rng.integers(-(2**63), 2**63, 2) if name.endswith("_state") else np.full(desc.dims, 0.25)
    for name, value in (given or {}).items():
        values[name] = np.full(descs[name].dims, value)
    for name, quant in pd.attr.zero_points.items():
        if name != "dst" and not quant.mask:  # centre the input on its zero point, so that its sums stay small
            values[name] = values[name] + values[f"{name}_zero_points"]
    for name, desc in op.descs.items():
        if is_packed_sparse(desc):
            values[name] = thinned(rng, values[name], desc.packing.entries)
    stored = {name: _as_stored(array, descs[name]) for name, array in values.items()}
    if group := pd.attr.precomputed_reductions:
        stored["src_reductions"] = stored["src"].reshape(*descs["src_reductions"].dims, group).sum(-1, np.int32)
    return stored


def _as_stored(values: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """Return the values that a memory would hold: converted to its type, and equal wherever elements overlap."""
    values = convert(values, desc.dtype)
    if not desc.overlaps_itself:
        return values
    data = np.empty(desc.nbytes, np.uint8)
    pack(values, data, desc)
    return unpack(data, desc)


class Verifier:
    """One problem's inputs and expected outputs. It can judge many primitives of that problem, in any layouts."""

    def __init__(self, pd: PrimitiveDesc, inplace: bool = False, given: Given | None = None) -> None:
        self._op = pd.op
        self._attr = pd.attr
        self._inplace = inplace
        self.inputs = make_inputs(pd, given)
        self.inputs |= {output: self.inputs[source] for output, source in in_place_pairs(pd, inplace).items()}
        self.expected = reference(pd.op, self.inputs, pd.attr)

    def check(self, primitive: Primitive, misalign: int = 0) -> Verdict:
        """Run the primitive between guard zones, and judge its outputs."""
        outputs, stray_writes = run_guarded(primitive, self.inputs, self._inplace, misalign)
        verdict = self.judge(outputs, is_winograd=primitive.pd.algorithm == "winograd")
        verdict.faults = stray_writes + verdict.faults
        return verdict

    def judge(self, outputs: Arrays, is_winograd: bool) -> Verdict:
        """Compare outputs that were computed from `inputs` with the expected ones."""
        verdict = Verdict()
        wrong_blocks = self._wrong_in_blocks(outputs)
        for name, got in outputs.items():
            tolerance = self._tolerance(name)
            wrong = wrong_blocks[name] if name in wrong_blocks else wrong_elements(got, self.expected[name], tolerance)
            if len(wrong) and is_winograd and name == self._op.outputs[0].name:
                wrong = wrong[~self._is_within_winograd_error(name, got, wrong, tolerance)]
            if len(wrong) and self._may_tie(name, tolerance):
                wrong = wrong[~self._is_near_tie(got, wrong)]
            verdict.errors += len(wrong)
            verdict.total += got.size
            if len(wrong):
                verdict.faults += describe_wrong(name, got, self.expected[name], wrong)
            elif got.size >= MIN_ELEMENTS_TO_DOUBT:
                zeros = np.mean(got == 0)
                if zeros > (tolerance.max_zeros or 0):
                    verdict.doubt = f"{zeros:.0%} of {name} is zero"
        return verdict

    def allowed(self, name: str, is_winograd: bool) -> np.ndarray:
        """Return the largest error of each element of an output, for a checker that cannot run the reference."""
        values = self.expected[name].astype(np.float64)
        tolerance = self._tolerance(name)
        magnitudes = np.nan_to_num(abs(values), posinf=0)
        allowed = tolerance.allowed(magnitudes)
        if is_winograd:
            one_rounding = EPSILON[self._op.descs[name].dtype] * magnitudes
            return allowed + WINOGRAD_ERROR * magnitudes.max(initial=0) + one_rounding
        if self._may_tie(name, tolerance):
            return allowed + self._is_near_tie(values, np.arange(values.size)).reshape(values.shape)
        return allowed

    def _wrong_in_blocks(self, outputs: Arrays) -> Arrays:
        """Return the wrong elements of dst and of its scales, if those are dynamic and either is not as expected."""
        names = ("dst", "dst_scales") if self._attr.dynamic_dst else ()
        if all(outputs[name].tobytes() == self.expected[name].tobytes() for name in names):
            return {}
        return wrong_in_blocks(self._op, self._attr, self.inputs, outputs, self._tolerance("dst", "f32"))

    def _tolerance(self, name: str, dtype: str | None = None) -> Tolerance:
        """Return the tolerance of an output, or the one that it would have in the type `dtype`."""
        if name in self._attr.outputs:
            return Tolerance(max_zeros=1.0)
        driver = driver_of(self._op)
        tolerance = driver.tolerance(self._op, name, self.expected[name])
        if error := driver.fpmath_error(self._op, self._attr.fpmath):
            after_rounding = error + tolerance.relative  # the result is then rounded to its own type
            tolerance = dataclasses.replace(tolerance, absolute=tolerance.absolute + after_rounding)
        if self._attr.prepares_src:
            tolerance = self._after_preparation(tolerance, name)
        dtype = dtype or self._op.descs[name].dtype
        return self._after_dropout(tolerance, dtype) if self._attr.dropout else tolerance.widened(self._attr, dtype)

    def _after_dropout(self, tolerance: Tolerance, dtype: str) -> Tolerance:
        """Dropout magnifies an absolute error as it does the kept elements, and its division rounds. It adds zeros."""
        kept = 1 - float(self.inputs["dropout_probability"][0])
        relative = max(tolerance.relative, EPSILON[dtype], DROPOUT_ERROR) if EPSILON[dtype] else tolerance.relative
        scaled = dataclasses.replace(tolerance, relative=relative, absolute=tolerance.absolute / (kept or 1))
        widened = scaled.widened(self._attr, dtype)
        return dataclasses.replace(widened, max_zeros=1 - kept * (1 - (widened.max_zeros or 0)))

    def _after_preparation(self, tolerance: Tolerance, name: str) -> Tolerance:
        """A prepared src has no small integers left, so its sums round."""
        may_take_other_level = self._attr.prologue and self._attr.dynamic_scales
        error = (LEVEL_ERROR if may_take_other_level else PREPARED_ERROR) * largest(self.expected[name])
        relative = max(tolerance.relative, EPSILON[self._op.descs[name].dtype])
        return dataclasses.replace(tolerance, relative=relative, absolute=tolerance.absolute + error, allow_ties=True)

    def _may_tie(self, name: str, tolerance: Tolerance) -> bool:
        if self._attr.rounding == "stochastic":  # a half is then no special value
            return False
        return name == "dst" and tolerance.allow_ties and not DTYPES[self._op.descs[name].dtype].is_float

    def _is_near_tie(self, got: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Say for each of these elements of dst whether it is half a unit from the reference's unrounded result."""
        in_f32 = dataclasses.replace(self._op, dst=MemoryDesc(got.shape))  # type: ignore[call-arg]
        unrounded = reference(in_f32, self.inputs, self._attr)["dst"].flat[indices]
        distance = abs(got.flat[indices] - unrounded.astype(np.float64))
        return abs(distance - 0.5) <= TIE

    def _is_within_winograd_error(
        self, name: str, got: np.ndarray, indices: np.ndarray, tolerance: Tolerance
    ) -> np.ndarray:
        """Say for each of these elements whether sums that are off by Winograd's error, or less, would give it."""
        sums = self._sums_before_epilogue(name)
        error = WINOGRAD_ERROR * float(abs(sums).max())
        outcomes = [apply_epilogue(self._op, self._attr, self.inputs, sums + shift) for shift in (-error, 0, error)]
        low = np.min(outcomes, axis=0).flat[indices]
        high = np.max(outcomes, axis=0).flat[indices]
        slack = np.maximum(tolerance.absolute, tolerance.relative * np.maximum(abs(low), abs(high)))
        return (low - slack <= got.flat[indices]) & (got.flat[indices] <= high + slack)

    def _sums_before_epilogue(self, name: str) -> np.ndarray:
        """Compute an output in f32, with the scales of the inputs but without post-ops and dst's quantization."""
        op = dataclasses.replace(self._op, **{name: MemoryDesc(self.expected[name].shape)})
        attr = Attr(scales={argument: quant for argument, quant in self._attr.scales.items() if argument != "dst"})
        needed = (*op.descs, *attr.quants)
        inputs = {argument: values for argument, values in self.inputs.items() if argument in needed}
        return reference(op, inputs, attr)[name]


def verify(primitive: Primitive | PrimitiveDesc, inplace: bool = False, given: Given | None = None) -> Verdict:
    """Run a primitive on bench's data, and compare every element of its outputs with the reference."""
    if isinstance(primitive, PrimitiveDesc):
        primitive = Primitive(primitive)
    return Verifier(primitive.pd, inplace, given).check(primitive)


def verify_repeatable(primitive: Primitive, inplace: bool = False) -> Verdict:
    """Check that two runs agree bit for bit."""
    inputs = make_inputs(primitive.pd)
    first, faults = run_guarded(primitive, inputs, inplace)
    second, _ = run_guarded(primitive, inputs, inplace)
    faults += [f"{name} differs between two runs" for name in first if first[name].tobytes() != second[name].tobytes()]
    return Verdict(faults)
