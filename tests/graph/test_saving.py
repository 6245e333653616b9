import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import primlib as pl
from primlib import expr, graph
from tests.graph.programs import CPU
from tests.primitives.catalog import forward_ops, with_gradients

VERSION_1 = Path(__file__).with_name("version-1.program")
VERSION_2 = Path(__file__).with_name("version-2.program")
VERSION_2_ATTRIBUTES = Path(__file__).with_name("version-2-attributes.program")
VERSION_2_OPS = Path(__file__).with_name("version-2-ops.program")
X = np.arange(32, dtype="f4").reshape(1, 2, 4, 4) % 5 - 2


def sample():
    """It holds each kind of thing that the format spells. `VERSION_1` was saved from it."""
    g = graph.Graph()
    x, total = g.input("x", X.shape), g.state("total", (), initial=10)
    with g.scope("features"):
        attr = pl.Attr([pl.PostEltwise("clip", 0, np.inf), pl.PostFormula(lambda v: 2 * v)], fpmath="tf32")
        y = graph.pool(graph.conv(x, np.ones((1, 2, 3, 3)), padding=1, attr=attr), "max", 2, strides=2)[0, 0]
    g.assign("total", total + y.sum())
    g.output("moved", graph.update(graph.pad(y.T, ((0, 0), (1, 0)), -np.inf), 0, g.constant([1, 2, 3], "bf16")))
    g.output("paths", graph.matmul(y, y, semiring="min_plus"))
    g.output("widest", graph.matmul(y, y, semiring=pl.Semiring(expr.maximum, expr.minimum, -np.inf)))
    weights, attr = g.constant([[1, -8], [7, 2]], "s4"), pl.Attr(scales={"weights": pl.Quant(mask=2)})
    scaled = graph.apply(pl.Matmul(y.desc, weights.desc), attr, src=y, weights=weights, weights_scales=y[0])
    g.output("scaled", scaled["dst"])
    g.output("dx", graph.gradients(graph.pool(x * x, "max", 4).sum(), [x])[0].sum((0, 1, 2)))
    return g


def results(g):
    program = g.compile(CPU)
    return {name: array.tolist() for name, array in (program.run({"x": X}) | {"total": program.read("total")}).items()}


def test_version_1_loads():
    assert results(graph.load(VERSION_1)) == {
        "moved": [[1, 2, 3], [-np.inf, 8, 0]],
        "paths": [[0, 8], [14, 0]],
        "widest": [[8, 0], [0, 8]],
        "scaled": [[0, 128], [0, -896]],
        "dx": [-4, 0, 0, 4],
        "total": 32,
    }


def sample_with_dims():
    """It holds each kind of size that the format spells. `VERSION_2` was saved from it."""
    g, length = graph.Graph(), pl.Dim("length", max=6, multiple_of=2)
    x = g.input("x", (None, length))
    g.output("last", x[:, -1])
    halved = graph.update(x, np.s_[:, length // 2 :], 0)
    g.output("odd", halved.reshape([-1])[1::2] + g.constant(np.arange(6))[length - 1])
    g.output("thirds", x[0, ::3])
    g.output("dx", graph.gradients(x.mean(), [x])[0])
    return g


def stored(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()["version"], json.loads(file.metadata()["description"])


def test_version_2_loads():
    got = graph.load(VERSION_2).compile(CPU).run({"x": [[1, 2, 3, 4], [5, 6, 7, 8]]})
    assert {name: array.tolist() for name, array in got.items()} == {
        "last": [4, 8],
        "odd": [5, 3, 9, 3],
        "thirds": [1, 4],
        "dx": [[1 / 8] * 4] * 2,
    }


def sample_with_attributes():
    """It holds the attributes that version 1 lacked. `VERSION_2_ATTRIBUTES` was saved from it."""
    g = graph.Graph()
    x, row = g.input("x", (1, 2)), g.constant([[10, 20]], "f32")
    op, weights = pl.Matmul(x.desc, pl.MemoryDesc((2, 2))), g.constant(np.eye(2), "f32")

    def product(attr, **operands):
        return graph.apply(op, attr, src=x, weights=weights, **operands)["dst"]

    layer_norm = pl.Prologue.layer_norm(row.desc, row.desc, epsilon=0)
    g.output("normed", product(pl.Attr(prologue=layer_norm), prologue_scale=row, prologue_shift=row))
    own = pl.Prologue(lambda value, by: value * by + 1, by=row.desc)
    g.output("own", product(pl.Attr(prologue=own, accumulation="f32"), prologue_by=row))
    packed = graph.quantized(g, [[1, -8], [7, 2]], np.float16([[2], [0.5]]), group=2)
    g.output("rounded", graph.linear(x * 127, packed, attr=pl.Attr(dynamic_scales=2)))
    g.output("integers", graph.cumsum(x.astype("s64") * 2**40 + 1))
    return g


def test_the_attributes_of_version_2_load():
    got = graph.load(VERSION_2_ATTRIBUTES).compile(CPU).run({"x": [[0, 1]]})
    assert {name: array.tolist() for name, array in got.items()} == {
        "normed": [[0, 40]],
        "own": [[1, 21]],
        "rounded": [[-16 * 127, 127]],
        "integers": [[1, 2**40 + 2]],
    }


def sample_with_every_op():
    """`VERSION_2_OPS` was saved from it."""
    g = graph.Graph()
    for op in {type(op): op for op in with_gradients(forward_ops())}.values():
        outputs = [output.name for output in op.outputs]
        descs = {name: desc for name, desc in op.descs.items() if name not in outputs}
        inputs = {name: g.input(str(len(g.inputs)), desc.dims, desc.dtype) for name, desc in descs.items()}
        graph.apply(op, **inputs)
    return g


def test_every_op_of_version_2_loads(tmp_path):
    loaded = graph.load(VERSION_2_OPS)
    assert len({type(node.op) for node in loaded.nodes}) == 58
    loaded.save(tmp_path / "again")
    assert stored(tmp_path / "again") == stored(VERSION_2_OPS)


def test_a_graph_is_saved_as_it_was_before(tmp_path):
    sample_with_dims().save(tmp_path / "2")
    assert stored(tmp_path / "2") == stored(VERSION_2) and stored(VERSION_2)[0] == "2"
    graph.load(VERSION_1).save(tmp_path / "1")
    assert stored(tmp_path / "1") == ("2", stored(VERSION_1)[1])


def test_a_program_saves_its_present_state(tmp_path):
    program, path = sample().compile(CPU), tmp_path / "saved é.program"
    program.run({"x": X})
    program.save(path)
    assert results(graph.load(path)) == results(sample()) | {"total": 2 * program.read("total") - 10}
    assert "in 'features'" in str(graph.load(str(path)).compile(CPU))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "program").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*program"):
        sample().save(path)
    with pytest.raises(pl.InvalidArgument, match="new, or a regular file"):
        sample().save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_kill_during_a_save_keeps_the_old_file(tmp_path):
    """The system kills the process when half of the bytes are written. Checkpoints are written by the same function."""
    (path := tmp_path / "program").write_bytes(old := VERSION_1.read_bytes())
    script = f"""
import resource, signal, sys
from primlib import graph
g = graph.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(old) // 2},) * 2)
g.save(sys.argv[1])"""
    assert subprocess.run([sys.executable, "-B", "-c", script, path], check=False).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old and sorted(file.stat().st_size for file in tmp_path.iterdir())[0] == len(old) // 2


def test_a_save_keeps_a_private_file_private(tmp_path):
    (path := tmp_path / "program").touch(0o600)
    sample().save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def edited(path, old, new):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        metadata = {name: text.replace(old, new) for name, text in file.metadata().items()}
        assert metadata != file.metadata()
    safetensors.numpy.save_file(safetensors.numpy.load_file(VERSION_1), path, metadata)
    return path


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("primlib program", "primlib checkpoint", "its format is 'primlib checkpoint'"),
        ('"ConvForward"', '"Engine"', "'Engine' is not one of primlib's operations"),
        ('"ConvForward"', '"graph"', "'graph' is not one of primlib's operations"),
        ('"groups": 1', '"groups": 3', "groups is 3"),
        ('"groups": 1', '"group": 1', "not an encoded problem"),
        ('"src": 0', '"src": 99', "the number of a value is 99"),
        ('"src": 0', '"src": -1', "the number of a value is -1"),
        ('"src": 0', '"src": 1', "describes it as"),
        ('"starts": [0, 0]', '"starts": [2, 0]', "must lie inside src"),
        ('\\"value\\"', '\\"v; }\\"', "ASCII identifier"),
        ('[[1, 2, 3, 3], "f32"]', '[[1, 2, 3, 4], "f32"]', "malformed"),
        ('"inputs": ', '"inputs": ' + "[" * 100_000, "malformed"),
    ],
    ids=lambda text: text[:20],
)
def test_an_edited_file_is_checked(tmp_path, old, new, message):
    with pytest.raises(pl.InvalidArgument, match=f"edited cannot be loaded as a primlib program: .*{message}"):
        graph.load(edited(tmp_path / "edited", old, new))


def test_other_files(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(FileNotFoundError):
        graph.load(path)
    for data in (b"", VERSION_1.read_bytes()[:-1], json.dumps({"nodes": []}).encode()):
        path.write_bytes(data)
        with pytest.raises(pl.InvalidArgument, match="cannot be loaded"):
            graph.load(path)
    safetensors.numpy.save_file({}, path, {"format": "primlib program", "version": "3"})
    with pytest.raises(pl.InvalidArgument, match="its version is 3; this release reads 1 to 2"):
        graph.load(path)
