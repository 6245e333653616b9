"""Weights in the packed sparse encoding: a first launch expands them into scratch, zeros and all."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.plan import Plan, Tensor
from primlib.layout import MemoryDesc
from primlib.planning.implementation import Implementation, Lookup
from primlib.planning.require import require
from primlib.primitives.matmul import Matmul
from primlib.sparse_packing import RUN, SparsePacking, is_packed_sparse


def after_expansion(inner: Implementation, lookup: Lookup, op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    for name, desc in op.descs.items():
        require(name == "weights" or not is_packed_sparse(desc), f"{name} is {desc}; only the weights may be packed")
    expansion = _expansion(op.weights.packing, device)
    dense = op.with_tensors({"weights": MemoryDesc(op.weights.dims, op.weights.dtype)})
    for product in inner.plans(dense, attr, device):
        plan: Plan = Plan({**product.descs, "weights": op.weights.fixed()}, (), product.label)
        plan = plan.with_temporary("expanded", expansion.descs["dense"])
        plan = plan.then(expansion, {"packed": "weights", "dense": "expanded"})
        yield plan.then(product, {name: name for name in product.descs} | {"weights": "expanded"})


def _expansion(packing: SparsePacking, device: Device) -> Plan:
    """The plan that writes whole runs, so `dense` may be longer than the weights. All sizes share its source."""
    descs = {"packed": packing.storage, "dense": MemoryDesc((packing.runs * RUN,), "u8")}
    tensors = Tensor("packed", descs["packed"]), Tensor("dense", descs["dense"], writes=True)
    scalars = {"starts": packing.starts_offset, "values": packing.values_offset, "entries": packing.entries}
    each_run = Walk.over(MemoryDesc((packing.runs,)))
    return Plan(descs, (each_run.launch("stages/sparse_weights.cl.mako", None, tensors, device, scalars),))
