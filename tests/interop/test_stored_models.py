"""ONNX models in the cache of programs."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import primlib as pl
from primlib import graph
from primlib.cl import registry
from primlib.graph import program_cache
from primlib.graph.program_cache import ProgramCache
from primlib.graph.runtime import primitives
from primlib.interop.onnx import load, parsed
from primlib.planning import tuning
from tests.processes import python

WEIGHTS = np.arange(16 * 24, dtype="f4").reshape(16, 24) % 7 - 3
LAYER = "(float[n, 16] x) => (float[n, 24] y, int64[2] dims) { p = MatMul(x, w) y = Relu(p) dims = Shape(y) }"
SCALING = "(float[n, 2] x) => (float[n, 2] y) { y = Mul(x, w) }"  # schedules-v1.json was saved from it


def saved(path, text=LAYER, weights=WEIGHTS, **options):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path, **options)
    return path


def check(model, rows=3, weights=WEIGHTS):
    x = np.arange(rows * 16, dtype="f4").reshape(rows, 16) % 5
    outputs = model.run({"x": x})
    assert_array_equal(outputs["y"], np.maximum(x @ weights, 0))
    assert_array_equal(outputs["dims"], np.int64([rows, 24]), strict=True)
    return model.program({"x": x})


@pytest.fixture
def parses(tmp_path, monkeypatch):
    """Turns the cache on, and has an item for each time that a file was parsed."""
    monkeypatch.setenv("PRIMLIB_PLAN_CACHE", "1")
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path / "cache"))
    sources, read = [], parsed.read
    monkeypatch.setattr(parsed, "read", lambda *arguments: sources.append(arguments[0]) or read(*arguments))
    return sources


def test_a_restored_model_is_the_same_and_serves_other_sizes(opencl, parses, tmp_path):
    path = saved(tmp_path / "a.onnx")
    cold = load(path, opencl)
    listing = str(check(cold))
    warm = load(shutil.move(path, tmp_path / "moved.onnx"), opencl)
    assert str(check(warm)) == listing
    check(load(tmp_path / "moved.onnx", opencl), rows=5)
    assert (warm.inputs, warm.outputs, len(parses)) == (cold.inputs, cold.outputs, 1)


def test_packed_weights_are_restored(cpu_family, parses, tmp_path):
    filters = np.random.default_rng(0).standard_normal((32, 32, 3, 3), "f4")
    text = "(float[1, 32, 24, 24] x) => (float[1, 32, 24, 24] y) { y = Conv<pads=[1, 1, 1, 1]>(x, w) }"
    path, inputs = saved(tmp_path / "a.onnx", text, filters), {"x": np.ones((1, 32, 24, 24), "f4")}
    cold, warm = load(path, cpu_family).run(inputs), load(path, cpu_family)
    assert_array_equal(warm.run(inputs)["y"], cold["y"])
    assert_allclose(cold["y"][0, :, 5, 5], filters.sum((1, 2, 3)), atol=1e-3)
    assert "winograd" in str(warm.program(inputs)) and len(parses) == 1


def test_the_key_covers_the_file_the_options_tuning_and_plugins(cpu_family, parses, tmp_path, monkeypatch):
    def is_parsed(weights=WEIGHTS, **options):
        parses.clear()
        check(load(saved(tmp_path / "a.onnx", weights=weights), cpu_family, **options), weights=weights)
        return bool(parses)

    assert is_parsed() and not is_parsed()
    assert is_parsed(-WEIGHTS) and is_parsed(typical={"n": 32}) and is_parsed(dims={"n": pl.Dim("n", max=99)})
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "tuning.json"))
    tuning.store(cpu_family.backend.device, pl.EltwiseForward(pl.MemoryDesc((4,)), algorithm="abs"), pl.Attr(), {})
    assert is_parsed() and not is_parsed()
    monkeypatch.setattr(registry, "PLUGGED", {pl.Matmul: []})
    assert is_parsed() and is_parsed()


def test_a_model_with_external_data_is_not_cached(cpu_family, parses, tmp_path):
    for weights in WEIGHTS, -WEIGHTS:
        (tmp_path / "data").unlink(missing_ok=True)
        path = saved(tmp_path / "a.onnx", weights=weights, save_as_external_data=True, location="data")
        check(load(path, cpu_family), weights=weights)


def test_entries_of_version_1_still_load(cpu_family, parses, tmp_path, monkeypatch):
    """A real key has a hash of primlib's sources in it, so the saved entries stand in for those of any key."""
    entries = json.loads(Path(__file__).with_name("schedules-v1.json").read_text())
    monkeypatch.setattr(ProgramCache, "read", lambda self, key: entries["header" if "header" in key else "variant"])
    (folder := tmp_path / "cache/weights-v1").mkdir(parents=True)
    for name, data in entries["weights"].items():
        (folder / name).write_bytes(bytes.fromhex(data))
    model = load(saved(tmp_path / "a.onnx", SCALING, np.float32([2, 3])), cpu_family)
    assert model.run({"x": np.float32([[1, 2], [3, 4], [5, 6]])})["y"].tolist() == [[2, 6], [6, 12], [10, 18]]
    assert not parses


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: os.truncate(path, 40)])
def test_each_damaged_file_is_rebuilt(cpu_family, parses, tmp_path, damage):
    path = saved(tmp_path / "a.onnx")
    check(load(path, cpu_family))
    files = [*tmp_path.glob("cache/schedules-v1/*"), *tmp_path.glob("cache/weights-v1/*")]
    assert len(files) == 3
    for file in files:
        parses.clear()
        damage(file)
        for _ in range(2):
            check(load(path, cpu_family))
        assert len(parses) == 1


def test_weights_past_the_limit_are_not_stored(cpu_family, parses, tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "WEIGHTS_LIMIT", 1000)
    check(load(saved(tmp_path / "a.onnx"), cpu_family))
    assert not list(tmp_path.glob("cache/weights-v1/*"))


def test_a_restored_program_gets_its_graph_when_it_needs_it(cpu_family, parses, tmp_path, monkeypatch):
    path = saved(tmp_path / "a.onnx")
    check(load(path, cpu_family))
    warm = load(path, cpu_family)
    path.write_bytes(b"overwritten")
    check(warm).save(tmp_path / "program")
    again = graph.load(tmp_path / "program").compile(pl.Engine("cpu"))
    assert_array_equal(again.run({"x": np.eye(16, dtype="f4")})["y"], np.maximum(WEIGHTS, 0))

    def refuse(self, choice, may_refuse, plan=primitives.StepPrimitives._plan):
        if may_refuse:
            raise primitives.UnsuitableChoice("the test refuses")
        return plan(self, choice, may_refuse)

    monkeypatch.setattr(primitives.StepPrimitives, "_plan", refuse)
    assert "the test refuses" in str(check(warm, rows=1))


def test_a_warm_start_imports_neither_onnx_nor_a_planner(tmp_path):
    code = f"""
        from primlib.interop.onnx import load
        y = load({str(saved(tmp_path / "a.onnx"))!r}, pl.Engine("opencl-cpu")).run({{"x": np.eye(16, dtype="f4")}})["y"]
        slow = ("onnx", "mako", "primlib.cl.ops.", "primlib.cl.cores", "primlib.cl.codegen")
        print(y.sum(), sorted({{name for name in slow for module in sys.modules if module.startswith(name)}}))
    """
    cold, warm = (python(code, PRIMLIB_CACHE_DIR=tmp_path, PRIMLIB_PLAN_CACHE=None) for _ in range(2))
    assert "mako" in cold and warm == f"{np.maximum(WEIGHTS, 0).sum()} []"
