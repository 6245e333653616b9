"""A reorder between layouts that run different ways, as many matrices to transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.index import Bound, Index, ceil_div, unravel
from primlib.cl.plan import Tensor
from primlib.expr import variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require


class Piece(NamedTuple):
    """`coordinate[dim] // unit % size`, a digit that neither layout splits."""

    dim: int
    unit: int
    size: int

    def stride(self, desc: MemoryDesc) -> int:
        return desc.offset([self.unit * (dim == self.dim) for dim in range(desc.ndim)])


Run = tuple[Piece, ...]  # outermost first


@dataclass(frozen=True)
class Transposition:
    """Run 0 is the elements that lie together in src, run 1 those in dst, and run 2 counts the matrices."""

    dims: tuple[int, ...]
    runs: tuple[Run, Run, Run]

    @staticmethod
    def between(src: MemoryDesc, dst: MemoryDesc) -> Transposition:
        pieces = _pieces(src, dst)
        of_dst = _run(dst, pieces)
        of_src = _run(src, [piece for piece in pieces if piece not in of_dst[-1:]])
        require(of_src and of_dst, f"src is {src} and dst is {dst}; needs a different dim of stride 1 in each")
        of_dst = _run(dst, [piece for piece in pieces if piece not in of_src])
        outer = sorted(set(pieces) - {*of_src, *of_dst}, key=lambda piece: (-piece.stride(dst), piece))
        return Transposition(src.dims, (of_src, of_dst, tuple(outer)))

    @property
    def lengths(self) -> list[int]:
        return [_length(run) for run in self.runs]

    def coordinates(self, *positions: Index) -> list[Index]:
        """Of the element at a position in each run."""
        coordinates = [Index()] * len(self.dims)
        for run, position in zip(self.runs, positions):
            for piece, value in zip(run, unravel(position, [piece.size for piece in run])):
                coordinates[piece.dim] += value * piece.unit
        return coordinates

    def outside_padding(self, coordinates: Sequence[Index]) -> list[Bound]:
        pieces = (piece for run in self.runs for piece in run)
        return [Bound(coordinates[dim], self.dims[dim]) for dim, unit, _ in pieces if self.dims[dim] % unit]


def moved_epilogue(descs: Descs, attr: Attr) -> Epilogue:
    """A reorder's epilogue, for a kernel that has loaded src itself and passes it as `value`."""
    epilogue = Epilogue.of(descs, attr, formula=variable("src"))
    operands = tuple(tensor for tensor in epilogue.operands if tensor.name != "src")
    return replace(epilogue, formula=epilogue.formula.substitute(src=VALUE), operands=operands)


def is_copy(src: Tensor, epilogue: Epilogue) -> bool:
    """Whether the bits must arrive as they are."""
    return epilogue.formula == VALUE and src.desc.dtype == epilogue.output.desc.dtype


def _pieces(src: MemoryDesc, dst: MemoryDesc) -> list[Piece]:
    pieces = []
    for dim, size in enumerate(src.dims):
        units = sorted({digit.unit for digit in src.digits + dst.digits if digit.dim == dim and digit.unit < size})
        for unit, end in zip(units, [*units[1:], size]):
            require(end == size or end % unit == 0, f"dim {dim} has blocks of {unit} and {end}; needs them to nest")
            pieces.append(Piece(dim, unit, ceil_div(end, unit)))
    return pieces


def _run(desc: MemoryDesc, pieces: Sequence[Piece]) -> Run:
    """As many of the pieces as fill memory from a stride of 1 upwards."""
    by_stride, run = {piece.stride(desc): piece for piece in pieces}, list[Piece]()
    while _length(run) in by_stride:
        run.insert(0, by_stride[_length(run)])
    return tuple(run)


def _length(run: Sequence[Piece]) -> int:
    return math.prod(piece.size for piece in run)
