"""A damaged file gives a result or one of the library's errors. PRIMLIB_TEST_ROUNDS=50 makes a longer search."""

import contextlib
import gzip
import json
import os
import random

import numpy as np
import onnx
import pytest
import safetensors.numpy

import primlib as pl
from primlib import graph, nn
from primlib.cli import main
from tests.graph import test_saving
from tests.graph.programs import CPU
from tests.interop.onnx_cases import Case
from tests.mutations import damage_message, damaged_bytes, damaged_json
from tests.nn import test_trainer
from tests.nn.test_idx import IMAGES, idx

ROUNDS = int(os.environ.get("PRIMLIB_TEST_ROUNDS", "1"))
MAX_RUN = 2**16  # elements; a valid program that is larger is not run


def damaged_safetensors(source, path, rng):
    if rng.random() < 0.2:
        return path.write_bytes(damaged_bytes(source.read_bytes(), rng))
    with safetensors.safe_open(source, "numpy") as file:
        metadata = file.metadata()
    metadata["description"] = json.dumps(damaged_json(json.loads(metadata["description"]), rng))
    safetensors.numpy.save_file(safetensors.numpy.load_file(source), path, metadata)


def test_idx(tmp_path):
    for seed in range(200 * ROUNDS):
        rng, data = random.Random(seed), idx(IMAGES[:, :1])
        damaged = damaged_bytes(data, rng)
        (tmp_path / "f").write_bytes(
            rng.choice([damaged, gzip.compress(damaged), damaged_bytes(gzip.compress(data, mtime=0), rng)])
        )
        with contextlib.suppress(pl.InvalidArgument):
            assert idx(nn.read_idx(tmp_path / "f")) in (data, damaged)


def test_programs(tmp_path):
    """Most damage is refused. Some must get through, or compiling and running would go untested."""
    files = 200 * ROUNDS
    loaded = ran = 0
    for seed in range(files):
        damaged_safetensors(test_saving.VERSION_1, tmp_path / "f", random.Random(seed))
        with contextlib.suppress(pl.Error):
            g = graph.load(tmp_path / "f")
            loaded += 1
            values = [*g.inputs.values(), *g.states.values(), *(node.result for node in g.nodes)]
            if all(value.size <= MAX_RUN for value in values):
                g.compile(CPU).run({name: np.ones(x.dims, np.uint8) for name, x in g.inputs.items()})
                ran += 1
    assert files // 20 <= ran <= loaded < files // 2


def test_checkpoints(tmp_path):
    trainer = test_trainer.trainer_of(test_trainer.NOISY)
    for seed in range(60 * ROUNDS):
        before = test_trainer.contents(trainer), trainer.steps
        damaged_safetensors(test_trainer.VERSION_1, tmp_path / "f", random.Random(seed))
        try:
            trainer.load(tmp_path / "f")
        except pl.InvalidArgument:
            np.testing.assert_equal((test_trainer.contents(trainer), trainer.steps), before)
            continue
        with contextlib.suppress(pl.InvalidArgument):
            trainer.epoch(test_trainer.X, test_trainer.LABELS, 7)


def run(capsys, *arguments):
    """`primlib run` ends with a status, and prints no control characters."""
    try:
        status = main(["run", "--engine=cpu", "--runs=0", *map(str, arguments)])
    except SystemExit as stop:
        status = stop.code
    printed = capsys.readouterr()
    assert status in (0, 2) and bool(printed.err) >= bool(status) and "\x1b" not in printed.out + printed.err
    return status


@pytest.mark.filterwarnings("ignore:Ignoring unknown external data")
def test_models(tmp_path, capsys):
    statuses = []
    for seed in range(120 * ROUNDS):
        rng, case, path = random.Random(seed), Case(seed), tmp_path / f"{seed}/m.onnx"
        path.parent.mkdir()
        case.declare_outputs([np.float32(0)] * 3)
        onnx.save(case.proto, path, save_as_external_data=seed % 3 == 0, location="w", size_threshold=0)
        proto = onnx.load(path, load_external_data=False)
        damage_message(proto, rng)
        data = proto.SerializeToString()
        path.write_bytes(damaged_bytes(path.read_bytes(), rng) if seed % 4 == 0 else data)
        statuses.append(run(capsys, path, "--profile", f"--output={tmp_path}/out"))
    assert 0.1 < statuses.count(0) / len(statuses) < 0.9


def test_flags_and_arrays(tmp_path, capsys):
    text = (
        '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 2] x, int64[n] i) => (float[n, 2] y) { y = Gather(x, i) }'
    )
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "m.onnx")
    np.save(array := tmp_path / "x.npy", np.ones((3, 2), "f4"))
    data, values = array.read_bytes(), ["", "0", "3", "-1", "1e3", "٣", "9" * 12, "9" * 30, tmp_path, array]
    assert run(capsys, model, f"--input=x={array}", "--dim=n=3") == 0
    assert run(capsys, model, f"--input=x={array}", "--dim=n=4") == 2
    array.write_bytes(data.replace(b"(3, 2), }" + b" " * 9, b"(3000000000, 2), }"))
    assert run(capsys, model, f"--input=x={array}") == 2
    for seed in range(60 * ROUNDS):
        rng = random.Random(seed)
        array.write_bytes(damaged_bytes(data[:70], rng) + data[70:])
        run(capsys, model, f"--input={rng.choice('xi')}={array}")
        run(
            capsys,
            model,
            rng.choice(["--dim=", "--dim=n=", "--input=", "--input=i=", "--engine=cpu:"]) + str(rng.choice(values)),
        )
