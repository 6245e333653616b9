"""Attributes: what a primitive does besides its own maths, which is quantization and post-ops."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from primlib.errors import InvalidArgument, check_choice
from primlib.expr import Expr, check_formulas, variable
from primlib.layout import MemoryDesc
from primlib.post_ops import PostBinary, PostEltwise, PostFormula, PostOp, PostPrelu, PostSum
from primlib.quant import Quant, Quants

__all__ = ["Attr", "PostBinary", "PostEltwise", "PostFormula", "PostOp", "PostPrelu", "PostSum", "Quant"]

MAX_POST_OPS = 32
FPMATH_MODES = ("strict", "tf32", "bf16", "f16", "any")


@dataclass(frozen=True)
class Attr:
    """A primitive's scales, zero points and post-ops.

    A stored input x stands for (x - zero point) * scale. The op's result goes through `post_ops` in order, unrounded,
    and is stored as value / scale + zero point. Any `fpmath` but "strict" lets f32 products use tf32.
    """

    post_ops: Sequence[PostOp] = ()
    _: KW_ONLY
    scales: Mapping[str, Quant] = field(default_factory=dict)
    zero_points: Mapping[str, Quant] = field(default_factory=dict)
    fpmath: str = "strict"

    def __post_init__(self) -> None:
        if not isinstance(self.post_ops, (list, tuple)) or not all(isinstance(op, PostOp) for op in self.post_ops):
            kinds = "PostEltwise, PostSum, PostBinary, PostPrelu or PostFormula"
            raise InvalidArgument(f"post_ops is {self.post_ops!r}; it must list {kinds}")
        if len(self.post_ops) > MAX_POST_OPS:
            raise InvalidArgument(f"post_ops has {len(self.post_ops)} entries; the limit is {MAX_POST_OPS}")
        check_formulas("post_ops", *(op.formula for op in self.post_ops if isinstance(op, PostFormula)))
        check_choice("fpmath", self.fpmath, FPMATH_MODES)
        object.__setattr__(self, "scales", Quants("scales", self.scales))
        object.__setattr__(self, "zero_points", Quants("zero_points", self.zero_points))
        object.__setattr__(self, "post_ops", tuple(self.post_ops))

    @property
    def changes_values(self) -> bool:
        """Whether what is stored can differ from the op's own result."""
        return bool(self.post_ops or self.scales or self.zero_points)

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The execute-time arguments that the post-ops add."""
        operands = {}
        for index, post_op in enumerate(self.post_ops):
            for suffix, desc in post_op.operands.items():
                operands[f"post_op_{index}{suffix}"] = desc
        return operands

    @property
    def quants(self) -> dict[str, tuple[str, Quant]]:
        """The execute-time arguments that hold scales or zero points, each with its tensor's name and its `Quant`."""
        scales = {f"{name}_scales": (name, quant) for name, quant in self.scales.items()}
        zero_points = {f"{name}_zero_points": (name, quant) for name, quant in self.zero_points.items()}
        return scales | zero_points

    def arguments(self, descs: Mapping[str, MemoryDesc]) -> dict[str, MemoryDesc]:
        """Return every execute-time argument that these attributes add to an op's `descs`."""
        arguments = self.operands
        for argument, (name, quant) in self.quants.items():
            arguments[argument] = quant.desc(descs[name].dims)
        return arguments

    def with_operands(self, descs: Mapping[str, MemoryDesc]) -> Attr:
        """Return the same attributes, with each post-op's operands as `descs` has them."""
        post_ops = []
        for index, post_op in enumerate(self.post_ops):
            operands = [descs[f"post_op_{index}{suffix}"] for suffix in post_op.operands]
            post_ops.append(post_op.with_operands(operands))
        return replace(self, post_ops=post_ops)

    def with_leading_post_op(self, post_op: PostOp) -> Attr:
        """Return the attributes with a post-op of the library's own in front. It does not count towards the limit."""
        return self._with_post_ops((post_op, *self.post_ops))

    def at(self, sizes: Mapping[str, int]) -> Attr:
        """Return the attributes with each Dim of an operand at the size that `sizes` has for its name."""
        if not any(desc.is_symbolic for desc in self.operands.values()):
            return self
        return self.with_operands({name: desc.at(sizes) for name, desc in self.operands.items()})

    def fixed(self) -> Attr:
        """Return the same attributes, with no dim of an operand `varying`."""
        if not any(desc.varying for desc in self.operands.values()):
            return self
        return self.with_operands({name: desc.fixed() for name, desc in self.operands.items()})

    def in_f32(self) -> Attr:
        """Return the attributes with the constants that an f32 kernel sees."""
        return self._with_post_ops(tuple(post_op.in_f32() for post_op in self.post_ops))

    def _with_post_ops(self, post_ops: tuple[PostOp, ...]) -> Attr:
        """Return a copy with other post-ops, which is not validated again."""
        attr = copy.copy(self)
        object.__setattr__(attr, "post_ops", post_ops)
        return attr

    def dequantized(self, name: str, stored: Expr | None = None) -> Expr:
        """Return the formula for the value that the input `name` stands for, given the `stored` one."""
        value = variable(name) if stored is None else stored
        if name in self.zero_points:
            value = value - variable(f"{name}_zero_points")
        if name in self.scales:
            value = value * variable(f"{name}_scales")
        return value

    def apply(self, value: Expr) -> Expr:
        """Return the formula for what is stored for a result. Its other variables are `dst` and the added arguments."""
        for index, post_op in enumerate(self.post_ops):
            value = post_op.apply(value, f"post_op_{index}")
        if "dst" in self.scales:
            value = value / variable("dst_scales")
        if "dst" in self.zero_points:
            value = value + variable("dst_zero_points")
        return value
