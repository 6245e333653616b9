"""The examples run as users run them, on the NumPy engine and on made-up data."""

import gzip
import json
import runpy
import subprocess
import sys
import wave
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from tests.nn.test_idx import idx

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    def run(name, *arguments, engine="cpu"):
        monkeypatch.setenv("PRIMLIB_ENGINE", engine)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("name", ["shortest_paths.py", "dilation.py"])
def test_semirings_agree_with_scipy(example, name):
    assert "SciPy agrees" in example(name, engine="opencl")


def test_lenet_learns_plots_and_resumes(example, tmp_path, capsys):
    with pytest.raises(SystemExit):
        example("lenet.py", ".")
    assert "train-images-idx3-ubyte.gz" in capsys.readouterr().err
    labels = np.arange(14, dtype="u1") % 2
    images = np.where(np.arange(28) // 14 == labels[:, None, None], 255, 0).repeat(28, 1).astype("u1")
    for part, encode, end in ("train", gzip.compress, ".gz"), ("t10k", bytes, ""):
        (tmp_path / f"{part}-images-idx3-ubyte{end}").write_bytes(encode(idx(images)))
        (tmp_path / f"{part}-labels-idx1-ubyte{end}").write_bytes(encode(idx(labels)))
    assert "epoch 2" in example("lenet.py", ".", "--epochs=2", "--batch=4", "--checkpoint=saved")
    resumed = example("lenet.py", ".", "--epochs=3", "--batch=4", "--checkpoint=saved")
    assert "epoch 2" not in resumed and "test accuracy 100.00%" in resumed
    assert (tmp_path / "lenet.png").read_bytes().startswith(b"\x89PNG")


def test_speak_writes_each_sentence(example, tmp_path, monkeypatch):
    """The voice is made up: it gives as many samples as its phonemes' numbers add up to."""
    text = """<ir_version: 8, opset_import: ["" : 17]>
        voice (int64[batch_size, n] input, int64[batch_size] input_lengths, float[3] scales) => (float[m] output)
        <float half = {0.5}, int64[1] last = {1}> {
            size = ReduceSum<keepdims = 0>(input, last)
            output = Expand(half, size)
        }"""
    onnx.save(onnx.parser.parse_model(text), "voice.onnx")
    config = {"audio": {"sample_rate": 10}, "espeak": {"voice": "en"}, "num_speakers": 1}
    config["inference"] = {"noise_scale": 0, "length_scale": 1, "noise_w": 0}
    config["phoneme_id_map"] = {"^": [1], "_": [0], "$": [1], "a": [3], ".": [5]}
    Path("voice.onnx.json").write_text(json.dumps(config))
    monkeypatch.setattr(subprocess, "run", lambda command, input, **options: SimpleNamespace(stdout=input))
    assert "wrote speech.wav" in example("speak.py", "--voice=voice.onnx", "a.", "baa")
    with wave.open("speech.wav") as file:
        samples = np.frombuffer(file.readframes(100), "<i2")
    assert samples.tolist() == [16384] * 10 + [0] * 2 + [16384] * 8 + [0] * 2


def test_time_layers(example, tmp_path):
    table = example("time_layers.py", "lenet5", "--size=32", "--batch=2", "--trace=trace.json")
    assert "backward ms" in table and "\n11 " in table and "traceEvents" in (tmp_path / "trace.json").read_text()
