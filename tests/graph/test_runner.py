import numpy as np
import pytest

import primlib as pl
from primlib import graph
from primlib.graph.runtime.recent import RecentItems
from primlib.graph.runtime.storage import side_by_side


def test_replayed_runs_read_new_inputs_and_carry_the_state(opencl, monkeypatch):
    g, weights = graph.Graph(), np.arange(16, dtype="f4").reshape(4, 4)
    x, total = g.input("x", (3, 4)), g.state("total", (3, 4))
    g.assign("total", total + x)
    g.output("y", (x @ g.constant(weights)) @ g.constant(weights.T))
    program, inputs = g.compile(opencl), np.random.default_rng(0).integers(-4, 5, (3, 3, 4)).astype("f4")
    first = program.run({"x": inputs[0]})
    monkeypatch.delattr(pl.Primitive, "enqueue_unchecked")
    results = [first, *(program.run({"x": array}) for array in inputs[1:])]
    np.testing.assert_array_equal([result["y"] for result in results], inputs @ weights @ weights.T)
    np.testing.assert_array_equal(program.read("total"), inputs.sum(0))


@pytest.mark.parametrize(("limit", "buffers"), [(2**20, 1), (600, 3), (1, 5)])
def test_constants_lie_apart_in_buffers_within_the_limit(engine, limit, buffers):
    descs = [pl.MemoryDesc((size,)) for size in (3, 100, 200, 1, 7)]
    memories = side_by_side(descs, engine, limit)
    for number, memory in enumerate(memories):
        memory.write(np.full(memory.desc.dims, number))
    assert [set(memory.to_numpy()) for memory in memories] == [{number} for number in range(5)]
    assert len({memory.buffer for memory in memories}) == buffers


def test_sizes_that_come_once_do_not_push_out_those_that_come_back():
    recent, made = RecentItems(8), []
    for key in [*range(8), *range(8), *range(100, 200), *range(8)]:
        assert recent.get(key, lambda key=key: made.append(key) or [key]) == [key]
    assert made == [*range(8), *range(4), *range(100, 200)] and len(recent.values()) == 12
