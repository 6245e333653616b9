"""Recurrent layers, one step at a time. A gate's values have the dims (batch, hidden)."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.dtypes import DTYPES
from primlib.primitives.rnn import Rnn, RnnBackward, RnnForward

_PER_LAYER = ("weights_layer", "weights_iter", "weights_peephole", "weights_projection", "bias")


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _activation(op: Rnn, x: np.ndarray) -> np.ndarray:
    if op.activation == "relu":
        return np.where(x < 0, op.alpha * x if op.alpha else 0, x)
    return np.tanh(x) if op.activation == "tanh" else _logistic(x)


def _slope(op: Rnn, y: np.ndarray) -> np.ndarray:
    """Return the activation's derivative, from its result."""
    if op.activation == "relu":
        return np.where(y > 0, 1, op.alpha) if op.alpha else np.where(y <= 0, 0, 1)
    return 1 - y * y if op.activation == "tanh" else y * (1 - y)


def _times(op: Rnn, direction: int) -> range:
    """Return the positions in the sequence, in the order in which a direction visits them."""
    return range(op.sizes.steps)[:: -1 if op.is_reversed(direction) else 1]


def _of_layer(arrays: Arrays, layer: int, direction: int) -> Arrays:
    """Return one layer's weights. Those of a product get the gates as their first dim."""
    own = {name: arrays[name][layer, direction] for name in _PER_LAYER if name in arrays}
    return own | {name: own[name].swapaxes(0, 1) for name in ("weights_layer", "weights_iter")}


def _as_state(op: RnnForward, x: np.ndarray) -> np.ndarray:
    """Return the nearest value that a state can have."""
    if not op.is_quantized:
        return x
    dtype = DTYPES[op.src_layer.dtype]
    level = np.clip(np.rint(x * op.data_scale + op.data_shift), dtype.lowest, dtype.highest)
    return (level - op.data_shift) / op.data_scale


def _real_inputs(op: RnnForward, arrays: Arrays) -> Arrays:
    """Return the inputs as real numbers, with zeros for those that are left out."""
    layers, directions, _, batch, _, states, hidden, _ = op.sizes
    real = {
        "bias": np.zeros((layers, directions, op.bias_gates, hidden)),
        "src_iter": np.zeros((layers, directions, batch, states)),
        "src_iter_c": np.zeros((layers, directions, batch, hidden)),
        **arrays,
    }
    for name in {"src_layer", "src_iter"} & arrays.keys():
        is_float = DTYPES[op.descs[name].dtype].is_float
        real[name] = _as_state(op, real[name]) if is_float else (real[name] - op.data_shift) / op.data_scale
    if "weights_scales" in arrays:
        real |= {name: real[name] / arrays["weights_scales"] for name in ("weights_layer", "weights_iter")}
    if "weights_projection_scales" in arrays:
        real["weights_projection"] = real["weights_projection"] / arrays["weights_projection_scales"]
    return real


def _step(
    op: RnnForward, own: Arrays, x: np.ndarray, h: np.ndarray, c: np.ndarray, attention: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the next state, the next cell state, and the fields that the workspace saves."""
    from_input = x @ own["weights_layer"] + own["bias"][: op.gates, None]
    from_state = h @ own["weights_iter"]
    sums = from_input + from_state
    if op.algorithm == "rnn":
        h = _activation(op, sums[0])
        return h, c, [h]

    if op.algorithm == "lstm":
        peephole = own.get("weights_peephole")
        if peephole is not None:
            sums[:2] += peephole[:2, None] * c
        i, f, candidate = _logistic(sums[0]), _logistic(sums[1]), np.tanh(sums[2])
        next_c = f * c + i * candidate
        o = _logistic(sums[3] if peephole is None else sums[3] + peephole[2] * next_c)
        h = o * np.tanh(next_c)
        if "weights_projection" in own:
            h = _as_state(op, h) @ own["weights_projection"]
        return h, next_c, [i, f, candidate, o, c]

    u, r = _logistic(sums[:2])
    if op.is_linear_before_reset:
        extra = [from_state[2] + own["bias"][3]]
        candidate = np.tanh(from_input[2] + r * extra[0])
    else:
        extra = []
        candidate = np.tanh(from_input[2] + _as_state(op, r * h) @ own["weights_iter"][2])
    kept = (1 - attention) * u
    return kept * h + (1 - kept) * candidate, c, [u, r, candidate, *extra]


def forward(op: RnnForward, arrays: Arrays) -> Arrays:
    sizes = op.sizes
    arrays = _real_inputs(op, arrays)
    results = {output.name: np.zeros(op.descs[output.name].dims) for output in op.outputs}
    lengths = arrays.get("lengths", np.full(sizes.batch, sizes.steps))
    sequences = []
    for direction in range(sizes.directions):
        sequence = arrays["src_layer"]
        for layer in range(sizes.layers):
            own = _of_layer(arrays, layer, direction)
            h, c = arrays["src_iter"][layer, direction], arrays["src_iter_c"][layer, direction]
            produced = np.zeros((sizes.steps, sizes.batch, sizes.outputs))
            for step, time in enumerate(_times(op, direction)):
                attention = arrays["attention"][time] if op.attention else 0
                next_h, next_c, saved = _step(op, own, sequence[time], h, c, attention)
                next_h = _as_state(op, next_h)
                if op.training:
                    results["workspace"][layer, direction, step] = np.hstack([sequence[time], h, *saved])
                is_live = (time < lengths)[:, None]
                produced[time] = np.where(is_live, next_h, 0)
                h = np.where(is_live, next_h, h) if op.lengths else next_h
                c = np.where(is_live, next_c, c)
            results["dst_iter"][layer, direction] = h
            if op.algorithm == "lstm":
                results["dst_iter_c"][layer, direction] = c
            sequence = produced
        sequences.append(sequence)
    results["dst_layer"] = np.sum(sequences, 0) if op.direction == "sum" else np.concatenate(sequences, 2)
    for name in "dst_layer", "dst_iter":
        if not DTYPES[op.descs[name].dtype].is_float:
            results[name] = results[name] * op.data_scale + op.data_shift
    return results


def _lstm_gradients(own: Arrays, saved: np.ndarray, dh: np.ndarray, dc: np.ndarray) -> Arrays:
    i, f, candidate, o, c = saved
    next_c = f * c + i * candidate
    squashed = np.tanh(next_c)
    found = {}
    if "weights_projection" in own:
        found["weights_projection"] = (o * squashed).T @ dh
        dh = dh @ own["weights_projection"].T
    peephole = own.get("weights_peephole")
    do = dh * squashed * o * (1 - o)
    dc = dc + dh * o * (1 - squashed**2)
    if peephole is not None:
        dc = dc + do * peephole[2]
    di, df = dc * candidate * i * (1 - i), dc * c * f * (1 - f)
    found |= {"gates": np.stack([di, df, dc * i * (1 - candidate**2), do]), "c": dc * f}
    if peephole is not None:
        found["c"] += di * peephole[0] + df * peephole[1]
        found["weights_peephole"] = np.stack([di * c, df * c, do * next_c]).sum(1)
    return found


def _gru_gradients(
    op: Rnn, own: Arrays, saved: np.ndarray, h: np.ndarray, dh: np.ndarray, attention: np.ndarray | float
) -> Arrays:
    u, r, candidate = saved[:3]
    weights = own["weights_iter"]
    kept = (1 - attention) * u
    d_kept = dh * (h - candidate)
    du = d_kept * (1 - attention) * u * (1 - u)
    do = dh * (1 - kept) * (1 - candidate**2)
    if op.is_linear_before_reset:
        dr = do * saved[3] * r * (1 - r)
        through_candidate = (do * r) @ weights[2].T
        of_candidate_weights = h.T @ (do * r)
        biases = [du, dr, do, do * r]
    else:
        d_reset_state = do @ weights[2].T
        dr = d_reset_state * h * r * (1 - r)
        through_candidate = d_reset_state * r
        of_candidate_weights = (r * h).T @ do
        biases = [du, dr, do]
    return {
        "gates": np.stack([du, dr, do]),
        "h": dh * kept + through_candidate + du @ weights[0].T + dr @ weights[1].T,
        "weights_iter": np.stack([h.T @ du, h.T @ dr, of_candidate_weights], 1),
        "bias": np.sum(biases, 1),
        "attention": -(d_kept * u).sum(1, keepdims=True),
    }


def _step_gradients(
    op: Rnn, own: Arrays, record: np.ndarray, dh: np.ndarray, dc: np.ndarray, attention: np.ndarray | float
) -> Arrays:
    """Return the gradients of one step's "x", "h", "c" and weights. `record` is its part of the workspace."""
    sizes = op.sizes
    x, h, fields = np.split(record, [sizes.inputs, sizes.inputs + sizes.states], 1)
    saved = np.stack(np.split(fields, op.saved_fields, 1))
    if op.algorithm.endswith("gru"):
        found = _gru_gradients(op, own, saved, h, dh, attention)
    else:
        found = _lstm_gradients(own, saved, dh, dc) if op.algorithm == "lstm" else {"gates": dh * _slope(op, saved)}
        found["h"] = (found["gates"] @ own["weights_iter"].swapaxes(1, 2)).sum(0)
        found["weights_iter"] = (h.T @ found["gates"]).swapaxes(0, 1)
        found["bias"] = found["gates"].sum(1)
    found["x"] = (found["gates"] @ own["weights_layer"].swapaxes(1, 2)).sum(0)
    found["weights_layer"] = (x.T @ found["gates"]).swapaxes(0, 1)
    return {"c": dc, **found}


def backward(op: RnnBackward, arrays: Arrays) -> Arrays:
    sizes = op.sizes
    results = {output.name: np.zeros(op.descs[output.name].dims) for output in op.outputs}
    last_states = defaultdict(lambda: np.zeros((sizes.layers, sizes.directions, 1, 1)), arrays)
    for direction in range(sizes.directions):
        from_above = arrays["diff_dst_layer"]
        if op.direction == "concat":
            from_above = np.split(from_above, 2, 2)[direction]
        for layer in reversed(range(sizes.layers)):
            own = _of_layer(arrays, layer, direction)
            dh, dc = (last_states[name][layer, direction] for name in ("diff_dst_iter", "diff_dst_iter_c"))
            to_below = np.zeros((sizes.steps, sizes.batch, sizes.inputs))
            for step, time in reversed(list(enumerate(_times(op, direction)))):
                attention = arrays["attention"][time] if op.attention else 0
                record = arrays["workspace"][layer, direction, step]
                found = _step_gradients(op, own, record, dh + from_above[time], dc, attention)
                to_below[time], dh, dc = found["x"], found["h"], found["c"]
                for name in found.keys() & _PER_LAYER:
                    results[f"diff_{name}"][layer, direction] += found[name]
                if op.attention:
                    results["diff_attention"][time] = found["attention"]
            results["diff_src_iter"][layer, direction] = dh
            if op.algorithm == "lstm":
                results["diff_src_iter_c"][layer, direction] = dc
            from_above = to_below
        results["diff_src_layer"] += from_above
    return results


REFERENCES = {RnnForward: forward, RnnBackward: backward}
