"""Random recurrent layers."""

from __future__ import annotations

from typing import Any

import primlib as pl
from primlib.op import Op
from primlib.primitives.rnn import ACTIVATIONS, DIRECTIONS, GATES
from tools.fuzzing.draws import Draw

_TYPES = ("f32", "f32", "f16", "bf16")


def rnn(draw: Draw) -> Op:
    algorithm = draw.pick([*GATES, "lstm", "lstm"])
    has_attention = algorithm.endswith("augru")
    options: dict[str, Any] = {"algorithm": algorithm, "training": draw.chance(0.5)}
    options["direction"] = "left2right" if has_attention else draw.pick(DIRECTIONS)
    if algorithm == "rnn":
        options["activation"] = draw.pick(ACTIVATIONS)
    layers = 1 if has_attention else draw.pick([1, 1, 2, 3])
    stack = layers, 2 if options["direction"] in ("concat", "sum") else 1
    steps, batch, hidden = draw.size(7), draw.batch(14), draw.size(140, 1)
    has_projection = algorithm == "lstm" and draw.chance(0.3)
    outputs = draw.size(70, 1) if has_projection else hidden
    inputs = draw.size(70, 1) if layers == 1 else outputs
    gates = GATES[algorithm]

    needed = {"weights_layer": (*stack, inputs, gates, hidden), "weights_iter": (*stack, outputs, gates, hidden)}
    optional: dict[str, tuple[int, ...]] = {"bias": (*stack, gates + algorithm.startswith("lbr"), hidden)}
    if algorithm == "lstm":
        optional["weights_peephole"] = *stack, 3, hidden
    weights = needed | {name: dims for name, dims in optional.items() if draw.chance(0.6)}
    if has_projection:
        weights["weights_projection"] = *stack, hidden, outputs
    descs = {name: draw.weights(dims, _TYPES) for name, dims in weights.items()}

    data = {"src_layer": (steps, batch, inputs), "src_iter": (*stack, batch, outputs)}
    data["dst_layer"] = steps, batch, outputs * (2 if options["direction"] == "concat" else 1)
    if algorithm == "lstm" and draw.chance(0.6):
        data["src_iter_c"] = *stack, batch, hidden
    if has_attention:
        data["attention"] = steps, batch, 1
    descs |= {name: draw.tensor(dims, _TYPES, batched=False) for name, dims in data.items()}
    if not options["training"] and draw.chance(0.3):
        descs["lengths"] = pl.MemoryDesc((batch,), "s32")
    op = pl.RnnForward(**descs, **options)
    return op.backward("data") if op.training and draw.chance(0.7) else op
