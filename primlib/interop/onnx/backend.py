"""The interface of `onnx.backend`, which ONNX's own tests and tools drive. PRIMLIB_ENGINE chooses the engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, Unimplemented
from primlib.interop.onnx.model import Model
from primlib.interop.onnx.reading import NEWEST_OPSET, onnx
from primlib.runtime import extras
from primlib.runtime.engine import Engine

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_base = extras.load("onnx.backend.base", extra="onnx")


class Prepared(_base.BackendRep):  # type: ignore[name-defined]
    """A loaded model, behind the interface of `onnx.backend`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[np.ndarray, ...]:
        """Run on a dict, on a list in the model's order or on one array. The result takes positions and names."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(listed) != len(self.model.inputs):
                raise InvalidArgument(f"there are {len(listed)} inputs; the model needs {list(self.model.inputs)}")
            inputs = dict(zip(self.model.inputs, listed))
        results = self.model.run(inputs)
        return _base.namedtupledict("Outputs", list(results))(*results.values())


def supports_device(device: str) -> bool:
    """Only "CPU" is supported, because arrays come and go through the host whatever the engine is."""
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", engine: Engine | None = None, **options: Any) -> Prepared:
    if not supports_device(device):
        raise InvalidArgument(f"device is {device!r}; it must be 'CPU', and engine= chooses where kernels run")
    return Prepared(Model(model, engine))


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    """Whether the device and everything in the model are supported."""
    if not supports_device(device):
        return False
    try:
        Model(model, Engine("cpu"))
    except Unimplemented:
        return False
    return True


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[np.ndarray, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Sequence[np.ndarray], device: str = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[np.ndarray, ...]:
    """Run one node, as a model of its own."""
    helper = onnx.helper
    names = [name for name in node.input if name]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs)}
    input_ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    output_ports = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", input_ports, output_ports)
    opset = options.pop("opset_version", min(NEWEST_OPSET, onnx.defs.onnx_opset_version()))
    model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]))
    for output in model.graph.output:
        output.type.tensor_type.shape.SetInParent()  # the checker wants one, and running does not read it
    return run_model(model, arrays, device, **options)
