"""Winograd's transformed weights: their packed layout, and the kernel that computes them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.gemm_cpu.blocking import LINE
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.ops.conv.winograd.tiling import TileSizes, Tiling
from primlib.cl.packings.winograd import Transformed
from primlib.cl.packings.winograd_matrices import TAPS, matrices
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.expr import variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.conv import ConvForward, ConvOp
from primlib.primitives.reorder import Reorder


@dataclass(frozen=True)
class WeightsTransform:
    """The kernel that fills `target`, padding included. A work-item takes one channel of one vector of columns."""

    source: Epilogue  # gives the taps, as it would store them
    target: Tensor
    down: np.ndarray  # the matrix G for each axis
    across: np.ndarray
    width: int  # of the vector
    column: Index  # the work-item's
    channel: Index
    bounds: tuple[Bound, ...]  # these fail in the padding
    is_flipped: bool
    depth: int  # the taps along a volume's depth, or 0

    def tap(self, row: Index, column: int) -> list[Index]:
        """The coordinates in the weights of the work-item's tap in this row and column of the window."""
        dims = self.source.output.desc.dims
        if self.depth:
            return [self.column, self.channel % dims[1], self.channel // dims[1], row, Index(column)]
        group = [Index()] if len(dims) == 5 else []
        if self.is_flipped:
            return [*group, self.channel, self.column, TAPS - 1 - row, Index(TAPS - 1 - column)]
        return [*group, self.column, self.channel, row, Index(column)]

    def place(self, position: Index) -> Index:
        """The offset in the target of the work-item's vector at `position`."""
        storage = self.target.desc
        offset: Index = MemoryDesc(storage.padded_dims).like(storage).offset([position, self.column, self.channel])
        return offset


def launch_transform(
    packing: Transformed, source: Epilogue, target: Tensor, device: Device, is_flipped: bool = False
) -> Launch:
    is_cpu = device.family == "cpu"
    width = math.gcd(packing.width, LINE) if is_cpu else 1  # a CPU writes whole cache lines
    counts = [ceil_div(packing.columns, packing.width), target.desc.dims[2], packing.width // width]
    panel, channel, vector = unravel(var("item"), counts)
    column = panel * packing.width + vector * width + lanes(width)
    bounds = [Bound(channel, packing.channels)]
    if packing.columns % packing.width:
        bounds.append(Bound(column, packing.columns))
    target = replace(target, writes=True, streams=is_cpu and target.desc.nbytes > device.cache / 3)
    down, across = (matrices(size).weights for size in packing.sizes)
    kernel = WeightsTransform(
        source, target, down, across, width, column, channel, tuple(bounds), is_flipped, packing.depth
    )
    walk = Walk.over(MemoryDesc([math.prod(counts)]))
    return walk.launch("ops/conv/winograd/weights.cl.mako", kernel, (*source.operands, target), device)


def is_packed(op: ConvOp) -> bool:
    """Whether the weights are transformed once, and not by each call."""
    if not isinstance(op, ConvForward):
        return False
    return bool(op.weights.packing) or (op.weights.is_any and not op.training and not _is_single_call(op))


def _is_single_call(op: ConvOp) -> bool:
    """Whether the weights arrive with each call, as in `functional`, which marks the batch as varying without a name.

    A batch that is a named `Dim` comes from a primitive or a program, which keeps its weights.
    """
    varying = op.descs[op.roles[0]].varying
    return 0 in varying and varying[0] is None


def possible_sizes(op: ConvOp, width: int, offered: Sequence[TileSizes]) -> Sequence[TileSizes]:
    """The tiles among `offered` that the weights allow. Weights that are already packed allow only their own."""
    weights = op.descs["weights"]
    packing = weights.packing
    if not packing:
        return offered
    fits = isinstance(packing, Transformed) and packing.width == width and packing.sizes in offered
    require(fits, f"weights is {weights}; needs plain weights, or ones that were packed for this device")
    return [packing.sizes]


@dataclass(frozen=True)
class WinogradWeights:
    """Where a plan finds its transformed weights: in the packed argument, or in scratch that `launches` fill."""

    descs: Descs  # all of the plan's arguments
    tensor: Tensor
    launches: tuple[Launch, ...]

    @staticmethod
    def of(tiling: Tiling, attr: Attr, device: Device, width: int) -> WinogradWeights:
        """The weights in panels of `width` columns."""
        op = tiling.op
        depth = tiling.depth.kernel if tiling.depth else 0
        packing = Transformed(tiling.sizes, tiling.columns, tiling.channels, width, depth)
        preferred = {tiling.image: "axb", tiling.output: "axb"} if op.descs[tiling.image].is_any else {}
        if not _is_single_call(op) and not op.has_group_dim:  # otherwise row-major weights save the caller a reorder
            preferred["weights"] = "xab" if tiling.is_flipped else "xba"
        descs = resolve_layouts(op, attr, **preferred)
        if is_packed(op):
            descs["weights"] = descs["weights"].packed(packing)
            return WinogradWeights(descs, Tensor("weights", packing.storage), ())
        plain = Tensor("weights", descs["weights"])
        source = Epilogue(plain, variable("weights"), (plain,))
        transformed = Tensor("transformed", packing.storage, scratch=0)
        launch = launch_transform(packing, source, transformed, device, tiling.is_flipped)
        return WinogradWeights(descs, transformed, (launch,))


def reorder_winograd(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    packing = op.dst.packing
    require(isinstance(packing, Transformed), f"dst is {op.dst}; needs Winograd's packed weights")
    descs = resolve_layouts(op, attr)
    source = Epilogue.of(descs, attr, formula=op.formula, op=op)
    require(not source.reads_output, "attr has a sum post-op; a packed layout cannot be read back")
    yield Plan(descs, (launch_transform(packing, source, Tensor("dst", packing.storage), device),))
