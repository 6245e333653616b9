"""LSTM on the shapes of benchdnn's `shapes_inference` and `shapes_training`, against PyTorch's, which runs on oneDNN.

`torch.nn.LSTM` has no state that is wider than its output, so the shapes with such a `sic` run with `sic` = `dhc`.
In inference, primlib's weights are in the layout that it chose. PyTorch runs both as the module and on weights that are
packed ahead, as Inductor packs them. In training the weights are row-major, and a run is a forward and a backward pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import primlib as pl
from primlib.bench.check.data import Arrays
from primlib.bench.check.reference import load
from tools.comparison.sides import Side, primlib_side, random_inputs
from tools.comparison.suite import Contest, Suite, bench_problems

INFERENCE = """
l1t30mb1sic512 l7t30mb1sic1024 l8t1mb1sic1024 l1t1mb1sic1024 l1t1mb640sic1024 l1t50mb1sic1760 l1t100mb1sic1760
l1t200mb1sic1760 l1t50mb1sic500 l1t629mb1sic128 l1t10mb1sic128slc512 l10t1mb1sic128
"""
TRAINING = """
l1t1mb128sic512 l2t2mb128sic1024 l8t1mb128sic1024 l1t1mb128sic1024 l1t50mb32sic1760 l1t100mb32sic1760
l1t200mb32sic1760 l1t50mb64sic500 l1t629mb128sic128 l1t952mb128sic128 l1t10mb32sic128slc512 l10t1mb32sic128
"""
SMALL = 2**28  # multiply-adds
LSTM_MODE = 2  # ATen's number for this kind of cell
TOLERANCE = 1e-4  # a weight's gradient is a sum of up to 120,000 terms
_NAMES = {"weight_ih": "weights_layer", "weight_hh": "weights_iter", "bias_ih": "bias"}  # PyTorch's, and ours


def _inputs(op: pl.RnnForward) -> Arrays:
    inputs = random_inputs(op)
    for name in "weights_layer", "weights_iter":
        inputs[name] /= math.sqrt(2 * inputs[name].shape[2])
    return inputs


def _as_pytorch(name: str, stacked: np.ndarray, layer: int) -> np.ndarray:
    """Return one layer's weights or bias in PyTorch's dims."""
    own = stacked[layer, 0]
    return own.ravel() if name == "bias" else own.reshape(len(own), -1).T


def _module(op: pl.RnnForward, inputs: Arrays) -> torch.nn.LSTM:
    module = torch.nn.LSTM(op.sizes.inputs, op.sizes.hidden, op.sizes.layers).train(op.training)
    with torch.no_grad():
        for layer in range(op.sizes.layers):
            getattr(module, f"bias_hh_l{layer}").zero_()
            for theirs, ours in _NAMES.items():
                getattr(module, f"{theirs}_l{layer}").copy_(torch.from_numpy(_as_pytorch(ours, inputs[ours], layer)))
    return module


def _data(inputs: Arrays) -> list[Any]:
    return [
        torch.tensor(inputs["src_layer"]),
        *(torch.tensor(inputs[name][:, 0]) for name in ("src_iter", "src_iter_c")),
    ]


def _peers(op: pl.RnnForward, engine: pl.Engine, run: Callable[[], Any], **options: Any) -> list[Side]:
    """Return PyTorch on one thread if the problem is small, where that can be faster, and lastly on all threads."""

    def on_threads(threads: int) -> Any:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        return run()

    counts = [engine.backend.device.compute_units]
    if op.sizes.steps * op.sizes.batch * (op.weights_layer.size + op.weights_iter.size) < SMALL:
        counts.insert(0, 1)
    return [Side("PyTorch", partial(on_threads, count), detail=f"threads={count}", **options) for count in counts]


def _on_packed_weights(module: torch.nn.LSTM, x: Any, h: Any, c: Any) -> Callable[[], Any]:
    """Return the module's call as a loop over oneDNN's layers."""
    size = module.hidden_size
    pack = torch.ops.mkldnn._reorder_mkldnn_rnn_layer_weight.default
    layers = []
    for number, parameters in enumerate(module.all_weights):
        from_input, from_state, *biases = (parameter.detach() for parameter in parameters)
        input_dims = [*x.shape[:2], from_input.shape[1]]
        packed = pack(from_input, from_state, size, False, True, False, input_dims)
        layers.append((*packed, *biases, h[number], c[number]))
    options = {"reverse": False, "batch_sizes": [], "mode": LSTM_MODE, "hidden_size": size, "num_layers": len(layers)}
    options |= {"has_biases": True, "bidirectional": False, "batch_first": False, "train": False}

    @torch.inference_mode()
    def run() -> Any:
        y, states = x, []
        for layer in layers:
            y, *own_states, _ = torch.ops.aten.mkldnn_rnn_layer.default(y, *layer, **options)
            states.append(own_states)
        return y, [torch.stack(each) for each in zip(*states)]

    return run


def inference(op: pl.RnnForward, engine: pl.Engine) -> Contest:
    inputs = _inputs(op)
    module = _module(op, inputs)
    x, h, c = _data(inputs)
    run = torch.inference_mode()(lambda: module(x, (h, c)))

    def outputs(result: Any) -> tuple[Any, ...]:
        y, states = result
        return y, *(state[:, None] for state in states)

    prepacked = _peers(op, engine, _on_packed_weights(module, x, h, c), output=outputs)
    peers = _peers(op, engine, run, output=outputs) + [replace(side, name="PyTorch prepacked") for side in prepacked]
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), peers)


def training(op: pl.RnnForward, engine: pl.Engine) -> Contest:
    """The sides must agree on the gradients of the data, and on those of the first layer's weights."""
    inputs = _inputs(op)
    dy = np.random.default_rng(1).standard_normal(op.dst_layer.dims, np.float32)
    forward = pl.PrimitiveDesc(engine, op)
    gradient_op = op.with_descs(forward.descs).backward("data")
    backward = pl.PrimitiveDesc(engine, gradient_op.with_tensors({"diff_dst_iter": None, "diff_dst_iter_c": None}))
    memories = load(backward, {"diff_dst_layer": dy}) | load(forward, inputs)
    calls = [(pl.Primitive(pd), {name: memories[name] for name in pd.descs}) for pd in (forward, backward)]
    stream = pl.Stream(engine)

    def ours() -> None:
        for primitive, arguments in calls:
            primitive.execute(stream, **arguments)

    def our_gradients(_: None) -> tuple[np.ndarray, ...]:
        x, h, c = (memories[f"diff_{name}"].to_numpy() for name in ("src_layer", "src_iter", "src_iter_c"))
        weights = (_as_pytorch(name, memories[f"diff_{name}"].to_numpy(), 0) for name in _NAMES.values())
        return x, h[:, 0], c[:, 0], *weights

    module = _module(op, inputs)
    x, h, c = (tensor.requires_grad_() for tensor in _data(inputs))
    incoming = torch.tensor(dy)

    def theirs() -> tuple[Any, ...]:
        y, _ = module(x, (h, c))
        return torch.autograd.grad(y, [x, h, c, *module.parameters()], incoming)[: 3 + len(_NAMES)]

    detail = f"{forward.impl_name} {forward.plan.label}, {backward.impl_name} {backward.plan.label}"
    return Contest(Side("primlib", ours, stream.wait, our_gradients, TOLERANCE, detail), _peers(op, engine, theirs))


def _suite(kind: str, prop: str, shapes: str, contest: Any, position: int) -> Suite:
    arguments = ["--rnn", "--alg=VANILLA_LSTM", f"--prop={prop}", *(f"{shape}n{shape}" for shape in shapes.split())]
    return Suite(f"lstm-{kind}", f"LSTM, {kind}", "PyTorch", partial(bench_problems, arguments, contest), position)


SUITES = [
    _suite("inference", "FWD_I", INFERENCE, inference, position=69),
    _suite("training", "FWD_D", TRAINING, training, position=112),
]
