import numpy as np
import pytest
import torch

import primlib as pl
from examples.models import MODELS
from primlib import graph, nn
from primlib.nn.scope import Trace
from tests.graph.programs import CPU, operations
from tools.comparison.twin import twin

RNG = np.random.default_rng(0)


def test_shapes_are_inferred_through_nested_models():
    inner = nn.Sequential(nn.Reshape((2, 1, 3, -1)), nn.Conv(4, (1, 2, 3)))
    network = nn.Network(nn.Sequential(nn.Linear(24), inner, head=nn.Linear(5, bias=False)), (7,), CPU)
    assert network.summary().rows == (
        ("0", "Linear", (24,), 192),
        ("1", "Sequential", (4, 1, 2, 2), 0),
        ("1.0", "Reshape", (2, 1, 3, 4), 0),
        ("1.1", "Conv", (4, 1, 2, 2), 52),
        ("head", "Linear", (4, 1, 2, 5), 10),
        ("total", "Sequential", (4, 1, 2, 5), 254),
    )
    assert str(network.summary()).splitlines()[4] == "1.1    Conv        4x1x2x2          52"
    assert network.predict(np.zeros((0, 7))).shape == (0, 4, 1, 2, 5)


@pytest.mark.parametrize(
    "name, count",
    [("alexnet", 60_965_224), ("vgg16", 138_357_544), ("resnet18", 11_689_512), ("resnet50", 25_557_032)],
)
def test_the_classic_models_have_their_published_sizes(name, count):
    g = graph.Graph()
    trace = Trace(g, True, g.state)
    assert MODELS[name].forward(g.input("x", (2, 3, 224, 224)), nn.Scope(trace)).dims == (2, 1000)
    assert sum(value.size for value, _ in trace.parameters.values()) == count


def test_inference_agrees_with_pytorch_and_folds_its_batch_norm():
    model = nn.Sequential(nn.Conv(3, 3), nn.BatchNorm(), nn.GELU(), nn.AvgPool(2), nn.Sigmoid())
    network, x = nn.Network(model, (2, 6, 6), CPU), RNG.normal(size=(5, 2, 6, 6)).astype("f4")
    for memory in network.buffers.values():
        memory.write(RNG.uniform(1, 2, 3))
    want, program = twin(network).eval()(torch.from_numpy(x)).detach(), network.graph(5).compile(CPU)
    np.testing.assert_allclose(network.predict(x, batch=3), want, 1e-5)
    np.testing.assert_allclose(program.run({"x": x})["y"], want, 1e-5)
    np.testing.assert_allclose(network.graph(pl.Dim("n")).compile(CPU).run({"x": x[:2]})["y"], want[:2], 1e-5)
    assert operations(program) == ["ConvForward+PostFormula", "PoolForward+PostFormula"]


class Gate(nn.Layer):
    def forward(self, x, scope):
        slope = scope.parameter("slope", (), initial=2)
        return scope.call("inner", nn.Softmax(), x) * graph.exp(slope * x)


def test_a_layer_of_the_users_own():
    network = nn.Network(nn.Sequential(Gate()), (2,), CPU)
    trainer = nn.Trainer(network, nn.SquaredError(), nn.SGD(1))
    assert trainer.backward([[1, 1]], [[0, 0]]) == pytest.approx(np.exp(4) / 4)
    assert trainer.gradients["0.slope"].to_numpy() == pytest.approx([np.exp(4) / 2])


@pytest.mark.parametrize(
    "layer, message",
    [
        (nn.Sequential(nn.Flatten(), nn.Conv(1, 1)), r"^layer 0.1 \(Conv\) on samples of \(32,\): it needs channels"),
        (nn.Conv(1, 5), r"^layer 0 \(Conv\) on samples of \(2, 4, 4\): kernel \(5, 5\)"),
        (nn.Residual(nn.Conv(3, 1)), r"^layer 0 \(Residual\).*body gives \(3, 4, 4\)"),
        (nn.Reshape((5, -1)), "must hold"),
        (nn.Dropout(1), "rate is 1"),
        (nn.Linear(0), "features is 0"),
        (nn.BatchNorm(momentum=2), "momentum is 2"),
        (nn.ReLU, "layer 0 has type type; it must be Layer"),
        (nn.Sequential(**{"a.b": nn.ReLU()}), "nor hold a dot"),
    ],
)
def test_a_faulty_layer_is_named(layer, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        nn.Network(nn.Sequential(layer), (2, 4, 4), CPU)


def test_a_model_that_holds_itself():
    model = nn.Sequential()
    model.layers.append(("again", model))
    with pytest.raises(pl.InvalidArgument, match="at most 64 layers around it"):
        nn.Network(model, (1,), CPU)


def test_threads_get_their_own_predictions(monkeypatch):
    def interrupted(program, inputs=None):
        monkeypatch.undo()
        network.predict([[7.0]])  # as another thread might, just before the run
        return program.run(inputs)

    network = nn.Network(nn.ReLU(), (1,), CPU)
    monkeypatch.setattr(pl.graph.Program, "run", interrupted)
    assert network.predict([[1.0]]) == 1
