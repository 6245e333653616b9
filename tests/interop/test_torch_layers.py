"""The rules of ATen's layers, forward and backward. Each call that eager PyTorch makes is repeated by its rule."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import primlib as pl
from primlib import graph
from primlib.interop.torch.aten import attention, layers, losses, norms, products, windows
from primlib.interop.torch.aten.table import RULES, Call, Result, translate
from primlib.interop.torch.aten.types import storage_type

REFERENCE = pl.Engine("cpu")
TOPICS = {module.__name__ for module in (attention, layers, losses, norms, products, windows)}
OPERATORS = {op for op, own in RULES.items() if getattr(own.build, "func", own.build).__module__ in TOPICS}


def by_rule(op, args, kwargs, like):
    """What the rule gives for results like these, what its arguments become, and the errors that it finds."""
    g, values = graph.Graph(), {}

    def constant(x):
        array = (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True)
        values[x] = g.constant(array, storage_type(x.dtype))
        return values[x]

    args, kwargs = tree_map_only(torch.Tensor, constant, (args, kwargs))
    results = [None if x is None else Result(tuple(x.shape), x.dtype) for x in like]
    call = Call(g, results, lambda: g.constant([1, 0]))
    found = translate(op, call, args, kwargs)
    changed = {x: call.updates[value] for x, value in values.items() if value in call.updates}
    outputs = [x for x in (*found, *changed.values(), *(check.faults for check in call.checks)) if x is not None]
    for number, value in enumerate(outputs):
        g.output(str(number), value)
    arrays = dict(zip(outputs, g.compile(REFERENCE).run().values()))
    tensors = {value: torch.tensor(array.astype("f8")) for value, array in arrays.items()}
    errors = [check.error for check in call.checks if arrays[check.faults].any()]
    return [tensors.get(x) for x in found], {x: tensors[value] for x, value in changed.items()}, errors


class ComparingWithRules(TorchDispatchMode):
    def __init__(self, tolerance):
        super().__init__()
        self.tolerance = tolerance
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op not in OPERATORS:
            return op(*args, **kwargs)
        self.seen.add(op)
        copies = tree_map_only(torch.Tensor, torch.clone, args)
        result = op(*args, **kwargs)
        expected = result if isinstance(result, tuple) else [result]
        found, changed, errors = by_rule(op, copies, kwargs, expected)
        assert not errors
        pairs = [(got, want) for got, want in zip(found, expected) if want is not None]
        pairs += [(changed.get(copy, copy), x) for copy, x in zip(copies, args) if isinstance(x, torch.Tensor)]
        for got, want in pairs:
            close = {"atol": self.tolerance, "rtol": self.tolerance, "equal_nan": True}
            torch.testing.assert_close(got.double(), want.double(), **close, msg=lambda text: f"{op}: {text}")
        return result


def labels(*dims):
    return torch.randint(0, 4, dims)


def running(new):
    return new(4).detach(), new(4).detach().abs()


HIDES_A_ROW = torch.tensor([[0.0], [-torch.inf], [1.0]])
# Each takes a function that makes a tensor of given dims.
SAMPLES = {
    "products": lambda new: (new(2, 3) @ new(3, 4) @ new(4)).dot(new(2)) * (new(2, 1, 3) @ new(2, 3, 2)),
    "addmm": lambda new: torch.addmm(F.linear(new(2, 3), new(4, 3), new(4)), new(2, 5), new(5, 4), beta=2, alpha=3),
    "baddbmm": lambda new: torch.baddbmm(torch.tensor(torch.nan).to(x := new(2, 3, 4)), x, new(2, 4, 5), beta=0),
    "addmv": lambda new: torch.addmv(new(1), new(2, 3), new(3), beta=0.5),
    "conv1d": lambda new: F.conv1d(new(2, 4, 9), new(3, 4, 2), dilation=2),
    "conv2d": lambda new: F.conv2d(new(2, 4, 6, 7), new(6, 2, 3, 2), new(6), 2, (1, 0), groups=2),
    "only the bias": lambda new: F.conv2d(new(2, 1, 3, 3).detach(), new(2, 1, 2, 2).detach(), new(2)),
    "transposed": lambda new: F.conv_transpose2d(new(2, 4, 3, 3), new(4, 3, 3, 2), new(6), 2, (1, 0), 1, groups=2),
    "max_pool2d": lambda new: F.max_pool2d(new(2, 3, 8, 7).round(), (3, 2), 2, 1, (1, 2), ceil_mode=True),
    "max_pool3d": lambda new: F.max_pool3d(new(2, 4, 5, 6), 2),
    "avg_pool2d": lambda new: F.avg_pool2d(F.avg_pool2d(new(3, 8, 7), 3, 2, 1, True), 2, 1, 1, False, False),
    "divisor": lambda new: F.avg_pool2d(new(1, 2, 6, 6), 3, 2, 1, True, divisor_override=5),
    "adaptive": lambda new: F.adaptive_avg_pool2d(F.adaptive_avg_pool2d(new(2, 2, 7, 3), (4, 6)), 2),
    "batch_norm": lambda new: F.batch_norm(new(3, 4, 5), *running(new), new(4), new(4), True, 0.3),
    "batch_norm in inference": lambda new: F.batch_norm(new(3, 4), *running(new), new(4), new(4)),
    "batch_norm without factors": lambda new: F.batch_norm(new(3, 4, 1, 2, 1, 2), None, None, training=True),
    "layer_norm": lambda new: F.layer_norm(F.layer_norm(new(2, 3, 4), (4,), new(4)), (2, 3, 4), None, new(2, 3, 4)),
    "group_norm": lambda new: F.group_norm(new(2, 6, 5), 2, new(6), new(6)),
    "softmax": lambda new: new(3, 4, 2).softmax(1).log_softmax(-1) + new().softmax(0),
    "safe softmax": lambda new: torch.ops.aten._safe_softmax((x := new(3, 4)) + HIDES_A_ROW.to(x), 1),
    "attention": lambda new: F.scaled_dot_product_attention(
        new(2, 4, 3, 8), new(2, 2, 5, 8), new(2, 2, 5, 8), is_causal=True, enable_gqa=True
    ),
    "masked attention": lambda new: F.scaled_dot_product_attention(
        x := new(1, 2, 3, 8), new(1, 2, 5, 8), new(1, 2, 5, 8), HIDES_A_ROW.to(x).expand(3, 5), scale=0.5
    ),
    "embedding": lambda new: F.embedding(labels(3, 5), new(4, 2), padding_idx=1, scale_grad_by_freq=True),
    "nll_loss": lambda new: F.nll_loss(new(9, 4), labels(9), new(4).detach().abs(), ignore_index=1),
    "nll_loss of one": lambda new: F.nll_loss(new(4), labels(), reduction="none"),
    "nll_loss2d": lambda new: F.nll_loss(new(2, 4, 3, 2), labels(2, 3, 2), reduction="none", ignore_index=0),
    "nll_loss summed": lambda new: F.nll_loss(new(5, 4), labels(5), reduction="sum"),
}


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 0.06)])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_layer_and_its_gradients_agree_with_pytorch(name, dtype, tolerance):
    torch.manual_seed(0)
    with ComparingWithRules(tolerance) as mode:
        y = SAMPLES[name](lambda *dims: torch.randn(dims, dtype=dtype, requires_grad=True))
        y.backward(torch.randn_like(y))
    assert mode.seen


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_an_error(index):
    x, indices, scalar = torch.ones(4, 4), torch.tensor([0, index, 3, 1]), torch.ones(())
    *_, [error] = by_rule(torch.ops.aten.embedding.default, (x, indices), {}, [x])
    assert isinstance(error, IndexError)
    *_, [error] = by_rule(torch.ops.aten.nll_loss_forward.default, (x, indices, None, 1, -100), {}, [scalar] * 2)
    assert isinstance(error, IndexError)


def test_dropout_keeps_the_mean_and_gives_its_mask():
    x = torch.ones(4000)
    (y, is_kept), _, _ = by_rule(torch.ops.aten.native_dropout.default, (x, 0.2, True), {}, [x, x.bool()])
    assert 0.77 < is_kept.mean() < 0.83
    torch.testing.assert_close(y, is_kept * 1.25)
