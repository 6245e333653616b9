"""What `torch.compile` calls. A captured graph is traced to ATen and converted once for each set of input shapes."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument
from primlib.graph import Weights
from primlib.graph.cache import ShapeCache
from primlib.interop.torch.segments import base_of, convert, is_supported, torch
from primlib.runtime import extras
from primlib.runtime.engine import Engine

make_fx = extras.load("torch.fx.experimental.proxy_tensor", extra="torch").make_fx
MAX_SHAPES = 8  # sets of input shapes that stay converted
SAMPLES = 16  # elements of each weight that are compared at every call


class LeftToPyTorch(UserWarning):
    """The report of what runs in PyTorch, and why."""


def backend(module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """Compile a captured graph. `options` may give an "engine"."""
    options = dict(options or {})
    engine = options.pop("engine", None)
    if options:
        raise InvalidArgument(f"options has {list(options)}; it takes only 'engine'")
    return _CompiledModule(module, engine if isinstance(engine, Engine) else Engine(engine), example_inputs)


class _CompiledModule:
    """What runs in place of a captured graph.

    Parameters and buffers are constants of its programs, until one is seen to change. That one becomes an input.
    """

    def __init__(self, module: Any, engine: Engine, inputs: Sequence[Any]) -> None:
        self._module = module
        self._watched = {position: _WatchedTensor(x) for position, x in enumerate(inputs) if _is_weight(x)}
        self._weights = Weights(engine)
        self._converted = ShapeCache[Callable[..., Any]](MAX_SHAPES)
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
            converted = self._converted.get(key, lambda: self._convert(inputs))
        return converted(*inputs)

    def _drop_changed_weights(self, inputs: Sequence[Any]) -> None:
        kept = {position: x for position, x in self._watched.items() if x.is_current(inputs[position])}
        if any(x.has_drifted() for x in kept.values()):
            kept = {}  # a sample can miss a change, so none is trusted any more
        if len(kept) < len(self._watched):
            self._watched = kept
            self._converted.clear()

    def _convert(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        """A function like the module, for inputs of these shapes, that runs what it can as programs."""
        positions = [position for position, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
        try:
            traced = _trace_to_aten(self._module, inputs, positions)
        except Exception as error:  # PyTorch raises many kinds
            _report(f"the whole graph: it cannot be traced: {error}")
            return self._module
        nodes = list(traced.graph.nodes)
        written = {base_of(node.args[1]) for node in nodes if node.target is torch.ops.aten.copy_.default}
        returned = {base_of(node) for node in nodes[-1].all_input_nodes}
        if written & returned:
            _report("the whole graph: it returns a view of an input that it changes")
            return self._module
        if written and any("as_strided" in str(node.target) for node in nodes):  # the trace knows only the input's part
            _report("the whole graph: it changes an input, and as_strided may reach past that input")
            return self._module
        placeholders = dict(zip(positions, (node for node in nodes if node.op == "placeholder")))
        constants = {placeholders[position]: x.snapshot for position, x in self._watched.items()}
        left = convert(traced, constants, self._weights)
        if left:
            _report("; ".join(f"{fault} ({count}x)" for fault, count in left.items()))

        def converted(*given: Any) -> Any:
            tensors = [given[position] for position in positions]
            if written and _share_memory(tensors):
                _report("the whole graph: it changes an input, and its inputs share memory")
                return self._module(*given)
            return traced(*tensors)

        return converted


def _trace_to_aten(module: Any, inputs: Sequence[Any], positions: Sequence[int]) -> Any:
    """The module as a graph of ATen operators over the tensors among `inputs`, which stand at `positions`."""

    def on_tensors(*tensors: Any) -> Any:
        given = dict(zip(positions, tensors))
        return module(*(given.get(position, x) for position, x in enumerate(inputs)))

    trace = make_fx(torch.func.functionalize(on_tensors), tracing_mode="fake")
    traced = trace(*(inputs[position] for position in positions))
    traced.graph.eliminate_dead_code()
    return traced


def _share_memory(tensors: Sequence[Any]) -> bool:
    return len({x.untyped_storage().data_ptr() for x in tensors}) < len(tensors)


class _WatchedTensor:
    """A parameter or a buffer that programs hold as a constant.

    Batch norm and fused optimizers write to a tensor without raising its version, so a sample of it is watched too.
    """

    def __init__(self, x: Any) -> None:
        self._tensor = x
        self._stamp = (x._version, x.data_ptr())
        spacing = x.numel() // SAMPLES | 1  # odd, so that the sample does not stay in one column
        self._sample = x.detach().numpy().ravel("K")[::spacing]
        self._sampled = self._sample.tobytes()

    @functools.cached_property
    def snapshot(self) -> np.ndarray:
        """A copy that can never change, so that the graphs of all shapes hold this one array."""
        values = self._tensor.detach().numpy()
        return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)

    def is_current(self, x: Any) -> bool:
        return x is self._tensor and (x._version, x.data_ptr()) == self._stamp

    def has_drifted(self) -> bool:
        return self._sample.tobytes() != self._sampled


def _is_weight(x: Any) -> bool:
    """Whether x is a parameter or a buffer that can be watched. A tensor from inference mode has no version."""
    is_held = isinstance(x, torch.nn.Parameter) or getattr(x, "_dynamo_static_input_type", None)
    return bool(is_held) and is_supported(x) and not (x.is_inference() or x.is_neg())


def _report(text: str) -> None:
    warnings.warn(f"primlib leaves to PyTorch {text}", LeftToPyTorch, stacklevel=1)
