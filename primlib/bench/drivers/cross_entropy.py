"""The driver --cross-entropy, which benchdnn does not have. A problem is the dims of the logits."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance, largest
from primlib.bench.check.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import DIRECTION, DT, INPLACE, TAG, Option, Values, boolean, choice, integer, number
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.layout import MemoryDesc
from primlib.primitives.axis import check_axis, with_size
from primlib.primitives.cross_entropy import REDUCTIONS, CrossEntropyBackward, CrossEntropyForward, CrossEntropyOp


class CrossEntropyDriver(Driver):
    name = "cross-entropy"
    op_class = CrossEntropyOp
    example = "8x1000"
    options = (
        DIRECTION,
        DT,
        TAG,
        Option("axis", "1", integer),
        Option("ldt", "s32", choice(("s32", "s64"))),  # the labels' type
        Option("weights", "false", boolean),
        Option("ignore", "-100", integer),
        Option("smoothing", "0", number),
        Option("reduction", "mean", choice(REDUCTIONS)),
        INPLACE,
    )
    samples = (
        typical("--dt={dt} --tag={tag} --weights=true {n}x{c}x{h}x{w}"),
        small("--dir=FWD_D,BWD_D --weights=true --smoothing=0.25 5x21"),
        larger("--dir=FWD_D,BWD_D --ldt=s64 --reduction=mean,none 37x1031 2x19x264 1x70000"),
        larger("--dir=BWD_D --inplace=true --dt=f32,bf16 --smoothing=0.25 37x1031"),
        larger("--dir=FWD_D,BWD_D --reduction=none {n}x17", n=37),
    )

    def op(self, problem: ParsedProblem, values: Values) -> CrossEntropyOp:
        src = tensor(problem.tensors[0], values["dt"], values["tag"])
        axis = check_axis(values["axis"], src)
        labels = MemoryDesc(with_size(src.dims, axis, 1), values["ldt"])
        weights = MemoryDesc([src.dims[axis]]) if values["weights"] else None
        kind = CrossEntropyBackward if values["dir"] == "BWD_D" else CrossEntropyForward
        parameters = {"ignore_index": values["ignore"], "label_smoothing": values["smoothing"]}
        return kind(src, labels, weights, axis=axis, reduction=values["reduction"], **parameters)

    def spell(self, op: CrossEntropyOp) -> list[str]:
        options = spell_options(
            dir="FWD_D" if isinstance(op, CrossEntropyForward) else "BWD_D",
            dt=op.src.dtype,
            tag=spell_tag(op.src),
            axis=op.axis,
            ldt=op.labels.dtype,
            weights=op.weights is not None,
            ignore=op.ignore_index,
            smoothing=op.label_smoothing,
            reduction=op.reduction,
        )
        return [*options, spell_dims(op.src.dims)]

    def fill(self, op: CrossEntropyOp, rng: np.random.Generator) -> Arrays:
        """The logits lie around 100, where `exp` overflows unless the maximum is taken off. Every 5th is ignored."""
        labels = integers(rng, op.labels, 0, max(0, op.src.dims[op.axis] - 1)).astype(np.int64)
        if abs(op.ignore_index) < 2**31:
            labels.flat[4::5] = op.ignore_index
        arrays = {"src": 100 + integers(rng, op.src, -3, 3), "labels": labels}
        if op.weights is not None:
            arrays["weights"] = integers(rng, op.weights, 1, 4) / 2
        if isinstance(op, CrossEntropyBackward):
            arrays["diff_dst"] = nonzero_integers(rng, op.diff_dst, 4)
        return arrays

    def tolerance(self, op: CrossEntropyOp, name: str, expected: np.ndarray) -> Tolerance:
        """A gradient is a difference, which can cancel. A narrow type rounds most of a long row's to 0."""
        dtype = op.descs[name].dtype
        relative = max(20 * EPSILON["f32"], EPSILON[dtype])
        return Tolerance(relative, 4 * EPSILON["f32"] * largest(expected), None if dtype == "f32" else 1)
