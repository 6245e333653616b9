"""A language model of transformers, through `torch.onnx.export`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class WithFlatCache(torch.nn.Module):
    """The model with its cache as a list of tensors, which is what an ONNX file can pass."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, pasts: list[torch.Tensor]) -> Any:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(pasts[::2], pasts[1::2])):
            cache.update(keys, values, layer)
        result = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(part for layer in result.past_key_values.layers for part in (layer.keys, layer.values))


def export(name: str, path: Path) -> None:
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    parts = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    pasts = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in parts]
    ids, mask = (torch.ones(2, length, dtype=torch.long) for length in (3, 8))
    new, total, past = {0: "batch_size", 1: "length"}, {0: "batch_size", 1: "total"}, {0: "batch_size", 2: "past"}
    torch.onnx.export(
        WithFlatCache(model).eval(),
        (ids, mask, torch.arange(5, 8).repeat(2, 1), pasts),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(new, total, new, [past] * len(parts)),
    )
