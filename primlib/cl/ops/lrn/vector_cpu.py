"""LRN on a CPU."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.stencil.sweep import require_sweep, sweep
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.lrn import rules
from primlib.cl.plan import Plan
from primlib.planning.require import resolve_layouts
from primlib.primitives.lrn import Lrn, LrnBackward
from primlib.runtime.backend import implementation

RUN = 4  # vectors


@implementation("cl:lrn:vector_cpu")
def lrn_cpu(op: Lrn, attr: Attr, device: Device) -> Iterator[Plan]:
    require_sweep(op, device)
    descs = resolve_layouts(op, attr)
    inputs, epilogues = rules.operands(op, descs)
    output = epilogues[0].output.desc
    along, dims = inner_dim(output), range(1, output.ndim)
    reach = [max(op.window) + device.lanes if dim in op.window_dims else 0 for dim in dims]
    # A backward term takes two roots and a division, so it pays to share it among the neighbours in a box.
    shared = op.window_dims[-2:] if isinstance(op, LrnBackward) else ()
    runs = [(RUN * device.lanes if dim == along else RUN) if dim in shared else 1 for dim in dims]
    rule = rules.backward if isinstance(op, LrnBackward) else rules.forward
    yield Plan(descs, sweep(op, rule, inputs, epilogues, device, rules.taps(op), reach, runs=runs))
