"""Models train on the device as they do on the CPU, with nothing through the host."""

import copy
import gc
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from primlib.interop.torch import register
from primlib.interop.torch.device import programs
from tests import processes

ROOT = Path(__file__).parents[3]
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


def convolutional():
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)), torch.randn(4, 3, 10, 10)


def dense():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 5)), torch.randn(4, 6)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(3, 4, batch_first=True), nn.GRU(4, 4, batch_first=True)
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(4, 5))

    def forward(self, x):
        return self.head(self.gru(self.lstm(x)[0])[0])


def recurrent():
    return Recurrent(), torch.randn(4, 2, 3)


def vit():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_labels=5, **sizes)
    return transformers.ViTForImageClassification(config), torch.randn(4, 3, 8, 8)


def gpt2():
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=20, n_embd=16, n_layer=1, n_head=2, **ends, **NO_DROPOUT)
    return transformers.GPT2LMHeadModel(config), torch.randint(20, (4, 6))


def loss_of(model, x):
    y = model(x)
    logits = getattr(y, "logits", y)
    return functional.cross_entropy(logits.reshape(4, -1, logits.shape[-1])[:, -1], torch.arange(4, device=x.device))


def train(model, x, device, steps=5, optimizer=torch.optim.AdamW, **options):
    """The losses, and the model afterwards."""
    model, x = copy.deepcopy(model).to(device).train(), x.to(device)
    optimizer = optimizer(model.parameters(), 0.01, **options)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(model, x)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("make", [convolutional, recurrent, vit, gpt2])
def test_losses_follow_the_cpu(device, make):
    model, x = make()
    (got, ours), (expected, theirs) = train(model, x, device), train(model, x, "cpu")
    assert got == pytest.approx(expected, abs=1e-4)
    assert got[-1] < got[0]
    torch.testing.assert_close(dict(ours.named_buffers()), dict(theirs.named_buffers()), check_device=False)


def test_losses_follow_the_cpu_on_opencl(cpu_family):
    model, x = dense()
    options = {"optimizer": torch.optim.SGD}
    got, expected = (train(model, x, place, **options)[0] for place in (register(cpu_family), "cpu"))
    assert got == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.Adam, {"amsgrad": True, "maximize": True, "betas": (0.0, 0.5)}),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ],
)
def test_fused_optimizers(device, optimizer, options):
    model, x = dense()
    options = {"optimizer": optimizer, "fused": True, "weight_decay": 0.1, **options}
    got, expected = (train(model, x, place, **options)[1].state_dict() for place in (device, "cpu"))
    torch.testing.assert_close(got, expected, check_device=False)


def test_memory_and_programs_stop_growing(device, monkeypatch):
    model, x = (part.to(device) for part in dense())
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def memory_after(steps):
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 0.01 / (1 + step)
            optimizer.zero_grad()
            loss_of(model, x).backward()
            optimizer.step()
        return torch.primlib.memory_allocated(device), torch.primlib.memory_reserved(device)

    memory_after(2)
    gc.collect()  # the tensors of other tests
    monkeypatch.setattr(programs, "lower", None)  # a new learning rate needs no new program
    assert memory_after(10) == memory_after(10)


@pytest.mark.parametrize(("dtype", "fused"), [(torch.bfloat16, False), (torch.float16, False), (torch.float16, True)])
def test_autocast_with_a_scaler_that_overflows_at_first(device, dtype, fused):
    model, x = convolutional()
    expected = train(model, x, "cpu", steps=3)[0]
    model, x = model.to(device), x.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=fused)
    scaler = torch.amp.GradScaler("primlib", 2.0**30, backoff_factor=2.0**-22, enabled=dtype == torch.float16)
    losses = []
    for _ in range(3 + scaler.is_enabled()):
        optimizer.zero_grad()
        with torch.autocast("primlib", dtype):
            assert model[0](x).dtype == dtype
            loss = loss_of(model, x)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert (loss.dtype, model[0].weight.grad.dtype) == (torch.float32, torch.float32)
    assert losses[-3:] == pytest.approx(expected, abs=1e-2)
    assert scaler.get_scale() == (256 if scaler.is_enabled() else 1)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_draws_the_same_dropout_again(device, use_reentrant):
    x = torch.ones(50, device=device, requires_grad=True)
    y = checkpoint(lambda x: functional.dropout(x, 0.5) * x, x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert x.grad.equal(2 * y)


def test_attention_draws_the_same_dropout_backward(device):
    query, key = torch.randn(2, 1, 2, 8, 8, device=device)
    value = torch.eye(8, device=device).repeat(1, 2, 1, 1).requires_grad_()  # so that the result is the weights
    weights = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.5)
    weights.sum().backward()
    assert 0.3 < (weights == 0).float().mean() < 0.7
    torch.testing.assert_close(value.grad[..., 0], weights.sum(2))


@pytest.mark.parametrize("options", [{}, {"num_beams": 2, "repetition_penalty": 1.3}])
def test_generate(device, options):
    model, prompt = gpt2()
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    mask = (torch.arange(6) >= torch.arange(4)[:, None]).long()
    options = {"max_new_tokens": 4, "pad_token_id": 0, **options}
    expected = model.eval().generate(prompt, attention_mask=mask, **options)
    got = model.to(device).generate(prompt.to(device), attention_mask=mask.to(device), **options)
    assert got.tolist() == expected.tolist()


def test_example_fine_tunes_and_saves(device, tmp_path, monkeypatch, capsys):
    letters = {letter: number for number, letter in enumerate(["<|endoftext|>", *"abcdefghijklmnopqrs"])}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained(tmp_path / "model")
    gpt2()[0].save_pretrained(tmp_path / "model")
    (tmp_path / "text").write_text("abc" * 20)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("primlib.interop.torch.register", lambda: device)
    arguments = "text --model model --steps 8 --length 6 --rate 0.02 --prompt ab --save tuned"
    monkeypatch.setattr(sys, "argv", ["finetune.py", *arguments.split()])
    runpy.run_path(str(ROOT / "examples" / "finetune.py"), run_name="__main__")
    *steps, written = capsys.readouterr().out.splitlines()
    assert written.startswith("ab")
    tuned = transformers.GPT2LMHeadModel.from_pretrained("tuned")
    tokens = torch.tensor([[1, 2, 3, 1, 2, 3]])
    assert tuned(tokens, labels=tokens).loss < float(steps[0].split()[-1]) / 2


RANK = """
    import copy, torch, torch.distributed as dist
    import primlib.interop.torch

    assert not hasattr(torch, "primlib")
    torch.ones(1, requires_grad=True).sum().backward()  # so that autograd has started before the device is there
    device = primlib.interop.torch.register()
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", init_method=os.environ["STORE"], rank=rank, world_size=2)
    torch.manual_seed(0)
    x, alone = torch.randn(2, 3, 4), torch.nn.Linear(4, 2)
    own = torch.nn.Linear(4, 2) if rank else copy.deepcopy(alone)
    shared = torch.nn.parallel.DistributedDataParallel(own.to(device))
    for model, batch in (alone, x), (shared, x[rank].to(device)):
        for _ in range(3):
            model.zero_grad()
            model(batch).square().mean().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.1 * parameter.grad
    torch.testing.assert_close(own.weight.cpu(), alone.weight)
    ranks = [torch.empty(1, device=device) for _ in range(2)]
    dist.all_gather(ranks, torch.full([1], rank + 1.0, device=device))
    dist.barrier()
    print(torch.cat(ranks).tolist(), torch.primlib.host_fallbacks())
    dist.destroy_process_group()
"""


def test_two_processes_train_one_model(tmp_path):
    settings = {"PRIMLIB_ENGINE": "cpu", "STORE": (tmp_path / "store").as_uri(), "GLOO_SOCKET_IFNAME": "lo"}
    settings["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # or it would warn that it keeps no times for this device
    ranks = [processes.start(RANK, RANK=rank, **settings) for rank in range(2)]
    try:
        assert [processes.finish(rank) for rank in ranks] == ["[1.0, 2.0] {}"] * 2
    finally:
        ranks[1].kill()


def test_pytorchs_own_samples_of_the_operators_with_rules():
    """They run in a process of their own, because importing them changes PyTorch's global settings."""
    names = (
        "add sub rsub div.* clamp lerp addc... where masked_(fill|select|scatter) sum mean prod var_mean std am(ax|in) "
        "all any arg(min|max) m(in|ax).* sort topk kthvalue median cumsum linalg.vector_norm cat flip repeat roll "
        "tri[lu] constant_pad_nd s.*_scatter gather scatter.* index_(put|select|add) nonzero repeat_interleave "
        "nn.functional.(gelu|silu|mish|hard(tanh|swish|sigmoid|shrink)|leaky_relu|pad.*|interpolate.(nearest|bilinear))"
    )
    command = [
        sys.executable,
        ROOT / "tools" / "torch-operators",
        "|".join(names.split()),
        "--engine=cpu",
        "--samples=2",
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    verdicts = [line for line in run.stdout.splitlines() if not line.startswith("|")]
    assert len(verdicts) > 70
    assert [line for line in verdicts if not line.startswith("device")] == []
