"""Describes gather, its gradient and scatter, without atomics. A *row* is all the elements at one index of the axis."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue, broadcast_to
from primlib.cl.cores.elementwise.formula import unrounded_scratch
from primlib.cl.cores.elementwise.part import (
    LOOKED_UP,
    Kernels,
    Part,
    RemappedTensor,
    copy_between,
    domain_coordinates,
    flattened,
)
from primlib.cl.cores.threads.loops import is_broadcast
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, var
from primlib.cl.ops.gather.sorting import sorted_terms
from primlib.cl.plan import Tensor
from primlib.expr import Expr, lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require
from primlib.primitives.axis import with_size
from primlib.primitives.gather import Gather, GatherBackward, Indexed, Scatter

WORK_ITEMS_PER_UNIT = 2048  # as many as keep a GPU's compute unit busy
FEW_TERMS = 256  # up to this many, a GPU's owners go through all the indices sooner than a sort would


class RowOwners(NamedTuple):
    """How scatter.cl.mako shares out the rows: row r belongs to the owner r % number."""

    axis: int  # the dim of the domain whose coordinate is the owner's number
    number: Index | int


def forward(op: Gather, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """A copy from the row of src that the indices name."""
    require(op.src.dtype == op.dst.dtype, f"src is {op.src.dtype} and dst {op.dst.dtype}; needs one type")
    dst = Tensor("dst", descs["dst"], writes=True)
    indices = broadcast_to(Tensor("indices", descs["indices"]), dst.desc)
    row = with_size(domain_coordinates(dst.desc), op.axis, LOOKED_UP)
    copy = copy_between(RemappedTensor.of(Tensor("src", descs["src"]), row), dst)
    part = Part.of(copy, uniform_dims=_uniform_dims(indices, op.axis), follows_dims=not op.src.varying)
    return [[part.with_lookup(indices, op.src.dims[op.axis])]]


def backward(op: GatherBackward, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """Zeros, and then a scatter that adds to them. A narrow diff_src is summed in scratch and rounded once."""
    diff_src = Tensor("diff_src", descs["diff_src"], writes=True)
    diff_dst = Tensor("diff_dst", descs["diff_dst"])
    if not diff_src.desc.size:
        return []
    sums = unrounded_scratch("sums", diff_src.desc, (diff_src, diff_dst))
    if sums.desc.dtype == diff_src.desc.dtype:
        sums = diff_src

    clear = Part.of(flattened(Epilogue(sums, lift(0))))
    indices = broadcast_to(Tensor("indices", descs["indices"]), diff_dst.desc)
    adding = _merging(op, indices, diff_dst, sums, variable(sums.name) + variable("diff_dst"), device)
    if sums is diff_src:
        return [[clear], *adding]
    rounding = Epilogue(diff_src, variable("sums"), (replace(sums, writes=False),))
    return [[clear], *adding, [Part.of(flattened(rounding))]]


def scatter(op: Scatter, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """A copy of src, and then the updates."""
    dst = Tensor("dst", descs["dst"], writes=True)
    updates = Tensor("updates", descs["updates"])
    if not dst.desc.size:
        return []
    copying = flattened(copy_between(Tensor("src", descs["src"]), dst))
    copy = Part.of(copying, in_place="src", template="ops/gather/copy.cl.mako")
    indices = broadcast_to(Tensor("indices", descs["indices"]), updates.desc)
    return [[copy], *_merging(op, indices, updates, dst, op.merge, device)]


def _merging(op: Indexed, indices: Tensor, terms: Tensor, sums: Tensor, merge: Expr, device: Device) -> Kernels:
    """The kernels that merge the terms into the sums. A CPU has too few owners to gain from a sort."""
    if device.family == "gpu" and terms.desc.size and indices.desc.dims[op.axis] > FEW_TERMS:
        return _after_sorting(op, indices, terms, sums, merge, device)
    return [[_by_owners(op, indices, terms, sums, merge, device)]]


def _after_sorting(op: Indexed, indices: Tensor, terms: Tensor, sums: Tensor, merge: Expr, device: Device) -> Kernels:
    """Each slot of the sorted terms has an owner, which reads only the terms of the row that starts there."""
    rows = sums.desc.dims[op.axis]
    order, sorting = sorted_terms(indices, op.axis, rows, sums.scratch_end, device)
    domain = MemoryDesc(terms.desc.dims).like(terms.desc).with_varying(terms.desc.varying)
    slot, term, row = (
        with_size(domain_coordinates(domain), op.axis, at) for at in (var("slot"), var("term"), LOOKED_UP)
    )
    part = Part(
        domain,
        Epilogue(RemappedTensor.of(sums, row), merge, (RemappedTensor.of(terms, term),)),
        template="ops/gather/scatter_sorted.cl.mako",
        inputs=(RemappedTensor.of(indices, term), RemappedTensor.of(order, slot)),
        template_args=op.axis,
        uniform_dims=_uniform_dims(indices, op.axis),
        scalars={"rows": rows, "terms": indices.desc.dims[op.axis]},
    )
    return [*sorting, [part]]


def _by_owners(op: Indexed, indices: Tensor, terms: Tensor, sums: Tensor, merge: Expr, device: Device) -> Part:
    """Each row of the sums has one owner, which goes through all the indices in order and merges those of its rows."""
    rows = sums.desc.dims[op.axis]
    owners = device.compute_units
    if device.family == "gpu":
        owners *= ceil_div(WORK_ITEMS_PER_UNIT * rows, sums.desc.size)
    owners = min(owners, rows)

    domain = MemoryDesc(with_size(sums.desc.dims, op.axis, owners)).like(sums.desc)
    scalars = {"rows": rows, "terms": indices.desc.dims[op.axis]}
    if sums.desc.varying:  # the number of owners follows from all the sizes
        domain = domain.with_varying({**sums.desc.varying, op.axis: None})
        scalars["owners"] = owners
    term = with_size(domain_coordinates(domain), op.axis, var("term"))
    row = with_size(domain_coordinates(domain), op.axis, LOOKED_UP)
    return Part(
        domain,
        Epilogue(RemappedTensor.of(sums, row), merge, (RemappedTensor.of(terms, term),)),
        template="ops/gather/scatter.cl.mako",
        inputs=(RemappedTensor.of(indices, term),),
        template_args=RowOwners(op.axis, var("owners") if domain.varying else owners),
        uniform_dims=_uniform_dims(indices, op.axis),
        scalars=scalars,
    )


def _uniform_dims(indices: Tensor, axis: int) -> tuple[int, ...]:
    """All lanes of a vector must have the same index, so vectors run only along dims where the indices broadcast."""
    return tuple(dim for dim in range(indices.desc.ndim) if dim == axis or not is_broadcast(indices.desc, dim))
