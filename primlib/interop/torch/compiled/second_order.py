"""Gradients of gradients, as a gradient penalty needs them.

A compiled backward pass records no graph of its own. So when `create_graph=True` asks for one, PyTorch runs the
captured module again and differentiates that. A module that draws random numbers or changes large inputs cannot be run
again, and gets PyTorch's error.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.compiled.settings import report

MAX_KEPT = 2**20  # bytes of changed inputs, such as running statistics, whose old contents each call keeps


def with_second_order(compiled: Callable[..., Any], module: Any, written: Collection[int]) -> Callable[..., Any]:
    """`compiled`, which computes what the module does, with a backward pass that can be differentiated.

    `written` has the positions of the inputs that the module changes.
    """

    def call(*inputs: Any) -> Any:
        changed = [inputs[position] for position in written]
        if not all(map(_is_plain, changed)) or sum(x.nbytes for x in changed) > MAX_KEPT:
            return compiled(*inputs)
        before = [x.clone() if position in written else x for position, x in enumerate(inputs)]
        outputs = compiled(*inputs)
        nodes = {x.grad_fn for x in outputs if _needs_gradient(x)}
        if len(nodes) == 1 and isinstance(node := nodes.pop(), torch.autograd.function.BackwardCFunction):
            node.register_hook(_SecondRun(module, before, written, outputs))
        return outputs

    return call


def _is_plain(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.requires_grad


def _needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


class _SecondRun:
    """The hook on one call's node of the autograd graph. It may replace the gradients that the node has computed."""

    def __init__(self, module: Any, inputs: Sequence[Any], written: Collection[int], outputs: Sequence[Any]) -> None:
        self._written = written
        self._module = module
        self._inputs = inputs
        self._versions = self._versions_now()
        self._output_numbers = {i: x.output_nr for i, x in enumerate(outputs) if _needs_gradient(x)}
        device = next(x.device.type for x in outputs if _needs_gradient(x))
        self._autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)

    def _versions_now(self) -> list[int]:
        return [x._version for x in self._inputs if isinstance(x, torch.Tensor) and not x.is_inference()]

    def __call__(self, computed: Sequence[Any], incoming: Sequence[Any]) -> Sequence[Any] | None:
        if torch.is_grad_enabled() and self._inputs and self._versions == self._versions_now():
            return self._in_pytorch(computed, incoming)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self._inputs = ()
        return None

    def _in_pytorch(self, computed: Sequence[Any], incoming: Sequence[Any]) -> Sequence[Any] | None:
        # Each input gets a view of its own, or a gradient would also flow to it from an input that is computed from it.
        inputs = [x.view_as(x) if _needs_gradient(x) else x for x in self._inputs]
        for position in self._written:
            inputs[position] = inputs[position].clone()
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        if len(tensors) != len(computed):  # PyTorch has merged or split some
            return None
        report("a backward pass: create_graph=True needs its graph")
        with torch.autocast(*self._autocast):
            outputs = self._module(*inputs)
        reached = {number: outputs[i] for i, number in self._output_numbers.items() if incoming[number] is not None}
        wanted = [x for x, gradient in zip(tensors, computed) if gradient is not None]
        weights = [incoming[number] for number in reached]
        found = iter(
            torch.autograd.grad([*reached.values()], wanted, weights, create_graph=True, materialize_grads=True)
        )
        return tuple(None if gradient is None else next(found) for gradient in computed)
