"""What all op descriptors share: a declared list of arguments, and the checks on it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

from primlib.attr import Attr
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_type
from primlib.layout import MemoryDesc

Descs = Mapping[str, MemoryDesc]
AnyOp = TypeVar("AnyOp", bound="Op")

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
    own_choices: ClassVar[tuple[str, ...]] = ()  # parameters that may differ from the hint's

    def __post_init__(self) -> None:
        for argument in self.arguments:
            desc = getattr(self, argument.name)
            if desc is not None or not argument.optional:
                check_type(argument.name, desc, MemoryDesc)
                if isinstance(argument, Output) and desc.overlaps_itself:
                    raise InvalidArgument(f"{argument.name} is {desc}; an output's elements must not overlap")
        self.validate()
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
        op = copy.copy(self)
        vars(op).update({name: descs[name] for name, desc in self.descs.items() if desc.is_any and name in descs})
        op._share_layouts()
        return op

    def with_any(self: AnyOp, *names: str) -> AnyOp:
        """The same problem, with the layouts of these arguments left to the implementation."""
        op = copy.copy(self)
        vars(op).update({name: self.descs[name].with_layout("any") for name in names})
        op._share_layouts()
        return op

    def with_hint(self, forward: Op) -> Op:
        """This backward op, checked against the resolved forward op, whose layouts and workspace it adopts."""
        names = type(forward).__name__, type(self).__name__
        family, _, direction = names[1].partition("Backward")
        if names[0] != f"{family}Forward":
            raise InvalidArgument(f"hint is a {names[0]}; {names[1]} can only take the forward op that it reverses")
        expected = forward.backward(direction.lower() or "data")
        for name, value in self.parameters.items():
            if value != expected.parameters[name] and name not in self.own_choices:
                raise InvalidArgument(f"hint has {name}={expected.parameters[name]!r}; the backward op has {value!r}")
        shared = {name: desc for name, desc in self.descs.items() if name in expected.descs}
        for name, desc in shared.items():
            if desc.dims != expected.descs[name].dims:
                raise InvalidArgument(f"{name} has dims {desc.dims}; the hint needs {expected.descs[name].dims}")
        op = copy.copy(self)
        vars(op).update({name: desc.like(expected.descs[name]) for name, desc in shared.items() if desc.is_any})
        if "workspace" in shared:
            vars(op)["workspace"] = expected.descs["workspace"]
        return op

    def check_attr(self, attr: Attr) -> None:
        if attr.post_ops and not self.takes_post_ops:
            raise InvalidArgument(f"attr has {len(attr.post_ops)} post-ops; {type(self).__name__} takes none")
        for name, desc in attr.operands.items():
            check_broadcast(name, desc, self.descs["dst"].dims)

    def check_rank(self, name: str, low: int, high: int) -> None:
        dims = self.descs[name].dims
        if not low <= len(dims) <= high:
            rule = f"{low} to {high}" if low < high else low
            raise InvalidArgument(f"{name} {dims} has rank {len(dims)}; {type(self).__name__} needs {rule}")

    def check_floats(self) -> None:
        for name, desc in self.descs.items():
            if not DTYPES[desc.dtype].is_float:
                raise InvalidArgument(f"{name} is {desc.dtype}; {type(self).__name__} needs a floating-point type")

    def infer(self, name: str, dims: Sequence[int], dtype: str) -> None:
        """Fill in a tensor that was left out, with layout "any", or check the dims of one that was given."""
        given = getattr(self, name)
        if given is None:
            vars(self)[name] = MemoryDesc(dims, dtype, "any")
        elif given.dims != tuple(dims):
            raise InvalidArgument(f"{name} has dims {given.dims}; the other arguments need {tuple(dims)}")

    def infer_product(self, dims: Sequence[int]) -> None:
        """Infer the dst of a sum of products. Integer inputs leave its type open, so they need it given."""
        dtype = self.descs["src"].dtype
        if "dst" not in self.descs and not DTYPES[dtype].is_float:
            raise InvalidArgument(f"dst is missing and src is {dtype}; integer inputs need a dst that gives its type")
        self.infer("dst", dims, dtype)

    def _share_layouts(self) -> None:
        for argument in self.arguments:
            descs = self.descs
            models = [descs[name] for name in argument.like if name in descs and not descs[name].is_any]
            if models and argument.name in descs and descs[argument.name].is_any:
                vars(self)[argument.name] = descs[argument.name].like(models[0])

    def __str__(self) -> str:
        items = {**self.descs, **self.parameters}.items()
        return " ".join([type(self).__name__, *(f"{name}={value}".replace(" ", "") for name, value in items)])


def check_broadcast(name: str, desc: MemoryDesc, dims: tuple[int, ...]) -> None:
    if desc.ndim != len(dims) or any(size not in (1, full) for size, full in zip(desc.dims, dims)):
        raise InvalidArgument(f"{name} has dims {desc.dims}; it needs the rank of dst {dims}, each dim equal or 1")
