"""From a call of an operator to its program. A plan serves every call with the same types, sizes and strides.

PyTorch's own meta kernels check the arguments and infer the results. The table's rule then builds the graph.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.dtypes import DTYPES, convert
from primlib.errors import Unimplemented
from primlib.graph.ir import OwnedGraph
from primlib.graph.runtime.schedule import PortKey
from primlib.interop.torch.aten.table import Call, Result, need, translate
from primlib.interop.torch.aten.types import cast, fits, storage_type, torch
from primlib.interop.torch.device import tensors, transfers
from primlib.interop.torch.device.devices import DEVICES, NAME, TorchDevice
from primlib.interop.torch.device.programs import OperatorProgram
from primlib.layout import MemoryDesc
from primlib.runtime.backend import Region

tree_map = torch.utils._pytree.tree_map
tree_leaves = torch.utils._pytree.tree_leaves
_STORING = ("fill", "masked_fill", "scatter", "clamp", "clamp_min", "clamp_max")  # their numbers become elements


class Number(NamedTuple):
    """A number among the arguments that the program takes as an input, so that other numbers can share it."""

    value: Any


class Rejected(Unimplemented):
    """PyTorch's meta kernel refuses the arguments. The CPU's kernel has the last word, and the best message."""


class _Allocation(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: Any
    nbytes: int


class OperatorPlan:
    """The program of `op`, a functional operator. With `in_place_op`, its result goes to the first argument instead.

    The *operands* of a call are its tensors and its `Number`s, in the order of the arguments.
    """

    def __init__(self, op: Any, in_place_op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        operands = [x for x in tree_leaves((args, kwargs), is_leaf=_is_number) if _is_operand(x)]
        self._device = _device_for(op, operands, kwargs)
        self._stores_number = op.overloadpacket.__name__ in _STORING
        self._graph = OwnedGraph()
        self._ports: dict[str, MemoryDesc] = {}  # the inputs and states, in the order of their regions
        self._locators: list[Callable[[Any], Region]] = []  # for each operand
        self._extras: list[Callable[[], Region]] = []  # for each port after those

        if in_place_op is not None:
            _on_meta(in_place_op, args, kwargs)
        inferred = _on_meta(op, args, kwargs)
        self._container = type(inferred) if isinstance(inferred, (tuple, list)) else None
        models = [] if inferred is None else list(inferred) if self._container else [inferred]
        results = [None if x is None else Result(tuple(x.shape), x.dtype) for x in models]
        call = Call(self._graph, results, self._random_state, [x.value if _is_number(x) else x for x in args])
        as_value = functools.partial(self._as_value, _dtypes(operands), _dtypes(models))
        value_args, value_kwargs = tree_map(as_value, (args, kwargs), is_leaf=_is_number)

        is_empty = bool(models) and all(x is not None and x.numel() == 0 for x in models)
        values = [None] * len(models) if is_empty else translate(op, call, value_args, value_kwargs)
        if in_place_op is not None:
            if values[0] is not None:
                same_type = models[0].dtype == args[0].dtype
                call.update(value_args[0], values[0] if same_type else cast(values[0], args[0].dtype))
            models, values = [], []
        self._outputs = [_output(x) if is_empty or y is not None else None for x, y in zip(models, values)]
        self._may_fault = bool(call.checks)
        self._written = [int(name) for name, value in self._graph.inputs.items() if value in call.updates]
        if any(operands[number].is_cpu for number in self._written):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {op.name()} writes to the cpu")
        self._add_checks(call)
        self._program = None if is_empty else self._lowered(call, values, models)
        del self._graph

    def run(self, operands: list[Any]) -> Any:
        """Enqueue the operator, and return its results. Those of an in-place operator are not meaningful."""
        device = self._device
        results = [output and tensors.new_tensor(device, *output) for output in self._outputs]
        if self._program is not None:
            regions = [locate(x) for locate, x in zip(self._locators, operands)]
            if self._written and len(operands) > 1:
                self._separate(operands, regions)
            regions += [locate() for locate in self._extras]
            regions += [x.untyped_storage().block for x in results if x is not None]
            self._program.run(regions)
            device.note_launch(self._may_fault)
        if self._container:
            return self._container(results)
        return results[0] if results else None

    def _separate(self, operands: list[Any], regions: list[Region]) -> None:
        """Put a copy in place of each tensor that is read, if it shares bytes with one that is written."""
        for written in self._written:
            target = operands[written]
            storage = target.untyped_storage()
            for number, x in enumerate(operands):
                is_alias = isinstance(x, torch.Tensor) and x.untyped_storage() is storage
                if is_alias and number not in self._written and tensors.overlap(x, target):
                    copy = self._device.allocate(tensors.spanned_bytes(x))
                    self._device.copy(copy, regions[number], tensors.spanned_bytes(x))
                    regions[number] = copy

    # Building the graph

    def _as_value(self, given: set[Any], produced: set[Any], x: Any) -> Any:
        """An argument as a rule takes it. The sets have the types of the call's tensors, and of its results."""
        if isinstance(x, Number):
            dtype = _number_type(x.value, given, produced)
            locate = functools.partial(_number_on_device, self._device, dtype)
            if self._stores_number and produced != {torch.bool}:
                locate = functools.partial(_if_it_fits, next(iter(produced)), locate)
            self._locators.append(locate)
            return self._input((), MemoryDesc((1,), dtype))
        if not isinstance(x, torch.Tensor):
            return x
        if x.is_cpu:
            self._locators.append(functools.partial(_tensor_on_device, self._device))
            return self._input(x.shape, MemoryDesc(tuple(x.shape) or (1,), storage_type(x.dtype)))
        self._locators.append(tensors.region_of)
        return self._input(x.shape, tensors.desc_of(x))

    def _input(self, dims: Sequence[int], desc: MemoryDesc) -> g.Value:
        name = str(len(self._ports))
        self._ports[name] = desc
        return self._graph.input(name, tuple(dims), desc.dtype)

    def _extra(self, dims: Sequence[int], dtype: str, locate: Callable[[], Region]) -> g.Value:
        self._extras.append(locate)
        return self._input(dims, MemoryDesc(dims or (1,), dtype))

    def _random_state(self) -> g.Value:
        device = self._device
        return self._extra((2,), "s32", lambda: device.upload_bytes(device.next_random_state()))

    def _add_checks(self, call: Call) -> None:
        """Write the number of a check that fails to the device's `fault`, unless an earlier one is there."""
        if not call.checks:
            return
        device = self._device
        before = fault = self._extra((), "f32", lambda: device.fault)
        for faults, error in call.checks:
            locate = functools.partial(_number_on_device, device, "f32", device.fault_number(error))
            operands = fault, g.max(faults).astype("f32"), self._extra((), "f32", locate)
            fault = g.elementwise(lambda old, fails, new: e.where(e.equal(old, 0) & fails, new, old), *operands)
        call.update(before, fault)

    def _lowered(self, call: Call, values: Sequence[g.Value | None], models: Sequence[Any]) -> OperatorProgram:
        graph = self._graph
        ports: dict[PortKey, MemoryDesc] = {}
        for name, desc in self._ports.items():
            if graph.inputs[name] in call.updates:
                need(not desc.overlaps_itself, "it writes to a tensor whose elements share memory")
                graph.states[name] = graph.inputs.pop(name)
                graph.assign(name, call.updates[graph.states[name]])
            ports["state" if name in graph.states else "input", name] = desc
        for number, (value, model) in enumerate(zip(values, models)):
            if value is not None:
                graph.output(str(number), value)
                ports["output", str(number)] = tensors.desc_of(_dense(model))
        return OperatorProgram(graph, ports, self._device)


def _is_number(x: Any) -> bool:
    return isinstance(x, Number)


def _is_operand(x: Any) -> bool:
    return isinstance(x, (torch.Tensor, Number))


def _dtypes(items: Sequence[Any]) -> set[Any]:
    return {x.dtype for x in items if isinstance(x, torch.Tensor)}


def _dense(model: Any) -> Any:
    return model if tensors.is_dense(model) else model.contiguous()


def _output(model: Any) -> _Allocation:
    return _Allocation(tuple(model.shape), _dense(model).stride(), model.dtype, model.nbytes)


def _device_for(op: Any, operands: Sequence[Any], kwargs: Mapping[str, Any]) -> TorchDevice:
    check_one_device(op, operands)
    return DEVICES[next((x.device for x in operands if tensors.is_on_device(x)), kwargs.get("device"))]


def check_one_device(op: Any, arguments: Sequence[Any]) -> None:
    """Raise unless the tensors are on one device. As on any device, scalars and indices may come from the CPU."""
    takes_indices = any(formal.name == "indices" and "List" in str(formal.type) for formal in op._schema.arguments)
    places = []
    for x in arguments:
        if isinstance(x, torch.Tensor):
            is_index = takes_indices and not x.is_floating_point()
            if not (x.is_cpu and (x.ndim == 0 or is_index)) and x.device not in places:
                places.append(x.device)
    if len(places) > 1 or any(place.type != NAME for place in places):
        found = " and ".join(map(str, places if len(places) > 1 else [NAME, *places]))
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op.name()} got {found}")


def _on_meta(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The operator's results, as tensors without data."""

    def without_data(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        if isinstance(x, torch.device):
            return torch.device("meta")
        return x.value if isinstance(x, Number) else x

    meta_args, meta_kwargs = tree_map(without_data, (args, kwargs), is_leaf=_is_number)
    try:
        return op(*meta_args, **meta_kwargs)
    except NotImplementedError:
        if not op._schema.returns:  # then there is nothing to infer
            return None
        raise Unimplemented("the sizes of its results depend on the data") from None
    except Exception as error:  # PyTorch raises many kinds
        raise Rejected(f"PyTorch cannot infer its results: {error}") from None


def _number_type(number: Any, given: set[Any], produced: set[Any]) -> str:
    """The type in which a program takes a number. For a comparison it is rounded to a narrow float at once."""
    floats = {dtype for dtype in given | produced if dtype.is_floating_point}
    if not floats:
        return "f32" if isinstance(number, float) and produced == {torch.bool} else _plain_type(number)
    if torch.float64 in floats:
        return "f64"
    return storage_type(floats.pop()) if produced == {torch.bool} and len(floats) == 1 else "f32"


def _plain_type(number: Any) -> str:
    return "f64" if isinstance(number, float) else "s64"


def _number_on_device(device: TorchDevice, dtype: str, number: Any) -> Region:
    if dtype == "f32" and abs(number) <= DTYPES["f32"].highest:
        return device.constant(struct.pack("f", number))
    if dtype == "s64":
        return device.constant(struct.pack("Q", number % 2**64))
    return device.constant(convert(np.array([number], np.float64), dtype).tobytes())


def _if_it_fits(dtype: Any, locate: Callable[[Any], Region], number: Any) -> Region:
    """A number that becomes an element must not overflow."""
    if not fits(number, dtype):
        raise RuntimeError(f"value cannot be converted to type {dtype} without overflow: {number}")
    return locate(number)


def _tensor_on_device(device: TorchDevice, tensor: Any) -> Region:
    return transfers.to_device(tensor.contiguous(), device).untyped_storage().block
