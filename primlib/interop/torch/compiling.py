"""What `torch.compile` calls. A captured graph is traced to ATen and converted once for each set of input shapes."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from primlib import extras
from primlib.engine import Engine
from primlib.errors import InvalidArgument
from primlib.interop.torch.segments import convert, torch

make_fx = extras.load("torch.fx.experimental.proxy_tensor", extra="torch").make_fx
MAX_SHAPES = 8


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
        self._weights = {number: (x, _stamp(x)) for number, x in enumerate(inputs) if _is_weight(x)}
        self._converted: OrderedDict[object, Any] = OrderedDict()

    def __call__(self, *inputs: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            _report("the whole graph: it needs gradients; call it under torch.no_grad()")
            return self._module(*inputs)
        kept = {n: (x, stamp) for n, (x, stamp) in self._weights.items() if inputs[n] is x and _stamp(x) == stamp}
        if len(kept) < len(self._weights):
            self._weights = kept
            self._converted.clear()
        key = tuple((x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else x for x in inputs)
        if key not in self._converted:
            self._converted[key] = self._convert(inputs)
            if len(self._converted) > MAX_SHAPES:
                self._converted.popitem(last=False)
        return self._converted[key](*inputs)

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
        placeholders = [node for node in traced.graph.nodes if node.op == "placeholder"]
        weights = {node: inputs[number] for node, number in zip(placeholders, positions) if number in self._weights}
        if left := convert(traced, weights, self._engine):
            _report("; ".join(f"{fault} ({count}x)" for fault, count in left.items()))
        return lambda *given: traced(*(given[number] for number in positions))


def _is_weight(x: Any) -> bool:
    """A tensor made in inference mode does not count its changes."""
    is_held = isinstance(x, torch.nn.Parameter) or getattr(x, "_dynamo_static_input_type", None)
    return bool(is_held) and not x.is_inference()


def _stamp(x: Any) -> tuple[int, int]:
    return x._version, x.data_ptr()


def _report(text: str) -> None:
    warnings.warn(f"primlib leaves to PyTorch {text}", LeftToPyTorch, stacklevel=1)
