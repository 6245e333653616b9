"""Products whose structure is data: sparse matmul and grouped matmul."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.errors import InvalidArgument
from primlib.functional.call import ArrayCall, with_dims
from primlib.functional.tensors import Tensor, naming
from primlib.layout import MemoryDesc
from primlib.primitives.grouped_matmul import GroupedMatmul
from primlib.primitives.sparse_matmul import MAX_INDEX, SparseMatmul
from primlib.runtime.arrays import as_array, is_opencl_array
from primlib.runtime.memory import Memory


def grouped_matmul(x: Tensor, w: Tensor, sizes: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """Run `GroupedMatmul`: the first sizes[0] rows of x (M, K) times w[0] (K, N), plus bias[0], and so on.

    Sizes on the host must add up to M, or to K if w has rank 2. Those on a device are not read back to be checked.
    """
    host_sizes = None if isinstance(sizes, Memory) or is_opencl_array(sizes) else _as_s32("sizes", sizes)
    call = ArrayCall(
        GroupedMatmul, options, src=x, weights=w, sizes=sizes if host_sizes is None else host_sizes, bias=bias
    )
    src, weights = call.descs["src"], call.descs["weights"]
    if host_sizes is not None and src.ndim == 2 and weights.ndim in (2, 3):
        total = src.dims[0] if weights.ndim == 3 else src.dims[1]
        if host_sizes.sum() != total:
            raise InvalidArgument(f"sizes add up to {host_sizes.sum()}; src {src.dims} needs {total}")
    if bias is not None:
        call.align("src", "bias")
    return call.run()


def sparse_matmul(a: Any, b: Any, **options: Any) -> Any:
    """Return a @ b as a dense tensor. One factor is a sparse matrix of SciPy's, and the other a matrix or a vector.

    CSR and COO are read as they are, and SciPy converts any other format to CSR. Each call copies the sparse matrix to
    the engine, so a matrix that is used often belongs in the memories of a `SparseMatmul` primitive.
    """
    is_a_sparse, is_b_sparse = (hasattr(factor, "tocsr") for factor in (a, b))
    if is_a_sparse == is_b_sparse:
        kinds = f"{type(a).__name__} and {type(b).__name__}"
        raise InvalidArgument(f"a and b have the types {kinds}; exactly one must be a sparse matrix of SciPy's")
    sparse, dense = ("src", "weights") if is_a_sparse else ("weights", "src")
    matrix, other = (a, b) if is_a_sparse else (b, a)
    encoding, values, rows, columns = _entries_of(sparse, matrix)
    call = ArrayCall(SparseMatmul, options, **{sparse: values, dense: other}, rows=rows, columns=columns)

    given = call.descs[dense]
    is_vector = given.ndim == 1
    if is_vector:
        call.inputs[dense] = with_dims(call.inputs[dense], (given.size, 1) if is_a_sparse else (1, given.size))
    shapes = {sparse: matrix.shape, dense: call.descs[dense].dims}
    if given.ndim > 2 or shapes["src"][1] != shapes["weights"][0]:
        raise InvalidArgument(f"src has dims {shapes['src']} and weights {shapes['weights']}; they need (M, K), (K, N)")
    dims = shapes["src"][0], shapes["weights"][1]
    call.dst = call.dst or MemoryDesc(dims, given.dtype)
    if call.dst.dims != dims:
        raise InvalidArgument(f"dst has dims {call.dst.dims}; the other arguments need {dims}")
    outputs = call.execute(encoding=encoding, sparse=sparse)
    return call.results(outputs, dims=[call.dst.size] if is_vector else None)


def _entries_of(name: str, matrix: Any) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """Return the encoding, the values, the rows and the columns of SciPy's matrix, which is checked on the way."""
    if matrix.ndim != 2:
        raise InvalidArgument(f"{name} has dims {matrix.shape}; a sparse factor needs rank 2")
    height, width = matrix.shape
    if matrix.format == "coo":
        rows = _as_s32(f"the rows of {name}", matrix.row, height - 1)
        return "coo", matrix.data, rows, _as_s32(f"the columns of {name}", matrix.col, width - 1)
    matrix = matrix.tocsr()
    pointers = _as_s32(f"the pointers of {name}", matrix.indptr, len(matrix.data))
    if (np.diff(pointers) < 0).any():
        raise InvalidArgument(f"the pointers of {name} decrease; each row must start where the one before it ends")
    stored = slice(matrix.nnz)  # SciPy's arrays may have room for more
    return "csr", matrix.data[stored], pointers, _as_s32(f"the columns of {name}", matrix.indices[stored], width - 1)


def _as_s32(name: str, values: Any, highest: int = MAX_INDEX) -> np.ndarray:
    """Return host integers as s32. They must be from 0 to `highest`."""
    with naming(name):
        array = as_array(values)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidArgument(f"{name} are {array.dtype}; they must be integers")
    highest = min(highest, MAX_INDEX)
    if array.size and not 0 <= array.min() <= array.max() <= highest:
        raise InvalidArgument(f"{name} reach from {array.min()} to {array.max()}; they must be from 0 to {highest}")
    return array.astype(np.int32, copy=False)
