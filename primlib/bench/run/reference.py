"""Results from the NumPy engine."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from primlib.attr import Attr, Quant
from primlib.bench.data import Arrays
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream


def reference(op: Op, inputs: Arrays, attr: Attr | None = None) -> Arrays:
    engine = Engine("cpu")
    pd = PrimitiveDesc(engine, op.with_any(*(name for name, desc in op.descs.items() if desc.packing)), attr)
    memories = load(pd, inputs)
    Primitive(pd).execute(Stream(engine), **memories)
    return {output.name: memories[output.name].to_numpy() for output in op.outputs}


def finished(op: Op, attr: Attr, inputs: Arrays, sums: np.ndarray) -> np.ndarray:
    """What the output of `op` holds if its results ahead of the post-ops are `sums`, as float64."""
    output = MemoryDesc(sums.shape, op.descs[op.outputs[0].name].dtype)
    attr = Attr(attr.post_ops, scales=_of_dst(attr.scales), zero_points=_of_dst(attr.zero_points))
    operands = {name: values for name, values in inputs.items() if name in (*attr.operands, *attr.quants, "dst")}
    return reference(Reorder(MemoryDesc(sums.shape), output), operands | {"src": sums}, attr)["dst"].astype(np.float64)


def _of_dst(quants: Mapping[str, Quant]) -> dict[str, Quant]:
    return {name: quant for name, quant in quants.items() if name == "dst"}


def load(pd: PrimitiveDesc, inputs: Arrays) -> dict[str, Memory]:
    """A memory for every argument, holding its value if `inputs` has one."""
    memories = {name: Memory(desc, pd.engine) for name, desc in pd.descs.items()}
    for name, values in inputs.items():
        memories[name].write(values)
    return memories
