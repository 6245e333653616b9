"""What all op descriptors share: value semantics, inferred layouts, and hints."""

import dataclasses
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlib as pl
from primlib.cpu.kernels import REFERENCES
from primlib.op import INFERRED, Input, Op, Output
from tests import strategies as s

M, CPU = pl.MemoryDesc, pl.Engine("cpu")
NHWC, ANY = M((2, 4, 6, 6), "f32", "nhwc"), M((2, 4, 6, 6), "f32", "any")
WEIGHTS = M((4, 4, 1, 1))
OPS = st.one_of(s.convs(), s.matmuls(), s.pools(), s.lrns(), s.eltwises(), s.reorders())


@given(OPS)
def test_ops_are_values(op):
    assert len({op, pickle.loads(pickle.dumps(op)), dataclasses.replace(op)}) == 1
    assert pickle.loads(pickle.dumps(op)).descs == op.descs
    with pytest.raises(AttributeError):
        op.dst = None


@given(OPS)
def test_resolving_changes_only_any(op):
    descs = pl.PrimitiveDesc(CPU, op).descs
    assert descs.keys() == op.descs.keys()
    for name, desc in op.descs.items():
        assert not descs[name].is_any
        assert descs[name].with_layout("any") == desc if desc.is_any else descs[name] == desc


def test_equal_problems_are_equal_however_they_are_spelled():
    op = pl.ConvForward(NHWC, WEIGHTS, strides=2, padding=1)
    assert op == pl.ConvForward(NHWC, WEIGHTS, None, op.dst, strides=[2, 2], padding=((1, 1), 1), dilation=(1, 1))
    assert op != pl.ConvForward(NHWC, WEIGHTS, strides=2, padding=((1, 2), 1))
    assert pl.EltwiseForward(NHWC, algorithm="abs") != pl.EltwiseForward(NHWC, algorithm="exp")


def test_parameters_are_keyword_only():
    with pytest.raises(TypeError):
        pl.ConvForward(NHWC, WEIGHTS, None, None, 2)


@pytest.mark.parametrize("layout", ["abcd", "acdb", "aBcd3b"])
def test_pool_lrn_and_eltwise_keep_the_layout_of_src(engine, layout):
    src = ANY.with_layout(layout)
    for op in [
        pl.PoolForward(src, algorithm="max", kernel=2, training=True),
        pl.LrnForward(src, training=True),
        pl.EltwiseForward(src, algorithm="tanh"),
    ]:
        pd = pl.PrimitiveDesc(engine, op)
        assert {desc.layout for desc in [*pd.descs.values(), *pd.backward().descs.values()]} == {layout}


@pytest.mark.parametrize(
    ("op", "kind", "names"),
    [
        (pl.ConvForward(ANY, WEIGHTS, M((4,))), "data", "diff_src weights diff_dst"),
        (pl.ConvForward(ANY, WEIGHTS, M((4,))), "weights", "src diff_weights diff_dst diff_bias"),
        (pl.ConvForward(ANY, WEIGHTS.with_layout("any")), "weights", "src diff_weights diff_dst"),
        (pl.PoolForward(ANY, algorithm="max", kernel=2, training=True), "data", "diff_src diff_dst workspace"),
        (pl.PoolForward(ANY, algorithm="avg_include_padding", kernel=2), "data", "diff_src diff_dst"),
        (pl.LrnForward(ANY, training=True), "data", "src diff_dst workspace diff_src"),
        (pl.EltwiseForward(ANY, algorithm="exp"), "data", "src diff_dst diff_src"),
        (pl.EltwiseForward(ANY, algorithm="exp_use_dst_for_bwd"), "data", "dst diff_dst diff_src"),
    ],
)
def test_backward_shares_the_forward_descriptors(engine, op, kind, names):
    forward = pl.PrimitiveDesc(engine, op)
    assert forward.backward(kind).descs == {name: forward.descs[name.removeprefix("diff_")] for name in names.split()}


def test_a_hint_gives_its_workspace_and_its_layouts():
    window = {"algorithm": "max", "kernel": 1}
    hint = pl.PrimitiveDesc(CPU, pl.PoolForward(NHWC, training=True, **window))
    assert pl.PrimitiveDesc(CPU, pl.PoolBackward(ANY, ANY, **window), hint=hint).descs["diff_src"] == NHWC
    descs = pl.PrimitiveDesc(CPU, pl.PoolBackward(M(ANY.dims), M(ANY.dims), **window), hint=hint).descs
    assert (descs["diff_src"].layout, descs["workspace"]) == ("abcd", M(ANY.dims, "u8", "nhwc"))


def test_each_direction_of_a_convolution_picks_its_own_algorithm():
    hint = pl.PrimitiveDesc(CPU, pl.ConvForward(NHWC, WEIGHTS))
    pd = pl.PrimitiveDesc(CPU, pl.ConvBackwardData(ANY, WEIGHTS, ANY, algorithm="direct"), hint=hint)
    assert pd.descs["diff_src"] == NHWC


MAX_BACKWARD = pl.PoolBackward(ANY, ANY, algorithm="max", kernel=1)


@pytest.mark.parametrize(
    ("op", "hint", "message"),
    [
        (MAX_BACKWARD, pl.PoolForward(ANY, algorithm="max", kernel=1), "training=False"),
        (pl.LrnBackward(ANY, ANY), pl.LrnForward(ANY), "training=False"),
        (MAX_BACKWARD, pl.PoolForward(ANY, algorithm="avg_include_padding", kernel=1), "hint has algorithm='avg"),
        (MAX_BACKWARD, pl.PoolForward(ANY, algorithm="max", kernel=3, padding=1, training=True), r"kernel=\(3, 3\)"),
        (MAX_BACKWARD, pl.PoolForward(M((1, 4, 6, 6)), algorithm="max", kernel=1, training=True), "the hint needs"),
        (pl.LrnBackward(ANY, ANY), pl.LrnForward(ANY, k=2, training=True), "hint has k=2.0"),
        (MAX_BACKWARD, MAX_BACKWARD, "hint is a PoolBackward"),
        (pl.ConvBackwardWeights(ANY, WEIGHTS, ANY), pl.LrnForward(ANY), "hint is a LrnForward"),
        (pl.LrnForward(ANY), pl.LrnForward(ANY), "the forward op that it reverses"),
    ],
)
def test_a_hint_that_does_not_match(op, hint, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.PrimitiveDesc(CPU, op, hint=pl.PrimitiveDesc(CPU, hint))


@pytest.mark.parametrize(
    ("op", "kind"),
    [(pl.LrnForward(ANY), "weights"), (pl.Matmul(ANY, ANY), "data"), (pl.ConvForward(ANY, WEIGHTS), "bias")],
)
def test_a_backward_that_does_not_exist(op, kind):
    with pytest.raises(pl.InvalidArgument, match=f"kind is '{kind}'"):
        pl.PrimitiveDesc(CPU, op).backward(kind)


@dataclasses.dataclass(frozen=True)
class Doubling(Op):
    """An op from outside the package, whose `validate` returns nothing."""

    src: M
    dst: M = INFERRED

    family = "doubling"
    arguments = (Input("src"), Output("dst", optional=True, like=("src",)))

    def validate(self):
        self.infer("dst", self.src.dims, self.src.dtype)


def test_an_op_from_outside_runs_at_any_size_once_it_has_a_reference(monkeypatch):
    op = Doubling(M((pl.Dim("rows"), 2)))
    with pytest.raises(pl.Unimplemented, match="no implementation takes Doubling"):
        pl.PrimitiveDesc(CPU, op)
    monkeypatch.setitem(REFERENCES, Doubling, lambda op, arrays: {"dst": 2 * arrays["src"]})
    primitive, src, dst = pl.Primitive(pl.PrimitiveDesc(CPU, op)), pl.Memory(M((1, 2)), CPU), pl.Memory(M((1, 2)), CPU)
    src.write([[1, 2]])
    primitive.execute(pl.Stream(CPU), src=src, dst=dst)
    assert (primitive.impl_name, dst.to_numpy().tolist()) == ("cpu:doubling:ref", [[2, 4]])
