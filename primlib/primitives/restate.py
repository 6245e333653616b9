"""Ops with no kernels of their own. Each is another op on views of its arguments, and borrows its implementations."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, cast

from primlib.attr import Attr, PostBinary, Quant
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.require import Declined, require
from primlib.primitives.reduction import Reduction
from primlib.primitives.views import View
from primlib.quant import Transposed
from primlib.runtime.backend import Executable, Implementation, Plan

if TYPE_CHECKING:
    from primlib.runtime.memory import Memory

AS_POST_OP = "post_op_0"  # the name of a bias for an op that takes none
FEATURES = ("f64", "semiring", "packed")  # the borrowed implementation judges these
BIAS_GRADIENT = {"diff_dst": "src", "diff_bias": "dst"}

Names = Mapping[str, str]
Lookup = Callable[[Op], Sequence[Implementation]]


@dataclass(frozen=True)
class Restatement:
    """The op `kind`. Each of our arguments has its name there, and a view that gives its dims."""

    kind: Callable[..., Op]
    arguments: Mapping[str, tuple[str, View]]
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def views(self, op: Op) -> dict[str, tuple[str, View]]:
        return {name: argument for name, argument in self.arguments.items() if name in op.descs}

    def op(self, descs: Descs) -> Op:
        """From descriptors under its own names."""
        own = {name: desc for name, desc in descs.items() if not name.startswith("post_op_")}
        return self.kind(**own, **self.parameters)


@dataclass(frozen=True)
class Restatable(Op):
    family: ClassVar[str]  # in the names of its implementations

    def restatements(self) -> Sequence[Restatement]:
        """The best first."""
        raise NotImplementedError


@dataclass(frozen=True)
class RestatedPlan:
    """Plans that run in turn and share the scratch. Each comes with its own names for our arguments."""

    descs: Descs
    parts: tuple[tuple[Plan, Names], ...]

    @property
    def scratch(self) -> int:
        return max(plan.scratch for plan, _ in self.parts)

    def __getattr__(self, name: str) -> Any:
        """Whatever else a back end's plans have, such as a label."""
        return getattr(object.__getattribute__(self, "parts")[0][0], name)

    def run(self, queue: object, memories: Mapping[str, Memory]) -> None:
        """For plans that are their own executables. They take addresses from their descs, so memories need no views."""
        for plan, names in self.parts:
            cast(Executable, plan).run(queue, {own: memories[name] for name, own in names.items()})


def restated_implementations(op: Restatable, lookup: Lookup) -> list[Implementation]:
    """Those that `lookup` gives for each restatement, with the generic ones last."""
    found = []
    for number, restatement in enumerate(op.restatements()):
        descs = _viewed(restatement.views(op), {name: desc.with_layout("any") for name, desc in op.descs.items()})
        for inner in lookup(restatement.op(descs)):
            name = inner.name.replace(":", f":{op.family}:", 1)
            found.append(Implementation(name, partial(_plans, number, inner, lookup), FEATURES))
    return sorted(found, key=lambda implementation: implementation.name.endswith(":ref"))


def _plans(
    number: int, inner: Implementation, lookup: Lookup, op: Restatable, attr: Attr, device: Any
) -> Iterator[RestatedPlan]:
    restatement = op.restatements()[number]
    views = restatement.views(op)
    has_bias = any(name == AS_POST_OP for name, _ in views.values())
    for name in attr.operands:
        position, underscore, suffix = name.removeprefix("post_op_").partition("_")
        views[name] = f"post_op_{int(position) + has_bias}{underscore}{suffix}", views["dst"][1]
    names = {name: own for name, (own, _) in views.items()}
    for argument, (name, _) in attr.quants.items():
        names[argument] = argument if name == "dst" else names[name] + argument.removeprefix(name)
    runtime = {names[name]: views[name][1].axes(list(axes)) for name, axes in op.runtime.items() if name in views}
    given = op.descs | attr.arguments(op.descs)
    while True:
        descs = _viewed(views, given)
        plans = iter(inner.plans(restatement.op(descs).with_runtime(runtime), _attr(attr, views, descs), device))
        if (best := next(plans, None)) is None:
            return
        chosen = {name: view.inverse.desc(best.descs[own]) for name, (own, view) in views.items() if given[name].is_any}
        if None not in chosen.values():
            break
        given |= {name: _plain(given[name], views[name][1]) for name, desc in chosen.items() if desc is None}
    given |= {name: desc for name, desc in chosen.items() if desc}
    rest = []
    if "diff_bias" in given and "diff_bias" not in views:
        if given["diff_bias"].is_any:
            given["diff_bias"] = given["diff_bias"].with_layout("a")
        rest.append(_bias_gradient(given["diff_dst"], given["diff_bias"], lookup, device))
    for plan in itertools.chain([best], plans):
        yield RestatedPlan(given, ((plan, names), *rest))


def _bias_gradient(diff_dst: MemoryDesc, diff_bias: MemoryDesc, lookup: Lookup, device: Any) -> tuple[Plan, Names]:
    """For a restatement that does not give it: the best plan that sums diff_dst over all but the channels."""
    sums = along_channels(diff_dst.ndim).desc(diff_bias)
    assert sums
    op = Reduction(diff_dst, sums, axes=[0, *range(2, diff_dst.ndim)])
    *fast, generic = lookup(op)
    for implementation in fast:
        with contextlib.suppress(Declined, StopIteration):
            return next(iter(implementation.plans(op, Attr(), device))), BIAS_GRADIENT
    return next(iter(generic.plans(op, Attr(), device))), BIAS_GRADIENT


def along_channels(ndim: int) -> View:
    """A bias, with the rank of dst."""
    return View("o", ("", "o", *[""] * (ndim - 2)))


def _viewed(views: Mapping[str, tuple[str, View]], descs: Descs) -> dict[str, MemoryDesc]:
    viewed = {}
    for name, (own, view) in views.items():
        if (desc := view.desc(descs[name])) is None:
            dims = tuple(view.dims(descs[name].dims))
            raise Declined(f"{name} is {descs[name]}; needs a layout that can be seen with dims {dims}")
        viewed[own] = desc
    return viewed


def _plain(desc: MemoryDesc, view: View) -> MemoryDesc:
    """In place of a chosen layout that our dims cannot express: row-major on one side of the view or the other."""
    return view.inverse.desc(MemoryDesc(view.dims(desc.dims), desc.dtype)) or MemoryDesc(desc.dims, desc.dtype)


def _attr(attr: Attr, views: Mapping[str, tuple[str, View]], descs: Descs) -> Attr:
    def moved(kind: str, quants: Mapping[str, Quant]) -> Iterator[tuple[str, Quant]]:
        for name, quant in quants.items():
            own, view = views[name]
            require(not quant.groups, f"the {kind} of {name} have groups {quant.groups}; needs none")
            if (order := view.masked(quant.mask)) is None:
                raise Declined(f"the {kind} of {name} have mask {quant.mask}; needs all or none of the dims that merge")
            seen = Transposed(sum(1 << dim for dim in order), order, dtype=quant.dtype)
            yield "dst" if name == "dst" else own, seen  # attr calls any output dst

    quants: dict[str, Any] = {kind: dict(moved(kind, getattr(attr, kind))) for kind in ("scales", "zero_points")}
    inner = replace(attr.with_operands({name: descs[views[name][0]] for name in attr.operands}), **quants)
    if views.get("bias", ("",))[0] == AS_POST_OP:  # after validation, so that it does not count towards the limit
        vars(inner)["post_ops"] = (PostBinary("add", descs[AS_POST_OP]), *inner.post_ops)
    return inner
