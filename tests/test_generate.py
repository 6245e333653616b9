"""examples/generate.py on a tiny model with random weights, against the same model in PyTorch."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

import primlib as pl
from examples.generate import Builder, Checkpoint, LanguageModel
from primlib.cl.profiles import profile_engine
from primlib.graph.passes.pipeline import run_passes
from primlib.graph.runtime.lowering import lower

CPU = pl.Engine("cpu")
CONFIG = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
CONFIG |= {"num_hidden_layers": 2, "rms_norm_eps": 1e-5, "rope_theta": 100.0, "tie_word_embeddings": True}
LAYER = {
    **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (64,)),
    **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (64, 64)),
    **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (32, 64)),
    **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (96, 64)),
    "mlp.down_proj": (64, 96),
}
SHAPES = {f"layers.{number}.{name}": dims for number in range(2) for name, dims in LAYER.items()}
SHAPES |= {"embed_tokens": (50, 64), "norm": (64,)}
RNG = np.random.default_rng(0)
WEIGHTS = {name: torch.tensor(RNG.normal(len(dims) == 1, 0.125, dims)).bfloat16() for name, dims in SHAPES.items()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    save_file({f"model.{name}.weight": tensor for name, tensor in WEIGHTS.items()}, tmp_path / "model.safetensors")
    return tmp_path


def pytorch_logits(tokens, window=None, extras=None):
    """The logits for the token after these, without a cache. `extras` may have biases, and the last weights."""
    weights = {name: tensor.double() for name, tensor in (WEIGHTS | (extras or {})).items()}
    visible = torch.ones(len(tokens), len(tokens), dtype=torch.bool).tril().triu(1 - (window or len(tokens)))
    turns = torch.exp(1j * torch.outer(torch.arange(len(tokens)), 100.0 ** -(torch.arange(8).double() / 8)))

    def norm(x, name):
        return functional.rms_norm(x, [64], weights[name], 1e-5)

    def turned(x):
        pairs = torch.complex(*x.chunk(2, -1)) * turns
        return torch.cat([pairs.real, pairs.imag], -1)

    x = weights["embed_tokens"][tokens]
    for layer in "layers.0", "layers.1":
        normal = norm(x, f"{layer}.input_layernorm")
        names = (f"{layer}.self_attn.{part}_proj" for part in "qkv")
        products = (functional.linear(normal, weights[name], weights.get(f"model.{name}.bias")) for name in names)
        q, k, v = (product.unflatten(1, (-1, 16)).transpose(0, 1) for product in products)
        mixed = functional.scaled_dot_product_attention(turned(q), turned(k), v, visible, enable_gqa=True)
        x = x + mixed.transpose(0, 1).flatten(1) @ weights[f"{layer}.self_attn.o_proj"].T
        normal = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (normal @ weights[f"{layer}.mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + (functional.silu(gate) * up) @ weights[f"{layer}.mlp.down_proj"].T
    return (norm(x, "norm")[-1] @ weights.get("lm_head.weight", weights["embed_tokens"]).T).numpy()


@pytest.mark.parametrize("model_type", ["mistral", "qwen2"])
def test_a_window_and_biases_and_a_head_of_its_own(folder, model_type):
    """Qwen2's files name a window too, which it does not use."""
    rng = np.random.default_rng(1)
    extras = {"lm_head.weight": torch.tensor(rng.normal(0, 0.125, (50, 64))).half()}
    if model_type == "qwen2":
        products = [name for name in SHAPES if name.endswith(("q_proj", "k_proj", "v_proj"))]
        extras |= {f"model.{name}.bias": torch.tensor(rng.normal(size=SHAPES[name][0])).half() for name in products}
    changes = {"model_type": model_type, "sliding_window": 3, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    save_file(load_file(folder / "model.safetensors") | extras, folder / "model.safetensors")
    model = LanguageModel(Checkpoint(folder), CPU, 16, "f32", "f32", "f32")
    model.read([3, 49, 0, 7, 7])
    want = pytorch_logits([3, 49, 0, 7, 7, 12], 3 if model_type == "mistral" else None, extras)
    np.testing.assert_allclose(model.read([12])["logits"], want, atol=1e-5)


@pytest.mark.parametrize(
    ("types", "error"),
    [*(((weights, "f32", "f32"), 1e-5) for weights in ("f32", "bf16", "f16")), (("s8", "s8", "f16"), 0.1)],
)
def test_logits_agree_with_pytorch(folder, types, error):
    model = LanguageModel(Checkpoint(folder), CPU, 16, *types)
    tokens = []
    for new in [3, 49, 0, 7, 7], [12], [30, 1]:
        tokens += new
        np.testing.assert_allclose(model.read(new)["logits"], pytorch_logits(tokens), atol=error)


def test_it_takes_the_likeliest_tokens_until_the_cache_is_full(folder):
    model = LanguageModel(Checkpoint(folder), CPU, 8, "f32", "f32", "f32")
    tokens = [3, 49, 0, 7, 7]
    for token in model.generate(list(tokens)):
        assert token == pytorch_logits(tokens).argmax()
        tokens.append(token)
    assert len(tokens) == 9


def test_a_prompt_that_is_longer_than_the_cache(folder):
    with pytest.raises(ValueError, match="the prompt has 9 tokens; it needs from 1 to the 8 that fit the cache"):
        LanguageModel(Checkpoint(folder), CPU, 8).read([1] * 9)


def test_a_truncated_file_is_named(folder):
    path = next(folder.glob("*.safetensors"))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        Checkpoint(folder)


def test_a_model_of_another_kind(folder):
    (folder / "config.json").write_text(json.dumps(CONFIG | {"rope_scaling": {"rope_type": "yarn"}}))
    with pytest.raises(ValueError, match="has rope_type='yarn'; this example needs one of"):
        Checkpoint(folder)


def test_a_layer_is_at_most_8_launches_on_a_gpu(folder):
    engine = profile_engine("h100")
    graph = Builder(Checkpoint(folder), 2048, "s4", "s8", "f16").graph
    run_passes(graph)
    sizes = {"tokens": 1}
    schedule = lower(graph, engine, {name: value.desc for name, value in graph.states.items()}, sizes).schedule
    choices = [step.choice for step in schedule.at(sizes).steps if step.scope == "layer1"]
    plans = [pl.PrimitiveDesc(engine, choice.op, choice.attr).chosen_plan for choice in choices]
    assert 5 <= sum(len(plan.launches) for plan in plans) <= 8
