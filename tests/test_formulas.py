"""Every eltwise algorithm, forward and backward, on every engine, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import primlib as pl
from primlib.formulas import BINARY, ELTWISE, USE_DST
from tests.support import check, run

INF, NAN = np.inf, np.nan


def ramp(x, a, b):
    return F.hardtanh(a * x + b, 0, 1)


# (algorithm, alpha, beta): the function, and its values at -inf and inf
CASES = {
    ("abs", 0, 0): (torch.abs, INF, INF),
    ("clip", -2, 3): (lambda x: torch.where(x == 3, x, F.hardtanh(x, -2, 3)), -2, 3),
    ("clip_v2", -2, 3): (lambda x: F.hardtanh(x, -2, 3), -2, 3),
    ("elu", 2, 0): (lambda x: F.elu(x, 2), -2, INF),
    ("exp", 0, 0): (torch.exp, 0, INF),
    ("gelu_erf", 0, 0): (F.gelu, 0, INF),
    ("gelu_tanh", 0, 0): (lambda x: F.gelu(x, approximate="tanh"), 0, INF),
    ("hardsigmoid", 0.25, 0.5): (lambda x: ramp(x, 0.25, 0.5), 0, 1),
    ("hardswish", -2, 3): (lambda x: x * ramp(x, -2, 3), -INF, 0),
    ("linear", -2, 3): (lambda x: 3 - 2 * x, INF, -INF),
    ("log", 0, 0): (torch.log, NAN, INF),
    ("logistic", 0, 0): (torch.sigmoid, 0, 1),
    ("mish", 0, 0): (F.mish, 0, INF),
    ("pow", 2, 2.25): (lambda x: 2 * x**2.25, INF, INF),
    ("relu", 0, 0): (F.relu, 0, INF),
    ("round", 0, 0): (torch.round, -INF, INF),
    ("soft_relu", 1, 0): (lambda x: F.softplus(x, threshold=40), 0, INF),
    ("sqrt", 0, 0): (torch.sqrt, NAN, INF),
    ("square", 0, 0): (torch.square, INF, INF),
    ("swish", 1, 0): (F.silu, 0, INF),
    ("tanh", 0, 0): (torch.tanh, -1, 1),
}
# These use the same operations with other constants, so only the reference runs them.
VARIANTS = {
    ("elu", -2, 0): (lambda x: F.elu(x, -2), 2, INF),
    ("hardsigmoid", -2, 3): (lambda x: ramp(x, -2, 3), 1, 0),
    ("hardswish", 0.25, 0.5): (lambda x: x * ramp(x, 0.25, 0.5), 0, INF),
    ("relu", 0.25, 0): (lambda x: F.leaky_relu(x, 0.25), -INF, INF),
    ("relu", -2, 0): (lambda x: F.leaky_relu(x, -2), INF, INF),
    ("soft_relu", -1, 0): (F.logsigmoid, -INF, 0),
    ("soft_relu", 5, 0): (lambda x: F.softplus(x, 5, threshold=40), 0, INF),
    ("swish", -2, 0): (lambda x: x * torch.sigmoid(-2 * x), -INF, 0),
    **{
        ("pow", 2, beta): (lambda x, beta=beta: 2 * x**beta, low, high)
        for beta, low, high in [
            *[(0, 2, 2), (1, -INF, INF), (2, INF, INF), (3, -INF, INF), (4, INF, INF)],
            *[(-1, 0, 0), (-2, 0, 0), (0.5, NAN, INF), (1.5, NAN, INF), (-0.5, NAN, 0)],
        ]
    },
}

_SPREAD = [np.arange(0, 12, 1 / 64), np.linspace(0, 6, 997), np.arange(12, 110, 0.37), np.geomspace(1e-30, 1e30, 241)]
FINITE = np.concatenate([*_SPREAD, [88.72, 88.73, 3e38], *(-part for part in _SPREAD), [-88.73, -3e38]]).astype("f4")
DIFF_DST = np.random.default_rng(0).choice([-2, -1.25, 1.5, 1], FINITE.shape).astype("f4")


def oracle(function, src):
    x = torch.tensor(src, dtype=torch.float64, requires_grad=True)
    y = function(x)
    y.backward(torch.tensor(DIFF_DST).double())
    with np.errstate(over="ignore"):
        return y.detach().numpy().astype("f4"), x.grad.numpy().astype("f4")


def forward_op(case, suffix=""):
    algorithm, alpha, beta = case
    return pl.EltwiseForward(pl.MemoryDesc(FINITE.shape), algorithm=algorithm + suffix, alpha=alpha, beta=beta)


def check_algorithm(engine, case):
    function, low, high = (CASES | VARIANTS)[case]
    # Each is at least as strict as benchdnn. A slope that crosses 0 is a difference, so its error is absolute.
    rtol = 2e-7 if engine == pl.Engine("cpu") else 4e-6
    crosses_zero = case[0] in ("gelu_erf", "gelu_tanh", "mish", "swish", "hardswish")
    want, gradient = oracle(function, FINITE)
    pd = pl.PrimitiveDesc(engine, forward_op(case))
    np.testing.assert_allclose(run(pd, src=FINITE)["dst"], want, rtol, atol=1e-11)
    specials = np.resize([-INF, INF, NAN], FINITE.shape)
    limits = [low, high, 2 if case == ("pow", 2, 0) else NAN]
    np.testing.assert_allclose(run(pd, src=specials)["dst"][:3], limits, 1e-7)
    if case[0] != "round":
        got, defined = run(pd.backward(), src=FINITE, diff_dst=DIFF_DST)["diff_src"], ~np.isnan(gradient)
        assert defined.mean() > 0.49
        np.testing.assert_allclose(got[defined], gradient[defined], rtol, atol=rtol / 10 if crosses_zero else 1e-11)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_formulas_stay_cheap(case):
    """A GPU can hide about 70 instructions behind an element's memory traffic."""
    op = forward_op(case)
    for formula in [op.formula] if case[0] == "round" else [op.formula, op.backward("data").formula]:
        operations = [node.op for node in formula.nodes() if node.args]
        assert len(operations) <= 40
        assert sum(name in ("exp", "expm1", "log", "log1p", "tanh", "pow", "div") for name in operations) <= 3


def test_every_algorithm_has_a_case():
    assert {case[0] for case in CASES} == {name.removesuffix(USE_DST) for name in ELTWISE}


@pytest.mark.parametrize("case", CASES | VARIANTS, ids=str)
def test_reference(case):
    check_algorithm(pl.Engine("cpu"), case)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_opencl(gpu_family, case):
    check_algorithm(gpu_family, case)


@pytest.mark.parametrize("case", [case for case in CASES if case[0] + USE_DST in ELTWISE], ids=str)
def test_backward_from_dst(case):
    src = np.resize(FINITE[np.abs(FINITE) < 4], FINITE.shape)
    dst, gradient = oracle(CASES[case][0], src)
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), forward_op(case, "_dst"))
    np.testing.assert_allclose(run(pd, src=src)["dst"], dst, 2e-7, 1e-11)
    defined = ~np.isnan(dst) & (src != 0) & ((dst != 0) | (src < 0))
    got = run(pd.backward(), dst=dst, diff_dst=DIFF_DST)["diff_src"]
    np.testing.assert_allclose(got[defined], gradient[defined], 3e-7, 3e-7)  # dst has been rounded


@pytest.mark.parametrize("case", [case for case in CASES if case[0] not in ("round", "pow", "log", "sqrt")], ids=str)
def test_slopes_at_infinity_are_the_limits(case):
    pd, far = pl.PrimitiveDesc(pl.Engine("cpu"), forward_op(case)).backward(), np.resize([-3e38, 3e38], FINITE.shape)
    at_infinity, limits = (run(pd, src=src, diff_dst=DIFF_DST * 0 + 1)["diff_src"][:2] for src in (far * INF, far))
    np.testing.assert_allclose(at_infinity, limits, atol=1e-14)


@pytest.mark.parametrize(("algorithm", "function"), [("hardsigmoid", F.hardsigmoid), ("hardswish", F.hardswish)])
def test_pytorchs_hard_functions_have_their_kinks_at_three(algorithm, function):
    want, gradient = oracle(function, FINITE)
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), forward_op((algorithm, 1 / 6, 0.5)))
    np.testing.assert_allclose(run(pd, src=FINITE)["dst"], want, 2e-7, 1e-7)
    np.testing.assert_allclose(run(pd.backward(), src=FINITE, diff_dst=DIFF_DST)["diff_src"], gradient, 2e-7, 1e-7)


def test_engines_agree_on_which_side_of_a_kink_an_input_lies(gpu_family):
    """0.04 * 12.5 + 0.5 is 1 in f32, and just below it in float64."""
    pd = pl.PrimitiveDesc(gpu_family, forward_op(("hardsigmoid", 0.04, 0.5))).backward()
    check(pd, src=np.resize([12.5, -12.5, 12.499999, -12.499999], FINITE.shape), rtol=1e-7)


@pytest.mark.parametrize("algorithm", ["relu", "clip", "clip_v2"])
def test_a_closed_gate_blocks_any_gradient(algorithm):
    desc = pl.MemoryDesc((3,))
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), pl.EltwiseBackward(desc, algorithm=algorithm, beta=6))
    np.testing.assert_array_equal(run(pd, src=[-1, -1, 1], diff_dst=[INF, NAN, INF])["diff_src"], [0, 0, INF])


@pytest.mark.parametrize("algorithm", BINARY)
def test_binary_post_ops_on_special_values(gpu_family, algorithm):
    values = np.array([NAN, -INF, -2.5, -0.0, 0, 1, 4, INF], "f4")
    desc = pl.MemoryDesc((8, 8))
    pd = pl.PrimitiveDesc(gpu_family, pl.Reorder(desc, desc), pl.Attr([pl.PostBinary(algorithm, desc)]))
    check(pd, src=np.tile(values, (8, 1)), post_op_0=np.tile(values, (8, 1)).T, rtol=3e-7)


def test_the_longest_chain_of_the_longest_formula(gpu_family):
    op = pl.EltwiseForward(pl.MemoryDesc((8,)), algorithm="gelu_erf")
    src, want = np.linspace(1, 4, 8, dtype="f4"), torch.linspace(1, 4, 8).double()
    for _ in range(33):
        want = F.gelu(want)
    got = run(pl.PrimitiveDesc(gpu_family, op, pl.Attr([pl.PostEltwise("gelu_erf")] * 32)), src=src)["dst"]
    np.testing.assert_allclose(got, want, 1e-4, 1e-5)
