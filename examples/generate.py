"""Answer a prompt with a Llama-style language model, which is built with `primlib.graph` from its safetensors.

    python examples/generate.py "Why is the sky blue?"
    python examples/generate.py --model=path/to/folder --weights=f32 --temperature=0.7 "Write a haiku."

It needs the packages transformers, for the tokenizer, and huggingface_hub.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import ml_dtypes  # noqa: F401  (it lets safetensors read bf16)
import numpy as np
from safetensors import SafetensorError, safe_open

import primlib as pl
from primlib import graph

MODEL_TYPES = ("llama", "mistral", "qwen2")
QUANTIZED = ("s4", "s8", "f4_e2m1")  # types of weights; the last is MXFP4
GROUP = 32  # quantized weights, and activations, that share a scale
CHUNK = 512  # tokens of a prompt that are read at once
CANDIDATES = 40  # the likeliest tokens, among which the next one is drawn


class Checkpoint:
    """The configuration and the tensors of a model, from a folder or from the Hugging Face hub."""

    def __init__(self, name):
        self.name = name
        self.config = json.loads(self.path("config.json").read_text("utf-8-sig"))
        self._check_config()
        try:
            index = json.loads(self.path("model.safetensors.index.json").read_text("utf-8-sig"))
            files = sorted(set(index["weight_map"].values()))
        except OSError:  # only a large model has an index
            files = ["model.safetensors"]
        self._paths = {key: path for path in map(self.path, files) for key in self._keys_in(path)}

    @staticmethod
    def _keys_in(path):
        try:
            return safe_open(path, "numpy").keys()
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged, or its download is incomplete: {error}") from None

    def path(self, file):
        if Path(self.name).is_dir():
            return Path(self.name, file)
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.name, file))

    def _check_config(self):
        config = self.config
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        settings = {
            "model_type": (config.get("model_type"), MODEL_TYPES),
            "hidden_act": (config.get("hidden_act", "silu"), ["silu"]),
            "rope_type": (rope.get("rope_type", rope.get("type", "default")), ["default"]),
            "use_sliding_window": (config.get("use_sliding_window", False), [False]),
            "quantization_config": (config.get("quantization_config"), [None]),
        }
        for key, (value, supported) in settings.items():
            if value not in supported:
                raise ValueError(f"{self.name} has {key}={value!r}; this example needs one of {list(supported)}")
        self.theta = rope.get("rope_theta", config.get("rope_theta", 10000.0))
        self.heads = config["num_attention_heads"]
        self.key_heads = config.get("num_key_value_heads") or self.heads
        self.depth = config.get("head_dim") or config["hidden_size"] // self.heads
        self.window = config.get("sliding_window") if config["model_type"] == "mistral" else None

    def __contains__(self, key):
        return key in self._paths

    def read(self, *keys):
        """These tensors as f32, joined along their first dim."""
        for key in keys:
            if key not in self:
                raise ValueError(f"{self.name} has no tensor {key!r}")
        return np.concatenate([safe_open(self._paths[key], "numpy").get_tensor(key) for key in keys], dtype="f4")


class Builder:
    """Builds the graph that reads new tokens into the cache, and gives the candidates for the token after them."""

    def __init__(self, checkpoint, capacity, weights, activations, cache):
        self.checkpoint = checkpoint
        self.weights = weights
        self.attr = pl.Attr(dynamic_scales=GROUP) if activations == "s8" else None
        self.cache = (1, checkpoint.key_heads, capacity, checkpoint.depth), cache
        self.graph = g = graph.Graph()
        tokens = g.input("tokens", (pl.Dim("tokens", max=CHUNK),), "s32")
        self.filled = g.input("filled", (1,), "s32")
        frequencies = checkpoint.theta ** -(np.arange(0, checkpoint.depth, 2) / checkpoint.depth)
        angles = np.outer(np.arange(capacity), frequencies)
        self.tables = {"cos": g.constant(np.cos(angles)), "sin": g.constant(np.sin(angles))}

        embedding = self.matrix("model.embed_tokens")
        x = graph.gather(embedding, tokens).astype("f32")
        for number in range(checkpoint.config["num_hidden_layers"]):
            layer = f"model.layers.{number}"
            with g.scope(f"layer{number}"):
                x = x + self.attention(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn")
                x = x + self.mlp(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        head = embedding if checkpoint.config.get("tie_word_embeddings") else self.matrix("lm_head")
        logits = graph.linear(self.norm(x[-1:], "model.norm"), head, attr=self.attr)[0]
        scores, candidates = graph.top_k(logits, min(CANDIDATES, logits.size))
        g.output("logits", logits)
        g.output("scores", scores)
        g.output("candidates", candidates)

    def matrix(self, *names):
        """The weights of these products as one matrix, since one wide product is faster than several narrow ones."""
        values = self.checkpoint.read(*(f"{name}.weight" for name in names))
        if self.weights in QUANTIZED:
            return graph.quantize(self.graph, values, self.weights, group=GROUP)
        return self.graph.constant(values, self.weights)

    def linear(self, x, *names):
        biases = [f"{name}.bias" for name in names]
        bias = self.checkpoint.read(*biases) if biases[0] in self.checkpoint else None
        return graph.linear(x, self.matrix(*names), bias, attr=self.attr)

    def norm(self, x, name):
        return graph.rms_norm(x, self.checkpoint.read(f"{name}.weight"), epsilon=self.checkpoint.config["rms_norm_eps"])

    def attention(self, x, name):
        heads, key_heads, depth = self.checkpoint.heads, self.checkpoint.key_heads, self.checkpoint.depth
        tokens = x.dims[0]
        joined = self.linear(x, f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj")
        joined = joined.reshape([1, tokens, heads + 2 * key_heads, depth])
        query, key, value = joined[:, :, :heads], joined[:, :, heads:-key_heads], joined[:, :, -key_heads:]
        keys = self.graph.state(f"{name}.keys", *self.cache)
        values = self.graph.state(f"{name}.values", *self.cache)
        mixed, keys, values = graph.cached_attention(
            query, key, value, keys, values, self.filled, **self.tables, window=self.checkpoint.window
        )
        self.graph.assign(f"{name}.keys", keys)
        self.graph.assign(f"{name}.values", values)
        return self.linear(mixed.reshape([tokens, heads * depth]), f"{name}.o_proj")

    def mlp(self, x, name):
        joined = self.linear(x, f"{name}.gate_proj", f"{name}.up_proj")
        half = joined.dims[1] // 2
        return self.linear(graph.eltwise(joined[:, :half], "swish", 1.0) * joined[:, half:], f"{name}.down_proj")


class LanguageModel:
    """A model on an engine, with a cache that has room for `capacity` tokens."""

    def __init__(self, checkpoint, engine=None, capacity=2048, weights="s4", activations="s8", cache="f16"):
        self.capacity = capacity
        self.filled = 0
        self.program = Builder(checkpoint, capacity, weights, activations, cache).graph.compile(engine)

    def read(self, tokens):
        """Add tokens to the cache. Return the next one's "logits", and its "candidates" with their "scores"."""
        room = self.capacity - self.filled
        if not 1 <= len(tokens) <= room:
            raise ValueError(f"the prompt has {len(tokens)} tokens; it needs from 1 to the {room} that fit the cache")
        for start in range(0, len(tokens), CHUNK):
            chunk = np.array(tokens[start : start + CHUNK], np.int32)
            results = self.program.run({"tokens": chunk, "filled": np.array([self.filled], np.int32)})
            self.filled += len(chunk)
        return results

    def generate(self, prompt, temperature=0.0, seed=None):
        """Yield the tokens that follow the prompt, until the cache is full."""
        rng = np.random.default_rng(seed)
        results = self.read(prompt)
        while True:
            # The largest score after adding Gumbel noise is a draw from the softmax.
            noise = temperature * rng.gumbel(size=len(results["scores"]))
            token = int(results["candidates"][np.argmax(results["scores"] + noise)])
            yield token
            if self.filled == self.capacity:
                return
            results = self.read([token])


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--weights", default="s4", choices=[*QUANTIZED, "f16", "bf16", "f32"])
    parser.add_argument("--activations", choices=["s8", "f32"], help="s8 by default if the weights are quantized")
    parser.add_argument("--cache", default="f16", choices=["f16", "f32"], help="the type of the keys and values")
    parser.add_argument("--capacity", type=int, default=2048, help="the tokens that the cache has room for")
    parser.add_argument("--tokens", type=int, default=256, help="the most tokens to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    is_quantized = arguments.weights in QUANTIZED
    arguments.activations = arguments.activations or ("s8" if is_quantized else "f32")
    if arguments.activations == "s8" and not is_quantized:
        parser.error(f"--activations=s8 needs quantized weights, not {arguments.weights}")
    if arguments.tokens < 1 or not arguments.temperature >= 0:
        parser.error("--tokens must be at least 1, and --temperature at least 0")
    return arguments


def main():
    arguments = parse_arguments()
    from transformers import AutoTokenizer, TextStreamer

    checkpoint = Checkpoint(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    else:
        prompt = tokenizer.encode(arguments.prompt)
    if len(prompt) > arguments.capacity:
        raise ValueError(f"the prompt has {len(prompt)} tokens; --capacity gives the cache only {arguments.capacity}")

    types = arguments.weights, arguments.activations, arguments.cache
    model = LanguageModel(checkpoint, pl.Engine(), arguments.capacity, *types)
    for tokens in prompt, prompt[:1]:  # so that the times below leave out the compiles
        model.read(tokens)
        model.filled = 0

    streamer = TextStreamer(tokenizer, skip_special_tokens=True)
    times = [time.perf_counter()]
    for token in model.generate(prompt, arguments.temperature, arguments.seed):
        times.append(time.perf_counter())
        streamer.put(np.array([token]))
        if token == tokenizer.eos_token_id or len(times) > arguments.tokens:
            break
    streamer.end()
    print(f"Read {len(prompt)} tokens at {len(prompt) / (times[1] - times[0]):.0f} a second.", file=sys.stderr)
    if len(times) > 2:
        rate = (len(times) - 2) / (times[-1] - times[1])
        print(f"Generated {len(times) - 1} tokens at {rate:.0f} a second.", file=sys.stderr)
    if model.filled == model.capacity:
        print("The cache is full. A larger --capacity allows a longer answer.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError, pl.Error) as error:
        sys.exit(f"error: {error}")
