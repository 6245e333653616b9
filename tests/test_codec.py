"""Problems as JSON. saved/encoded.json holds what version 0.1 wrote for the problems of saved/descriptors.pickle."""

import contextlib
import json
import random
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlib as pl
from primlib import codec
from primlib.cl.ops.conv.winograd import weights
from primlib.cl.profiles import profile_engine
from primlib.semiring import SEMIRINGS
from tests import strategies as s
from tests.mutations import damaged_json
from tests.primitives.catalog import forward_ops, with_gradients
from tests.test_named_dims import SIZES, SYMBOLIC
from tests.test_pickles import descriptors

M, LENGTH = pl.MemoryDesc, pl.Dim("length", max=512, multiple_of=8)


def round_trip(item, *namespaces):
    return codec.decode(json.loads(json.dumps(codec.encode(item))), pl, *namespaces)


@given(st.one_of(s.convs(), s.matmuls(), s.pools(), s.lrns(), s.eltwises(), s.reorders()))
def test_an_op_comes_back_with_its_layouts_as_they_were_spelled(op):
    assert round_trip(op) == op and repr(round_trip(op)) == repr(op)


def test_every_op_comes_back_fixed_symbolic_and_varying():
    ops = [*with_gradients(forward_ops()), *SYMBOLIC, *(op.at(SIZES[0]) for op in SYMBOLIC)]
    assert round_trip(ops) == tuple(ops)
    assert len({json.dumps(codec.encode(op)) for op in ops}) == len(set(ops))


@pytest.mark.parametrize(
    "item",
    [
        *descriptors(),
        *SEMIRINGS.values(),
        pl.Semiring(pl.expr.maximum, lambda a, b: a - b, float("-inf")),
        pl.Attr([pl.PostPrelu(M((LENGTH, 1)))], zero_points={"src": pl.Quant(3, dtype="u8", groups=(2, 4))}),
        pl.expr.exp(pl.expr.variable("x") * 0.1),
        (LENGTH + 1) // 3 * pl.Dim("batch"),
        M((None, 3), "f16", strides=(8, 2)),
        M((LENGTH, 3), strides=(1, 2 * LENGTH)),
        M((4, 3), "s8", "any").with_varying([1]),
    ],
)
def test_other_items_come_back(item):
    assert round_trip(item) == item and repr(round_trip(item)) == repr(item)


def test_a_workspace_keeps_the_layout_that_a_hint_gave_it():
    image, window = M((2, 4, 6, 6)), {"algorithm": "max", "kernel": 1}
    op = pl.PoolBackward(image, image, **window).with_hint(
        pl.PoolForward(image.with_layout("nhwc"), training=True, **window)
    )
    assert round_trip(op).workspace == M(image.dims, "u8", "nhwc")


def test_a_packed_layout_comes_back_if_its_class_is_offered():
    op = pl.ConvForward(M((1, 8, 8, 8), "f32", "any"), M((8, 8, 3, 3), "f32", "any"), algorithm="winograd")
    packed = pl.PrimitiveDesc(profile_engine("h100"), op).descs["weights"]
    assert packed.packing and round_trip(packed, weights) == packed
    with pytest.raises(pl.InvalidArgument, match="not one of primlib's packings"):
        round_trip(packed)


def test_saved_programs_and_tuning_keys_are_those_of_the_first_release():
    saved = json.loads((Path(__file__).parent / "saved/encoded.json").read_text())
    for problem, (encoded, key) in zip(descriptors()[:-1], saved, strict=True):
        assert codec.encode(problem, layouts=False) == encoded
        assert codec.problem_key(*problem) == key
        assert codec.encode(codec.decode(encoded, pl), layouts=False) == encoded


def test_only_the_tuning_key_confuses_formulas_and_varying_dims():
    x = M((2, 3))
    ops = [pl.Map([x], formula=lambda a: a + 1), pl.Map([x], formula=lambda a: a * 2)]
    ops.append(ops[0].with_varying({"dst": [0]}))
    assert len({codec.problem_key(op, pl.Attr()) for op in ops}) == 1
    assert len({json.dumps(codec.encode(op)) for op in ops}) == 3


def test_foreign_classes_are_neither_written_nor_built():
    @dataclass(frozen=True)
    class Reorder(pl.Reorder):
        pass

    with pytest.raises(pl.InvalidArgument, match="not primlib's own class"):
        codec.encode(Reorder(M((2,)), M((2,))))
    for name in "Engine", "graph", "Nothing":
        with pytest.raises(pl.InvalidArgument, match="not one of primlib's operations"):
            codec.decode({name: {}}, pl)


def test_damaged_data_gives_a_problem_or_one_of_our_errors():
    data = [codec.encode(item) for item in (*descriptors(), *SYMBOLIC, *(op.at(SIZES[0]) for op in SYMBOLIC))]
    decoded = 0
    for seed in range(1000):
        rng = random.Random(seed)
        with contextlib.suppress(pl.Error):
            codec.decode(damaged_json(rng.choice(data), rng), pl)
            decoded += 1
    assert 20 < decoded < 500
