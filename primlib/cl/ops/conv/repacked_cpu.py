"""A depthwise convolution of channels-last images whose weights come in another order, such as PyTorch's.

Its vectors run along the channels, so the kernel would gather each vector of weights anew for every few pixels. The
weights are small, and it is faster to copy them first into the layout that the kernel chooses for "any".
"""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.elementwise.part import Part, copy_between
from primlib.cl.cores.elementwise.sweep import WorkItemSweep, launch_sweeps
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.conv.direct_cpu import direct_cpu
from primlib.cl.ops.conv.support import channels_last_if_open
from primlib.cl.plan import Plan, Tensor
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.conv import ConvOp

MIN_PRODUCTS = 2**19  # with fewer, the launch of the copy costs more than it saves


@implementation("cl:conv:repacked_cpu", takes=("f64",))
def repacked_cpu(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    is_depthwise = op.groups > 1 and op.group_inputs == op.group_outputs == 1
    require(is_depthwise, f"groups is {op.groups}; needs a depthwise convolution")
    src, _, dst = op.roles
    given = op.descs["weights"]
    require(not given.is_any and inner_dim(given) != 0, f"weights is {given}, which needs no copy")
    image = resolve_layouts(op, attr, **channels_last_if_open(op))[src]
    require(inner_dim(image) == 1, f"{src} is {image}; needs its channels innermost")
    products = op.descs[dst].size * given.size // op.groups
    require(products >= MIN_PRODUCTS, f"there are {products} products; needs {MIN_PRODUCTS} to gain")

    for inner in direct_cpu.plans(op.with_any("weights"), attr, device):
        packed = inner.descs["weights"]
        part = Part.of(copy_between(Tensor("src", given), Tensor("dst", packed, writes=True)))
        copy = Plan({"src": given, "dst": packed}, (launch_sweeps([WorkItemSweep(part, 1)], device),))
        plan: Plan = Plan({**inner.descs, "weights": given}, (), inner.label).with_temporary("packed", packed)
        plan = plan.then(copy, {"src": "weights", "dst": "packed"})
        yield plan.then(inner, {name: name for name in inner.descs} | {"weights": "packed"})
