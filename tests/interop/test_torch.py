"""torch.compile's back end, against eager PyTorch."""

from importlib import metadata

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import primlib as pl
from primlib.interop.torch import LeftToPyTorch, backend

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


def test_each_operator_agrees_with_pytorch():
    def everything(x, mask):
        names = ("tanh", "sigmoid", "silu", "mish", "hardswish", "hardsigmoid", "relu6", "leaky_relu", "gelu")
        results = [getattr(F, name)(x * 3) for name in names] + [x.sin().cos().exp().log().abs().sqrt().rsqrt()]
        results += [
            F.avg_pool2d(x, 3, 2, 1),
            F.group_norm(x, 2),
            F.layer_norm(x, (5, 6)),
            x.softmax(1),
            x.log_softmax(-1),
        ]
        results += [F.scaled_dot_product_attention(x, x, x, is_causal=True), x @ x.transpose(2, 3), (1 - x) ** 2 / 3]
        results += [torch.cat([x[:, 1:3], -x], 1).sum(2), x.masked_fill(mask, 2).permute(3, 0, 1, 2)[1].mean((0, -1))]
        return [*results, torch.add(x, x[0].unsqueeze(0).expand(2, -1, -1, -1), alpha=2), torch.where(mask, x, -x)]

    inputs = torch.randn(2, 4, 5, 6), torch.rand(6) > 0.5
    torch.testing.assert_close(compiled(everything)(*inputs), everything(*inputs), atol=1e-4, rtol=1e-3)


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
