"""Models for speech as they are published, from host arrays to host arrays, in f32: two voices, and whisper-tiny."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

import primlib as pl
from primlib.interop.onnx import load
from tools.comparison.sides import Side
from tools.comparison.suite import Contest, Problem, Suite
from tools.comparison.suites.models import FOLDER, onnxruntime_session, openvino_request

Arrays = dict[str, np.ndarray]
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."  # noqa: RUF001
HELLO_WORLD = [0, 50, 83, 54, 156, 31, 16, 65, 156, 87, 123, 54, 46, 4, 0]  # as Kokoro's tokens
KOKORO_SOURCE = "/decoder/decoder/generator/Concat_3_output_0"
WHISPER = "Xenova/whisper-tiny"
PAST_TOKENS = 32


def _published(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def piper(engine: pl.Engine) -> Contest:
    """One sentence of 3 seconds. Its noise is scaled by 0."""
    numbers = json.loads(_published(PIPER[0], f"{PIPER[1]}.json").read_text("utf-8"))["phoneme_id_map"]
    ids = np.array([[numbers[symbol][0] for symbol in "_".join(f"^{SENTENCE}$")]])
    inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
    return _contest(_published(*PIPER), inputs, engine, 1e-3, batch="batch_size")


def kokoro(engine: pl.Engine) -> Contest:
    """Two words, in the neutral style of zeros.

    The vocoder reads the spectrum of a sum of sines. In silence, the phases of that spectrum are those of rounding
    errors, so no two runtimes agree on them. Each side therefore computes its own spectrum as a second output, and the
    vocoder is fed the one that ONNX Runtime computed.
    """
    inputs = {"input_ids": np.array([HELLO_WORLD]), "style": np.zeros((1, 256), "f4"), "speed": np.ones(1, "f4")}
    path = _kokoro_with_fed_source()
    return _contest(path, inputs | {"source": _kokoro_source(path, inputs)}, engine, 1e-3)


def _kokoro_with_fed_source() -> Path:
    import onnx

    path = FOLDER / "kokoro-fed.onnx"
    if not path.exists():
        model = onnx.load(_published("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
        for node in model.graph.node:
            node.input[:] = ["source" if name == KOKORO_SOURCE else name for name in node.input]
        for ports, name in (model.graph.input, "source"), (model.graph.output, KOKORO_SOURCE):
            ports.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 22, "source_frames"]))
        FOLDER.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
    return path


def _kokoro_source(path: Path, inputs: Arrays) -> np.ndarray:
    import onnx.utils
    import onnxruntime

    part = onnx.utils.Extractor(onnx.load(path)).extract_model(list(inputs), [KOKORO_SOURCE])
    return onnxruntime.InferenceSession(part.SerializeToString()).run(None, inputs)[0]


def _whisper_file(name: str) -> Path:
    """The published file, cut down to what a step of transcribing needs.

    That leaves out the outputs of attention weights, which only timestamps need. Of the decoder's If, which OpenVINO
    refuses, it keeps the branch that has a cache.
    """
    import onnx

    path = FOLDER / f"whisper-tiny-{name}-step.onnx"
    if not path.exists():
        model = onnx.load(_published(WHISPER, f"onnx/{name}.onnx"))
        graph = model.graph
        if graph.node[0].op_type == "If":
            branch = onnx.helper.get_node_attr_value(graph.node.pop(), "then_branch")
            graph.node.extend(branch.node)
            graph.initializer.extend(branch.initializer)
        read = {name for node in graph.node for name in node.input}
        for given in graph.input, graph.initializer:
            for unread in [tensor for tensor in given if tensor.name not in read]:
                given.remove(unread)
        for port in [port for port in graph.output if "attentions" in port.name or ".encoder." in port.name]:
            graph.output.remove(port)
        FOLDER.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
    return path


def _features() -> Arrays:
    return {"input_features": np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)}


def whisper_encoder(engine: pl.Engine) -> Contest:
    """30 seconds of sound."""
    return _contest(_whisper_file("encoder_model"), _features(), engine, 1e-3)


def whisper_decoder(engine: pl.Engine) -> Contest:
    """One token after `PAST_TOKENS` others. The cache of the tokens passes in and out as arrays.

    The cache of the sound is the same for all tokens. The peers read it in place, and primlib has it in memories.
    """
    session = onnxruntime_session(_published(WHISPER, "onnx/decoder_model_merged.onnx"))
    [sound] = onnxruntime_session(_whisper_file("encoder_model")).run(None, _features())
    tokens = np.random.default_rng(0).integers(300, 30000, (1, PAST_TOKENS + 1))
    caches = [port.name for port in session.get_inputs() if port.name.startswith("past_key_values")]
    prompt = {"input_ids": tokens[:, :-1], "encoder_hidden_states": sound, "use_cache_branch": np.array([False])}
    prompt |= dict.fromkeys(caches, np.zeros((1, 6, 0, 64), np.float32))
    filled = session.run([name.replace("past_key_values", "present") for name in caches], prompt)
    inputs = {"input_ids": tokens[:, -1:]} | dict(zip(caches, filled))
    lasting = {name: pl.Memory.from_numpy(inputs[name], engine) for name in caches if ".encoder." in name}
    return _contest(_whisper_file("decoder_model_merged"), inputs, engine, 1e-4, own_inputs=inputs | lasting)


def _contest(
    path: Path, inputs: Arrays, engine: pl.Engine, tolerance: float, batch: str | None = None, own_inputs: Any = None
) -> Contest:
    """The first output is compared. primlib's dims stay dynamic, except that the one named `batch` is 1."""
    session = onnxruntime_session(path)
    request = openvino_request(path, inputs)
    model = load(path, engine, dims={batch: 1} if batch else None)
    for program in model.programs(inputs):
        program.prepare()
    own_inputs = own_inputs or inputs
    peers = [
        Side("ONNX Runtime", lambda: session.run(None, inputs)[0], tolerance=tolerance),
        Side("OpenVINO", lambda: request.infer(inputs, share_inputs=True)[0], tolerance=tolerance),
    ]
    return Contest(Side("primlib", lambda: next(iter(model.run(own_inputs).values())), tolerance=tolerance), peers)


def _problems() -> list[Problem]:
    return [Problem(contest.__name__, contest) for contest in (piper, kokoro, whisper_encoder, whisper_decoder)]


SUITES = [
    Suite("speech", "piper, Kokoro and whisper-tiny from ONNX", "ONNX Runtime, OpenVINO", _problems, position=124)
]
