"""What all op descriptors share: a declared list of arguments, and the checks on it."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

from primlib.attr import Attr, PostSum
from primlib.dtypes import DTYPES, INT4
from primlib.errors import InvalidArgument, Unimplemented, check_type
from primlib.expr import Expr, check_formulas
from primlib.layout import MemoryDesc, RuntimeDesc

Descs = Mapping[str, MemoryDesc]
AnyOp = TypeVar("AnyOp", bound="Op")

MAX_TENSORS = 8192  # of an op, and of its post-ops
INFERRED: Any = None  # the default of a tensor that validation fills in, so that it is never None afterwards


@dataclass(frozen=True)
class Input:
    name: str
    optional: bool = False
    like: tuple[str, ...] = ()  # "any" takes the layout of the first of these that has one


@dataclass(frozen=True)
class Output(Input):
    in_place: str | None = None  # the input whose memory it may be


@dataclass(frozen=True)
class Op:
    """A validated problem that knows no engine. Each argument is an attribute that holds its descriptor."""

    arguments: ClassVar[tuple[Input, ...]]
    takes_post_ops: ClassVar[bool] = False
    takes_scales: ClassVar[tuple[str, ...]] = ()  # the arguments that may have scales
    takes_zero_points: ClassVar[tuple[str, ...]] = ()  # and zero points
    scales_result: ClassVar[bool] = False  # whether the scale of src multiplies the result instead
    takes_int4: ClassVar[tuple[str, ...]] = ()
    takes_runtime_dims: ClassVar[bool] = False
    runtime: ClassVar[Mapping[str, frozenset[int]]] = {}  # each argument's dims that were None until execution
    own_choices: ClassVar[tuple[str, ...]] = ()  # parameters that may differ from the hint's

    def __post_init__(self) -> None:
        _check_count(type(self).__name__, len(self.arguments))
        for argument in self.arguments:
            desc = getattr(self, argument.name)
            if desc is not None or not argument.optional:
                check_type(argument.name, desc, MemoryDesc)
                if isinstance(argument, Output) and desc.overlaps_itself:
                    raise InvalidArgument(f"{argument.name} is {desc}; an output's elements must not overlap")
                if desc.dtype in INT4 and argument.name not in self.takes_int4:
                    raise InvalidArgument(f"{argument.name} is {desc}; only reorders and matmul weights have 4 bits")
                if isinstance(desc, RuntimeDesc) and not self.takes_runtime_dims:
                    raise Unimplemented(f"{argument.name} is {desc}; only matmul and reorder take run-time dims")
        self.validate()
        for name, value in self.parameters.items():
            if isinstance(value, Expr):
                check_formulas(name, value)
        self._share_layouts()

    def validate(self) -> None:
        """Check the problem, bring the parameters to their stored form, and fill in the tensors left out."""
        raise NotImplementedError

    def backward(self, kind: str) -> Op:
        """The op that computes the gradient of the "data" or the "weights"."""
        raise InvalidArgument(f"kind is {kind!r}; {type(self).__name__} has no such backward primitive")

    @property
    def descs(self) -> dict[str, MemoryDesc]:
        return {arg.name: desc for arg in self.arguments if (desc := getattr(self, arg.name)) is not None}

    @property
    def outputs(self) -> list[Output]:
        return [arg for arg in self.arguments if isinstance(arg, Output) and getattr(self, arg.name) is not None]

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields that are not tensors."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.kw_only and field.init}

    def with_descs(self: AnyOp, descs: Descs) -> AnyOp:
        """The same problem, with `descs` in place of the arguments whose layout is "any"."""
        chosen = {name: descs[name] for name, desc in self.descs.items() if desc.is_any and name in descs}
        op = self._with(chosen)
        op._share_layouts()
        return op

    def with_any(self: AnyOp, *names: str) -> AnyOp:
        """The same problem, with the layouts of these arguments left to the implementation."""
        op = self._with({name: getattr(self, name).with_layout("any") for name in names})
        op._share_layouts()
        return op

    def with_hint(self, forward: Op) -> Op:
        """This backward op, checked against the resolved forward op, whose layouts and workspace it adopts."""
        names = type(forward).__name__, type(self).__name__
        family, _, direction = names[1].partition("Backward")
        if names[0].removesuffix("Forward") != family or names[0] == names[1]:
            raise InvalidArgument(f"hint is a {names[0]}; {names[1]} can only take the forward op that it reverses")
        expected = forward.backward(direction.lower() or "data")
        for name, value in self.parameters.items():
            if value != expected.parameters[name] and name not in self.own_choices:
                raise InvalidArgument(f"hint has {name}={expected.parameters[name]!r}; the backward op has {value!r}")
        shared = {name: desc for name, desc in self.descs.items() if name in expected.descs}
        for name, desc in shared.items():
            if desc.dims != expected.descs[name].dims:
                raise InvalidArgument(f"{name} has dims {desc.dims}; the hint needs {expected.descs[name].dims}")
        adopted = {name: desc.like(expected.descs[name]) for name, desc in shared.items() if desc.is_any}
        return self._with(adopted | ({"workspace": expected.descs["workspace"]} if "workspace" in shared else {}))

    def with_runtime(self: AnyOp, runtime: Mapping[str, Iterable[int]]) -> AnyOp:
        """The same problem, for planners that can keep these dims' sizes out of their source."""
        return self._with({"runtime": {name: chosen for name, dims in runtime.items() if (chosen := frozenset(dims))}})

    def in_f32(self: AnyOp) -> AnyOp:
        """The same problem, with the constants that an f32 kernel sees in its semiring."""
        semiring = getattr(self, "semiring", None)
        return self._with({"semiring": semiring.in_f32()}) if semiring else self

    def _with(self: AnyOp, changes: Mapping[str, Any]) -> AnyOp:
        """A copy that is not validated again."""
        op = copy.copy(self)
        vars(op).update(changes)
        return op

    def features(self) -> dict[str, str]:
        """What an implementation must say that it takes, each with the reason to give if it does not."""
        found = {}
        for name, desc in reversed(self.descs.items()):
            if desc.dtype == "f64":
                found["f64"] = f"{name} is f64; needs at most 32 bits"
            if desc.dtype in INT4:
                is_output = any(output.name == name for output in self.outputs)
                found["int4_output" if is_output else "int4"] = f"{name} is {desc.dtype}; needs whole bytes"
            if desc.packing:
                found["packed"] = f"{name} is {desc}; needs a layout that is not packed"
        if semiring := getattr(self, "semiring", None):
            found["semiring"] = f"semiring is {semiring}; needs the ordinary sum of products"
        return found

    def output_scale_dims(self, name: str, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        """Scales of these `dims` over the input `name`, as dims that broadcast to the output; None if they cannot."""
        return (1,) * self.descs[self.outputs[0].name].ndim if math.prod(dims) == 1 else None

    def check_attr(self, attr: Attr) -> None:
        kind, dst = type(self).__name__, self.descs[self.outputs[0].name]
        if attr.post_ops and not self.takes_post_ops:
            raise InvalidArgument(f"attr has {len(attr.post_ops)} post-ops; {kind} takes none")
        _check_count("attr", len(attr.operands))
        for name, desc in attr.operands.items():
            check_broadcast(name, desc, dst.dims)
            if desc.packing:
                raise InvalidArgument(f"{name} is {desc}; a post-op cannot read a packed layout")
            if desc.dtype in INT4 or (desc.dtype == "f64" and dst.dtype != "f64"):
                raise InvalidArgument(f"{name} is {desc.dtype}; it needs whole bytes, and f64 needs a dst of f64")
        for post_op in attr.post_ops:
            if isinstance(post_op, PostSum) and post_op.dtype and dst.dtype not in ("s8", "u8"):
                raise InvalidArgument(f"a sum post-op has dtype {post_op.dtype}; dst must be s8 or u8, not {dst.dtype}")
        for what, given, allowed in (
            ("scales", attr.scales, self.takes_scales),
            ("zero_points", attr.zero_points, self.takes_zero_points),
        ):
            for name, quant in given.items():
                if name not in allowed:
                    raise InvalidArgument(
                        f"{what} names {name!r}; {kind} takes them for {', '.join(allowed) or 'nothing'}"
                    )
                quant.check(f"{what}[{name!r}]", self.descs.get(name, dst))
                if semiring := getattr(self, "semiring", None):
                    raise Unimplemented(f"semiring is {semiring}; {what} need the ordinary sum of products")

    def check_rank(self, name: str, low: int, high: int) -> None:
        dims = self.descs[name].dims
        if not low <= len(dims) <= high:
            rule = f"{low} to {high}" if low < high else low
            raise InvalidArgument(f"{name} {dims} has rank {len(dims)}; {type(self).__name__} needs {rule}")

    def check_floats(self, *names: str) -> None:
        """Of the named arguments, or of all."""
        for name, desc in self.descs.items():
            if not DTYPES[desc.dtype].is_float and (name in names or not names):
                raise InvalidArgument(f"{name} is {desc.dtype}; {type(self).__name__} needs a floating-point type")

    def infer(self, name: str, dims: Sequence[int], dtype: str) -> None:
        """Fill in a tensor that was left out, with layout "any", or check the dims of one that was given."""
        given = getattr(self, name)
        if given is None:
            try:
                vars(self)[name] = MemoryDesc(dims, dtype, "any")
            except InvalidArgument as error:
                raise InvalidArgument(f"the inferred {name}: {error}") from None
        elif given.dims != tuple(dims):
            raise InvalidArgument(f"{name} has dims {given.dims}; the other arguments need {tuple(dims)}")

    def infer_product(self, dims: Sequence[int]) -> None:
        """Infer the dst of a sum of products. Integer inputs leave its type open, so they need it given."""
        dtype = self.descs["src"].dtype
        if "dst" not in self.descs and not DTYPES[dtype].is_float:
            raise InvalidArgument(f"dst is missing and src is {dtype}; integer inputs need a dst that gives its type")
        self.infer("dst", dims, dtype)

    def _share_layouts(self) -> None:
        descs = self.descs
        for argument in self.arguments:
            models = [descs[name] for name in argument.like if name in descs and not descs[name].is_any]
            if models and argument.name in descs and descs[argument.name].is_any:
                vars(self)[argument.name] = descs[argument.name] = descs[argument.name].like(models[0])

    def __str__(self) -> str:
        items = [item for item in {**self.descs, **self.parameters}.items() if item != ("semiring", None)]
        return " ".join([type(self).__name__, *(f"{name}={value}".replace(" ", "") for name, value in items)])


def _check_count(owner: str, tensors: int) -> None:
    if tensors > MAX_TENSORS:
        raise InvalidArgument(f"{owner} has {tensors} tensors; the limit is {MAX_TENSORS}")


def check_broadcast(name: str, desc: MemoryDesc, dims: tuple[int, ...], target: str = "dst") -> None:
    if desc.ndim != len(dims) or any(size not in (1, full) for size, full in zip(desc.dims, dims)):
        raise InvalidArgument(f"{name} has dims {desc.dims}; it needs the rank of {target} {dims}, each dim equal or 1")
