"""torch.compile's back end, against eager PyTorch."""

from importlib import metadata

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import primlib as pl
from primlib.interop.torch import LeftToPyTorch, backend, segments
from primlib.interop.torch.operators import OPERATORS, SHAPED
from tests.graph.programs import allocations

pytestmark = pytest.mark.filterwarnings("error::primlib.interop.torch.LeftToPyTorch")
REFERENCE = pl.Engine("cpu")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compiled(function, engine=REFERENCE):
    return torch.compile(function, backend=backend, options={"engine": engine})


def cnn():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    model[1].running_mean.normal_()
    return model.eval()


def test_it_is_registered():
    assert metadata.entry_points(group="torch_dynamo_backends")["primlib"].load() is backend


def test_a_network_runs_whole(engine, monkeypatch):
    model, x = cnn(), torch.randn(2, 3, 9, 9)
    expected, listings, run = model(x), [], pl.graph.Program.run
    monkeypatch.setattr(pl.graph.Program, "run", lambda self, x: listings.append(str(self)) or run(self, x))
    torch.testing.assert_close(compiled(model, engine)(x), expected)
    assert len(listings) == 1 and "ConvForward" in listings[0] and "BatchNorm" not in listings[0]


ATEN = torch.ops.aten


def batch_norm_of(operator, *flags):
    return lambda x, mask: operator(x, x[0, :, 0, 0], x[0, :, 0, 1], x[0, :, 0, 2], x[0, :, 0, 3].abs(), *flags)[0]


# For each operator, a function of x (2, 4, 5, 6) and a mask (6,) that PyTorch traces to it.
SAMPLES = {
    "view.default": lambda x, mask: x.view(8, 30),
    "_unsafe_view.default": lambda x, mask: ATEN._unsafe_view(x, (8, 30)),
    "alias.default": lambda x, mask: ATEN.alias(x),
    "detach.default": lambda x, mask: x.detach(),
    "unsqueeze.default": lambda x, mask: x.unsqueeze(2),
    "squeeze.dim": lambda x, mask: x[:1].squeeze(0),
    "squeeze.dims": lambda x, mask: x[:1, :1].squeeze((0, 1)),
    "expand.default": lambda x, mask: x[:1].expand(3, -1, -1, -1),
    "t.default": lambda x, mask: x[0, 0].t(),
    "transpose.int": lambda x, mask: x.transpose(-1, 1),
    "permute.default": lambda x, mask: x.permute(3, 0, 1, 2),
    "select.int": lambda x, mask: x[:, -1],
    "slice.Tensor": lambda x, mask: x[:, 1:3, ::2],
    "clone.default": lambda x, mask: x.clone(),
    "cat.default": lambda x, mask: torch.cat([x[:, 1:3], x], 1),
    "convolution.default": lambda x, mask: F.conv_transpose2d(
        F.conv2d(x, x[:, :2, :3, :3], x[:, 0, 0, 0], 2, 1, groups=2), x[..., :3, :2], None, 2, (1, 0), 1, groups=2
    ),
    "mm.default": lambda x, mask: x[0, 0] @ x[0, 1].t(),
    "bmm.default": lambda x, mask: x @ x.transpose(2, 3),
    "addmm.default": lambda x, mask: F.linear(x[0, 0], x[0, 1], x[1, 0, :, 0]),
    "max_pool2d_with_indices.default": lambda x, mask: F.max_pool2d(F.max_pool2d(x, 2, 2, 1, ceil_mode=True), 2, 1),
    "avg_pool2d.default": lambda x, mask: F.avg_pool2d(F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), 2, 1, 1, False, False),
    "native_batch_norm.default": batch_norm_of(ATEN.native_batch_norm, False, 0.1, 1e-3),
    "_native_batch_norm_legit.default": batch_norm_of(ATEN._native_batch_norm_legit, False, 0.1, 1e-3),
    "_native_batch_norm_legit_no_training.default": batch_norm_of(ATEN._native_batch_norm_legit_no_training, 0.1, 1e-3),
    "native_layer_norm.default": lambda x, mask: F.layer_norm(x, (5, 6), x[0, 0], x[0, 1]),
    "native_group_norm.default": lambda x, mask: F.group_norm(x, 2, x[0, :, 0, 0]),
    "_scaled_dot_product_flash_attention_for_cpu.default": lambda x, mask: F.scaled_dot_product_attention(
        x, x, x, is_causal=True
    ),
    "_softmax.default": lambda x, mask: x.softmax(1),
    "_log_softmax.default": lambda x, mask: x.log_softmax(-1),
    "mean.dim": lambda x, mask: x.mean((0, -1)),
    "sum.dim_IntList": lambda x, mask: x.sum(2, keepdim=True),
    "add.Tensor": lambda x, mask: torch.add(x, x[0], alpha=2),
    "sub.Tensor": lambda x, mask: torch.sub(x, x[0], alpha=2),
    "rsub.Scalar": lambda x, mask: 1 - x,
    "mul.Tensor": lambda x, mask: x * x[0],
    "mul.Scalar": lambda x, mask: ATEN.mul.Scalar(x, 3),
    "div.Tensor": lambda x, mask: x / x[0],
    "div.Scalar": lambda x, mask: ATEN.div.Scalar(x, 3),
    "pow.Tensor_Scalar": lambda x, mask: x**2 + x.abs() ** 0.5 + x.abs() ** -0.5,
    "where.self": lambda x, mask: torch.where(mask, x, -x),
    "masked_fill.Scalar": lambda x, mask: x.masked_fill(mask, 2),
    "hardtanh.default": lambda x, mask: F.relu6(x * 6),
    "gelu.default": lambda x, mask: F.gelu(x) * F.gelu(x, approximate="tanh"),
}


def on_scaled(function, is_positive=False):
    return lambda x, mask: function(3 * (x.abs() if is_positive else x))


for name in "neg", "abs", "exp", "sin", "cos", "relu", "tanh", "sigmoid":
    SAMPLES[f"{name}.default"] = on_scaled(getattr(torch, name))
for name in "log", "sqrt", "rsqrt":
    SAMPLES[f"{name}.default"] = on_scaled(getattr(torch, name), is_positive=True)
for name in "silu", "mish", "hardswish", "hardsigmoid", "leaky_relu":
    SAMPLES[f"{name}.default"] = on_scaled(getattr(F, name))


@pytest.mark.parametrize("name", [*OPERATORS, *SHAPED])
def test_each_operator_agrees_with_pytorch(name, monkeypatch):
    def sample(x, mask):
        return SAMPLES[name](x, mask) * 2  # a view that is returned would stay with PyTorch

    def recording(self, nodes, *arguments):
        in_programs.extend(str(node.target).removeprefix("aten.") for node in nodes)
        initialize(self, nodes, *arguments)

    in_programs, initialize = [], segments.Segment.__init__
    monkeypatch.setattr(segments.Segment, "__init__", recording)
    inputs = torch.randn(2, 4, 5, 6), torch.rand(6) > 0.5
    traced = make_fx(sample, tracing_mode="fake")(*inputs)
    assert not segments.convert(traced, {}, pl.graph.Weights(REFERENCE))
    assert name in in_programs
    torch.testing.assert_close(traced(*inputs), sample(*inputs), atol=1e-4, rtol=1e-3)


def test_the_programs_of_several_shapes_share_their_weights():
    model = nn.Linear(128, 128, bias=False)
    ours = torch.compile(model, backend=backend, options={"engine": REFERENCE}, dynamic=True)
    with allocations(REFERENCE) as sizes:
        for batch in 2, 3, 5:
            x = torch.randn(batch, 128)
            torch.testing.assert_close(ours(x), model(x))
    assert [size for size in sizes if size >= model.weight.nbytes] == [model.weight.nbytes]


def test_the_rest_is_left_to_pytorch_with_a_report():
    def mixed(x, kept):
        y = x.t().relu().cumsum(0)
        kept.add_(y.t().tanh())
        return (y * 2).t().reshape(-1)

    x, ours, theirs = torch.randn(3, 4), torch.ones(3, 4), torch.ones(3, 4)
    with pytest.warns(LeftToPyTorch, match=r"aten.cumsum.default: it is not supported \(1x\)"):
        torch.testing.assert_close((compiled(mixed)(x, ours), ours), (mixed(x, theirs), theirs))


def test_new_shapes_and_new_weights_are_seen():
    model = cnn()
    ours = compiled(model)
    for batch in 2, 3, 5, 5:
        x = torch.randn(batch, 3, 8, 8)
        torch.testing.assert_close(ours(x), model(x))
        model[0].weight.mul_(2)
        model[1].running_var.add_(1)


@pytest.mark.parametrize("change", ["statistics", "fused optimizer"])
def test_a_change_that_raises_no_version_is_seen(change):
    model, x = cnn()[:2], torch.randn(2, 3, 4, 4)
    (ours := compiled(model))(x)
    if change == "statistics":
        model.train()(x)
    else:
        with torch.enable_grad():
            model(x).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1, fused=True).step()
    model.eval()
    torch.testing.assert_close(ours(x), model(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a.view(-1), a * 2),
        lambda a, b: ((y := a * 2).t(), y),
        lambda a, b: (a.add_(1).t(), a * 2),
        lambda a, b: (a.add_(1) * 2, b * 2),
        lambda a, b: ((a * 2)[1].as_strided((2,), (1,), 1), ((a > 0) + (a > 1)) * a, a.sum().transpose(0, 0)),
    ],
)
def test_views_and_changes_in_place_act_as_in_pytorch(function, recwarn):
    def effects(function):
        a = torch.arange(6.0).reshape(2, 3)
        results = function(a, a[1])
        results[0].add_(10)
        return a, results

    torch.testing.assert_close(effects(compiled(function)), effects(function))


def test_a_write_past_an_input_reaches_the_buffer_behind_it():
    def function(x):
        x.as_strided((4,), (1,), 2).mul_(3)
        return x + 1

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    with pytest.warns(LeftToPyTorch, match="as_strided may reach past"):
        torch.testing.assert_close((compiled(function)(ours[:4]), ours), (function(theirs[:4]), theirs))


def test_gradients_stay_with_pytorch():
    model = nn.Linear(2, 1)
    with torch.enable_grad(), pytest.warns(LeftToPyTorch, match="it needs gradients"):
        compiled(model)(torch.ones(1, 2)).backward()
    assert model.weight.grad.tolist() == [[1, 1]]

    def enabling(x):
        with torch.enable_grad():
            return model(x)

    with pytest.warns(LeftToPyTorch, match="it needs gradients"):
        assert compiled(enabling)(torch.ones(1, 2)).requires_grad
