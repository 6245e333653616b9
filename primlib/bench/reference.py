"""Results from the NumPy engine."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.bench.data import Arrays
from primlib.engine import Engine
from primlib.memory import Memory
from primlib.op import Op
from primlib.primitive import Primitive, PrimitiveDesc
from primlib.stream import Stream


def reference(op: Op, inputs: Arrays, attr: Attr | None = None) -> Arrays:
    engine = Engine("cpu")
    pd = PrimitiveDesc(engine, op, attr)
    memories = load(pd, inputs)
    Primitive(pd).execute(Stream(engine), **memories)
    return {output.name: memories[output.name].to_numpy() for output in op.outputs}


def load(pd: PrimitiveDesc, inputs: Arrays) -> dict[str, Memory]:
    """A memory for every argument, holding its value if `inputs` has one."""
    memories = {name: Memory(desc, pd.engine) for name, desc in pd.descs.items()}
    for name, values in inputs.items():
        memories[name].write(values)
    return memories
