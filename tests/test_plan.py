"""Plans that are sequences of other primitives' plans, on every engine."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import primlib as pl
from primlib.cl.calls import kernel_calls, launches_to_run
from primlib.cl.profiles import profile_engine
from primlib.op import Input, Op, Output
from primlib.planning.implementation import Implementation, best_plan
from primlib.runtime.plan import Plan
from tests.cl import handwritten
from tests.support import run

D = pl.MemoryDesc


@dataclass(frozen=True)
class Composed(Op):
    """An op that is whatever the test's planner makes it."""

    src: D
    weights: D
    dst: D
    arguments = (Input("src"), Input("weights"), Output("dst"))

    def validate(self):
        pass


def composed(monkeypatch, engine, op, compose):
    """The descriptor of `op`, whose one plan is `compose(empty plan, function from an op to its best plan)`."""
    lookup = engine.backend.implementations

    def planner(op, attr, device):
        yield compose(Plan(op.descs, ()), lambda part, attr=attr: best_plan(lookup, part, attr, device))

    with monkeypatch.context() as patch:
        patch.setattr(engine.backend, "implementations", lambda op: [Implementation("composed", planner)])
        return pl.PrimitiveDesc(engine, op)


def integers(*dims):
    return np.random.default_rng(sum(dims)).integers(-2, 3, dims).astype("f4")


def test_a_softmax_follows_a_matmul_through_scratch(engine, monkeypatch):
    op = Composed(D((5, 7)), D((7, 19)), D((5, 19)))

    def compose(plan, plan_of):
        product = plan_of(pl.Matmul(op.src, op.weights))
        scores = product.descs["dst"]
        plan = plan.with_temporary("scores", scores)
        plan = plan.then(product, {"src": "src", "weights": "weights", "dst": "scores"})
        return plan.then(plan_of(pl.SoftmaxForward(scores, op.dst)), {"src": "scores", "dst": "dst"})

    pd = composed(monkeypatch, engine, op, compose)
    src, weights = integers(5, 7), integers(7, 19)
    powers = np.exp(src @ weights)
    assert_allclose(run(pd, src=src, weights=weights)["dst"], powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert pd.scratchpad_size >= op.dst.nbytes and list(pd.descs) == ["src", "weights", "dst"]


def test_a_recurrence_runs_one_plan_at_many_offsets(engine, monkeypatch):
    """dst[t] = src[t] + dst[t - 1] @ weights. A step has 60 bytes, so most offsets are not aligned."""
    steps, step = 4, D((3, 5))
    op = Composed(D((steps, 3, 5)), D((5, 5)), D((steps, 3, 5)))

    def compose(plan, plan_of):
        cell = plan_of(pl.Matmul(step, op.weights, dst=step), pl.Attr([pl.PostBinary("add", step)]))
        plan = plan.then(plan_of(pl.Reorder(step, step)), {"src": "src", "dst": "dst"})
        for t in range(1, steps):
            before, now = (t - 1) * step.nbytes, t * step.nbytes
            bindings = {"src": ("dst", before), "weights": "weights", "post_op_0": ("src", now), "dst": ("dst", now)}
            plan = plan.then(cell, bindings)
        return plan

    pd = composed(monkeypatch, engine, op, compose)
    src, weights = integers(steps, 3, 5), integers(5, 5)
    want = src.copy()
    for t in range(1, steps):
        want[t] += want[t - 1] @ weights
    assert_array_equal(run(pd, src=src, weights=weights)["dst"], want)


def test_a_temporary_has_its_padding_zeroed_before_it_is_read(engine, monkeypatch):
    blocked, whole = D((2, 3), layout="aB8b"), D((2, 8))
    op = Composed(D((2, 3)), D((1,)), whole)

    def compose(plan, plan_of):
        plan = plan.with_temporary("blocked", blocked)
        plan = plan.then(plan_of(pl.Reorder(op.src, blocked)), {"src": "src", "dst": "blocked"})
        return plan.then(plan_of(pl.Reorder(whole, whole)), {"src": "blocked", "dst": "dst"})

    pd = composed(monkeypatch, engine, op, compose)
    src = integers(2, 3)
    arrays = {"src": src, "weights": np.ones(1), "dst": np.ones((2, 8)), "scratchpad": np.ones(pd.scratchpad_size)}
    memories = {name: pl.Memory.from_numpy(values, engine) for name, values in arrays.items()}
    pl.Primitive(pd).execute(pl.Stream(engine), **memories)
    assert_array_equal(memories["dst"].to_numpy(), np.pad(src, [(0, 0), (0, 5)]))


def test_padding_is_zeroed_once_however_deep_a_plan_is_nested():
    engine, blocked = profile_engine("h100"), D((2, 3), layout="aB8b")
    inner = pl.PrimitiveDesc(engine, pl.Reorder(D((2, 3)), blocked)).chosen_plan
    outer = inner
    for _ in range(2):
        outer = Plan(inner.descs, ()).then(outer, {"src": "src", "dst": "dst"})
    assert engine.backend.sources(outer) == engine.backend.sources(inner)
    assert len(launches_to_run(outer, engine.backend.device)) == len(inner.launches) + 1


def test_sub_plans_take_turns_with_the_scratch_behind_the_temporaries():
    reverse = handwritten.through_scratch(64)
    plan = Plan(reverse.descs, ()).with_temporary("odd", D((65,))).with_temporary("middle", handwritten.DESC)
    plan = plan.then(reverse, {"src": "src", "dst": "middle"}).then(reverse, {"src": "middle", "dst": "dst"})
    middle, private = ["scratchpad", 320], ["scratchpad", 320 + 256 + 64]
    calls = list(kernel_calls(plan, profile_engine("h100").backend.device))
    entries = json.loads(json.dumps([call.to_json("kernel.cl") for call in calls]))
    assert [entry["tensors"] for entry in entries[1:3]] == [
        [["src", 0], middle, private],
        [middle, ["dst", 0], private],
    ]
    assert plan.scratch == 320 + 256 + 320
    assert [call.writes_output for call in calls] == [False, False, False, True]
    assert calls[0].source == calls[2].source


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ({"src": "src"}, r"bindings names \['src'\]; the sub-plan takes \['dst', 'src'\]"),
        ({"src": "src", "dst": "out"}, r"bindings\['dst'\] is 'out'; it must be one of src, dst, spare"),
        ({"src": ("src", 4), "dst": "dst"}, "src is 64:f32:a; at offset 4 it ends past src's 256 bytes"),
        ({"src": ("spare", 2), "dst": "dst"}, "src has offset 2; f32 must start at a multiple of 4"),
        ({"src": ("spare", -4), "dst": "dst"}, r"the offset in bindings\['src'\] is -4"),
    ],
)
def test_bad_bindings(bindings, message):
    part = handwritten.plan("")
    with pytest.raises(pl.InvalidArgument, match=message):
        part.with_temporary("spare", D((100,))).then(part, bindings)


def test_bad_temporaries():
    with pytest.raises(pl.InvalidArgument, match="name is 'src'; the plan already has"):
        handwritten.plan("").with_temporary("src", D((1,)))
    with pytest.raises(pl.InvalidArgument, match="a temporary needs a real layout"):
        handwritten.plan("").with_temporary("spare", D((1,), layout="any"))


def test_a_part_that_nothing_takes_declines_the_whole():
    backend, wide = profile_engine("a770").backend, D((4,), "f64")
    with pytest.raises(pl.plugin.Declined, match="in its Reorder, the problem has f64; needs cl_khr_fp64"):
        best_plan(backend.implementations, pl.Reorder(wide, wide), pl.Attr(), backend.device)
