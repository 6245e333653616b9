"""The cross-entropy of logits against integer labels, and its gradient."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_choice, check_float, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.axis import check_axis, with_size

REDUCTIONS = ("mean", "sum", "none")


@dataclass(frozen=True)
class CrossEntropyOp(Op):
    """What both directions share. A *sample* is the logits along `axis`, one for each class, and their label."""

    src: MemoryDesc
    labels: MemoryDesc
    weights: MemoryDesc | None = None
    _: KW_ONLY
    axis: int = 1
    ignore_index: int = -100
    label_smoothing: float = 0.0
    reduction: str = "mean"

    family = "cross_entropy"
    takes_s64 = True

    def _check_problem(self, loss: str) -> Changes:
        """Check the inputs, infer the tensor `loss`, and return the parameters in their stored form."""
        axis = check_axis(self.axis, self.src)
        self.check_dtype("labels", "s32", "s64")
        self.infer("labels", with_size(self.src.dims, axis, 1), self.labels.dtype)
        if self.weights is not None:
            self.infer("weights", [self.src.dims[axis]], self.weights.dtype)
        is_reduced = check_choice("reduction", self.reduction, REDUCTIONS) != "none"
        self.infer(loss, [1] * self.src.ndim if is_reduced else self.labels.dims, self.src.dtype)
        self.check_floats(*(name for name in self.descs if name != "labels"))
        smoothing = check_float("label_smoothing", self.label_smoothing)
        if not 0 <= smoothing <= 1:
            raise InvalidArgument(f"label_smoothing is {self.label_smoothing}; it must be from 0 to 1")
        ignore_index = check_int("ignore_index", self.ignore_index, -(2**63) + 1, 2**63 - 1)
        return {"axis": axis, "ignore_index": ignore_index, "label_smoothing": smoothing}


@dataclass(frozen=True)
class CrossEntropyForward(CrossEntropyOp):
    """A sample's loss is -log_softmax(src) at its label, times that class's entry in `weights`.

    `labels` has the dims of src with 1 on `axis`. `label_smoothing` moves that share of the loss to the mean over all
    classes. A sample whose label is `ignore_index` counts for nothing, and any other label that is no class gives NaN.
    With the reduction "none", dst has the dims of `labels`. Otherwise all its dims are 1, and "mean" divides the sum of
    the losses by that of the labels' weights.
    """

    dst: MemoryDesc = INFERRED

    arguments = (Input("src"), Input("labels"), Input("weights", optional=True), Output("dst", optional=True))

    def validate(self) -> Changes:
        return self._check_problem("dst")

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        return CrossEntropyBackward(self.src, self.labels, self.weights, self.dst, **self.parameters)


@dataclass(frozen=True)
class CrossEntropyBackward(CrossEntropyOp):
    """The gradient of a cross-entropy's src. It computes the softmax again, so it needs no workspace."""

    diff_dst: MemoryDesc = INFERRED
    diff_src: MemoryDesc = INFERRED

    arguments = (
        Input("src", like=("diff_src",)),
        Input("labels"),
        Input("weights", optional=True),
        Input("diff_dst", optional=True),
        Output("diff_src", optional=True, like=("src",), in_place="src"),
    )

    def validate(self) -> Changes:
        self.infer("diff_src", self.src.dims, self.src.dtype)
        return self._check_problem("diff_dst")
