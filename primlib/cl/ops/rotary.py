"""Rotary embedding is a map. Each element reads itself, its *partner* in the pair, and the pair's cosine and sine.

The domain splits the rotated elements of the last dim in two: the number of the pair, and the *side*, which is 0 for a
pair's first element and 1 for its second. With P pairs:

                  domain         the element        its partner
    half-split    (..., 2, P)    side * P + pair    (1 - side) * P + pair
    interleaved   (..., P, 2)    2 * pair + side    2 * pair + 1 - side

Either way dst is written once, in order and in whole vectors. An interleaved vector's partners are a swizzle of itself.
"""

from __future__ import annotations

from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import VALUE, Epilogue, broadcast_to
from primlib.cl.cores.elementwise.part import LOOKED_UP, Kernels, Part, RemappedTensor, copy_between, domain_coordinates
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.threads.loops import is_always_empty
from primlib.cl.device import Device
from primlib.cl.plan import Tensor
from primlib.expr import variable, where
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.rotary import Rotary
from primlib.tags import format_tag

_PARTNER = variable("partner")
_ROTATED = variable("src") * variable("cosines") + where(VALUE, _PARTNER, -_PARTNER) * variable("sines")  # VALUE: side


def describe(op: Rotary, attr: Attr, descs: Descs, device: Device) -> Kernels:
    src = Tensor("src", descs["src"])
    dst = Tensor("dst", descs["dst"], writes=True)
    if is_always_empty(dst.desc):
        return []
    parts = []
    if op.pairs:
        parts.append(_rotate(op, descs, src, dst))
    if 2 * op.pairs < dst.desc.dims[-1]:
        parts.append(_copy_rest(2 * op.pairs, src, dst))
    return [parts] if parts else []


def _rotate(op: Rotary, descs: Descs, src: Tensor, dst: Tensor) -> Part:
    outer_dims = tuple(range(dst.desc.ndim - 1))
    if op.interleaved:
        domain = _domain(dst.desc, (op.pairs, 2))
        *outer, pair, side = domain_coordinates(domain)
        own = [*outer, 2 * pair + side]
        other = [*outer, 2 * pair + 1 - side]
        uniform_dims = outer_dims
    else:
        domain = _domain(dst.desc, (2, op.pairs))
        *outer, side, pair = domain_coordinates(domain)
        own = [*outer, side * op.pairs + pair]
        other = [*outer, (1 - side) * op.pairs + pair]
        uniform_dims = (*outer_dims, len(outer))

    # In OpenCL C, `cos` and `sin` are the names of functions.
    tables = [Tensor("cosines", descs["cos"], argument="cos"), Tensor("sines", descs["sin"], argument="sin")]
    if op.positions is None:
        tables = [RemappedTensor.of(broadcast_to(table, dst.desc), [*outer, pair]) for table in tables]
    else:
        tables = [RemappedTensor.of(table, [LOOKED_UP, pair]) for table in tables]
    partner = RemappedTensor.of(replace(src, name="partner", argument="src"), other)
    epilogue = Epilogue(RemappedTensor.of(dst, own), _ROTATED, (RemappedTensor.of(src, own), partner, *tables))
    may_gather = ("partner", "cosines", "sines", "positions")
    part = Part(domain, epilogue, value=side, uniform_dims=uniform_dims, may_gather=may_gather)
    if op.positions is None:
        return part
    positions = broadcast_to(Tensor("positions", descs["positions"]), dst.desc)
    return part.with_lookup(RemappedTensor.of(positions, outer), rows=op.cos.dims[0])


def _copy_rest(start: int, src: Tensor, dst: Tensor) -> Part:
    """The part that copies the elements from `start` on, which are not rotated."""
    domain = _domain(dst.desc, (dst.desc.dims[-1] - start,))
    *outer, column = domain_coordinates(domain)
    place = [*outer, start + column]
    return Part(domain, copy_between(RemappedTensor.of(src, place), RemappedTensor.of(dst, place)), name="rest")


def _domain(dst: MemoryDesc, inner_dims: tuple[int, ...]) -> MemoryDesc:
    """A domain in dst's memory order, with fixed `inner_dims` in place of its last dim."""
    last = dst.ndim - 1
    order = list(dst.order)
    place = order.index(last)
    order[place : place + 1] = range(last, last + len(inner_dims))
    domain = MemoryDesc((*dst.dims[:last], *inner_dims), layout=format_tag(tuple(order), ()))
    return domain.with_varying({dim: size for dim, size in dst.varying.items() if dim != last})


IMPLEMENTATIONS = {Rotary: vector_then_generic("rotary", describe)}
