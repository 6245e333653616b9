"""examples/generate.py against transformers, on a tiny model with random weights of each family that it reads."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from typing import Any

import torch

import primlib as pl
from examples.generate import Checkpoint, LanguageModel
from tools.comparison.suite import WrongResult

SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {  # each with a type of weights, and its own settings
    "llama": ("f32", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "mistral": ("bf16", {"sliding_window": 4, "head_dim": 32}),
    "qwen2": ("f16", {"sliding_window": 4, "rope_theta": 100.0}),
}
TORCH_TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
TOKENS = [3, 95, 0, 7, 7, 12, 30, 1, 44]
PROMPT = 7
TOLERANCE = 1e-5  # of the largest logit


def report(engine: pl.Engine) -> Iterator[str]:
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    for family, (weights, settings) in FAMILIES.items():
        theirs = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **settings))
        for parameter in theirs.requires_grad_(False).parameters():
            parameter += torch.randn_like(parameter) / 8
        with tempfile.TemporaryDirectory() as folder:
            theirs.to(TORCH_TYPES[weights]).save_pretrained(folder)
            expected = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor([TOKENS])).logits
            ours = LanguageModel(Checkpoint(folder), engine, len(TOKENS), weights, "f32", "f32")
        parts = [TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT:])]
        found = torch.stack([torch.tensor(ours.read(part)["logits"]) for part in parts])
        error = ((found - expected[0, PROMPT - 1 :]).abs().max() / expected.abs().max()).item()
        line = f"a tiny {family} in {weights} differs from transformers by {error:.1g} of its largest logit"
        if not error < TOLERANCE:
            raise WrongResult(line)
        yield line
