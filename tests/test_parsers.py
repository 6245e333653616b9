"""Any text gives a result that works, or one of the library's errors."""

import contextlib
import json
import os
import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib.cl.profiles import profile_engine
from primlib.cpu.arrays import evaluate
from primlib.expr import ARITY

M = pl.MemoryDesc
PROFILE = Path(__file__).parent / "bench/saved/profile-v1.json"
EXAMPLES = 50
ODD = "aZ1_ \t\n\"'%{/.é٣²\ufeff😀"
scalars = st.none() | st.booleans() | st.integers() | st.integers(-1, 17) | st.floats() | st.text(ODD, max_size=5)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(ODD, max_size=2), scalars, max_size=2)


def words(*pieces):
    """Text that is often nearly right."""
    return st.lists(st.sampled_from([*pieces * 4, *ODD]), max_size=4).map("".join)


@settings(max_examples=5 * EXAMPLES)
@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=4),
    words("a", "ab", "ba", "aB", "Ab", "x", "X", "c", "nchw", "nC", "oi", "g", "2a", "3b", "1c", "0", "any"),
    st.sampled_from(["f32", "f32", "u4"]) | words("f", "32", "F32", " "),
)
def test_layouts_and_types(dims, tag, dtype):
    try:
        desc = M(dims, dtype, tag)
    except pl.InvalidArgument:
        return
    assert desc == M(dims, dtype, desc.layout)
    if not desc.is_any:
        array = np.arange(desc.size).reshape(dims) % 7
        assert pl.Memory.from_numpy(array, pl.Engine("cpu"), desc).to_numpy().tolist() == array.tolist()


@pytest.mark.parametrize("name", ["ENGINE", "NUM_THREADS", "KERNELS", "VERBOSE", "SKIP_IMPL"])
@settings(max_examples=EXAMPLES)
@given(text=words("cpu", "gpu", "opencl", "-", ":", "0", "7", " ", ",", "none", "[", "]", "*", "z-a", "\\"))
@example(text="9" * 5000)
@example(text="gpu:" + "9" * 5000)
def test_environment_variables(cpu_family, name, text):
    with mock.patch.dict(os.environ, {f"PRIMLIB_{name}": text}), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            assert pl.dispatch(pl.Engine(), pl.Reorder(M((4,)), M((4,)))).entries
        except pl.InvalidArgument as error:
            assert re.search(f"PRIMLIB_{name}|only index 0", str(error))
        except pl.DeviceError as error:
            assert "there is no" in str(error)


nodes = st.tuples(
    st.sampled_from([*ARITY, "variable", "constant"]) | values,
    st.lists(st.integers(-1, 2), max_size=3) | values,
    st.sampled_from(["", "x", "0x1p3", "nan", "0x1p99999", "x;"]) | values,
)


@settings(max_examples=3 * EXAMPLES)
@given(st.lists(nodes, max_size=2).map(lambda more: {"version": 1, "nodes": [["variable", [], "x"], *more]}) | values)
def test_saved_formulas(content):
    try:
        formula = pl.expr.Expr.from_json(json.dumps(content))
    except pl.InvalidArgument:
        return
    assert pl.expr.Expr.from_json(formula.to_json()) is formula
    with np.errstate(all="ignore"):
        assert evaluate(formula, dict.fromkeys(formula.variables(), np.float64(1))).shape == ()


@pytest.mark.parametrize("text", ["[" * 10**5, "9" * 5000, "", None, b"\xff"], ids=lambda text: repr(text)[:5])
def test_what_is_not_json_is_no_formula(text):
    with pytest.raises(pl.InvalidArgument, match="not a saved formula"):
        pl.expr.Expr.from_json(text)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("profiles") / "device.json"


SAVED = json.loads(PROFILE.read_text())["devices"][0]
SIZES = [name for name, value in SAVED.items() if type(value) is int]
PROBLEMS = (
    pl.Matmul(M((70, 50)), M((50, 90), layout="any")),
    pl.ConvForward(M((1, 32, 9, 9), layout="any"), M((32, 32, 3, 3), layout="any")),
    pl.PoolForward(M((1, 16, 8, 8)), algorithm="max", kernel=2),
    pl.SoftmaxForward(M((8, 300))),
    pl.Reorder(M((70, 90)), M((70, 90), layout="ba")),
)


@settings(max_examples=EXAMPLES)
@given(
    st.sampled_from([{}, {"is_cpu": True, "family": "cpu", "lanes": 8, "vector_registers": 16}]),
    st.dictionaries(st.sampled_from(SIZES), st.sampled_from([0, 1, 2, 3, 16, 100, 2**20]), max_size=2)
    | st.dictionaries(st.sampled_from([*SAVED]), values, max_size=1),
    st.sampled_from(PROBLEMS),
)
def test_device_profiles(file, kind, changes, op):
    file.write_text(json.dumps({"version": 1, "devices": [SAVED | kind | changes]}))
    with contextlib.suppress(pl.InvalidArgument):
        assert [entry.status for entry in pl.dispatch(profile_engine(str(file)), op).entries].count("chosen") == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_reads_as_windows_saves_it(file, encoding):
    file.write_text(PROFILE.read_text(), encoding, newline="\r\n")
    assert profile_engine(str(file)).backend.device == profile_engine(str(PROFILE)).backend.device


@pytest.mark.parametrize(("name", "message"), [("/dev/zero", "longer than the limit"), ("/", "Is a directory")])
def test_what_is_no_file_is_no_profile(name, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        profile_engine(name)
