"""The product of a sparse matrix and a dense one."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_choice
from primlib.layout import MemoryDesc
from primlib.op import Changes, Input, Op, Output

ENCODINGS = ("csr", "coo")
MAX_INDEX = 2**31 - 1  # indices and pointers are s32


@dataclass(frozen=True)
class SparseMatmul(Op):
    """dst = src @ weights, where the factor that `sparse` names is a list of *entries*: its stored values.

    `columns` has the column of each entry. With the encoding "coo", `rows` has the row of each. With "csr" it has
    pointers: row r has the entries from rows[r] up to rows[r + 1]. Only dst tells the size that the indices leave open.

    Entries may come in any order, those at one place add up, and those outside the matrix are left out. Pointers are
    clamped to the entries. Pointers that decrease give an unspecified result, but never an access out of bounds.
    """

    src: MemoryDesc
    weights: MemoryDesc
    rows: MemoryDesc
    columns: MemoryDesc
    dst: MemoryDesc
    _: KW_ONLY
    encoding: str = "csr"
    sparse: str = "src"

    family = "sparse_matmul"
    arguments = (Input("src"), Input("weights"), Input("rows"), Input("columns"), Output("dst"))
    takes_post_ops = True

    def validate(self) -> Changes:
        check_choice("encoding", self.encoding, ENCODINGS)
        check_choice("sparse", self.sparse, ("src", "weights"))
        self.check_floats("src", "weights", "dst")
        for name in self.dense, "dst":
            self.check_rank(name, 2, 2)
        self.check_rank(self.sparse, 1, 1)
        for name in "rows", "columns":
            self.check_dtype(name, "s32")
        if any(isinstance(size, int) and size > MAX_INDEX for size in (self.entries, *self.shape)):
            raise InvalidArgument(
                f"{self.sparse} has {self.entries} entries in {self.shape}; each size must be at most {MAX_INDEX}"
            )
        if self.sparse == "src":
            self.infer("dst", (self.dst.dims[0], self.weights.dims[1]), self.dst.dtype)
        else:
            self.infer("dst", (self.src.dims[0], self.dst.dims[1]), self.dst.dtype)
        self.infer("columns", (self.entries,), "s32")
        height = self.shape[0]
        pointers = None if height is None else height + 1
        self.infer("rows", (pointers if self.encoding == "csr" else self.entries,), "s32")
        return {"encoding": str(self.encoding), "sparse": str(self.sparse)}

    @property
    def dense(self) -> str:
        """The name of the other factor."""
        return "weights" if self.sparse == "src" else "src"

    @property
    def entries(self) -> int:
        """How many values the sparse factor stores."""
        return self.descs[self.sparse].dims[0]

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns of the sparse factor."""
        if self.sparse == "src":
            return self.dst.dims[0], self.weights.dims[0]
        return self.src.dims[1], self.dst.dims[1]
