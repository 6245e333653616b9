"""output[batch, row, column] = sum over segment and term of left[batch, row, ...] * right[batch, ..., column].

A primitive says where the factors lie, in terms of the five variables below. The kernel reads a factor in place if
its layout suits the tile. If not, each work-item copies the part that it needs, converted to f32, into its cache.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.cl.plan import Launch, Tensor
from primlib.cl.register_tile.blocking import Block, Tile, share_out
from primlib.planning import require

BATCH, ROW, COLUMN, SEGMENT, TERM = map(var, ("batch", "row", "column", "segment", "term"))


def require_vectors(device: Device) -> None:
    device.require_family("cpu")
    require(device.vector_registers >= 8, f"the device has {device.vector_registers} vector registers; needs 8")


@dataclass(frozen=True)
class Factor:
    tensor: Tensor
    offset: Index
    bounds: tuple[Bound, ...] = ()  # it is 0 outside them; along a segment they hold on one interval

    def at(self, **values: Index | int) -> Factor:
        bounds = tuple(bound.substitute(**values) for bound in self.bounds)
        return Factor(self.tensor, self.offset.substitute(**values), bounds)

    def steps_by(self, **strides: int) -> bool:
        """Whether the offset is linear in these variables, with these strides."""
        rest = self.offset - sum(var(name) * stride for name, stride in strides.items())
        return rest.variables.isdisjoint(strides)


@dataclass(frozen=True)
class Product:
    batches: int
    rows: int
    columns: int
    segments: int
    terms: int  # in each segment
    left: Factor
    right: Factor
    coordinates: tuple[Index, ...]  # of the output
    epilogue: Epilogue
    tile: Tile

    @cached_property
    def block(self) -> Block:
        return Block.of(self.tile, self.columns, self.segments, self.terms)

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.tile.width)

    @property
    def label(self) -> str:
        return f"{self.tile.rows}x{self.tile.width}"

    @property
    def left_in_place(self) -> bool:
        """Whether each row's chunk is a run of floats."""
        is_plain = self.left.tensor.desc.dtype == "f32" and not self.left.bounds
        return is_plain and self.left.steps_by(**self._chunk_strides(1))

    @property
    def right_in_place(self) -> bool:
        """Whether each panel's chunk is a run of floats inside the tensor, even for a last, partial panel."""
        width, desc = self.tile.width, self.right.tensor.desc
        panel = self.right.at(column=var("panel", self.panels) * width + lanes(width))
        is_run = panel.offset.is_contiguous(width) and panel.steps_by(**self._chunk_strides(width))
        sizes = {"batch": self.batches, "segment": self.segments, "term": self.terms}
        reach = panel.at(**{name: var(name, size) for name, size in sizes.items()}).offset.high
        return desc.dtype == "f32" and is_run and (self.columns % width == 0 or reach < desc.span)

    @property
    def address_spaces(self) -> list[str]:
        return ["global" if in_place else "private" for in_place in (self.left_in_place, self.right_in_place)]

    @property
    def copy_width(self) -> int:
        """The widest vector of the left factor's terms that every chunk holds."""
        shortest = self.terms % self.block.terms or self.block.terms
        return min(self.tile.lanes, 1 << (shortest.bit_length() - 1)) if self.left.steps_by(term=1) else 1

    @property
    def has_short_segments(self) -> bool:
        """Whether the copy of a segment is worth unrolling."""
        return self.terms <= 24

    @property
    def unrolls_finish(self) -> bool:
        """It takes long to compile, and pays only for vector stores after short sums."""
        is_short = self.segments * self.terms <= 128 and self.columns % self.tile.lanes == 0
        return is_short and self.is_by_rows(self.epilogue.output.at(self.coordinates))

    def is_by_rows(self, offset: Index) -> bool:
        """Whether neighbouring columns lie side by side."""
        width = self.tile.lanes
        return offset.substitute(column=var("vector") * width + lanes(width)).is_contiguous(width)

    def launch(self, device: Device) -> Launch:
        grid = share_out(device, self.tile, self.block, self.batches, self.rows, self.columns)
        tensors = (self.left.tensor, self.right.tensor, *self.epilogue.tensors)
        return Launch("register_tile/product.cl.mako", self, tensors, grid, (1, 1, 1), {"rows": self.rows})

    def _chunk_strides(self, stride: int) -> dict[str, int]:
        strides = {"segment": (self.block.segments, self.terms * stride), "term": (self.terms, stride)}
        return {name: step for name, (size, step) in strides.items() if size > 1}
