"""Attributes: what a primitive does besides its own maths."""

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
    """An input stands for (x - zero point) * scale. The result goes through `post_ops` in order, unrounded, and
    is stored as value / scale + zero point. Any `fpmath` but "strict" lets f32 products use tf32.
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
        vars(self).update({kind: Quants(kind, getattr(self, kind)) for kind in ("scales", "zero_points")})
        vars(self)["post_ops"] = tuple(self.post_ops)

    @property
    def changes_values(self) -> bool:
        return bool(self.post_ops or self.scales or self.zero_points)

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The execute-time arguments that the post-ops add."""
        return {f"post_op_{i}{end}": desc for i, op in enumerate(self.post_ops) for end, desc in op.operands.items()}

    @property
    def quants(self) -> dict[str, tuple[str, Quant]]:
        """For each execute-time argument that holds scales or zero points: whose they are, and how they spread."""
        kinds = {"scales": self.scales, "zero_points": self.zero_points}
        return {f"{name}_{kind}": (name, quant) for kind, given in kinds.items() for name, quant in given.items()}

    def arguments(self, descs: Mapping[str, MemoryDesc]) -> dict[str, MemoryDesc]:
        """Every execute-time argument that these attributes add to `descs`."""
        return self.operands | {argument: q.desc(descs[name].dims) for argument, (name, q) in self.quants.items()}

    def with_operands(self, descs: Mapping[str, MemoryDesc]) -> Attr:
        """The same attributes, with each post-op's operands as `descs` has them."""
        ops = [
            op.with_operands([descs[f"post_op_{i}{end}"] for end in op.operands]) for i, op in enumerate(self.post_ops)
        ]
        return replace(self, post_ops=ops)

    def at(self, sizes: Mapping[str, int]) -> Attr:
        """Return the attributes with each Dim of an operand at the size that `sizes` has for its name."""
        if not any(desc.is_symbolic for desc in self.operands.values()):
            return self
        return self.with_operands({name: desc.at(sizes) for name, desc in self.operands.items()})

    def in_f32(self) -> Attr:
        """With the constants that an f32 kernel sees."""
        rounded = copy.copy(self)
        vars(rounded)["post_ops"] = tuple(op.in_f32() for op in self.post_ops)
        return rounded

    def dequantized(self, name: str, stored: Expr | None = None) -> Expr:
        """What the input `name` stands for."""
        value = variable(name) if stored is None else stored
        value = value - variable(f"{name}_zero_points") if name in self.zero_points else value
        return value * variable(f"{name}_scales") if name in self.scales else value

    def apply(self, value: Expr) -> Expr:
        """What is stored for a result. Its other variables are named after arguments: `dst` and those added."""
        for i, op in enumerate(self.post_ops):
            value = op.apply(value, f"post_op_{i}")
        value = value / variable("dst_scales") if "dst" in self.scales else value
        return value + variable("dst_zero_points") if "dst" in self.zero_points else value
