"""What `torch.compile` calls. A captured graph is traced to ATen and converted once for each set of input shapes."""

from __future__ import annotations

import threading
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from primlib.errors import InvalidArgument
from primlib.interop.torch.segments import base_of, convert, is_supported, torch
from primlib.runtime import extras
from primlib.runtime.engine import Engine

make_fx = extras.load("torch.fx.experimental.proxy_tensor", extra="torch").make_fx
MAX_SHAPES = 8
SAMPLES = 16  # elements of each weight that are compared at every call


class LeftToPyTorch(UserWarning):
    """The report of what runs in PyTorch, and why."""


def backend(module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """`options` may give an "engine"."""
    options = dict(options or {})
    engine = options.pop("engine", None)
    if options:
        raise InvalidArgument(f"options has {list(options)}; it takes only 'engine'")
    return _Compiled(module, engine if isinstance(engine, Engine) else Engine(engine), example_inputs)


class _Compiled:
    """Parameters and buffers are constants of the programs, until one is seen to change and becomes an input."""

    def __init__(self, module: Any, engine: Engine, inputs: Sequence[Any]) -> None:
        self._module, self._engine = module, engine
        self._weights = {number: _Weight(x) for number, x in enumerate(inputs) if _is_weight(x)}
        self._converted: OrderedDict[object, Any] = OrderedDict()
        self._lock = threading.Lock()
        results = (node.meta.get("example_value") for node in module.graph.nodes)
        self._records_gradients = any(getattr(x, "grad_fn", None) for x in results)

    def __call__(self, *inputs: Any) -> Any:
        needs_gradients = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
        if needs_gradients or self._records_gradients:
            _report("the whole graph: it needs gradients; call it under torch.no_grad()")
            return self._module(*inputs)
        key = tuple((x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else x for x in inputs)
        with self._lock:
            self._drop_changed_weights(inputs)
            if key not in self._converted:
                self._converted[key] = self._convert(inputs)
                if len(self._converted) > MAX_SHAPES:
                    self._converted.popitem(last=False)
            self._converted.move_to_end(key)
            converted = self._converted[key]
        return converted(*inputs)

    def _drop_changed_weights(self, inputs: Sequence[Any]) -> None:
        kept = {number: weight for number, weight in self._weights.items() if weight.is_current(inputs[number])}
        if any(weight.has_drifted() for weight in kept.values()):
            kept = {}  # a sample can miss a change, so none is trusted any more
        if len(kept) < len(self._weights):
            self._weights = kept
            self._converted.clear()

    def _convert(self, inputs: Sequence[Any]) -> Any:
        positions = [number for number, x in enumerate(inputs) if isinstance(x, torch.Tensor)]

        def on_tensors(*tensors: Any) -> Any:
            given = dict(zip(positions, tensors))
            return self._module(*(given.get(number, x) for number, x in enumerate(inputs)))

        try:
            traced = make_fx(torch.func.functionalize(on_tensors), tracing_mode="fake")(*(inputs[n] for n in positions))
        except Exception as error:  # PyTorch raises many kinds
            _report(f"the whole graph: it cannot be traced: {error}")
            return self._module
        traced.graph.eliminate_dead_code()
        written = {base_of(node.args[1]) for node in traced.graph.nodes if node.target is torch.ops.aten.copy_.default}
        if not written.isdisjoint(map(base_of, next(reversed(traced.graph.nodes)).all_input_nodes)):
            _report("the whole graph: it returns a view of an input that it changes")
            return self._module
        placeholders = [node for node in traced.graph.nodes if node.op == "placeholder"]
        weights = {node: inputs[number] for node, number in zip(placeholders, positions) if number in self._weights}
        if left := convert(traced, weights, self._engine):
            _report("; ".join(f"{fault} ({count}x)" for fault, count in left.items()))

        def converted(*given: Any) -> Any:
            tensors = [given[number] for number in positions]
            if written and len({x.untyped_storage().data_ptr() for x in tensors}) < len(tensors):
                _report("the whole graph: it changes an input, and its inputs share memory")
                return self._module(*given)
            return traced(*tensors)

        return converted


class _Weight:
    """A tensor as it was. Batch norm and fused optimizers write to one without raising its version."""

    def __init__(self, x: Any) -> None:
        self._tensor, self._stamp = x, (x._version, x.data_ptr())
        self._sample = x.detach().numpy().ravel("K")[:: x.numel() // SAMPLES | 1]
        self._sampled = self._sample.tobytes()

    def is_current(self, x: Any) -> bool:
        return x is self._tensor and (x._version, x.data_ptr()) == self._stamp

    def has_drifted(self) -> bool:
        return self._sample.tobytes() != self._sampled


def _is_weight(x: Any) -> bool:
    """A tensor made in inference mode does not count its changes."""
    is_held = isinstance(x, torch.nn.Parameter) or getattr(x, "_dynamo_static_input_type", None)
    return bool(is_held) and is_supported(x) and not (x.is_inference() or x.is_neg())


def _report(text: str) -> None:
    warnings.warn(f"primlib leaves to PyTorch {text}", LeftToPyTorch, stacklevel=1)
