"""What all op descriptors share: a declared list of arguments, and the checks on it.

A new op is a frozen dataclass that derives from `Op`. Its tensors come first, then its keyword-only parameters. It
names its `family`, lists its `arguments`, and checks the problem in `validate`. `primitives/shuffle.py` is a small one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

from primlib.attr import Attr, PostSum
from primlib.dims import Dim, Size, check_names_agree, dims_of
from primlib.dtypes import DTYPES, FOUR_BITS, INT4
from primlib.errors import InvalidArgument, Unimplemented, check_type
from primlib.expr import Expr, check_formulas
from primlib.layout import MemoryDesc, as_dims
from primlib.sparse_packing import is_packed_sparse

Descs = Mapping[str, MemoryDesc]
Changes = Mapping[str, Any]  # new values for an op's attributes, by name
AnyOp = TypeVar("AnyOp", bound="Op")

MAX_TENSORS = 8192  # that an op may have, and again that its post-ops may
INFERRED: Any = None  # the default of a field that validation fills in, so that it is never None afterwards


@dataclass(frozen=True)
class Input:
    """A tensor that an op reads."""

    name: str
    optional: bool = False  # whether the caller may leave it out
    like: tuple[str, ...] = ()  # with layout "any", it takes the layout of the first of these arguments that has one


@dataclass(frozen=True)
class Output(Input):
    """A tensor that an op writes."""

    in_place: str | None = None  # the input whose memory it may be


class WrongDims(InvalidArgument):
    """The tensor called `argument` was given with other dims than the `needed` ones, which follow from the rest."""

    def __init__(self, message: str, argument: str = "", needed: tuple[Any, ...] = ()) -> None:
        super().__init__(message)
        self.argument = argument
        self.needed = needed


@dataclass(frozen=True)
class Op:
    """A validated problem that knows no engine. Each argument is an attribute that holds its descriptor."""

    family: ClassVar[str] = ""  # the name of its module in primitives/, cpu/, cl/ops/ and bench/drivers/
    arguments: ClassVar[tuple[Input, ...]]
    takes_post_ops: ClassVar[bool] = False
    takes_prologue: ClassVar[bool] = False  # and dynamic scales
    takes_scales: ClassVar[tuple[str, ...]] = ()  # the arguments that may have scales
    takes_zero_points: ClassVar[tuple[str, ...]] = ()  # the arguments that may have zero points
    takes_int4: ClassVar[tuple[str, ...]] = ()  # the arguments that may be s4 or u4
    takes_fp4: ClassVar[tuple[str, ...]] = ()  # the arguments that may be f4_e2m1
    takes_e8m0: ClassVar[bool] = False
    takes_dynamic_dst: ClassVar[bool] = False  # whether it can find the scales of its dst
    takes_reductions: ClassVar[bool] = False  # precomputed ones
    takes_s64: ClassVar[bool] = False
    computes_in_integers: ClassVar[bool] = False  # whether its formula is one of integers
    scales_result: ClassVar[bool] = False  # whether the scale of src multiplies the result rather than src
    may_differ_from_hint: ClassVar[tuple[str, ...]] = ()  # the parameters that need not be the forward op's

    def __post_init__(self) -> None:
        _check_count(type(self).__name__, len(self.arguments))
        for argument in self.arguments:
            self._check_tensor(argument)
        check_names_agree(self.named_dims)
        self._set(self.validate() or {})
        for name, value in self.parameters.items():
            if isinstance(value, Expr):
                check_formulas(name, value, of_integers=self.computes_in_integers)
        self._share_layouts()

    def _check_tensor(self, argument: Input) -> None:
        desc = getattr(self, argument.name)
        if desc is None and argument.optional:
            return
        check_type(argument.name, desc, MemoryDesc)
        if isinstance(argument, Output) and desc.overlaps_itself:
            raise InvalidArgument(f"{argument.name} is {desc}; an output's elements must not overlap")
        if desc.dtype in INT4 and argument.name not in self.takes_int4:
            raise InvalidArgument(
                f"{argument.name} is {desc}; only a reorder, a gather's src and a product's weights have 4 bits"
            )
        if desc.dtype == "f4_e2m1" and argument.name not in self.takes_fp4:
            raise InvalidArgument(f"{argument.name} is {desc}; only reorders, gathers and forward products take fp4")
        if desc.dtype == "e8m0" and not self.takes_e8m0:
            raise InvalidArgument(f"{argument.name} is {desc}; only a reorder and scales take e8m0")
        if desc.dtype == "s64" and not self.takes_s64:
            raise InvalidArgument(f"{argument.name} is s64; {type(self).__name__} needs integers of at most 32 bits")

    # What an op defines

    def validate(self) -> Changes | None:
        """Check the problem, `infer` the tensors that were left out, and return the parameters in their stored form.

        The stored form makes equal problems compare equal: `axis=-1` may become `axis=3`. It must be valid input too.
        Dims may be symbolic. A check that only their sizes can decide is left out: `validate` runs again at each size.
        """
        raise NotImplementedError

    def backward(self, kind: str) -> Op:
        """Return the op that computes the gradient of the "data" or the "weights"."""
        raise InvalidArgument(f"kind is {kind!r}; {type(self).__name__} has no such backward primitive")

    def output_scale_dims(self, name: str, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        """Return the dims in which scales of these `dims` over the input `name` can multiply the output instead.

        It is None if they cannot, because they vary along a dim that is summed.
        """
        if math.prod(dims) != 1:
            return None
        return (1,) * self.descs[self.outputs[0].name].ndim

    @property
    def dims_by_group(self) -> tuple[int, int] | None:
        """If the rows of dst are divided into groups: the dims of an operand that has a row for each group."""
        return None

    # Its parts

    @property
    def short_name(self) -> str:
        """What the names of its implementations call it, as in `cpu:conv:ref`."""
        return self.family or type(self).__name__.lower()

    @property
    def descs(self) -> dict[str, MemoryDesc]:
        """The descriptor of each argument that is present, by name."""
        descs = {}
        for argument in self.arguments:
            desc = getattr(self, argument.name)
            if desc is not None:
                descs[argument.name] = desc
        return descs

    @property
    def outputs(self) -> list[Output]:
        """The outputs that are present. Attributes apply to the first."""
        return [arg for arg in self.arguments if isinstance(arg, Output) and getattr(self, arg.name) is not None]

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields that are not tensors."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.kw_only and field.init}

    def features(self) -> dict[str, str]:
        """Return what an implementation must say that it takes, each with the reason to give if it does not."""
        found = {}
        for name, desc in reversed(self.descs.items()):  # so that a reason names the first such argument
            if desc.dtype in ("f64", "s64"):
                found[desc.dtype] = f"{name} is {desc.dtype}; needs at most 32 bits"
            if desc.dtype == "f4_e2m1":
                found["fp4"] = f"{name} is f4_e2m1; needs integers, or floats of whole bytes"
            if desc.dtype in FOUR_BITS:
                is_output = any(output.name == name for output in self.outputs)
                found["int4_output" if is_output else "int4"] = f"{name} is {desc.dtype}; needs whole bytes"
            if desc.packing:
                kind = "sparse_weights" if is_packed_sparse(desc) else "packed"
                found[kind] = f"{name} is {desc}; needs a layout that is not packed"
        if self._semiring:
            found["semiring"] = f"semiring is {self._semiring}; needs the ordinary sum of products"
        return found

    @property
    def _semiring(self) -> Any:
        return getattr(self, "semiring", None)

    def __str__(self) -> str:
        shown = self.descs | self.parameters
        if not self._semiring:
            shown.pop("semiring", None)
        words = [f"{name}={value}".replace(" ", "") for name, value in shown.items()]
        return " ".join([type(self).__name__, *words])

    # The same problem in other layouts

    def with_descs(self: AnyOp, descs: Descs) -> AnyOp:
        """Return the same problem, with `descs` for the arguments whose layout is "any". Their varying dims stay."""
        chosen = {}
        for name, desc in self.descs.items():
            if desc.is_any and name in descs:
                chosen[name] = descs[name].with_varying(desc.varying)
        op = self._with(chosen)
        op._share_layouts()
        return op

    def with_any(self: AnyOp, *names: str) -> AnyOp:
        """Return the same problem, with the layouts of these arguments left to the implementation."""
        op = self._with({name: getattr(self, name).with_layout("any") for name in names})
        op._share_layouts()
        return op

    def with_hint(self, forward: Op) -> Op:
        """Return this backward op, checked against the resolved forward op, whose layouts and workspace it adopts."""
        expected = self._expected_from(forward)
        for name, value in self.parameters.items():
            if value != expected.parameters[name] and name not in self.may_differ_from_hint:
                raise InvalidArgument(f"hint has {name}={expected.parameters[name]!r}; the backward op has {value!r}")
        adopted = {}
        for name, desc in self.descs.items():
            model = expected.descs.get(name)
            if model is None:
                continue
            if desc.dims != model.dims:
                raise InvalidArgument(f"{name} has dims {desc.dims}; the hint needs {model.dims}")
            if name == "workspace":
                adopted[name] = model
            elif desc.is_any:
                adopted[name] = desc.like(model)
        return self._with(adopted)

    def _expected_from(self, forward: Op) -> Op:
        """Return the op of this class that reverses `forward`. `XBackward` and `XBackwardData` reverse `XForward`."""
        forward_name = type(forward).__name__
        own_name = type(self).__name__
        stem, _, direction = own_name.partition("Backward")
        if forward_name.removesuffix("Forward") != stem or forward_name == own_name:
            raise InvalidArgument(f"hint is a {forward_name}; {own_name} can only take the forward op that it reverses")
        return forward.backward(direction.lower() or "data")

    def in_f32(self: AnyOp) -> AnyOp:
        """Return the same problem, with the constants that an f32 kernel sees in its semiring."""
        return self._with({"semiring": self._semiring.in_f32()}) if self._semiring else self

    # The same problem at other sizes

    @property
    def is_symbolic(self) -> bool:
        """Whether a tensor has a `Dim` or a None among its sizes. Planners never see such an op."""
        return any(desc.is_symbolic for desc in self.descs.values())

    @property
    def named_dims(self) -> tuple[Dim, ...]:
        """The Dims that its tensors depend on."""
        return dims_of(*(dim for desc in self.descs.values() for dim in desc.named_dims))

    @property
    def has_varying_dims(self) -> bool:
        """Whether this is one size of a problem whose sizes change, so that planners should share their kernels."""
        return any(desc.varying for desc in self.descs.values())

    def at(self: AnyOp, sizes: Mapping[str, int]) -> AnyOp:
        """Return the problem with each Dim at the size that `sizes` has for its name, validated again."""
        if not self.is_symbolic:
            return self
        return self.with_tensors({name: desc.at(sizes) for name, desc in self.descs.items()})

    def with_tensors(self: AnyOp, descs: Descs) -> AnyOp:
        """Return the op with these arguments replaced, validated again. It may have other dims and types."""
        op = self._with(descs)
        op.__post_init__()
        return op

    def with_varying(self: AnyOp, varying: Mapping[str, Mapping[int, Size | None] | Iterable[int]]) -> AnyOp:
        """Return the same problem, in which exactly these dims of these arguments are `varying`."""
        return self._with({name: desc.with_varying(varying.get(name, ())) for name, desc in self.descs.items()})

    def fixed(self: AnyOp) -> AnyOp:
        """Return the same problem, with no dim `varying`."""
        return self.with_varying({})

    # Checks

    def check_attr(self, attr: Attr) -> None:
        """Refuse attributes that this op does not take, or that do not fit its tensors."""
        dst = self.descs[self.outputs[0].name]
        self._check_post_ops(attr, dst)
        attr.check_noise(self, dst, self.takes_post_ops)
        attr.check_accumulation(self.descs)
        attr.check_prepared_src(self, self.descs, self.takes_prologue)
        for name, desc in attr.prologue_operands.items():
            check_broadcast(name, desc, self.descs["src"].dims, "src")
        self._check_quants("scales", attr.scales, self.takes_scales, dst)
        self._check_quants("zero_points", attr.zero_points, self.takes_zero_points, dst)
        attr.check_dynamic_dst(self, self.descs, self.takes_dynamic_dst)
        attr.check_reductions(self, self.descs, self.takes_reductions)

    def _check_post_ops(self, attr: Attr, dst: MemoryDesc) -> None:
        if attr.post_ops and not self.takes_post_ops:
            raise InvalidArgument(f"attr has {len(attr.post_ops)} post-ops; {type(self).__name__} takes none")
        if attr.post_ops and "s64" in (dst.dtype, *(desc.dtype for desc in attr.post_op_operands.values())):
            raise InvalidArgument("dst or an operand of a post-op is s64; post-ops need at most 32-bit integers")
        _check_count("attr", len(attr.operands))
        for name, desc in attr.post_op_operands.items():
            if name not in attr.operands_by_group:
                check_broadcast(name, desc, dst.dims)
            elif self.dims_by_group:
                check_broadcast(name, desc, self.dims_by_group, "the groups by the columns")
            else:
                raise InvalidArgument(f"{name} has a row for each group; it needs a GroupedMatmul that divides M")
            if desc.packing:
                raise InvalidArgument(f"{name} is {desc}; a post-op cannot read a packed layout")
            if desc.dtype in FOUR_BITS or (desc.dtype == "f64" and dst.dtype != "f64"):
                raise InvalidArgument(f"{name} is {desc.dtype}; it needs whole bytes, and f64 needs a dst of f64")
        for post_op in attr.post_ops:
            if isinstance(post_op, PostSum) and post_op.dtype and dst.dtype not in ("s8", "u8"):
                raise InvalidArgument(f"a sum post-op has dtype {post_op.dtype}; dst must be s8 or u8, not {dst.dtype}")

    def _check_quants(self, kind: str, quants: Mapping[str, Any], allowed: Sequence[str], dst: MemoryDesc) -> None:
        for name, quant in quants.items():
            if name not in allowed:
                listed = ", ".join(allowed) or "nothing"
                raise InvalidArgument(f"{kind} names {name!r}; {type(self).__name__} takes them for {listed}")
            quant.check(f"{kind}[{name!r}]", self.descs.get(name, dst))
            if self._semiring:
                raise Unimplemented(f"semiring is {self._semiring}; {kind} need the ordinary sum of products")

    def check_rank(self, name: str, low: int, high: int) -> None:
        dims = self.descs[name].dims
        if not low <= len(dims) <= high:
            rule = f"{low} to {high}" if low < high else low
            raise InvalidArgument(f"{name} {dims} has rank {len(dims)}; {type(self).__name__} needs {rule}")

    def check_floats(self, *names: str) -> None:
        """Refuse an integer type in the named arguments, or, if none is named, in any but the workspace."""
        for name, desc in self.descs.items():
            is_checked = name in names if names else name != "workspace"
            if is_checked and not DTYPES[desc.dtype].is_float:
                raise InvalidArgument(f"{name} is {desc.dtype}; {type(self).__name__} needs a floating-point type")

    def check_dtype(self, name: str, *allowed: str) -> None:
        """Refuse any other type in the named argument, if that is given."""
        if name in self.descs and self.descs[name].dtype not in allowed:
            raise InvalidArgument(f"{name} is {self.descs[name].dtype}; it must be {' or '.join(allowed)}")

    def infer(self, name: str, dims: Sequence[Size], dtype: str) -> None:
        """Fill in a tensor that was left out, with layout "any", or check the dims of one that was given."""
        given = getattr(self, name)
        if given is None:
            try:
                self._set({name: MemoryDesc(dims, dtype, "any")})
            except InvalidArgument as error:
                raise InvalidArgument(f"the inferred {name}: {error}") from None
            return
        needed = as_dims(dims)
        if given.dims != needed:
            raise WrongDims(f"{name} has dims {given.dims}; the other arguments need {needed}", name, needed)

    def infer_product(self, dims: Sequence[Size]) -> None:
        """Infer the dst of a sum of products. Integer inputs leave its type open, so they need it given."""
        dtype = self.descs["src"].dtype
        if "dst" not in self.descs and not DTYPES[dtype].is_float:
            raise InvalidArgument(f"dst is missing and src is {dtype}; integer inputs need a dst that gives its type")
        self.infer("dst", dims, "f32" if dtype == "f4_e2m1" else dtype)

    # Building and copying a frozen op

    def _set(self, changes: Changes) -> None:
        """Change an op that nobody else has seen yet."""
        vars(self).update(changes)

    def _with(self: AnyOp, changes: Changes) -> AnyOp:
        """Return a changed copy, which is not validated again."""
        op = object.__new__(type(self))
        vars(op).update(vars(self))
        op._set(changes)
        return op

    def _share_layouts(self) -> None:
        """Resolve each "any" that can follow another argument's layout."""
        descs = self.descs
        shared = {}
        for argument in self.arguments:
            desc = descs.get(argument.name)
            if desc is None or not desc.is_any:
                continue
            models = [descs[name] for name in argument.like if name in descs and not descs[name].is_any]
            if models:
                descs[argument.name] = shared[argument.name] = desc.like(models[0])
        self._set(shared)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle. Version 0.1 kept the varying dims under "runtime", and Concat's scales under "scaled"."""
        vars(self).update({name: value for name, value in state.items() if name not in ("runtime", "scaled")})
        if state.get("runtime"):
            vars(self).update(vars(self.with_varying(state["runtime"])))


def _check_count(owner: str, tensors: int) -> None:
    if tensors > MAX_TENSORS:
        raise InvalidArgument(f"{owner} has {tensors} tensors; the limit is {MAX_TENSORS}")


def check_broadcast(name: str, desc: MemoryDesc, dims: Sequence[Size], target: str = "dst") -> None:
    """Refuse a tensor that does not broadcast to `dims`, which are those of `target`."""
    dims = as_dims(dims)
    if desc.ndim != len(dims) or any(size not in (1, full) for size, full in zip(desc.dims, dims)):
        raise InvalidArgument(f"{name} has dims {desc.dims}; it needs the rank of {target} {dims}, each dim equal or 1")
