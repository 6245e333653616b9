import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import primlib as pl
from examples.models import MODELS
from primlib import graph, nn
from primlib.graph.passes.pipeline import run_passes
from primlib.graph.runtime.arena import plan_arena
from primlib.graph.runtime.binding import Binding
from primlib.graph.runtime.lowering import lower
from primlib.graph.runtime.schedule import ScheduledStep, Slot, lifetimes
from primlib.nn.scope import Trace
from tests.graph.programs import CPU, check_against_plain, operations, random_program
from tests.support import opencl_engine


@pytest.mark.parametrize("seed", range(20))
def test_slots_that_live_together_lie_apart(seed):
    rng, limit = np.random.default_rng(seed), [2**40, 4096][seed % 2]
    slots = [Slot(pl.MemoryDesc((size,), "u8")) for size in rng.integers(0, 4097, 40)]
    steps = [ScheduledStep(None, {str(i): slots[i].whole for i in rng.integers(0, 40, 3)}) for _ in range(30)]
    arena, spans = plan_arena(steps, limit), lifetimes(steps)
    assert max(arena.buffers) <= limit and arena.live <= sum(arena.buffers)
    for slot, (buffer, offset) in arena.positions.items():
        assert offset % 128 == 0 and offset + slot.desc.nbytes <= arena.buffers[buffer]
    for a, b in itertools.permutations(spans, 2):
        (buffer, offset), (other, other_offset) = arena.positions[a], arena.positions[b]
        if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1] and buffer == other and b.desc.size:
            assert not offset <= other_offset < offset + a.desc.nbytes


def test_several_buffers_under_a_cap():
    g, arrays = random_program(7, length=60)
    for number, node in enumerate(g.nodes[::9]):
        g.output(f"more{number}", node.result.sum())
    largest = max(value.desc.nbytes for node in g.nodes for value in node.outputs.values())
    program = g.compile(CPU, max_buffer=largest + 128)
    assert program.arena_size > largest + 128
    check_against_plain(g, arrays, program)
    with pytest.raises(pl.OutOfMemory, match="a buffer may have 100"):
        g.compile(CPU, max_buffer=100)


def test_steps_run_in_place():
    g = graph.Graph()
    x = g.input("x", (8, 32))
    for _ in range(5):
        x = graph.softmax(x)
    g.output("y", x)
    assert g.compile(CPU).arena_size == x.desc.nbytes


@pytest.mark.parametrize(
    ("block", "sums"),
    [
        (lambda x, y: graph.relu(y + x), 2),
        (lambda x, y: x + y, 2),
        (lambda x, y: graph.relu(y + x) - y, 0),
        (lambda x, y: y - x, 0),
        (lambda x, y: (y + x).max(1, keepdims=True) + x, 0),  # a later step reads the residual
    ],
)
def test_a_convolution_adds_into_a_residual_that_dies(block, sums):
    rng = np.random.default_rng(0)
    g = graph.Graph()
    x = g.input("x", (pl.Dim("batch"), 4, 3, 3))
    for _ in range(4):  # the first residual is the input, and the last sum is the output
        hidden = graph.conv(x, rng.integers(-1, 2, (2, 4, 1, 1)) / 2)
        x = block(x, graph.conv(hidden, rng.integers(-1, 2, (4, 2, 1, 1)) / 2))
    g.output("y", x)
    program = g.compile(CPU)
    check_against_plain(g, {"x": rng.integers(-2, 3, (2, 4, 3, 3)).astype("f4")}, program)
    assert str(program).count("PostSum") == sums


def test_a_slice_of_state_is_updated_without_copying_the_rest():
    g = graph.Graph()
    g.assign("cache", graph.update(g.state("cache", (3, 2), initial=7), 1, g.input("row", (2,))))
    program = g.compile(CPU)
    program.run({"row": [1, 2]})
    assert (operations(program), program.arena_size) == (["Reorder"], 0)
    assert program.read("cache").tolist() == [[7, 7], [1, 2], [7, 7]]


def planned_resnet50(engine, batch, training):
    """It is planned for the device, but nothing is compiled or allocated."""
    g = graph.Graph()
    trace = Trace(g, training, g.state if training else lambda name, dims: g.constant(np.ones(dims, "f4")))
    y = MODELS["resnet50"].forward(g.input("x", (batch, 3, 224, 224)), nn.Scope(trace))
    parameters = [value for value, _ in trace.parameters.values()]
    for number, value in enumerate(graph.gradients(y.sum(), parameters) if training else [y]):
        g.output(str(number), value)
    run_passes(g)
    schedule, _, planned = lower(g, engine, {name: value.desc for name, value in g.states.items()}, {})
    choices = [step.choice for step in schedule.steps]
    pds = [planned.get(own) or pl.PrimitiveDesc(engine, own.op, own.attr, impl=own.implementation) for own in choices]
    uncompiled = [SimpleNamespace(pd=pd) for pd in pds]
    return Binding({}, schedule.steps, uncompiled, {}, 2**40).arena


@pytest.mark.parametrize("family, batch, training", [("cpu", 1, False), (None, 8, True)])
def test_resnet50_needs_little_more_than_its_largest_live_set(family, batch, training):
    arena = planned_resnet50(opencl_engine(family) if family else CPU, batch, training)
    assert 2 * batch * 256 * 56 * 56 * 4 <= arena.live <= sum(arena.buffers) <= 1.2 * arena.live
