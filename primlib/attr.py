"""Attributes: what a primitive does besides its own maths, which is quantization, a prologue and post-ops."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from primlib.dtypes import DTYPES, FLOATS
from primlib.errors import InvalidArgument, check_choice, check_int, check_type
from primlib.expr import Expr, check_formulas, variable
from primlib.layout import MemoryDesc
from primlib.noise import MAX_ROUNDED_BITS, PROBABILITY, ROUNDING_MODES, STATE, FusedDropout, mask_like
from primlib.post_ops import PostBinary, PostBinaryByGroup, PostEltwise, PostFormula, PostOp, PostPrelu, PostSum
from primlib.prologue import Prologue
from primlib.quant import Quant, Quants

__all__ = [
    "Attr",
    "FusedDropout",
    "PostBinary",
    "PostEltwise",
    "PostFormula",
    "PostOp",
    "PostPrelu",
    "PostSum",
    "Prologue",
    "Quant",
]

MAX_POST_OPS = 32
FPMATH_MODES = ("strict", "tf32", "bf16", "f16", "any")
ACCUMULATION_MODES = ("strict", "relaxed", "any", "f32", "f16", "s32")
ADDED_LATER = {"saved_only_if_set": True}  # so that a problem which does not use the field keeps its saved form


@dataclass(frozen=True)
class Attr:
    """A primitive's scales, zero points and post-ops.

    A stored input x stands for (x - zero point) * scale. The op's result goes through `post_ops` in order, unrounded,
    and is stored as value / scale + zero point. Any `fpmath` but "strict" lets f32 products use tf32.

    A product's src first goes through the `prologue`. With `dynamic_scales`, it is then rounded to s8 in groups of so
    many neighbours along its last dim, each with a scale that the primitive finds.

    With `precomputed_reductions`, a matmul takes `src_reductions`: the sums of so many neighbours in each row of src.

    `dropout` acts on the result ahead of the post-ops. With `rounding="stochastic"`, the store rounds up or down at
    random, and `execute` takes (seed, offset) as `rounding_state`. `accumulation` names the least precision that sums
    must have. Every kernel keeps them as "strict" asks, which is at least as precise as any other mode.
    """

    post_ops: Sequence[PostOp] = ()
    _: KW_ONLY
    scales: Mapping[str, Quant] = field(default_factory=dict)
    zero_points: Mapping[str, Quant] = field(default_factory=dict)
    fpmath: str = "strict"
    prologue: Prologue | None = field(default=None, metadata=ADDED_LATER)
    dynamic_scales: int | None = field(default=None, metadata=ADDED_LATER)
    precomputed_reductions: int | None = field(default=None, metadata=ADDED_LATER)
    dropout: FusedDropout | None = field(default=None, metadata=ADDED_LATER)
    rounding: str = field(default="nearest", metadata=ADDED_LATER)
    accumulation: str = field(default="strict", metadata=ADDED_LATER)

    def __post_init__(self) -> None:
        if not isinstance(self.post_ops, (list, tuple)) or not all(isinstance(op, PostOp) for op in self.post_ops):
            kinds = "PostEltwise, PostSum, PostBinary, PostPrelu or PostFormula"
            raise InvalidArgument(f"post_ops is {self.post_ops!r}; it must list {kinds}")
        if len(self.post_ops) > MAX_POST_OPS:
            raise InvalidArgument(f"post_ops has {len(self.post_ops)} entries; the limit is {MAX_POST_OPS}")
        check_formulas("post_ops", *(op.formula for op in self.post_ops if isinstance(op, PostFormula)))
        check_choice("fpmath", self.fpmath, FPMATH_MODES)
        check_choice("rounding", self.rounding, ROUNDING_MODES)
        check_choice("accumulation", self.accumulation, ACCUMULATION_MODES)
        if self.dropout is not None:
            check_type("dropout", self.dropout, FusedDropout)
            if len(self.post_ops) == MAX_POST_OPS:
                raise InvalidArgument(f"post_ops has {MAX_POST_OPS} entries; with dropout the limit is one less")
        if self.prologue is not None:
            check_type("prologue", self.prologue, Prologue)
        if self.dynamic_scales is not None:
            object.__setattr__(self, "dynamic_scales", check_int("dynamic_scales", self.dynamic_scales, 1))
        if self.precomputed_reductions is not None:
            group = check_int("precomputed_reductions", self.precomputed_reductions, 1)
            object.__setattr__(self, "precomputed_reductions", group)
        object.__setattr__(self, "scales", Quants("scales", self.scales))
        object.__setattr__(self, "zero_points", Quants("zero_points", self.zero_points))
        object.__setattr__(self, "post_ops", tuple(self.post_ops))

    @property
    def changes_values(self) -> bool:
        """Whether what is stored can differ from the op's own result."""
        return bool(self.post_ops or self.scales or self.zero_points or self.prepares_src or self.noise_inputs)

    @property
    def noise_inputs(self) -> dict[str, MemoryDesc]:
        """The execute-time inputs that dropout and stochastic rounding add."""
        inputs = {"dropout_probability": PROBABILITY, "dropout_state": STATE} if self.dropout else {}
        if self.rounding == "stochastic":
            inputs["rounding_state"] = STATE
        return inputs

    def check_noise(self, op: object, dst: MemoryDesc, takes_post_ops: bool) -> None:
        """Refuse dropout or stochastic rounding that the op does not take, or not for this first output."""
        if self.dropout and (not takes_post_ops or dst.dtype == "s64"):
            raise InvalidArgument(f"attr has dropout; {op} takes none, since it takes no post-ops")
        if self.rounding == "stochastic" and DTYPES[dst.dtype].bits > MAX_ROUNDED_BITS:
            raise InvalidArgument(f"the output is {dst}; stochastic rounding needs at most {MAX_ROUNDED_BITS} bits")
        if self.noise_inputs and (dst.packing or dst.dtype == "e8m0"):
            raise InvalidArgument(f"the output is {dst}; dropout and stochastic rounding take no packing and no e8m0")

    def check_accumulation(self, descs: Mapping[str, MemoryDesc]) -> None:
        """Refuse sums in s32 of factors that are not integers."""
        for name in ("src", "weights") if self.accumulation == "s32" else ():
            if name in descs and DTYPES[descs[name].dtype].is_float:
                raise InvalidArgument(f"{name} is {descs[name].dtype}; accumulation in s32 needs integers")

    @property
    def prepares_src(self) -> bool:
        """Whether src goes through a prologue or is rounded before it is multiplied."""
        return bool(self.prologue or self.dynamic_scales)

    def check_prepared_src(self, op: object, descs: Mapping[str, MemoryDesc], is_taken: bool) -> None:
        """Refuse a prologue or dynamic scales that the op does not take, or not on tensors of these types."""
        if not self.prepares_src:
            return
        what = "a prologue" if self.prologue else "dynamic scales"
        if not is_taken:
            raise InvalidArgument(f"attr has {what}; {op} takes none, but a matmul or a 2D inner product does")
        if any(desc.dtype == "f64" for desc in descs.values()) or "src" in self.scales or "src" in self.zero_points:
            raise InvalidArgument(f"attr has {what}; no tensor may then be f64, nor src have scales or zero points")
        for name, desc in {"src": descs["src"], **self.prologue_operands}.items():
            if desc.dtype not in FLOATS or desc.packing:
                raise InvalidArgument(f"{name} is {desc}; with {what} it needs floats of at most 32 bits, not packed")

    @property
    def dynamic_dst(self) -> Quant | None:
        """The scales of dst, if the primitive finds them."""
        quant = self.scales.get("dst")
        return quant if quant and quant.dynamic else None

    def check_dynamic_dst(self, op: object, descs: Mapping[str, MemoryDesc], is_taken: bool) -> None:
        if self.dynamic_dst and not is_taken:
            raise InvalidArgument(f"dst has dynamic scales; {op} finds none, but a matmul or a reorder does")
        if self.dynamic_dst and ("dst" in self.zero_points or any(desc.dtype == "f64" for desc in descs.values())):
            raise InvalidArgument("dst has dynamic scales; it may then have no zero points, and no tensor may be f64")

    def check_reductions(self, op: object, descs: Mapping[str, MemoryDesc], is_taken: bool) -> None:
        """Refuse precomputed reductions unless all the terms of each have the same scales and zero points."""
        group = self.precomputed_reductions
        if not group:
            return
        what = f"precomputed_reductions is {group}"
        if not is_taken or descs["src"].dtype not in ("s8", "u8") or "weights" not in self.zero_points:
            raise InvalidArgument(f"{what}; it needs a matmul with a src of s8 or u8, and zero points of the weights")
        *outer, k = descs["src"].dims
        if isinstance(k, int) and k % group:
            raise InvalidArgument(f"{what}; it must divide the {k} columns of src")
        k_dims = {"src": len(outer), "weights": len(outer) - 1}
        for argument, (name, quant) in self.quants.items():
            if name in k_dims and quant.mask >> k_dims[name] & 1:
                own = quant.group_sizes(len(outer) + 1)[k_dims[name]]
                if own % group:
                    raise InvalidArgument(f"{what}; it must divide the {own} terms that share one of {argument}")

    def features(self) -> dict[str, str]:
        """Return what an implementation must say that it takes, as `Op.features` does."""
        found = {}
        if self.prepares_src:
            found["prologue"] = "attr has a prologue or dynamic scales; needs src as it is stored"
        if self.dynamic_dst:
            found["dynamic_dst"] = "dst has dynamic scales; needs scales that are given"
        if self.precomputed_reductions:
            found["reductions"] = "attr has precomputed reductions; needs none"
        if self.noise_inputs:  # `planning.noisy` takes these off before an implementation sees them
            found["noise"] = "attr has dropout or stochastic rounding; needs neither"
        return found

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The execute-time arguments that the prologue and the post-ops add."""
        return self.prologue_operands | self.post_op_operands

    @property
    def prologue_operands(self) -> dict[str, MemoryDesc]:
        return self.prologue.operands if self.prologue else {}

    @property
    def post_op_operands(self) -> dict[str, MemoryDesc]:
        """The execute-time arguments that the post-ops add."""
        operands = {}
        for index, post_op in enumerate(self.post_ops):
            for suffix, desc in post_op.operands.items():
                operands[f"post_op_{index}{suffix}"] = desc
        return operands

    @property
    def operands_by_group(self) -> list[str]:
        """The post-ops' operands that have a row for each group of a grouped matmul."""
        numbered = [(index, own) for index, own in enumerate(self.post_ops) if isinstance(own, PostBinaryByGroup)]
        return [f"post_op_{index}{suffix}" for index, post_op in numbered for suffix in post_op.operands]

    @property
    def quants(self) -> dict[str, tuple[str, Quant]]:
        """The execute-time arguments that hold scales or zero points, each with its tensor's name and its `Quant`."""
        scales = {f"{name}_scales": (name, quant) for name, quant in self.scales.items()}
        zero_points = {f"{name}_zero_points": (name, quant) for name, quant in self.zero_points.items()}
        return scales | zero_points

    @property
    def outputs(self) -> list[str]:
        """Those of the `arguments` that the primitive writes."""
        scales = ["dst_scales"] if self.dynamic_dst else []
        return [*scales, "dropout_mask"] if self.dropout and self.dropout.mask else scales

    def arguments(self, descs: Mapping[str, MemoryDesc]) -> dict[str, MemoryDesc]:
        """Return every execute-time argument that these attributes add to an op's `descs`."""
        arguments = self.operands | self.noise_inputs
        if "dropout_mask" in self.outputs:
            arguments["dropout_mask"] = mask_like(descs["dst"])
        for argument, (name, quant) in self.quants.items():
            arguments[argument] = quant.desc(descs[name].dims)
        if self.precomputed_reductions:
            sums = Quant(2 ** descs["src"].ndim - 1, dtype="s32", groups=[self.precomputed_reductions])
            arguments["src_reductions"] = sums.desc(descs["src"].dims)
        return arguments

    def with_operands(self, descs: Mapping[str, MemoryDesc]) -> Attr:
        """Return the same attributes, with their operands as `descs` has them."""
        post_ops = []
        for index, post_op in enumerate(self.post_ops):
            operands = [descs[f"post_op_{index}{suffix}"] for suffix in post_op.operands]
            post_ops.append(post_op.with_operands(operands))
        prologue = self.prologue and self.prologue.with_operands([descs[name] for name in self.prologue.operands])
        return replace(self, post_ops=post_ops, prologue=prologue)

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
        attr = self._with_post_ops(tuple(post_op.in_f32() for post_op in self.post_ops))
        object.__setattr__(attr, "prologue", self.prologue and self.prologue.in_f32())
        return attr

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
        if "dst" in self.scales and not self.dynamic_dst:  # dynamic scales wait for all the values of a block
            value = value / variable("dst_scales")
        if "dst" in self.zero_points:
            value = value + variable("dst_zero_points")
        return value
