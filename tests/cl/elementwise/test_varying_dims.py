"""Maps and reorders with named dims: one source serves all sizes, and is right at each."""

import re
from dataclasses import replace

import numpy as np
import pytest

import primlib as pl
from primlib.cl.codegen.render import render
from primlib.cl.profiles import PROFILES, ProfileBackend, profile_engine
from tests.cl.test_oclgrind import simulate
from tests.support import check

D = pl.MemoryDesc
B, L, M = pl.Dim("batch"), pl.Dim("length"), pl.Dim("other")
L8 = pl.Dim("length", multiple_of=8)

# (batch, length, other): empty, single, around vectors of 4, 8 and 16 and tiles of 64, and past a piece of 4096.
EDGES = [(0, 3, 2), (2, 0, 5), (2, 5, 0), (1, 1, 1), (3, 1, 17), (1, 7, 1), (2, 8, 4), (3, 9, 16), (2, 15, 3)]
EDGES += [(1, 16, 15), (2, 17, 33), (1, 64, 64), (2, 67, 65), (1, 4099, 2)]
SIZES = [*EDGES, *((1 + length % 3, length, 41 - length) for length in range(1, 41, 3)), (2, 256, 128)]


def add(a, b):
    return pl.Binary(a, b, algorithm="add")


def reorder(dims, source, target, dtypes=("f32", "f32")):
    return pl.Reorder(D(dims, dtypes[0], source), D(dims, dtypes[1], target))


# name: (op, attr, the implementation's last word, the number of kernels)
PROBLEMS = {
    "flat": (pl.EltwiseForward(D((B, L, 24)), algorithm="relu"), None, "vector", 1),
    "bias": (add(D((B, L, 20)), D((1, 1, 20))), None, "vector", 1),
    "mask": (add(D((B, 2, M, L)), D((B, 1, 1, L))), pl.Attr([pl.PostBinary("mul", D((1, 1, M, 1)))]), "vector", 1),
    "three channels": (add(D((B, 3, M, L), "f32", "axb"), D((B, 3, 1, 1))), None, "vector", 1),
    "multiple of 8": (add(D((B, 3, L8), "f16"), D((B, 1, L8), "f16")), None, "vector", 1),
    "opposite layouts": (add(D((M, L)), D((M, L), "f32", "ba")), None, "ref", 1),
    "concat of caches": (pl.Concat([D((B, 2, L, 8)), D((B, 2, 1, 8)), D((B, 2, M, 8))], axis=2), None, "vector", 1),
    "concat of rows": (pl.Concat([D((B, L)), D((B, M))]), pl.Attr(scales={"src_1": pl.Quant()}), "vector", 1),
    "pad": (pl.Pad(D((B, L, 12)), padding=(0, (2, 1), 0), flip=[0], value=3), None, "vector", 2),
    "slice": (pl.Pad(D((B, M + 1, L + 3)), padding=(0, (0, -1), (-2, -1))), None, "vector", 1),
    "shuffle": (pl.ShuffleForward(D((B, 2 * M, L)), group_size=2), None, "vector", 1),
    "gather": (pl.Gather(D((B, M, 12)), D((B, L, 1), "s32"), axis=1), None, "vector", 1),
    "scatter": (pl.GatherBackward(D((M + 1, 12)), D((L, 1), "s32")), None, "vector", 2),
    "random": (pl.Random(D((2,), "s32"), D((B, M, L), "f32", "bac")), None, "vector", 1),
    "heads": (reorder((B, L, 3, 8), "abcd", "acbd"), None, "vector", 1),
    "keys": (reorder((B, 2, L, 6), "abcd", "abdc", ("s32", "s32")), None, "transpose", 1),
    "images": (reorder((B, 5, M, L), "abx", "axb"), None, "transpose", 1),
    "matrices": (
        reorder((B, M, L), "abc", "acb", ("s8", "f16")),
        pl.Attr([pl.PostSum()], scales={"src": pl.Quant(5)}),
        "transpose",
        1,
    ),
    "blocks": (reorder((B, M, L), "abc", "aBc4b"), None, "transpose", 2),
    "out of blocks": (reorder((B, M, L), "aBc4b", "abc", ("s8", "f16")), None, "transpose", 1),
}
each_problem = pytest.mark.parametrize(("op", "attr", "impl", "kernels"), PROBLEMS.values(), ids=PROBLEMS)

CPU = replace(PROFILES["mi210"], is_cpu=True, family="cpu", compute_units=4, lanes=8, vector_registers=16, cache=2**25)


def at(engine, op, attr, batch, length, other):
    if L8 in op.named_dims:
        length += -length % 8
    sizes = {"batch": batch, "length": length, "other": other}
    return pl.PrimitiveDesc(engine, op.at(sizes), attr and attr.at(sizes))


@each_problem
@pytest.mark.parametrize("engine", [pl.Engine.from_backend(ProfileBackend(CPU)), profile_engine("h100")], ids=str)
def test_all_sizes_share_their_sources(engine, op, attr, impl, kernels):
    pds = [at(engine, op, attr, *sizes) for sizes in SIZES]
    if impl == "ref":  # on a CPU, a single number gets a kernel that can join a shared launch
        pds = [pd for pd in pds if pd.descs["dst"].size > 1]
    ((name, _),) = {(pd.impl_name, pd.chosen_plan.label) for pd in pds if pd.sources}
    assert name.rpartition(":")[2].startswith(impl)
    sources = {source for pd in pds for source in pd.sources}
    sorts_many_terms = isinstance(op, pl.GatherBackward) and engine.backend.device.family == "gpu"
    assert len(sources) == kernels + (2 if sorts_many_terms else 0)


@pytest.mark.parametrize("engine", [pl.Engine.from_backend(ProfileBackend(CPU)), profile_engine("h100")], ids=str)
def test_a_transpose_is_rendered_once_and_gets_its_own_source(engine):
    transposes = [(op, attr) for op, attr, impl, _ in PROBLEMS.values() if impl == "transpose"]
    transposes += [(reorder((B, 2, L, depth), "abcd", "abdc", ("s32", "s32")), None) for depth in (7, 8)]
    for op, attr in transposes:
        launches = [at(engine, op, attr, *sizes).chosen_plan.launches[-1] for sizes in EDGES]
        launches = [launch for launch in launches if not launch.is_empty]
        assert render(launches[0], False) is render(launches[-1], False)
        for launch in launches:
            assert render(launch, False) == render(replace(launch, source_key=None), False)


@each_problem
def test_results_at_the_edges(opencl, op, attr, impl, kernels):
    for sizes in EDGES:
        check(at(opencl, op, attr, *sizes))


def test_a_primitive_with_dims_runs_at_each_size(opencl):
    primitive = pl.Primitive(pl.PrimitiveDesc(opencl, PROBLEMS["bias"][0]))
    bias = np.arange(20, dtype="f4").reshape(1, 1, 20)
    for dims in (2, 3, 20), (1, 1, 20), (0, 4, 20):
        src = np.arange(np.prod(dims), dtype="f4").reshape(dims)
        inputs = {"src_0": pl.Memory.from_numpy(src, opencl), "src_1": pl.Memory.from_numpy(bias, opencl)}
        dst = pl.Memory(D(dims), opencl)
        primitive.execute(pl.Stream(opencl), dst=dst, **inputs)
        np.testing.assert_array_equal(dst.to_numpy(), src + bias, strict=True)


@pytest.mark.parametrize("symbol", [None, M], ids=["unnamed", "named"])
def test_a_varying_dim_of_size_1_broadcasts(cpu_family, symbol):
    long, short = D((5, 9)).with_varying({0: B, 1: L}), D((5, 1)).with_varying({0: B, 1: symbol})
    check(pl.PrimitiveDesc(cpu_family, add(long, short)))
    indices = D((5, 1), "s32").with_varying(short.varying)
    check(pl.PrimitiveDesc(cpu_family, pl.Gather(long, indices)))


def test_a_fixed_source_may_follow_a_varying_one_in_a_fixed_dst(cpu_family):
    check(pl.PrimitiveDesc(cpu_family, pl.Concat([D((2, 8)).with_varying([1]), D((2, 8))], D((2, 16)))))


def test_dims_that_all_tensors_cross_together_cost_no_division():
    (source,) = at(pl.Engine.from_backend(ProfileBackend(CPU)), *PROBLEMS["bias"][:2], 2, 7, 1).sources
    assert not re.search(r"[/%] \(?size", source)


def test_a_large_varying_tensor_is_streamed(cpu_family, monkeypatch):
    monkeypatch.setattr(cpu_family.backend, "device", replace(cpu_family.backend.device, cache=0))
    pd = at(cpu_family, add(D((B, L, 32)), D((1, 1, 32))), None, 3, 5, 1)
    assert "nontemporal" in pd.sources[0]
    check(pd)


@pytest.mark.parametrize(
    "op",
    [
        pl.Concat([D((B, 2, L, M))] * 40, axis=2),
        pl.Sum([D((B, 2, L, M), "f32", layout) for layout in ("abcd", "badc")] * 29),
    ],
    ids=lambda op: type(op).__name__,
)
def test_many_varying_sources_fit_the_least_room_for_parameters(op):
    launches = at(profile_engine("mi210"), op, None, 2**10, 2**10, 2**10).chosen_plan.launches
    assert {launch.index_type for launch in launches} == {"ulong"}
    assert max(launch.parameter_bytes for launch in launches) <= 1024


def test_the_name_of_the_run_time_reorder_still_works(cpu_family):
    op = reorder((None, None), "ba", "ab")
    assert pl.PrimitiveDesc(cpu_family, op).impl_name == "cl:reorder:transpose_cpu"
    assert pl.PrimitiveDesc(cpu_family, op, impl="cl:reorder:runtime").impl_name == "cl:reorder:runtime"
    sized = reorder((3, 20), "ba", "ab").with_varying({"src": (0, 1), "dst": (0, 1)})
    never_reads_src = pl.Attr([pl.PostEltwise("pow", 2, 0)])
    check(pl.PrimitiveDesc(cpu_family, sized, never_reads_src, impl="cl:reorder:runtime"))


@pytest.mark.parametrize("family", ["cpu", "gpu"])
def test_the_simulator_finds_nothing_in_rows_of_a_varying_length(family):
    done = simulate(family, "--reorder --runtime-dim-mask=7 --dtag=bac 2x3x7")
    assert re.sub(r"\d+ warnings? generated.\n", "", done.stderr)[:3000] == ""
    assert "cl:reorder:vector" in done.stdout
