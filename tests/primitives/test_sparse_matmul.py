"""Sparse matmul: the reference against SciPy, and the kernels against the reference."""

import numpy as np
import pytest
import scipy.sparse

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.cl.profiles import profile_engine
from tests.support import check, run, small_integers

D, CPU = pl.MemoryDesc, pl.Engine("cpu")
EXTREMES = [-(2**31), -1, 2**31 - 1]


def op_of(options):
    [case] = expand(["--sparse-matmul", *options.split()])
    return case.op


def structure(op, seed=0):
    """Entries in no order, with repeated places, and a few outside the matrix. The pointers overshoot both ends."""
    rng = np.random.default_rng(seed)
    rows, columns = (rng.integers(-1, size + 1, op.entries) for size in op.shape)
    columns[:3] = EXTREMES[: op.entries]
    rows[-3:] = EXTREMES[: op.entries]
    if op.encoding == "csr":
        rows = np.sort(rng.integers(-9, op.entries + 9, op.shape[0] + 1))
    return {"rows": rows, "columns": columns}


@pytest.mark.parametrize("kind", ["csr_array", "coo_array", "csc_array", "csr_matrix", "lil_matrix"])
def test_the_reference_agrees_with_scipy(kind):
    rng = np.random.default_rng(0)
    places = rng.integers(0, 9, 40), rng.integers(0, 13, 40)
    matrix = getattr(scipy.sparse, kind)(scipy.sparse.coo_array((rng.standard_normal(40), places), (10, 13)))
    for a, b in [(matrix, rng.random(dims)) for dims in ((13, 5), 13)] + [
        (rng.random(d), matrix) for d in ((4, 10), 10)
    ]:
        np.testing.assert_allclose(pl.functional.sparse_matmul(a, b, engine=CPU), a @ b, atol=1e-5, strict=False)


def test_an_element_that_is_not_stored_ignores_a_nan():
    matrix = scipy.sparse.csr_array(np.array([[2.0, 0], [0, 0]]))
    assert pl.functional.sparse_matmul(matrix, [3, np.nan], engine=CPU).tolist() == [6, 0]


def test_the_reference_leaves_out_what_lies_outside():
    pd = pl.PrimitiveDesc(CPU, op_of("--entries=4 2x2:2x1"))
    got = run(pd, src=[1, 2, 4, 8], weights=[[1], [100]], rows=[-5, 2, 99], columns=[0, -1, 2, 1])
    assert got["dst"].tolist() == [[1], [800]]


@pytest.mark.parametrize("problem", ["--encoding=coo:: 130x9:9x150", "--encoding=:csr: --dt=f16 3x50:50x20"])
def test_fast_kernels(opencl, problem):
    for entries in 0, 1, 1100:
        op = op_of(f"--entries={entries} {problem}")
        pd = pl.PrimitiveDesc(opencl, op, pl.Attr([pl.PostSum()]))
        assert not pd.is_generic
        check(pd, **structure(op))


def test_a_product_with_one_vector_on_a_cpu(cpu_family):
    for entries in 0, 7, 8, 1100:
        op = op_of(f"--entries={entries} 40x90:90x1")
        pd = pl.PrimitiveDesc(cpu_family, op, pl.Attr([pl.PostSum()]))
        assert pd.impl_name == "cl:sparse_matmul:dot_cpu"
        check(pd, **structure(op))
    arrays = {"src": np.ones(1100), "rows": np.arange(41) * 3, "columns": np.arange(1100) // 3 % 90}
    weights = np.resize([np.nan, 1], (90, 1))  # a row must not see the NaN that the next row's entries point at
    got = run(pd, **arrays, weights=weights, dst=np.zeros((40, 1)))["dst"]
    np.testing.assert_array_equal(got, 3 * weights[:40])


@pytest.mark.parametrize("impl", [None, "cl:sparse_matmul:ref"])
def test_pointers_that_decrease_stay_in_bounds(cpu_family, impl):
    op = op_of("--entries=60 9x7:7x21")
    pointers = [5, 60, 0, 2**31 - 1, -(2**31), 30, 2, 61, -1, 9]
    check(pl.PrimitiveDesc(cpu_family, op, impl=impl), **structure(op) | {"rows": pointers})


def test_a_sort_stays_in_bounds_under_pointers_that_decrease(cpu_family):
    op = op_of("--entries=1100 --encoding=:csr: --dt=f16 3x50:50x20")
    pd = pl.PrimitiveDesc(cpu_family, op, pl.Attr([pl.PostSum()]))
    arrays = small_integers(pd) | structure(op) | {"rows": np.resize([0, 1100, *EXTREMES, 500], 51)}
    assert np.isfinite(run(pd, **arrays)["dst"]).all()


@pytest.mark.parametrize("profile", ["h100", "docs/avx2.json"])
@pytest.mark.parametrize("encoding", ["csr::", "coo::", ":csr:", ":coo:"])
def test_the_number_of_entries_stays_out_of_the_sources(profile, encoding):
    ops = [op_of(f"--encoding={encoding} --entries={entries} 200x300:300x160") for entries in (0, 1, 7, 50000)]
    assert len({tuple(pl.PrimitiveDesc(profile_engine(profile), op).sources) for op in ops}) == 1


def test_one_primitive_serves_any_number_of_entries_and_rows():
    values, indices = D((None,)), D((None,), "s32")
    op = pl.SparseMatmul(values, D((3, 2)), indices, indices, D((None, 2)))
    primitive = pl.Primitive(pl.PrimitiveDesc(CPU, op))
    for matrix in map(scipy.sparse.csr_array, (np.eye(3, dtype="f4"), np.ones((5, 3), "f4"))):
        arrays = {
            "src": matrix.data,
            "rows": matrix.indptr,
            "columns": matrix.indices,
            "weights": np.ones((3, 2), "f4"),
        }
        memories = {name: pl.Memory.from_numpy(array, CPU) for name, array in arrays.items()}
        dst = pl.Memory(D((matrix.shape[0], 2)), CPU)
        primitive.execute(pl.Stream(CPU), dst=dst, **memories)
        np.testing.assert_array_equal(dst.to_numpy(), matrix @ arrays["weights"])


def test_wrong_matrices_are_refused():
    matrix = scipy.sparse.csr_array(np.eye(3))
    with pytest.raises(pl.InvalidArgument, match="exactly one must be a sparse matrix"):
        pl.functional.sparse_matmul(matrix, matrix, engine=CPU)
    with pytest.raises(pl.InvalidArgument, match=r"src has dims \(3, 3\) and weights \(4, 2\)"):
        pl.functional.sparse_matmul(matrix, np.ones((4, 2)), engine=CPU)
    matrix.indices[1] = 3
    with pytest.raises(pl.InvalidArgument, match="the columns of src reach from 0 to 3; they must be from 0 to 2"):
        pl.functional.sparse_matmul(matrix, np.ones(3), engine=CPU)
    matrix.indptr[1] = 3
    with pytest.raises(pl.InvalidArgument, match="the pointers of src decrease"):
        pl.functional.sparse_matmul(matrix, np.ones(3), engine=CPU)
    with pytest.raises(pl.InvalidArgument, match=r"rows has dims \(5,\); the other arguments need \(4,\)"):
        pl.SparseMatmul(D((5,)), D((3, 2)), D((5,), "s32"), D((5,), "s32"), D((3, 2)))


def test_benchdnns_option():
    [case] = expand(["--matmul", "--encoding=:coo+0.99:", "4x1000:1000x20"])
    assert (case.op.sparse, case.op.encoding, case.op.entries, case.flops) == ("weights", "coo", 200, 1600)
