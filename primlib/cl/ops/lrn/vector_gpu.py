"""LRN on a GPU, as rules for the stencil kernel."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.stencil.box import Shape, fitting, window_shapes
from primlib.cl.cores.stencil.kernel import Rule, Stencil, require_stencil
from primlib.cl.cores.threads.walk import VECTOR_BYTES, inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.lrn import rules
from primlib.cl.plan import Plan
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.planning.require import resolve_layouts
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward
from primlib.runtime.backend import implementation


@implementation("cl:lrn:vector_gpu")
def lrn_forward_gpu(op: LrnForward, attr: Attr, device: Device) -> Iterator[Plan]:
    return _plans(op, attr, device, rules.forward)


@implementation("cl:lrn:vector_gpu")
def lrn_backward_gpu(op: LrnBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    return _plans(op, attr, device, rules.backward)


def _plans(op: Lrn, attr: Attr, device: Device, rule: Rule) -> Iterator[Plan]:
    require_stencil(op, device)
    descs, is_across = resolve_layouts(op, attr), op.algorithm == "across_channels"
    inputs, epilogues = rules.operands(op, descs)
    output = epilogues[0].output.desc
    size = VECTOR_BYTES * DTYPES[output.dtype].size // max(DTYPES[desc.dtype].size for desc in descs.values())
    shapes = _channel_shapes(output, size) if is_across else window_shapes(output)
    for box in fitting(output, shapes, rules.taps(op)):
        yield Plan(descs, (Stencil(op, rule, box, inputs, epilogues).launch(device),), box.label)


def _channel_shapes(desc: MemoryDesc, size: int) -> list[Shape]:
    """Runs along the channels. `size` is the bytes in a vector of `desc` when one of the workspace is full."""
    if inner_dim(desc) == 1:
        runs = [(size, 1, 2), (size, 1, 1), (size, 2, 1), (size, 1, 4), (size, 2, 2), (size, 4, 1)]
    else:
        runs = [(size, channels, 1) for channels in (16, 8, 32, 4)] + [(size, 8, 2), (size // 2, 16, 1)]
    return [(size, [channels, *[1, 1, columns][5 - desc.ndim :]]) for size, channels, columns in runs]
