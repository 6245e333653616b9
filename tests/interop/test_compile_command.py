"""`primlib compile`. It makes the folder its process's cache, so it runs in a process of its own."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import primlib as pl
from primlib import cli
from primlib.cl.driver import compiled_folder
from tests.processes import python

MODEL = """
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 4, length] x) => (float[1, 8, length] y) { c = Conv<pads=[1, 1]>(x, w) y = Relu(c) }
"""
# Any build from source fails here, and so does PoCL's generating of code, for which it needs a build from source.
# The process has imported pyopencl first, which would then unpickle its own cache.
LATER_PROCESS = """
    import pyopencl
    compiled = []
    sys.addaudithook(lambda event, arguments: event == "pickle.find_class" and compiled.append(arguments))
    from primlib.cl.driver.compiler import Compiler
    from primlib.interop.onnx import load
    from primlib.planning.takeover import RUNS_BEFORE_TRIAL
    Compiler._compile = Compiler._build_in_backlog = lambda self, *arguments: compiled.append(arguments)
    model = load(os.environ["MODEL"], pl.Engine("opencl-cpu"))
    for length in [5, 3, 4, 6, *[5] * 2 * RUNS_BEFORE_TRIAL]:
        y = model.run({"x": np.ones((1, 4, length), "f4")})["y"]
        assert y.tolist() == [[[8] + [12] * (length - 2) + [8]] * 8]
    model.program({"x": np.ones((1, 4, 5), "f4")}).prepare()  # it waits for what compiles in the background
    print(len(compiled))
"""


@pytest.fixture
def model(tmp_path):
    proto = onnx.parser.parse_model(MODEL)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((8, 4, 3), "f4"), "w"))
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("family", ["cpu", "gpu"])
def test_a_later_process_compiles_nothing_and_needs_to_write_nothing(model, tmp_path, family):
    arguments = ["compile", str(model), "--dim=length=3:6", "--engine=opencl-cpu", f"--output={tmp_path / 'built'}"]
    said = python(f"from primlib.cli import main; sys.exit(main({arguments}))", PRIMLIB_KERNELS=family)
    assert "programs for 4 sets of sizes" in said
    folder = shutil.move(tmp_path / "built", tmp_path / "shipped")
    # Permissions do not stop root, so the writes themselves fail.
    read_only = """
    from primlib.runtime.diskcache import DiskCache
    DiskCache._write = lambda *arguments: False
    """
    settings = dict.fromkeys(["PRIMLIB_PLAN_CACHE", "PRIMLIB_TUNING_FILE", "PYOPENCL_NO_CACHE"])
    settings["PRIMLIB_KERNELS"] = family
    assert (
        python(read_only + LATER_PROCESS, MODEL=model, PRIMLIB_CACHE_DIR=folder, POCL_CACHE_DIR=None, **settings) == "0"
    )


def test_a_note_of_version_1_tells_for_which_devices_the_folder_is_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))
    shutil.copy(Path(__file__).with_name("compiled-v1.json"), tmp_path / "compiled.json")
    with pytest.warns(pl.PerformanceWarning, match="is for primlib 0.1.0 on a CPU with its driver. It does not match"):
        assert not compiled_folder.is_compiled_for("second")
    compiled_folder.add_target("second", "a GPU")
    assert compiled_folder.is_compiled_for("first") and compiled_folder.is_compiled_for("second")


@pytest.mark.parametrize("damage", [lambda text: text[:40], lambda text: text.replace(": 1,", ": 2,"), lambda _: "[]"])
def test_a_damaged_note_leaves_an_ordinary_cache(cpu_family, tmp_path, monkeypatch, damage):
    def reopened(backend=cpu_family.backend):
        return type(backend)(backend.handle, backend.context, backend.compiler, "cpu")

    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))
    compiled_folder.add_target(cpu_family.backend.plan_cache.identity, "a CPU")
    assert not reopened().may_compile_ahead
    note = compiled_folder.note_path()
    note.write_text(damage(note.read_text()))
    with pytest.warns(pl.PerformanceWarning, match="is damaged, or of another version"):
        assert reopened().may_compile_ahead


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--dim=length=0:4", "the first size of --dim=length=0:4 is 0; it must be at least 1"),
        ("--dim=length=5:4", "is 4; it must be at least 5"),
        ("--dim=length=1:2:3", "it must be NAME=SIZE or NAME=FIRST:LAST"),
        ("--dim=1:4", "it must be NAME=SIZE or NAME=FIRST:LAST"),
        ("--dim=length=1:9999999999999999999", "sets of sizes; the limit is 65536"),
        ("--dim=width=4", "--dim names 'width'; it must name one of the model's dynamic dims, ['length']"),
        ("--dim=length=999999999", "an input has at most"),
        ("--engine=cpu", "which compiles nothing"),
    ],
)
def test_a_bad_option_is_refused(model, tmp_path, capsys, monkeypatch, option, message):
    monkeypatch.setattr("primlib.cli.compile._use_as_cache", lambda folder: None)
    assert cli.main(["compile", str(model), option]) == 2
    assert message in capsys.readouterr().err
