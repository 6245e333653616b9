"""Recurrent layers: the reference against PyTorch, the kernels against the reference, and the descriptor's errors."""

from functools import partial

import numpy as np
import pytest
import torch

import primlib as pl
from primlib import graph, nn
from primlib.bench.parse.grammar import expand
from primlib.bench.run.verify import Verifier, make_inputs
from primlib.cl.profiles import profile_engine
from tests.support import run

CPU = pl.Engine("cpu")
M = pl.MemoryDesc


def problem(line):
    [case] = expand(["--rnn", *line.split()])
    return case.op


def torch_step(op, own, x, h, c, attention):
    """One step from PyTorch's own cells where it has them, and else from oneDNN's definitions."""
    w, u, b = own["weights_layer"], own["weights_iter"], own["bias"]
    if op.algorithm == "lbr_gru":
        w, u = (each[:, [1, 0, 2]].flatten(1).T for each in (w, u))
        return torch.gru_cell(x, h, w, u, b[[1, 0, 2]].flatten(), torch.cat([0 * b[0], 0 * b[0], b[3]])), c
    if op.algorithm == "lstm" and not op.weights_peephole:
        h, c = torch.lstm_cell(x, (h, c), w.flatten(1).T, u.flatten(1).T, b.flatten(), 0 * b.flatten())
        return h, c
    wx, uh = ([a @ each[:, gate] for gate in range(op.gates)] for a, each in ((x, w), (h, u)))
    sums = [wx[gate] + uh[gate] + b[gate] for gate in range(op.gates)]
    if op.algorithm == "rnn":
        relu = partial(torch.nn.functional.leaky_relu, negative_slope=op.alpha)
        return {"tanh": torch.tanh, "logistic": torch.sigmoid, "relu": relu}[op.activation](sums[0]), c
    if op.algorithm == "lstm":
        p = own["weights_peephole"]
        c = (sums[1] + p[1] * c).sigmoid() * c + (sums[0] + p[0] * c).sigmoid() * sums[2].tanh()
        return (sums[3] + p[2] * c).sigmoid() * c.tanh(), c
    update, reset = (1 - attention) * sums[0].sigmoid(), sums[1].sigmoid()
    recurrent = reset * (uh[2] + b[3]) if op.is_linear_before_reset else (reset * h) @ u[:, 2]
    return torch.lerp((wx[2] + b[2] + recurrent).tanh(), h, update), c


def torch_outputs(op, given):
    sequences, states, cells = [], {}, {}
    for direction in range(op.sizes.directions):
        flip = partial(torch.flip, dims=[0] if op.is_reversed(direction) else [])
        xs = list(flip(given["src_layer"]))
        for layer in range(op.sizes.layers):
            own = {name: value[layer, direction] for name, value in given.items() if value.ndim > 3}
            h, c = own["src_iter"], own.get("src_iter_c", own["src_iter"])
            for step, x in enumerate(xs):
                h, c = torch_step(op, own, x, h, c, given["attention"][step] if op.attention else 0)
                xs[step] = h = h @ own["weights_projection"] if op.weights_projection else h
            states[layer, direction], cells[layer, direction] = h, c
        sequences.append(flip(torch.stack(xs)))
    outputs = {"dst_layer": sum(sequences) if op.direction == "sum" else torch.cat(sequences, 2)}
    for name, last in ("dst_iter", states), ("dst_iter_c", cells):
        if name in op.descs:
            outputs[name] = torch.stack([last[key] for key in sorted(last)]).reshape(op.descs[name].dims)
    return outputs


@pytest.mark.parametrize(
    "line",
    [
        "--activation=RELU --direction=sum l2t3mb2sic5",
        "--activation=TANH t1mb2sic5slc3dhc4",
        "--activation=LOGISTIC --direction=right2left t3mb2sic5",
        "--alg=VANILLA_LSTM --direction=concat l2t3mb2sic5",
        "--alg=VANILLA_LSTM --with-peephole=true --with-projection=true l2t3mb2sic3dhc5dic3",
        "--alg=VANILLA_GRU --direction=concat l2t3mb2sic5",
        "--alg=LBR_GRU --direction=sum l2t3mb2sic5",
        "--alg=VANILLA_AUGRU t3mb2sic5slc3",
        "--alg=LBR_AUGRU t3mb2sic5slc3",
    ],
)
def test_the_reference_and_its_gradients_agree_with_pytorch(line):
    forward = pl.PrimitiveDesc(CPU, problem(f"--prop=FWD_D {line}"))
    backward = forward.backward()
    inputs = make_inputs(forward)
    results = run(forward, **inputs)
    known = make_inputs(backward) | inputs | results
    gradients = run(backward, **{name: known[name] for name in backward.descs if name in known})

    given = {name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in inputs.items()}
    outputs = torch_outputs(forward.op, given)
    sum((value * torch.tensor(known[f"diff_{name}"])).sum() for name, value in outputs.items()).backward()
    for name, value in outputs.items():
        np.testing.assert_allclose(results[name], value.detach(), 1e-5, 1e-6, err_msg=name)
    assert gradients.keys() == {f"diff_{name}" for name in given}
    for name, value in given.items():
        np.testing.assert_allclose(gradients[f"diff_{name}"], value.grad, 1e-5, 1e-6, err_msg=name)


def test_eight_bit_integers_stand_for_the_floats_of_the_same_problem():
    pd = pl.PrimitiveDesc(CPU, problem("--alg=VANILLA_LSTM --cfg=u8u8u8f32 --scaling=per_oc l2t4mb3sic16"))
    inputs = make_inputs(pd)
    got = run(pd, **inputs)["dst_layer"]
    real = {name: torch.tensor(array, dtype=torch.float64) for name, array in inputs.items()}
    real |= {name: (real[name] - 128) / 100 for name in ("src_layer", "src_iter")}
    real |= {name: real[name] / real["weights_scales"] for name in ("weights_layer", "weights_iter")}
    np.testing.assert_allclose(got, torch_outputs(pd.op, real)["dst_layer"], atol=0.01)
    np.testing.assert_allclose(got * 100, np.rint(got * 100), atol=1e-4)


def check_every_plan(engine, line, impl):
    pd = pl.PrimitiveDesc(engine, problem(line), impl=f"cl:rnn:{impl}")
    verifier = Verifier(pd)
    [implementation] = pd.implementations_from_own()[:1]
    for variant in pd.variants_of(implementation, engine.backend.device):
        verdict = verifier.check(pl.Primitive(variant))
        assert verdict.ok and not verdict.doubt, (variant.plan.label, verdict)


@pytest.mark.parametrize(
    "line",
    [
        "--alg=VANILLA_LSTM --prop=FWD_D --with-peephole=true --with-projection=true l2t4mb17sic5dhc70dic5",
        "--alg=VANILLA_GRU --cfg=f32u8f32u8 --scaling=per_oc --direction=sum --with-lengths=true t4mb70sic16slc260",
        "--alg=VANILLA_LSTM --prop=BWD_DW --direction=concat l2t4mb3sic70",
    ],
)
def test_the_fused_kernel(cpu_family, line):
    check_every_plan(cpu_family, line, "fused_cpu")


def test_the_steps_on_the_gpus_gemm(gpu_family):
    check_every_plan(gpu_family, "--alg=LBR_GRU --cfg=f16 --tag=bac:abdec:abc --direction=concat t3mb5sic9", "gemm")


@pytest.mark.parametrize(
    "line",
    [
        "--alg=VANILLA_AUGRU t2mb3sic5slc4",
        "--alg=LBR_GRU t2mb3sic5",
        "--alg=VANILLA_LSTM --with-peephole=true --with-projection=true t1mb3sic4slc2dhc5dic3",
    ],
)
def test_the_gradients_on_the_generic_kernels(cpu_family, line):
    check_every_plan(cpu_family, f"--prop=BWD_DW {line}", "ref")


@pytest.mark.parametrize("profile", ["docs/avx2.json", "h100"])
@pytest.mark.parametrize("prop", ["FWD_I", "BWD_DW"])
def test_another_length_or_batch_has_the_same_sources(profile, prop):
    def sources(sizes):
        op = problem(f"--alg=VANILLA_LSTM --prop={prop} --direction=concat l2{sizes}sic48")
        return set(pl.PrimitiveDesc(profile_engine(profile), op).sources)

    assert sources("t5mb3") == sources("t200mb7")


def test_the_length_and_the_batch_may_be_named_dims(cpu_family):
    rng = np.random.default_rng(0)
    g = graph.Graph()
    x = g.input("x", (pl.Dim("length"), pl.Dim("batch"), 4))
    y, _ = graph.rnn(x, rng.random((1, 1, 4, 1, 8)) - 0.5, rng.random((1, 1, 8, 1, 8)) - 0.5, direction="right2left")
    g.output("y", y)
    program, expected = g.compile(cpu_family), g.compile(CPU)
    for sizes in (9, 3), (1, 1), (40, 20):
        inputs = {"x": rng.standard_normal((*sizes, 4), np.float32)}
        np.testing.assert_allclose(program.run(inputs)["y"], expected.run(inputs)["y"], atol=1e-5)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_layer_trains_as_pytorchs_does(kind, last):
    network = nn.Network(getattr(nn, kind)(5, layers=2, bidirectional=True, last=last), (4, 3), CPU)
    module = getattr(torch.nn, kind)(3, 5, 2, batch_first=True, bidirectional=True)
    module.load_state_dict({name: torch.tensor(array) for name, array in network.parameters.items()})
    rng = np.random.default_rng(0)
    x, target = rng.random((2, 4, 3), np.float32), rng.random((2, 10) if last else (2, 4, 10), np.float32)
    y, states = module(torch.tensor(x))
    if last:
        y = torch.cat(list((states[0] if kind == "LSTM" else states)[-2:]), 1)
    loss = torch.nn.functional.mse_loss(y, torch.tensor(target))
    loss.backward()
    assert nn.Trainer(network, nn.SquaredError(), nn.SGD(1.0)).step(x, target) == pytest.approx(loss.item(), 1e-5)
    for name, parameter in module.named_parameters():
        np.testing.assert_allclose(network.parameters[name], (parameter - parameter.grad).detach(), atol=1e-6)


X, W = M((3, 2, 4)), M((1, 1, 4, 4, 4))
FAULTS = [
    ({"algorithm": "gru"}, r"weights_layer has dims \(1, 1, 4, 4, 4\); the other arguments need \(1, 1, 4, 3, 4\)"),
    ({"direction": "concat"}, r"need \(1, 2, 4, 4, 4\)"),
    ({"activation": "relu"}, "activation is 'relu'; lstm needs 'tanh'"),
    ({"src_layer": M((3, 2, 5))}, "src_layer has dims"),
    ({"weights_iter": M((1, 1, 6, 4, 4))}, "weights_iter takes 6 channels; it needs the 4 that a step gives"),
    ({"attention": M((3, 2, 1))}, "only an augru takes it"),
    ({"lengths": M((2,))}, "lengths is f32; it must be s32"),
    ({"src_layer": M(X.dims, "u8")}, "weights_layer is f32; a src_layer of u8 needs s8"),
    ({"data_scale": 2}, "data_scale is 2; a src_layer of floats needs 1"),
    ({"training": True, "workspace": M((1, 1, 3, 2, 28), "f16")}, "it must be 1x1x3x2x28:f32:abcde"),
]


@pytest.mark.parametrize(("arguments", "message"), FAULTS)
def test_faults(arguments, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.RnnForward(**{"src_layer": X, "weights_layer": W, "weights_iter": W} | arguments)
