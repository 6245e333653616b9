"""Computing expected outputs on the NumPy engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from primlib.attr import Attr, Quant
from primlib.bench.check.data import Arrays
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.sparse_packing import is_packed_sparse


def reference(op: Op, inputs: Arrays, attr: Attr | None = None) -> Arrays:
    """Return the outputs that the NumPy engine computes."""
    engine = Engine("cpu")
    pd = PrimitiveDesc(engine, without_packed_layouts(op), attr)
    memories = load(pd, inputs)
    Primitive(pd).execute(Stream(engine), **memories)
    outputs = [output.name for output in op.outputs] + pd.attr.outputs
    return {name: memories[name].to_numpy() for name in outputs}


def without_packed_layouts(op: Op) -> Op:
    """Return the op with the layout "any" in place of each packed one, which only one implementation can read."""
    packed = [name for name, desc in op.descs.items() if desc.packing and not is_packed_sparse(desc)]
    return op.with_any(*packed)


def apply_epilogue(op: Op, attr: Attr, inputs: Arrays, sums: np.ndarray) -> np.ndarray:
    """Return, as float64, what the op stores for these `sums`: after its post-ops, dst's quantization and rounding."""
    output = MemoryDesc(sums.shape, op.descs[op.outputs[0].name].dtype)
    epilogue = Attr(attr.post_ops, scales=_only_dst(attr.scales), zero_points=_only_dst(attr.zero_points))
    epilogue = replace(epilogue, dropout=attr.dropout, rounding=attr.rounding)
    needed = (*epilogue.operands, *epilogue.quants, *epilogue.noise_inputs, "dst")
    operands = {name: values for name, values in inputs.items() if name in needed}
    stored = reference(Reorder(MemoryDesc(sums.shape), output), operands | {"src": sums}, epilogue)
    return stored["dst"].astype(np.float64)


def _only_dst(quants: Mapping[str, Quant]) -> dict[str, Quant]:
    return {name: quant for name, quant in quants.items() if name == "dst"}


def load(pd: PrimitiveDesc, inputs: Arrays) -> dict[str, Memory]:
    """Make a memory for every argument of `pd`, and write the `inputs` into theirs."""
    memories = {name: Memory(desc, pd.engine) for name, desc in pd.descs.items()}
    for name, values in inputs.items():
        memories[name].write(values)
    return memories
