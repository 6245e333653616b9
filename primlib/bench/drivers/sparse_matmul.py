"""The driver --sparse-matmul, which also runs benchdnn's `--matmul --encoding`. A problem is SRC:WEIGHTS."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, factors
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.drivers.products import PRODUCT_OPTIONS, spell_product
from primlib.bench.notation.options import Option, Values, choice, fields, natural, number
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument, Unimplemented
from primlib.layout import MemoryDesc
from primlib.primitives.matmul import Matmul
from primlib.primitives.sparse_matmul import ENCODINGS, SparseMatmul

DEFAULT_SPARSITY = "0.9"


class Encoding(NamedTuple):
    name: str
    sparsity: float  # the share of the elements that are not stored

    def entries(self, matrix: MemoryDesc) -> int:
        """Count the elements that are stored. As in benchdnn, there is at least one."""
        return max(1, round(matrix.size * (1 - self.sparsity)))


def _parse_encoding(text: str) -> Encoding | None:
    """Read ENCODING[+SPARSITY], or nothing for a dense tensor."""
    if not text:
        return None
    name, plus, share = text.partition("+")
    sparsity = number(share if plus else DEFAULT_SPARSITY)
    if not 0 <= sparsity <= 1:
        raise InvalidArgument(f"the sparsity is {share}; it must be from 0 to 1")
    return Encoding(choice((*ENCODINGS, "packed"))(name), sparsity)


parse_encodings = fields(_parse_encoding, 3)  # for src, weights and dst


class SparseMatmulDriver(Driver):
    name = "sparse-matmul"
    op_class = SparseMatmul
    example = "1024x1024:1024x64"
    tensor_count = 2
    options = (
        *PRODUCT_OPTIONS,
        Option("encoding", "csr::", parse_encodings),
        Option("entries", "undef", lambda text: None if text == "undef" else natural(text)),  # overrides the sparsity
    )
    samples = (
        typical("--dt={dt} --wtag={wtag} --entries={n} {c}x{h}:{h}x{w}"),
        small("--encoding=csr+0.7:: --attr-post-ops=sum+relu {n}x19:19x21", n=9),
        small("--encoding=:csr+0.5: --dt=f16 4x11:11x130"),
        small("--encoding=coo+0.5:: 7x90:90x1"),
        larger("--encoding=csr::,coo::,:coo: --dt=f32,bf16 300x200:200x136"),
        larger("--encoding=coo:: --entries=40 17x9:9x{n}", n=70),
        larger("--encoding=csr:: --entries=9000 200x300:300x1"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> SparseMatmul:
        of_src, of_weights, of_dst = values["encoding"]
        encoding = of_src or of_weights
        if of_dst or not encoding or (of_src and of_weights) or values["bia-dt"]:
            raise Unimplemented("a sparse matmul is implemented for one sparse factor, a dense dst and no bias")
        if encoding.name not in ENCODINGS:
            raise Unimplemented(f"the sparse encoding {encoding.name} is implemented only for the weights of --matmul")
        src_type, weights_type, dst_type = values["dt"]
        matrices = {
            "src": tensor(problem.tensors[0], src_type, values["stag"]),
            "weights": tensor(problem.tensors[1], weights_type, values["wtag"]),
        }
        dst_dims = Matmul(tensor(matrices["src"].dims, "f32", "any"), matrices["weights"]).dst.dims
        sparse = "src" if of_src else "weights"
        matrix = matrices[sparse]
        entries = values.get("entries")
        if entries is None:
            entries = encoding.entries(matrix)
        matrices[sparse] = tensor([entries], matrix.dtype, "a")
        return SparseMatmul(
            **matrices,
            rows=tensor([matrix.dims[0] + 1 if encoding.name == "csr" else entries], "s32", "a"),
            columns=tensor([entries], "s32", "a"),
            dst=tensor(dst_dims, dst_type, values["dtag"]),
            encoding=encoding.name,
            sparse=sparse,
        )

    def spell(self, op: SparseMatmul) -> list[str]:
        matrices = {op.sparse: tensor(op.shape, op.descs[op.sparse].dtype, "any"), op.dense: op.descs[op.dense]}
        src, weights = matrices["src"], matrices["weights"]
        encodings = [op.encoding if name == op.sparse else "" for name in ("src", "weights", "dst")]
        options = spell_options(encoding=encodings, entries=op.entries)
        return [*spell_product(src, weights, op.dst, None), *options, spell_dims(src.dims, weights.dims)]

    def fill(self, op: SparseMatmul, rng: np.random.Generator) -> Arrays:
        """Entries at random places, some of which repeat. They are in no order that the encoding does not need."""
        terms = op.entries // _lines(op) + 1
        dense, values = factors(rng, op.descs[op.dense], op.descs[op.sparse], op.dst, terms)
        rows, columns = (rng.integers(0, max(1, size), op.entries) for size in op.shape)
        if op.encoding == "csr":
            rows = np.searchsorted(np.sort(rows), np.arange(op.shape[0] + 1))
        return {op.dense: dense, op.sparse: values, "rows": rows, "columns": columns}

    def tolerance(self, op: SparseMatmul, name: str, expected: np.ndarray) -> Tolerance:
        """With few entries, most of dst is rightly 0."""
        return Tolerance(max_zeros=0.9 if op.entries > _lines(op) else 1.0, allow_ties=False)

    def flops(self, op: SparseMatmul) -> int:
        return 2 * op.entries * op.dst.size // _lines(op)


def _lines(op: SparseMatmul) -> int:
    """Count the rows or columns of dst among which the entries are divided, or return 1 if there are none."""
    return max(1, op.dst.dims[0 if op.sparse == "src" else 1])
