"""The model in each library's format. A file is made once, from the published safetensors."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import numpy as np

from examples.generate import Checkpoint
from tools.comparison.suites.models import FOLDER

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
GGUF_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def onnx_file(precision: str) -> Path:
    """What onnxruntime-genai's builder makes for a CPU, in "int4" or "fp32"."""
    path = FOLDER / f"smollm2-{precision}" / "model.onnx"
    if not path.exists():
        checkpoint = Checkpoint(NAME)
        for file in "tokenizer.json", "tokenizer_config.json", "generation_config.json":
            folder = checkpoint.path(file).parent
        places = ["-i", folder, "-o", path.parent, "-c", FOLDER / "builder"]
        options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *places, *options], check=True)
    return path


def changed_onnx_file(last_only: bool = False, accuracy_level: int = 4) -> Path:
    """The 4-bit file with another precision of activations, or with only the last token's logits."""
    import onnx

    source = onnx_file("int4")
    model = onnx.load(source, load_external_data=False)
    nodes = model.graph.node
    for attribute in (each for node in nodes for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = accuracy_level
    if last_only:
        limits = {"last_start": -1, "last_end": 2**31, "last_axis": 1}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array([limits[name]]), name) for name in limits)
        take_last = onnx.helper.make_node("Slice", [nodes[-1].input[0], *limits], ["last_token"])
        nodes[-1].input[0] = "last_token"
        nodes.insert(len(nodes) - 1, take_last)
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
    path = source.with_name(f"level{accuracy_level}-{'last' if last_only else 'all'}.onnx")
    onnx.save(model, path)
    return path


def exported_file(precision: str) -> Path:
    """What `torch.onnx.export` makes, in "fp32". For "int4", ONNX Runtime's quantizer has rounded its products."""
    path = FOLDER / f"smollm2-exported-{precision}" / "model.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    if precision == "fp32":
        from tools.comparison.language.exporting import export

        export(NAME, path)
        return path
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(exported_file("fp32")), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path), use_external_data_format=True)
    return path


def gguf_file() -> Path:
    """The model for llama.cpp, with every matrix in Q4_0 and without a tokenizer."""
    import gguf

    path = FOLDER / "smollm2-q4_0.gguf"
    if path.exists():
        return path
    checkpoint = Checkpoint(NAME)
    config = checkpoint.config
    FOLDER.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(checkpoint.heads)
    writer.add_head_count_kv(checkpoint.key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(checkpoint.theta)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    names = {"token_embd": "embed_tokens", "output_norm": "norm"}
    for layer in range(config["num_hidden_layers"]):
        names |= {f"blk.{layer}.{theirs}": f"layers.{layer}.{own}" for theirs, own in GGUF_NAMES.items()}
    q4_0 = gguf.GGMLQuantizationType.Q4_0
    for theirs, own in names.items():
        tensor = checkpoint.read(f"model.{own}.weight")
        if theirs.endswith(("attn_q", "attn_k")):  # llama.cpp turns neighbours, and not the two halves of a head
            tensor = tensor.reshape(-1, 2, checkpoint.depth // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        if tensor.ndim == 1:
            writer.add_tensor(f"{theirs}.weight", tensor)
        else:
            writer.add_tensor(f"{theirs}.weight", gguf.quantize(tensor, q4_0), raw_dtype=q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial.rename(path)


def text_tokens(count: int) -> list[int]:
    """Tokens of English text: the licence of this project, repeated as often as it takes."""
    return np.resize(_tokens_of((Path(__file__).parents[3] / "LICENSE").read_text()), count).tolist()


def passages(count: int, length: int) -> list[list[int]]:
    """Different passages of so many tokens: the licence, and then pieces of Python's own help."""
    from pydoc_data.topics import topics

    tokens = _tokens_of(topics["types"])
    return [text_tokens(length), *(tokens[number * length :][:length] for number in range(count - 1))]


def _tokens_of(text: str) -> list[int]:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(Checkpoint(NAME).path("tokenizer.json"))).encode(" ".join(text.split())).ids
