import random

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from primlib.graph.runtime import lowering
from tests.graph.programs import CPU, check_against_plain, random_inputs, random_program
from tests.graph.twins import Twins


def choose_layouts_at_random(monkeypatch, seed):
    """The NumPy engine then picks orders and blocks, as a device's kernels do."""

    def dispatch(engine, op, attr):
        def layout(desc):
            order = "".join(rng.sample("abcdefgh"[: desc.ndim], desc.ndim))
            return desc.with_layout(
                rng.choice([order, order, f"{order.replace(order[0], order[0].upper())}2{order[0]}"])
            )

        tied = {argument.name for argument in op.arguments if argument.like}
        chosen = {name: layout(desc) for name, desc in op.descs.items() if name not in tied and name != "workspace"}
        pd = pl.PrimitiveDesc(
            engine, op.with_descs(chosen | {"dst": layout(op.dst)} if "dst" in op.descs else chosen), attr
        )
        pd.is_generic = rng.choice([True, False])
        return pd

    rng = random.Random(seed)
    monkeypatch.setattr(lowering, "PrimitiveDesc", dispatch)


@pytest.mark.parametrize("seed", range(300, 310))
def test_any_layouts_equal_plain(seed, monkeypatch):
    g, arrays = random_program(seed)
    choose_layouts_at_random(monkeypatch, seed)
    check_against_plain(g, arrays, g.compile(CPU))


@pytest.mark.parametrize("seed", range(25))
def test_values_and_gradients_equal_pytorch(seed):
    twins = Twins(seed)
    wanted, program = twins.outputs(), twins.graph.compile(CPU, optimize=seed % 5 > 0)
    for name, got in program.run(twins.arrays).items():
        scale = np.abs(wanted[name]).max(initial=1)
        np.testing.assert_allclose(got.astype("f8"), wanted[name], 0, 1e-4 * scale, err_msg=name, strict=True)


@pytest.mark.parametrize("seed", range(30))
def test_fused_and_planned_equals_plain(seed):
    g, arrays = random_program(seed)
    check_against_plain(g, arrays, g.compile(CPU))


@pytest.mark.parametrize("seed", range(100, 110))
def test_planned_without_passes_equals_plain(seed):
    g, arrays = random_program(seed)
    check_against_plain(g, arrays, g.compile(CPU, optimize=False))


@pytest.mark.parametrize("seed", range(200, 210))
def test_loaded_equals_plain(seed, tmp_path):
    g, arrays = random_program(seed)
    g.save(tmp_path / "program")
    check_against_plain(g, arrays, graph.load(tmp_path / "program").compile(CPU))


def test_opencl_equals_plain(opencl):
    g, arrays = random_program(5, length=12)
    check_against_plain(g, arrays, g.compile(opencl))


def check_at_several_sizes(g, arrays, program, seeds=(0, 1, 2, 0)):
    for seed in seeds:
        arrays = check_against_plain(g, arrays | random_inputs(g, seed), program, runs=1)


@pytest.mark.parametrize("seed", range(400, 425))
def test_named_dims_equal_plain(seed):
    g, arrays = random_program(seed, named=True)
    check_at_several_sizes(g, arrays, g.compile(CPU, optimize=seed % 5 > 0))


@pytest.mark.parametrize("seed", range(500, 510))
def test_named_dims_in_any_layouts_chosen_at_any_size_equal_plain(seed, monkeypatch):
    g, arrays = random_program(seed, named=True)
    choose_layouts_at_random(monkeypatch, seed)
    typical = {dim.name: 1 + seed % 4 for dim in g.input_dims}
    check_at_several_sizes(g, arrays, g.compile(CPU, typical=typical))


@pytest.mark.parametrize("seed", range(600, 606))
def test_loaded_named_dims_equal_plain(seed, tmp_path):
    g, arrays = random_program(seed, named=True)
    g.save(tmp_path / "program")
    check_at_several_sizes(g, arrays, graph.load(tmp_path / "program").compile(CPU))


def test_named_dims_on_opencl_equal_plain(opencl):
    g, arrays = random_program(5, length=8, named=True)
    check_at_several_sizes(g, arrays, g.compile(opencl), seeds=(0, 1, 0))
