"""What `execute` checks, on every engine."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl

DESC = pl.MemoryDesc((4, 6))
VALUES = np.arange(24, dtype="f4").reshape(4, 6)
SQUARE = pl.EltwiseForward(DESC, algorithm="square")


def primitive(engine, op=SQUARE):
    return pl.Primitive(pl.PrimitiveDesc(engine, op))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda engine: {"src": None}, "src has type NoneType; it must be Memory"),
        (lambda engine: {"src": VALUES}, "src has type ndarray; it must be Memory"),
        (lambda engine: {"stream": engine}, "stream has type Engine; it must be Stream"),
        (lambda engine: {"scratchpad": b""}, "scratchpad has type bytes"),
        (lambda engine: {"bias": pl.Memory(DESC, engine)}, "bias is unexpected; this primitive takes src, dst"),
        (lambda engine: {"dst": pl.Memory(pl.MemoryDesc((4, 5)), engine)}, "dst is 4x5:f32:ab; .* needs 4x6:f32:ab"),
        (lambda engine: {"dst": pl.Memory(DESC.with_layout("ba"), engine)}, "dst is 4x6:f32:ba"),
        (lambda engine: {"src": pl.Memory(pl.MemoryDesc((4, 6), "s32"), engine)}, "src is 4x6:s32:ab"),
        (lambda engine: {"src": pl.Memory(DESC, other(engine))}, "src is on <Engine"),
        (lambda engine: {"scratchpad": pl.Memory(DESC, other(engine))}, "scratchpad is on <Engine"),
        (lambda engine: {"stream": pl.Stream(other(engine))}, "stream is on <Engine"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_runs(engine, change, message):
    dst = pl.Memory.from_numpy(VALUES, engine)
    good = {"stream": pl.Stream(engine), "src": pl.Memory.from_numpy(VALUES, engine), "dst": dst}
    with pytest.raises(pl.InvalidArgument, match=message):
        primitive(engine).execute(**good | change(engine))
    assert_array_equal(dst.to_numpy(), VALUES)


def other(engine):
    return pl.Engine("opencl" if engine == pl.Engine("cpu") else "cpu")


def test_a_missing_argument_is_named(engine):
    with pytest.raises(pl.InvalidArgument, match="dst is missing"):
        primitive(engine).execute(pl.Stream(engine), src=pl.Memory(DESC, engine))


@pytest.mark.parametrize("offset", [0, 4, 92, 96, 100, 188, 192])
def test_an_output_is_its_input_exactly_or_apart_from_it(engine, offset):
    whole = pl.Memory(pl.MemoryDesc((72,)), engine)
    src, dst = whole.view(DESC, 96), whole.view(DESC, offset)
    src.write(VALUES)
    if offset % 96:
        with pytest.raises(pl.InvalidArgument, match="dst overlaps src; it may only be exactly src"):
            primitive(engine).execute(pl.Stream(engine), src=src, dst=dst)
    else:
        primitive(engine).execute(pl.Stream(engine), src=src, dst=dst)
        assert_array_equal(dst.to_numpy(), VALUES**2)


def test_inputs_may_be_one_memory_but_not_the_output_too(engine):
    values, stream = VALUES[:, :4], pl.Stream(engine)
    src, dst = pl.Memory.from_numpy(values, engine), pl.Memory(pl.MemoryDesc((4, 4)), engine)
    matmul = primitive(engine, pl.Matmul(src.desc, src.desc, dst=dst.desc))
    matmul.execute(stream, src=src, weights=src, dst=dst)
    assert_array_equal(dst.to_numpy(), values @ values)
    with pytest.raises(pl.InvalidArgument, match="dst overlaps weights; it may not share"):
        matmul.execute(stream, src=src, weights=dst, dst=dst)


@pytest.mark.parametrize("kind", ["cpu", "opencl-cpu"])
def test_shared_arrays_are_checked_for_overlap_and_writability(kind):
    engine, array = pl.Engine(kind), np.zeros((5, 6), "f4")
    frozen = np.broadcast_to(VALUES, (4, 6))
    src, shifted, read_only = (pl.Memory.from_numpy(a, engine, copy=False) for a in (array[:4], array[1:], frozen))
    for dst, message in [(shifted, "dst overlaps src"), (read_only, "dst shares a read-only array")]:
        with pytest.raises(pl.InvalidArgument, match=message):
            primitive(engine).execute(pl.Stream(engine), src=src, dst=dst)


def test_empty_tensors_run_and_overlap_nothing(engine):
    empty, whole = pl.MemoryDesc((0, 6)), pl.Memory.from_numpy(VALUES, engine)
    squaring = primitive(engine, pl.EltwiseForward(empty, algorithm="square"))
    for dst in (pl.Memory(empty, engine), whole.view(empty, 8), whole.view(empty, 96)):
        squaring.execute(pl.Stream(engine), src=whole.view(empty, 4), dst=dst)
        assert dst.to_numpy().shape == (0, 6)
    assert_array_equal(whole.to_numpy(), VALUES)


def test_profile_prints_a_line_for_each_execution(engine, monkeypatch, capsys):
    monkeypatch.setenv("PRIMLIB_VERBOSE", "profile")
    squaring, memory = primitive(engine), pl.Memory.from_numpy(VALUES, engine)
    for _ in range(2):
        squaring.execute(pl.Stream(engine), src=memory, dst=memory)
    line = rf"primlib:profile: {squaring.impl_name}, plan .* ms, bench --eltwise --alg=square --inplace=true 4x6\n"
    assert re.fullmatch(line * 2, capsys.readouterr().err)
    assert_array_equal(memory.to_numpy(), VALUES**4)
