"""IntegerMap is a formula on the elementwise core, with a template that never converts to floats."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, flattened, max_tensors
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.device import Device
from primlib.op import Descs
from primlib.planning.require import require
from primlib.primitives.integer_map import IntegerMap


def describe(op: IntegerMap, attr: Attr, descs: Descs, device: Device) -> Kernels:
    epilogue = flattened(Epilogue.of(descs, attr, "dst", op.formula, op=op))  # type: ignore[arg-type]
    limit = max_tensors(tensor.desc for tensor in epilogue.tensors)
    require(len(epilogue.tensors) <= limit, f"there are {len(epilogue.tensors)} tensors; needs at most {limit}")
    template = "cores/elementwise/integers.cl.mako"
    return [[Part.of(epilogue, in_place=op.outputs[0].in_place, template=template, follows_dims=True)]]


IMPLEMENTATIONS = {IntegerMap: vector_then_generic("integer_map", describe)}
