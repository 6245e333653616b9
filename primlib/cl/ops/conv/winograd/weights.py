"""Transformed weights: their packed layout, and the kernel that computes them."""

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
from primlib.cl.ops.conv.winograd.matrices import TAPS, matrices
from primlib.cl.ops.conv.winograd.tiling import Sizes, Tiling
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.expr import variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.packed import PackedDesc
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.conv import ConvForward, ConvOp
from primlib.primitives.reorder import Reorder
from primlib.runtime.backend import implementation


@dataclass(frozen=True)
class Transformed:
    """A `Packing`: panels of `width` columns, each with a matrix of f32 for every position of a tile."""

    sizes: Sizes
    columns: int
    channels: int
    width: int

    @property
    def storage(self) -> MemoryDesc:
        positions = math.prod(size + TAPS - 1 for size in self.sizes)
        # An odd number of channels keeps the positions, which are written together, in different sets of a cache.
        return MemoryDesc((positions, self.columns, self.channels | 1), "f32", f"Bac{self.width}b")

    def transform(self, values: np.ndarray) -> np.ndarray:
        """A column at a time: that stays in cache, and is too small for BLAS to wake threads that would then spin."""
        both = np.kron(*(matrices(size).weights for size in self.sizes))
        result = np.zeros(self.storage.dims, np.float32)
        with np.errstate(all="ignore"):
            for column, taps in enumerate(values.reshape(self.columns, self.channels, -1)):
                result[:, column, : self.channels] = both @ taps.astype(np.float64).T
        return result

    def target(self, name: str, device: Device) -> Tensor:
        is_large = device.family == "cpu" and self.storage.nbytes > device.cache / 3
        return Tensor(name, self.storage, writes=True, streams=is_large)

    def __str__(self) -> str:
        return f"winograd{self.sizes[0]}x{self.sizes[1]}_{self.width}"


@dataclass(frozen=True)
class WeightsTransform:
    """The kernel that fills `target`, padding included, from the taps that `source` would store."""

    packing: Transformed
    source: Epilogue
    target: Tensor
    device: Device
    is_flipped: bool = False

    @property
    def width(self) -> int:
        """Of a work-item's vector of columns. A CPU writes whole cache lines."""
        return math.gcd(self.packing.width, LINE) if self.device.family == "cpu" else 1

    @property
    def items(self) -> list[int]:
        """The panels, the channels, and the vectors in a panel."""
        packing = self.packing
        return [ceil_div(packing.columns, packing.width), packing.storage.dims[2], packing.width // self.width]

    @property
    def column_and_channel(self) -> list[Index]:
        panel, channel, vector = unravel(var("item"), self.items)
        return [panel * self.packing.width + vector * self.width + lanes(self.width), channel]

    @property
    def bounds(self) -> list[Bound]:
        packing, (column, channel) = self.packing, self.column_and_channel
        tail = [Bound(column, packing.columns)] if packing.columns % packing.width else []
        return [Bound(channel, packing.channels), *tail]

    def tap(self, row: Index, column: int) -> list[Index]:
        """Its coordinates in the weights."""
        channels, tap = self.column_and_channel, [row, Index(column)]
        if self.is_flipped:
            channels, tap = channels[::-1], [TAPS - 1 - index for index in tap]
        return [Index()] * (self.source.output.desc.ndim - 4) + channels + tap

    def place(self, position: Index) -> Index:
        storage = self.packing.storage
        return MemoryDesc(storage.padded_dims).like(storage).offset([position, *self.column_and_channel])

    def launch(self) -> Launch:
        walk = Walk.over(MemoryDesc([math.prod(self.items)]))
        return walk.launch("ops/conv/winograd/weights.cl.mako", self, (*self.source.operands, self.target), self.device)


def is_packed(op: ConvOp) -> bool:
    """Whether the weights are transformed once. Those of training and of functional calls change with each call."""
    weights = op.descs["weights"]
    is_inference = isinstance(op, ConvForward) and not op.training and not op.runtime
    return bool(weights.packing) or (weights.is_any and is_inference)


def possible_sizes(op: ConvOp, width: int, offered: Sequence[Sizes]) -> Sequence[Sizes]:
    """Weights that are already packed fix the tile."""
    weights, packing = op.descs["weights"], op.descs["weights"].packing
    if not packing:
        return offered
    fits = isinstance(packing, Transformed) and packing.width == width and packing.sizes in offered
    require(fits, f"weights is {weights}; needs plain weights, or ones that were packed for this device")
    return [packing.sizes]


@dataclass(frozen=True)
class Weights:
    """A plan's arguments, and its transformed weights: one of them, or scratch that `launches` fill."""

    descs: Descs
    tensor: Tensor
    launches: tuple[Launch, ...]

    @staticmethod
    def of(tiling: Tiling, attr: Attr, device: Device, width: int) -> Weights:
        op, packing = tiling.op, Transformed(tiling.sizes, tiling.columns, tiling.channels, width)
        preferred = {tiling.image: "axb", tiling.output: "axb"} if op.descs[tiling.image].is_any else {}
        if not op.runtime and not op.has_group_dim:  # otherwise the caller's row-major weights need no reorder
            preferred["weights"] = "xab" if tiling.is_flipped else "xba"
        descs = resolve_layouts(op, attr, **preferred)
        if is_packed(op):
            descs["weights"] = PackedDesc(descs["weights"].dims, descs["weights"].dtype, packing)
            return Weights(descs, Tensor("weights", packing.storage), ())
        target = replace(packing.target("transformed", device), scratch=0)
        plain = Tensor("weights", descs["weights"])
        source = Epilogue(plain, variable("weights"), (plain,))
        launch = WeightsTransform(packing, source, target, device, tiling.is_flipped).launch()
        return Weights(descs, replace(target, writes=False, streams=False), (launch,))


@implementation("cl:reorder:winograd", takes=("packed", "f64", "int4"))
def reorder_winograd(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    packing, descs = op.dst.packing, resolve_layouts(op, attr)
    require(isinstance(packing, Transformed), f"dst is {op.dst}; needs Winograd's packed weights")
    source = Epilogue.of(descs, attr, formula=op.formula, op=op)
    require(not source.reads_output, "attr has a sum post-op; a packed layout cannot be read back")
    yield Plan(descs, (WeightsTransform(packing, source, packing.target("dst", device), device).launch(),))
