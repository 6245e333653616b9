"""The reorder into `Paired` weights, which does on the device what `Paired.transform` does on the host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.device import Device
from primlib.cl.index import Index, unravel, var
from primlib.cl.packings.paired import NR, Paired
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.reorder import Reorder


@dataclass(frozen=True)
class PairedWeights:
    source: Epilogue  # gives the weights, as it would store them
    packing: Paired

    @property
    def weight(self) -> list[Index]:
        """The coordinates of the weight that is term `k` of the column `n`."""
        _, channels, *kernel = self.source.output.desc.dims
        *taps, channel = unravel(var("k", self.packing.terms), [*kernel, channels])
        return [var("n"), channel, *taps]


def reorder_paired(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    packing = op.dst.packing
    descs = resolve_layouts(op, attr)
    source = Epilogue.of(descs, attr, formula=op.formula, op=op)
    require(not source.reads_output, "attr has a sum post-op; a packed layout cannot be read back")
    tensors = *source.operands, Tensor("dst", packing.storage, writes=True)
    kernel = PairedWeights(source, packing)
    yield Plan(descs, (Launch("ops/conv/paired/weights.cl.mako", kernel, tensors, (packing.columns // NR,), (1,)),))
