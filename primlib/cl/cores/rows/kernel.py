"""What the templates of both device families share: finding a task's rows, addressing tensors and printing formulas.

The size and the strides of every axis are launch arguments, whether or not the problem's dims are varying, so problems
with the same formulas and order of axes share a program.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.codegen.emitter import Emitter
from primlib.cl.codegen.swizzle import swizzle
from primlib.cl.cores.rows.layout import RowAxis, RowLayout
from primlib.cl.cores.rows.partition import RowSplit
from primlib.cl.cores.rows.passes import SAVED_TERM, PassSchedule
from primlib.cl.cores.rows.problem import PLACE, ROW_LENGTH, Fold, RowWork
from primlib.cl.cores.rows.whole_blocks import BlockPerRow, GroupedTensor, ShortTensor
from primlib.cl.index import Bound, Index, argument, lanes, var
from primlib.cl.outline import outline
from primlib.cl.plan import Launch, Tensor
from primlib.expr import Expr, variable

PART_LENGTH = variable("part_length")  # in a formula, the number of elements in the task's part of a row

_LENGTHS_IN_C = {
    ROW_LENGTH.text: "row_length",
    PART_LENGTH.text: "(segment_end - segment_begin) * (column_end - column_begin)",
}


@dataclass(frozen=True)
class RowKernel:
    """The plan that a template of the rows core sees. Each device family has a subclass.

    With a `split`, a task covers one part of its rows, and the `per_row` outputs have an element for each part.
    """

    work: RowWork
    layout: RowLayout
    split: RowSplit | None
    width: int  # the elements in a vector

    @property
    def row(self) -> Index:
        """The row of each lane, in terms of the template's variable `row`."""
        raise NotImplementedError

    @property
    def column(self) -> Index:
        """The column of each lane, in terms of the template's variable `column`."""
        raise NotImplementedError

    @property
    def row_digit(self) -> tuple[str, Index]:
        """The template's variable that tells apart the tasks along the row axis, and the number of its values."""
        raise NotImplementedError

    @property
    def alignment(self) -> int:
        """The source shows which strides are multiples of this many elements."""
        return 1

    @property
    def fixed_columns(self) -> int:
        """The number of columns in a segment if the source shows it, and otherwise 0."""
        return 0

    @property
    def fixed_segments(self) -> int:
        """The same for the number of segments in a row."""
        return 0

    def is_full_size(self, tensor: Tensor) -> bool:
        """Whether a tensor has an element, or padding, for each element of each row."""
        return math.prod(tensor.desc.padded_dims) >= self.layout.all_rows * self.layout.row_length

    @property
    def saved_term(self) -> str | None:
        """The C lvalue in which the current term can wait for the map, if the task has room for its terms."""
        return None

    def row_value(self, name: str) -> str:
        """The C lvalue of a fold's result, or of a constant, for the current rows."""
        return f"row_{name}"

    @property
    def row_lanes(self) -> int:
        """How many rows one vector spans."""
        return self.width if self.layout.is_column_major else 1

    @property
    def column_lanes(self) -> int:
        """How many columns one vector spans."""
        return 1 if self.layout.is_column_major else self.width

    @property
    def halved_widths(self) -> list[int]:
        """The widths that a vector goes through as the lanes of one row are merged: 8, 4, 2 and 1 for 16."""
        return [self.width >> step for step in range(1, self.column_lanes.bit_length())]

    @cached_property
    def schedule(self) -> PassSchedule:
        varying = []
        for tensor in self.work.tensors.values():
            is_empty = tensor.desc.size == 0  # it has no element that could be loaded ahead of a loop
            if is_empty or self.layout.varies_within_a_row(tensor.name):
                varying.append(tensor.name)
        if self.layout.varies_within_a_row(PLACE.text):
            varying.append(PLACE.text)
        return PassSchedule.of(self.work, varying, can_save_terms=self.saved_term is not None)

    @property
    def batch_axes(self) -> dict[str, RowAxis]:
        """The batch axes by the names of their variables, innermost first."""
        return {f"batch_{number}": axis for number, axis in enumerate(reversed(self.layout.kept[:-1]))}

    @property
    def segment_axes(self) -> dict[str, RowAxis]:
        """The axes that count the segments, by the names of their variables, innermost first."""
        return {f"segment_{number}": axis for number, axis in enumerate(reversed(self.layout.reduced[:-1]))}

    @property
    def task_digits(self) -> dict[str, Index]:
        """The variables that say which rows and which part a task covers, in terms of `task`."""
        name, count = self.row_digit
        radices = {name: count, **_sizes(self.batch_axes)}
        if not self.split:
            return _digits(var("task"), radices)
        chunks = {"column_chunk": argument("column_chunks", self.split.columns.chunks), "segment_chunk": Index()}
        return _digits(var("task"), {**radices, "part": Index()}) | _digits(var("part"), chunks)

    @property
    def segment_digits(self) -> dict[str, Index]:
        """The variables of the segment axes, in terms of `segment`."""
        return _digits(var("segment"), _sizes(self.segment_axes))

    @cached_property
    def offsets(self) -> Mapping[str, Index]:
        """The offset of the current vector in each tensor. Tensors that lie alike share their stride arguments."""
        if self.layout.is_column_major:
            along_vector = self.row
            outer_axes = {**self.batch_axes, "column": self.layout.reduced[-1], **self.segment_axes}
        else:
            along_vector = self.column
            outer_axes = {"row": self.layout.kept[-1], **self.batch_axes, **self.segment_axes}
        first_with_strides: dict[tuple[int, ...], str] = {}
        offsets = {}
        for tensor in self._addressed:
            lane_stride = self.layout.vector_axis.stride(tensor)
            strides = {name: axis.stride(tensor) for name, axis in outer_axes.items()}
            owner = first_with_strides.setdefault((lane_stride, *strides.values()), tensor)
            offset = self.layout.extra_offsets.get(tensor, Index()).substitute(row=self.row, column=self.column)
            offset += along_vector * lane_stride
            for name, stride in strides.items():
                if stride and tensor == PLACE.text:  # a block's size, with which the masks of whole blocks fold away
                    offset += var(name) * stride
                elif stride:
                    factor = self.alignment if lane_stride and stride % self.alignment == 0 else 1
                    offset += var(name) * argument(f"{name}_stride_of_{owner}", stride // factor) * factor
            if self.split and tensor in self.work.per_row:
                offset += var("part") * argument("all_rows", self.layout.all_rows)
            offsets[tensor] = offset
        for each in self.work.used_tensors:
            if isinstance(each, GroupedTensor):
                offsets[each.name] += offsets[PLACE.text] // each.group * each.group_stride
        return offsets

    @property
    def _addressed(self) -> list[str]:
        """The names that have offsets: the tensors, and PLACE if a formula or a bound reads it."""
        tensors = self.work.used_tensors
        names = [tensor.name for tensor in tensors]
        reads_place = PLACE.text in self.work.variables or any(isinstance(each, ShortTensor) for each in tensors)
        return [*names, PLACE.text] if reads_place else names

    def _bounds(self, tensor: Tensor) -> list[Bound]:
        return [Bound(self.offsets[PLACE.text], tensor.limit)] if isinstance(tensor, ShortTensor) else []

    def evaluate(self, io: Emitter, name: str, formula: Expr, width: int) -> str:
        """The C expression of a formula at the current position. `name` says what the formula computes."""
        operands = {operand: self._operand(io, operand, width) for operand in formula.variables()}
        if formula.op == "variable":
            return operands[formula.text]
        return io.apply(f"compute_{name}", formula, width, **operands)

    def term(self, io: Emitter, fold: Fold) -> str:
        """The C expression of a fold's term for the current vector."""
        return self.evaluate(io, f"{fold.name}_term", fold.term, self.width)

    def lanes_of(self, io: Emitter, vector: str, first: int, width: int) -> str:
        """The C expression of `width` lanes of a vector. Oclgrind takes some `.lo` and `.hi` for uninitialised."""
        return swizzle(io.real(width), [(vector, first + lane) for lane in range(width)])

    def store(self, io: Emitter, name: str, value: str, width: int) -> str:
        """The C statement that stores `value` in an output at the current position."""
        output = self.work.tensors[name]
        offset = self.offsets[name]
        if isinstance(output, BlockPerRow):
            return "\n".join(_store_blocks(io, output, offset, value, width))
        store = io.store(output, offset, value, width, self._bounds(output))
        if not output.streams:
            return store
        inputs = [tensor for tensor in self.work.used_tensors if not tensor.writes]
        aliases = [tensor.name for tensor in inputs if tensor.desc.placement == output.desc.placement]
        if not aliases:
            return store
        # In place, a store that bypasses the cache would evict the line that was just read.
        is_in_place = " || ".join(f"{name} == {alias}" for alias in aliases)
        cached_store = io.store(replace(output, streams=False), offset, value, width, self._bounds(output))
        return f"if ({is_in_place}) {cached_store}\nelse {store}"

    def launch(self, template: str, groups: int, group: int, own_sizes: Sequence[Index]) -> Launch:
        """The launch of this kernel. `own_sizes` are the arguments that only the family's template reads."""
        indices = [*self._common_sizes(), *own_sizes, *self.offsets.values()]
        tensors = self.work.used_tensors
        key = self._source_key(tensors)
        return Launch(template, self, tensors, (groups,), (group,), in_place=True, indices=indices, source_key=key)

    def _source_key(self, tensors: Sequence[Tensor]) -> Hashable:
        """What lets problems that differ only in their sizes share one rendering."""
        if any(tensor.streams for tensor in tensors):  # their stores compare the tensors' layouts
            return None
        facts = [
            (tensor.desc.size == 0, self.is_full_size(tensor), self.layout.varies_within_a_row(tensor.name))
            for tensor in tensors
        ]
        bounds = [self._bounds(tensor) for tensor in tensors]
        blocks = [(tensor.name, tensor.desc.blocks) for tensor in tensors if isinstance(tensor, BlockPerRow)]
        return outline((self, self.offsets, facts, self.fixed_segments, bounds, blocks))

    def _common_sizes(self) -> list[Index]:
        """The launch arguments that common.cl.mako and the formulas read."""
        sizes = [*_sizes(self.batch_axes).values(), *_sizes(self.segment_axes).values()]
        if self.split:
            sizes += self.split.segments.arguments("segment") + self.split.columns.arguments("column")
        else:
            if self.segment_axes:
                sizes.append(argument("segments", self.layout.segments))
            sizes.append(argument("columns", self.layout.columns))
        if ROW_LENGTH.text in self.work.variables:
            sizes.append(argument("row_length", self.work.row_length))
        return sizes

    def _operand(self, io: Emitter, name: str, width: int) -> str:
        """The C expression of one variable of a formula."""
        if name == SAVED_TERM.text and self.saved_term:
            return self.saved_term
        is_folded_here = any(fold.name == name for fold in self.work.folds)
        if name in self.work.tensors and not is_folded_here:
            tensor = self.work.tensors[name]
            return io.load(tensor, self.offsets[name], width, self._bounds(tensor))
        if name == PLACE.text:
            return _as_floats(io, self.offsets[name], width)
        value = f"(real)({_LENGTHS_IN_C[name]})" if name in _LENGTHS_IN_C else self.row_value(name)
        return value if width == 1 else f"({io.real(width)})({value})"


def _store_blocks(io: Emitter, output: BlockPerRow, offset: Index, variable_name: str, width: int) -> Iterator[str]:
    """A statement for each lane of a variable, which stores it as the first element of a block of zeros."""
    [(_, block)] = output.desc.blocks
    is_first = Bound(lanes(block), 1)
    for lane, value in enumerate(io.components(variable_name, width)):
        yield io.store(output, offset.at(lane) + lanes(block), f"({io.real(block)})({value})", block, [is_first])


def _as_floats(io: Emitter, index: Index, width: int) -> str:
    """The C expression of an index in each lane. If it grows with the lane, only the first lane's is converted."""
    if width > 1 and index.is_contiguous(width):
        return f"({io.number(index.at(0), width)} + {io.number(lanes(width), width)})"
    return io.number(index, width)


def _sizes(axes: Mapping[str, RowAxis]) -> dict[str, Index]:
    return {name: argument(f"{name}_size", axis.size) for name, axis in axes.items()}


def _digits(number: Index, radices: Mapping[str, Index]) -> dict[str, Index]:
    """The digits of a number by their names, innermost first. The outermost digit does not use its radix."""
    digits = {}
    for position, (name, radix) in enumerate(radices.items(), 1):
        if position == len(radices):
            digits[name] = number
        else:
            digits[name] = number % radix
            number //= radix
    return digits
