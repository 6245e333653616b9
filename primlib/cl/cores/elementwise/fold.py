"""Describes a reduction into s64, as a map whose every element loops over the reduced axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor, domain_coordinates
from primlib.cl.device import Device
from primlib.cl.index import var
from primlib.cl.plan import Tensor
from primlib.expr import Expr, variable, where
from primlib.op import Descs
from primlib.planning.require import require

_TOTAL = variable("total")
_TERM = variable("term")
_IDENTITIES_AND_MERGES = {
    "sum": (0, _TOTAL + _TERM),
    "mul": (1, _TOTAL * _TERM),
    "max": (-(2**63), where(_TOTAL < _TERM, _TERM, _TOTAL)),
    "min": (2**63 - 1, where(_TERM < _TOTAL, _TERM, _TOTAL)),
}


class IntegerFold(NamedTuple):
    """What fold.cl.mako prints."""

    axes: Sequence[int]
    identity_bits: int  # the first total, as an unsigned integer
    merge: Expr  # the next total, from `total` and `term`


def describe_fold(op: Any, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """The kernel of a `Reduction` whose dst is s64."""
    require(op.dst.dtype == "s64", f"dst is {op.dst.dtype}; needs s64")
    dst = Tensor("dst", descs["dst"], writes=True)
    place = domain_coordinates(dst.desc)
    for axis in op.axes:
        place[axis] = var(f"along{axis}")
    identity, merge = _IDENTITIES_AND_MERGES[op.algorithm]
    part = Part.of(
        Epilogue(dst),
        template="cores/elementwise/fold.cl.mako",
        inputs=(RemappedTensor.of(Tensor("src", descs["src"]), place),),
        template_args=IntegerFold(op.axes, identity % 2**64, merge),
        scalars={f"length{axis}": op.src.dims[axis] for axis in op.axes},
    )
    return [[part]]
