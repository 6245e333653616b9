import pytest

from primlib import graph
from tests.graph.programs import CPU, check_against_plain, random_program


@pytest.mark.parametrize("seed", range(50))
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
