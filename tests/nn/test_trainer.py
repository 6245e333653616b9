from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import primlib as pl
from primlib import nn
from tests.graph.programs import CPU, allocations
from tools.comparison.twin import twin

VERSION_1 = Path(__file__).with_name("version-1.safetensors")
RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(7, 2, 6, 6)).astype("f4"), RNG.integers(0, 3, 7)
BLOCK = nn.Sequential(nn.Conv(4, 3, padding=1, bias=False), nn.BatchNorm())
RESIDUAL = nn.Sequential(
    nn.Residual(BLOCK, nn.Conv(4, 1)), nn.ReLU(), nn.LRN(3, alpha=1), nn.MaxPool(2),
    nn.Residual(nn.Sequential(nn.Tanh(), nn.Conv(4, 1))),
    nn.Flatten(), nn.Linear(3),
)  # fmt: skip
SMALL = nn.Sequential(nn.Conv(4, 3), nn.ReLU(), nn.MaxPool(2), nn.Flatten(), nn.Linear(3))
NOISY = nn.Sequential(nn.AvgPool(), nn.Flatten(), nn.Linear(4), nn.BatchNorm(), nn.Dropout(0.25), nn.Linear(3))


def trainer_of(model, optimizer=None, loss=None, engine=CPU, seed=0):
    return nn.Trainer(
        nn.Network(model, X.shape[1:], engine, seed=seed), loss or nn.CrossEntropy(), optimizer or nn.Adam()
    )


def contents(trainer):
    return {name: memory.to_numpy().tolist() for name, memory in trainer._tensors().items()}


def check_against_pytorch(trainer, optimizer, loss, targets, batches):
    module = twin(trainer.network)
    optimizer = optimizer(module.parameters())
    for batch in batches:
        optimizer.zero_grad()
        want = loss(module(torch.from_numpy(X[batch])), torch.from_numpy(targets[batch]))
        want.backward()
        optimizer.step()
        assert trainer.step(X[batch], targets[batch]) == pytest.approx(want.item(), 1e-4)
    for name, memory in trainer.network.tensors.items():
        np.testing.assert_allclose(memory.to_numpy(), module.state_dict()[name], 1e-4, 1e-5, err_msg=name)
    want = loss(module.eval()(torch.from_numpy(X)), torch.from_numpy(targets)).item()
    return pytest.approx(want, 1e-4)


@pytest.mark.parametrize(
    "ours, torchs",
    [
        (nn.SGD(0.05), lambda p: torch.optim.SGD(p, 0.05)),
        (nn.SGD(0.02, 0.9, weight_decay=0.1), lambda p: torch.optim.SGD(p, 0.02, 0.9, weight_decay=0.1)),
        (nn.Adam(0.01, beta2=0.9, weight_decay=0.1), lambda p: torch.optim.Adam(p, 0.01, (0.9, 0.9), weight_decay=0.1)),
    ],
)
@pytest.mark.parametrize(
    "loss, torchs_loss, targets",
    [
        (nn.CrossEntropy(), torch.nn.CrossEntropyLoss(), LABELS),
        (nn.SquaredError(), torch.nn.MSELoss(), X[:, 0, 0, :3].copy()),
    ],
)
def test_training_agrees_with_pytorch(ours, torchs, loss, torchs_loss, targets):
    trainer = trainer_of(RESIDUAL, ours, loss)
    want = check_against_pytorch(trainer, torchs, torchs_loss, targets, [np.s_[:4], np.s_[4:], np.s_[:4]])
    assert trainer.evaluate(X, targets, batch=4) == want


def test_training_on_opencl(opencl):
    trainer = trainer_of(SMALL, nn.SGD(0.02, 0.9), engine=opencl)
    check_against_pytorch(
        trainer, lambda p: torch.optim.SGD(p, 0.02, 0.9), torch.nn.CrossEntropyLoss(), LABELS, [...] * 3
    )


def test_an_epoch_sees_each_sample_once_with_a_last_batch_of_one():
    trainer, losses = trainer_of(SMALL, nn.SGD(0)), []
    assert trainer.epoch(X, LABELS, 3, losses.append) == pytest.approx(trainer.evaluate(X, LABELS))
    assert (len(losses), trainer.steps, trainer.epochs, trainer.position) == (3, 3, 1, 0)
    trainer.epoch(X, LABELS, 3, losses.append)
    assert losses[:3] != losses[3:]


def test_dropout():
    network = nn.Network(nn.Dropout(0.25), (4000,), CPU)
    trainer, ones = nn.Trainer(network, nn.SquaredError(), nn.SGD(0)), np.ones((1, 4000))
    losses = [trainer.step(ones, 0 * ones) for _ in range(3)]
    assert losses == pytest.approx([0.75 / 0.75**2] * 3, 0.03) and len(set(losses)) == 3
    np.testing.assert_array_equal(network.predict(ones), ones)


def test_gradients_can_be_changed_before_the_update():
    trainer = trainer_of(SMALL, nn.SGD(1))
    before = trainer.network.flat_parameters.to_numpy()
    trainer.backward(X, LABELS)
    gradients, trainer.learning_rate = trainer.flat_gradients.to_numpy(), 0.25
    assert np.count_nonzero(gradients) == sum(np.count_nonzero(x.to_numpy()) for x in trainer.gradients.values()) > 0
    trainer.flat_gradients.write(2 * gradients)
    trainer.update()
    np.testing.assert_array_equal(trainer.network.flat_parameters.to_numpy(), before - gradients / 2)


def test_the_table_of_times_changes_nothing():
    trainer = trainer_of(NOISY)
    before, table = contents(trainer), trainer.profile(X, LABELS)
    rows = {name: times for name, _, *times in table.rows}
    assert list(rows) == [*"012345", "loss", "optimizer", "total"] and contents(trainer) == before
    assert rows["0"][1] == 0 < min(rows["0"][0], *rows["2"], *rows["3"], *rows["loss"])


def test_training_resumes_exactly_in_the_middle_of_an_epoch(tmp_path):
    first, second, path = trainer_of(NOISY, seed=5), trainer_of(NOISY), tmp_path / "checkpoint"
    first.learning_rate = 0.1
    for _ in range(3):
        first.epoch(X, LABELS, 3, lambda loss: first.steps == 4 and first.save(path))
    second.load(path)
    assert (second.epochs, second.position) == (1, 3)
    while second.epochs < 3:
        second.epoch(X, LABELS, 3)
    assert contents(second) == contents(first)


def test_version_1_loads():
    trainer, stored = trainer_of(NOISY), safetensors.numpy.load_file(VERSION_1)
    trainer.load(VERSION_1)
    assert contents(trainer) == {name: array.tolist() for name, array in stored.items()}
    assert (trainer.steps, trainer.epochs, trainer.network.seed, trainer.learning_rate) == (3, 1, 5, 0.1)
    assert stored["2.weight"].shape == stored["optimizer/mean/2.weight"].shape == (4, 2)


def test_a_network_takes_only_its_own_tensors(tmp_path):
    first, second = trainer_of(NOISY), trainer_of(NOISY)
    first.network.load(VERSION_1)
    first.network.save(tmp_path / "weights")
    second.network.load(tmp_path / "weights")
    assert contents(first) == contents(second) != contents(trainer_of(NOISY))
    with pytest.raises(pl.InvalidArgument, match="its optimizer is None"):
        second.load(tmp_path / "weights")


@pytest.mark.parametrize(
    "model, optimizer, message",
    [
        (NOISY, nn.SGD(0.1), "its optimizer is .*Adam.*this one is .*SGD"),
        (NOISY, nn.Adam(beta1=0.5), "'beta1': 0.9.*'beta1': 0.5"),
        (nn.Sequential(*dict(NOISY.layers).values(), nn.Linear(3)), None, "it lacks '6.weight'"),
        (nn.Sequential(*dict(NOISY.layers[:5]).values()), None, "which this model does not have"),
        (nn.Sequential(*dict(NOISY.layers[:5]).values(), nn.Linear(2)), None, r"its '5.weight' is float32 of \(3, 4\)"),
    ],
)
def test_a_checkpoint_of_something_else_changes_nothing(model, optimizer, message):
    trainer = trainer_of(model, optimizer)
    before = contents(trainer)
    with pytest.raises(pl.InvalidArgument, match=message):
        trainer.load(VERSION_1)
    assert (contents(trainer), trainer.steps) == (before, 0)


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda t: t.step(X[:, 0], LABELS), r"x has shape \(7, 6, 6\)"),
        (lambda t: t.step(X, LABELS[1:]), "as many samples"),
        (lambda t: t.step(X[:0], LABELS[:0]), "at least 1"),
        (lambda t: t.step(X, LABELS + 1), "they must be 0 to 2"),
        (lambda t: t.step(X, np.eye(3)[LABELS]), "integer labels"),
        (lambda t: t.epoch(X, LABELS, 0), "batch is 0"),
        (lambda t: setattr(t, "learning_rate", -1), "learning_rate is -1"),
        (lambda t: nn.Trainer(t.network, nn.SquaredError(), t.optimizer).step(X, LABELS), r"needs the output's \(3,\)"),
        (lambda t: nn.Adam(epsilon=0), "epsilon is 0"),
    ],
)
def test_refusals(use, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        use(trainer_of(SMALL))


def test_one_program_trains_every_batch_size_on_the_same_weights():
    trainer = trainer_of(RESIDUAL)
    program = trainer.program(X, LABELS)
    with allocations(CPU) as sizes:
        for batch in range(1, 7):
            trainer.step(X[:batch], LABELS[:batch])
            assert trainer.program(X[:batch], LABELS[:batch]) is program
    assert sum(sizes) <= 6 * 3 * 128  # the counts that its means divide by
    assert program.state["0.body.0.weight"] is trainer.network.parameters["0.body.0.weight"]


class Numbered(nn.Layer):
    def forward(self, x, scope):
        return x * np.arange(x.dims[0], dtype="f4")[:, None]


def test_a_layer_that_needs_the_batch_size_gets_a_program_for_each():
    trainer = nn.Trainer(nn.Network(nn.Sequential(Numbered()), (1,), CPU), nn.SquaredError(), nn.SGD(0))
    for batch, loss in (2, 1 / 2), (3, 5 / 3):
        ones = np.ones((batch, 1))
        assert trainer.network.predict(ones).ravel().tolist() == list(range(batch))
        assert trainer.step(ones, 0 * ones) == pytest.approx(loss)
        assert f"the batch is fixed at {batch}, because" in str(trainer.program(ones, ones))


class NegatesOneSample(nn.Layer):
    def forward(self, x, scope):
        return -x if x.dims[0] == 1 else x


class DoublesOneSample(nn.SquaredError):
    def forward(self, output, target):
        return super().forward(output, target) * (2 if target.dims[0] == 1 else 1)


@pytest.mark.parametrize("model", [NegatesOneSample(), nn.Sequential(nn.Sequential(NegatesOneSample()))])
def test_a_users_layer_sees_the_batch_size_as_an_int(model):
    network = nn.Network(model, (1,), CPU)
    assert network.predict(np.ones((3, 1)), batch=2).ravel().tolist() == [1, 1, -1]
    assert nn.Trainer(network, nn.SquaredError(), nn.SGD(0)).step([[1.0]], [[1.0]]) == 4


def test_a_users_loss_sees_the_batch_size_as_an_int():
    trainer = nn.Trainer(nn.Network(nn.ReLU(), (1,), CPU), DoublesOneSample(), nn.SGD(0))
    assert [trainer.evaluate(np.ones((batch, 1)), np.zeros((batch, 1))) for batch in (1, 2)] == [2, 1]


def test_a_step_for_any_batch_has_as_many_launches_as_one_for_a_fixed_batch():
    class WithFixedBatch(nn.CrossEntropy):
        def forward(self, output, target):
            return super().forward(output, target)

    def steps(loss):
        trainer = nn.Trainer(nn.Network(nn.Linear(3), (2,), CPU), loss, nn.SGD(0))
        return len(trainer.program(np.ones((4, 2)), [0, 1, 2, 0]).profile(1).steps)

    assert steps(nn.CrossEntropy()) == steps(WithFixedBatch())
