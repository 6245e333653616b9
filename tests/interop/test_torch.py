"""torch.compile's back end on CPU tensors, against eager PyTorch."""

import copy
import functools
import gc
import threading
import weakref
from importlib import metadata

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import primlib as pl
import primlib.interop.torch
from primlib.graph.strided import StridedProgram
from primlib.interop.torch import LeftToPyTorch, backend
from tests.graph.programs import allocations

pytestmark = pytest.mark.filterwarnings("error::primlib.interop.torch.LeftToPyTorch")
REFERENCE = pl.Engine("cpu")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def runs(monkeypatch):
    """The program of each run so far."""
    programs, run = [], StridedProgram.run
    monkeypatch.setattr(StridedProgram, "run", lambda self, *a, **k: programs.append(self) or run(self, *a, **k))
    return programs


def compiled(function, engine=REFERENCE, dynamic=None, **options):
    return torch.compile(function, backend=backend, dynamic=dynamic, options={"engine": engine, **options})


def cnn():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    model[1].running_mean.normal_()
    return model.eval()


def test_it_is_registered():
    assert metadata.entry_points(group="torch_dynamo_backends")["primlib"].load() is backend


# Inference


def test_a_frozen_network_is_one_program_with_its_norms_folded(engine, runs):
    model, x = cnn(), torch.randn(2, 3, 9, 9)
    torch.testing.assert_close(compiled(model, engine, freeze=True)(x), model(x))
    [listing] = map(str, runs)
    assert "ConvForward" in listing and "BatchNorm" not in listing


def test_one_program_serves_all_sizes(runs):
    model = cnn()
    ours = compiled(model, dynamic=True)
    for dims in (2, 3, 8, 10), (5, 3, 13, 7):
        torch.testing.assert_close(ours(x := torch.randn(dims)), model(x))
    assert runs == [runs[0]] * 2


def test_numbers_that_follow_a_size_are_inputs(runs):
    def function(x):
        return (x.sin() / x.shape[0] ** 0.5 + x.shape[0]).cos()

    ours = compiled(function, dynamic=True)
    for size in 3, 4:
        torch.testing.assert_close(ours(x := torch.randn(size)), function(x))
    assert runs == [runs[0]] * 2


def test_dims_that_only_a_guard_equates_stay_named(runs):
    ours = compiled(lambda x, y: x.flatten() + y.flatten())
    for rows, columns in (4, 6), (5, 3), (2, 7):
        x, y = torch.randn(rows, columns), torch.randn(rows, columns)
        for each in x, y:
            torch._dynamo.mark_dynamic(each, [0, 1])
        torch.testing.assert_close(ours(x, y), x.flatten() + y.flatten())
    assert runs == [runs[0]] * 3


def test_sizes_that_cannot_be_named_get_programs_that_share_frozen_weights(runs):
    layer = nn.Linear(128, 128, bias=False)

    def function(x):
        return layer(F.adaptive_avg_pool2d(x, (2, 128)))

    ours = compiled(function, dynamic=True, freeze=True)
    with allocations(REFERENCE) as sizes:
        for height in 3, 5, 7:
            torch.testing.assert_close(ours(x := torch.randn(2, height, 4)), function(x))
    assert len(set(runs)) == 3
    assert len([size for size in sizes if size >= layer.weight.nbytes]) == 1


def test_the_rest_is_left_to_pytorch_with_a_report(runs):
    def mixed(x, kept):
        y = x.t().relu().lgamma()
        kept.add_((x * 2).lgamma().tanh())
        return (y * 2).t().reshape(-1)

    x, ours, theirs = torch.rand(3, 4), torch.ones(3, 4), torch.ones(3, 4)
    with pytest.warns(LeftToPyTorch, match=r"aten.lgamma.default: it is not supported \(2x\)"):
        torch.testing.assert_close((compiled(mixed)(x, ours), ours), (mixed(x, theirs), theirs))
    assert len(runs) == 2  # one before both calls, and one after


def test_another_device_is_reported():
    with pytest.warns(LeftToPyTorch, match="the operators on meta"):
        assert compiled(lambda x: x * 2)(torch.ones(2, device="meta")).is_meta


def test_inputs_and_results_keep_their_strides():
    def function(x, y):
        return x * 2, y.sum(0) + x

    x, y = torch.randn(2, 3, 4).permute(2, 0, 1), torch.randn(5, 4, 1, 7)[..., 1::2].expand(5, 4, 2, 3)
    for dynamic in False, True:
        torch.testing.assert_close(compiled(function, dynamic=dynamic)(x, y), function(x, y), check_stride=True)


@pytest.mark.parametrize(
    "options, message",
    [({"mode": "fastest"}, "mode is 'fastest'"), ({"options": {"fold": True}}, "only 'engine' and 'freeze'")],
)
def test_unknown_options_are_refused(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.nn.ReLU(), backend=backend, **options)(torch.ones(2))


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_modes_are_accepted(mode, monkeypatch):
    monkeypatch.setenv("PRIMLIB_ENGINE", "cpu")
    assert torch.compile(lambda x: x * 2, backend=backend, mode=mode)(torch.ones(1)).item() == 2


def test_an_engine_with_memory_of_its_own_gets_copies(monkeypatch):
    monkeypatch.setattr(pl.Engine, "shares_host_memory", False)
    monkeypatch.setattr("primlib.interop.torch.compiled.placements._PLACEMENTS", {})
    model, x = cnn().train(), torch.randn(4, 3, 6, 6)
    ours = copy.deepcopy(model)
    torch.testing.assert_close((compiled(ours)(x), ours.state_dict()), (model(x), model.state_dict()))


# It never differs silently


@pytest.mark.parametrize("freeze", [False, True])
def test_new_weights_are_seen(freeze):
    model, other, x = cnn(), cnn(), torch.randn(2, 3, 8, 8)
    ours = compiled(model, freeze=freeze)
    for _ in range(2):
        torch.testing.assert_close(ours(x), model(x))
        model[0].weight.mul_(2)
        model[1].running_var.add_(1)
    torch.testing.assert_close(compiled(other, freeze=freeze)(x), other(x))  # PyTorch gives it the same graph


def test_a_change_that_pytorch_does_not_note_is_seen():
    layer, x = nn.Linear(40, 4, bias=False), torch.ones(2, 40)
    layer.weight = nn.Parameter(torch.ones(4, 80)[:, :40])
    (ours := compiled(layer))(x)
    layer.weight.data[1, 7] = 5
    torch.testing.assert_close(ours(x), layer(x))


def test_instance_norm_updates_its_statistics():
    x = torch.arange(96.0).view(2, 3, 4, 4)
    theirs, ours = (nn.InstanceNorm2d(3, track_running_stats=True) for _ in range(2))
    torch.testing.assert_close((compiled(ours)(x), ours.state_dict()), (theirs(x), theirs.state_dict()))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a.view(-1), a * 2),
        lambda a, b: ((y := a * 2).t(), y),
        lambda a, b: (a.add_(1).t(), a * 2),
        lambda a, b: (a.add_(1) * 2, b * 2),
        lambda a, b: (a[:, 1].mul_(3), a.clone(), a.clone()),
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


def test_inputs_that_change_places_are_both_read_first():
    def swap(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)

    a, b = torch.zeros(3), torch.ones(3)
    compiled(swap)(a, b)
    assert (a.tolist(), b.tolist()) == ([1] * 3, [0] * 3)


def test_a_write_past_an_input_reaches_the_buffer_behind_it():
    def function(x):
        x.as_strided((4,), (1,), 2).mul_(3)
        return x + 1

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    with pytest.warns(LeftToPyTorch, match="the whole graph"):
        torch.testing.assert_close((compiled(function)(ours[:4]), ours), (function(theirs[:4]), theirs))


def test_inputs_that_overlap_without_sharing_a_storage():
    def function(x, y):
        x.add_(1)
        return y * 2

    ours, array = compiled(function), np.zeros(6, "f4")
    assert ours(torch.zeros(4), torch.zeros(4)).tolist() == [0] * 4
    with pytest.warns(LeftToPyTorch, match="shares memory with another"):
        assert ours(torch.from_numpy(array[:4]), torch.from_numpy(array[2:])).tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda i: F.one_hot(i, 3) * 1.0, RuntimeError),
        (lambda i: F.embedding(i, torch.ones(3, 2)), IndexError),
        (lambda i: F.cross_entropy(torch.ones(1, 3), i), IndexError),
    ],
)
def test_an_index_out_of_range_raises_as_in_pytorch(function, error):
    ours = compiled(function)
    for each in function, ours:
        with pytest.raises(error):
            each(torch.tensor([7]))
    torch.testing.assert_close(ours(torch.tensor([2])), function(torch.tensor([2])))


def test_a_masked_nan_stays_out():
    def attention(q, k, v, hidden):
        return (q @ k.transpose(-2, -1)).masked_fill(hidden, -torch.inf).softmax(-1) @ v

    q, k, v = torch.randn(3, 1, 4, 8)
    k[0, 3] = torch.nan
    torch.testing.assert_close(compiled(attention)(q, k, v, hidden := torch.arange(4) == 3), attention(q, k, v, hidden))


def test_threads_share_a_model_while_one_meets_new_sizes():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))
    ours, outcomes = torch.no_grad()(compiled(model, dynamic=True)), []
    ours(torch.ones(3, 8))

    def serve(batches):
        for x in (torch.randn(rows, 8) for rows in batches):
            outcomes.append(torch.allclose(ours(x), model(x), atol=1e-5))

    threads = [threading.Thread(target=serve, args=[batches]) for batches in ([3] * 40, range(9, 29))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes == [True] * 60


# Training


class LanguageModel(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.words = nn.Embedding(11, 8)
        self.norm = nn.LayerNorm(8)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens):
        heads = self.dropout(self.norm(self.words(tokens)).unflatten(2, (2, 4)).transpose(1, 2))
        attended = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return F.linear(attended[:, :, -1].flatten(1), self.words.weight)


def train(model, batches, wrap=lambda function: function, optimizer=torch.optim.SGD):
    """The losses of some steps, and the model's tensors afterwards."""
    model = copy.deepcopy(model).train()
    optimizer = optimizer(model.parameters(), 0.05, weight_decay=0.1)
    loss_of, step, losses = wrap(lambda x, y: F.cross_entropy(model(x), y)), wrap(optimizer.step), []
    torch.manual_seed(1)
    for x in batches:
        optimizer.zero_grad()
        with torch.enable_grad():
            (loss := loss_of(x, torch.arange(len(x), device=x.device) % 5)).backward()
        step()
        losses.append(loss.item())
    return torch.tensor(losses), model.state_dict()


def test_a_step_is_three_programs_that_keep_their_layouts(cpu_family, runs):
    model, batches = cnn(), torch.randn(2, 4, 3, 9, 9)
    torch.testing.assert_close(train(model, batches, lambda f: compiled(f, cpu_family)), train(model, batches))
    forward, backward, update = runs[:3]
    assert runs == [forward, backward, update] * 2
    assert "CrossEntropyBackward" in str(backward) and "Reorder" not in str(update)
    for name in "convolution", "relu":
        assert backward.port_descs["input", name] == forward.port_descs["output", name]
    assert str(forward).count("Reorder") <= 1  # that of the images


def test_training_with_named_dims_and_dropout_follows_pytorch(runs):
    model, batches = LanguageModel(dropout=0.2), [torch.randint(0, 11, dims) for dims in [(3, 5), (4, 7)]]
    torch.testing.assert_close(train(model, batches, lambda f: compiled(f, dynamic=True)), train(model, batches))
    assert len(set(runs)) == 3


@pytest.mark.parametrize("foreach", [False, True])
def test_adamw_is_one_program(foreach, runs):
    model, batches = nn.Linear(3, 5), torch.randn(3, 4, 3)
    ours = train(model, batches, compiled, functools.partial(torch.optim.AdamW, foreach=foreach))
    torch.testing.assert_close(ours, train(model, batches, optimizer=torch.optim.AdamW))
    assert len(runs) == 9


@pytest.mark.parametrize("autocast", [False, True])
def test_bf16_trains(autocast):
    dtype = torch.float32 if autocast else torch.bfloat16
    model, batches = cnn().to(dtype), torch.randn(2, 4, 3, 6, 6, dtype=dtype)
    with torch.autocast("cpu", enabled=autocast, cache_enabled=False):
        torch.testing.assert_close(train(model, batches, compiled), train(model, batches), atol=0.02, rtol=0.02)


def test_pytorch_can_read_what_a_program_has_saved_in_its_own_layout(cpu_family):
    layer, x = nn.Conv2d(3, 8, 3, padding=1), torch.randn(4, 3, 9, 9)

    def gradients(wrap):
        with torch.enable_grad():
            loss = wrap(lambda x: layer(x).flatten(1).lgamma().sum())(x)
            return torch.autograd.grad(loss, [layer.bias])

    layer.bias.fill_(9)
    with pytest.warns(LeftToPyTorch, match="gamma"):
        torch.testing.assert_close(gradients(lambda f: compiled(f, cpu_family)), gradients(lambda f: f))


def test_calls_may_interleave_with_their_backward_passes_and_keep_nothing_alive():
    model, (a, b) = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), torch.randn(2, 5, 3)
    ours = compiled(model)

    def gradients(function):
        with torch.enable_grad():
            first, second = function(a.clone()).sum(), function(b.clone()).sum()
            return [torch.autograd.grad(y, model[0].weight, retain_graph=True) for y in (first, second, first)]

    torch.testing.assert_close(gradients(ours), gradients(model))
    x = a.clone()
    storages = [weakref.ref(each.untyped_storage()) for each in (x, ours(x))]
    del x
    gc.collect()
    assert [storage() for storage in storages] == [None, None]


def test_a_result_is_recycled_only_when_nothing_holds_its_memory():
    ours, x = torch.enable_grad()(compiled(torch.sin)), torch.zeros(1000, requires_grad=True)
    ours(x)
    address = ours(x).data_ptr()
    decoy = torch.empty(1000)
    assert ours(x).data_ptr() == address != decoy.data_ptr()
    for hold in (lambda y: y.detach()[1:], lambda y: y.detach().numpy(), lambda y: y.untyped_storage()):
        held = hold(y := ours(x))
        address = y.data_ptr()
        del y
        assert ours(x).data_ptr() != address
        del held


def test_gradients_that_a_function_turns_on_are_recorded():
    model = nn.Linear(2, 1)

    def enabling(x):
        with torch.enable_grad():
            return model(x)

    compiled(enabling)(torch.ones(1, 2)).backward()
    assert model.weight.grad.tolist() == [[1, 1]]


def test_pytorch_computes_gradients_of_gradients():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), torch.randn(5, 3, requires_grad=True)

    def score(x, doubled, calls):
        return model(x * doubled) * (calls.add_(1) + 1), x.tanh()

    @torch.enable_grad()
    def gradient_of_penalty(score):
        [slopes] = torch.autograd.grad(score(x, x * 2, calls := torch.ones(1))[0].sum(), x, create_graph=True)
        return calls, torch.autograd.grad(slopes.square().sum(), [model[0].weight, x])

    with pytest.warns(LeftToPyTorch, match="create_graph"):
        torch.testing.assert_close(gradient_of_penalty(compiled(score)), gradient_of_penalty(score))


# On the device


@pytest.fixture
def device():
    return primlib.interop.torch.register("cpu")


@pytest.mark.filterwarnings("error::primlib.interop.torch.HostFallback")
@pytest.mark.parametrize("make_model", [cnn, LanguageModel])
def test_a_step_on_the_device_is_three_programs(make_model, device, runs):
    batches = torch.randn(2, 4, 3, 6, 6) if make_model is cnn else torch.randint(0, 11, (2, 3, 5))
    model = make_model()
    expected = train(model, batches)
    torch.testing.assert_close(train(model.to(device), batches.to(device), compiled), expected, check_device=False)
    assert len(runs) == 6


def test_the_device_reads_an_optimizers_steps_from_the_cpu(device, runs):
    model, batches = nn.Linear(3, 5), torch.randn(3, 4, 3)
    expected = train(model, batches, optimizer=torch.optim.AdamW)
    ours = train(model.to(device), batches.to(device), compiled, torch.optim.AdamW)
    torch.testing.assert_close(ours, expected, check_device=False)
    assert len(runs) == 9


def test_dropout_on_the_device_draws_what_eager_mode_draws(device):
    def twice(x):
        return F.dropout(x, 0.5) + 4 * F.dropout(x, 0.5)

    def draws(function):
        torch.manual_seed(3)
        return [function(torch.ones(50, device=device)).tolist() for _ in range(2)]

    first, second = draws(compiled(twice))
    assert [first, second] == draws(twice) and first != second and set(first) == {0, 2, 8, 10}


def test_a_checkpoint_keeps_its_dropout_for_the_backward_pass(device):
    x = torch.ones(50, device=device, requires_grad=True)
    with torch.enable_grad():
        y = compiled(lambda x: checkpoint(lambda x: F.dropout(x * x), x, use_reentrant=False))(x)
        y.sum().backward()
    assert x.grad.tolist() == (2 * y).tolist() and set(y.tolist()) == {0, 2}


def test_an_index_out_of_range_on_the_device_raises_at_the_next_read(device):
    table = torch.ones(3, 2, device=device)
    ours = compiled(lambda i: F.embedding(i, table).sum())
    result = ours(torch.tensor([3], device=device))
    with pytest.raises(IndexError):
        result.item()
    assert ours(torch.tensor([2], device=device)).item() == 2
