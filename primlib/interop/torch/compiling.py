"""What `torch.compile` calls. PyTorch traces a captured graph and its gradients to ATen, and those become programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primlib.errors import InvalidArgument, check_choice, check_type
from primlib.interop.torch.aten import decompositions
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.compiled import lists, rewrites
from primlib.interop.torch.compiled.graphs import CompiledGraph
from primlib.interop.torch.compiled.nodes import is_random
from primlib.interop.torch.compiled.second_order import with_second_order
from primlib.interop.torch.compiled.settings import Settings, report
from primlib.runtime import extras
from primlib.runtime.engine import Engine

aot_autograd = extras.load("torch._dynamo.backends.common", extra="torch").aot_autograd
partitioners = extras.load("torch._functorch.partitioners", extra="torch")

MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def backend(
    module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """Compile a captured graph. `options` may give an "engine" for CPU tensors, and "freeze" the weights."""
    settings = _settings(dict(options or {}), check_choice("mode", mode or "default", MODES))
    try:
        compiled, effects = _trace(module, example_inputs, settings)
    except torch._dynamo.exc.RestartAnalysis:
        raise
    except Exception as error:  # PyTorch raises many kinds
        return _left_whole(module, f"it cannot be traced: {error}")
    written = effects.written
    if effects.records_gradients and not effects.draws:
        compiled = with_second_order(compiled, module, written)
    if not written:
        return compiled
    if any("as_strided" in str(node.target) for node in module.graph.nodes):  # the trace knows only the input's part
        return _left_whole(module, "it changes an input, and as_strided may reach past that input")
    in_pytorch = _left_whole(module, "it changes an input that shares memory with another")
    return lambda *inputs: (in_pytorch if _overlap(inputs, written) else compiled)(*inputs)


def _settings(options: dict[str, Any], mode: str) -> Settings:
    engine = options.pop("engine", None)
    freezes = check_type("options['freeze']", options.pop("freeze", False), bool)
    if options:
        raise InvalidArgument(f"options has {list(options)}; it takes only 'engine' and 'freeze'")
    engine = engine if isinstance(engine, Engine) else Engine(engine)
    return Settings(engine, freezes, is_exact=mode.startswith("max-autotune"))


@dataclass
class _Effects:
    """What a module does besides giving its results."""

    written: set[int] = field(default_factory=set)  # the positions of the inputs that it changes
    draws: bool = False  # random numbers
    records_gradients: bool = False


def _trace(module: Any, inputs: Sequence[Any], settings: Settings) -> tuple[Callable[..., Any], _Effects]:
    """A function like the module, whose forward and backward passes are `CompiledGraph`s."""
    effects = _Effects()

    def compile_forward(role: str, graph: Any, _: Any) -> CompiledGraph:
        uses = torch._guards.TracingContext.get().fw_metadata.input_info
        effects.written = {position for position, use in enumerate(uses) if use.mutates_data}
        if effects.written and len(uses) != len(inputs):  # PyTorch has merged or split some, so positions mean nothing
            effects.written = set(range(len(inputs)))
        effects.draws = any(is_random(node) for part in graph.modules() for node in part.graph.nodes)
        effects.records_gradients = role == "forward"
        return CompiledGraph(graph, role, settings)

    compiler = aot_autograd(
        inference_compiler=functools.partial(compile_forward, "inference"),
        fw_compiler=functools.partial(compile_forward, "forward"),
        bw_compiler=lambda graph, _: CompiledGraph(graph, "backward", settings),
        partition_fn=_partition,
        decompositions=rewrites.for_device(decompositions.table() | lists.decompositions(), inputs),
        keep_inference_input_mutations=True,
    )
    with torch._functorch.config.patch(donated_buffer=False):  # it would forbid retain_graph after a first backward
        return compiler(module, inputs), effects


def _partition(joint: Any, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> tuple[Any, Any]:
    """Split the joint graph into the forward and the backward one, so that few bytes are saved between them."""
    rewrites.simplify(joint)
    forward, backward = partitioners.min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    forward.meta["first_saved_output"] = num_fwd_outputs
    return forward, backward


def _left_whole(module: Any, reason: str) -> Callable[..., Any]:
    def in_pytorch(*inputs: Any) -> Any:
        report(f"the whole graph: {reason}")
        return module(*inputs)

    return in_pytorch


def _overlap(inputs: Sequence[Any], written: Collection[int]) -> bool:
    """Whether a written input shares bytes with another. PyTorch knows that only of tensors that share a storage."""
    spans = sorted((*_span(x), position in written) for position, x in enumerate(inputs) if _has_bytes(x))
    end_of_all = end_of_written = 0
    for start, end, is_written in spans:
        if start < (end_of_all if is_written else end_of_written):
            return True
        end_of_all = max(end_of_all, end)
        if is_written:
            end_of_written = max(end_of_written, end)
    return False


def _has_bytes(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.layout is torch.strided and x.numel() > 0 and x.data_ptr() != 0


def _span(x: Any) -> tuple[int, int]:
    """The address of a tensor's first byte, and that after its last."""
    start = x.data_ptr()
    if x.is_contiguous():
        return start, start + x.nbytes
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
    return start, start + (last + 1) * x.itemsize
