"""What the templates of both device families need: the units of work, and every tensor's offset.

Sizes and strides are launch arguments, so problems with the same formulas and order of axes share a program.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.codegen.emitter import Emitter
from primlib.cl.cores.rows.problem import COUNT, Work
from primlib.cl.cores.rows.schedule import STASH, PassSchedule
from primlib.cl.cores.rows.space import Space
from primlib.cl.index import Index, ceil_div, var
from primlib.cl.plan import Launch, Tensor
from primlib.expr import Expr, variable

OWN_COUNT = variable("own_count")  # of the elements in the unit's part of a row


@dataclass(frozen=True)
class Cut:
    """`size` in pieces of `share`. The last piece takes the rest."""

    size: int
    share: int
    pieces: int

    @staticmethod
    def of(size: int, pieces: int = 1, unit: int = 1) -> Cut:
        """At most that many pieces. They start on multiples of `unit`, and none is shorter."""
        share = max(1, ceil_div(size, pieces * unit)) * unit
        return Cut(size, share, max(0, size - unit) // share + 1)

    def scalars(self, name: str) -> dict[str, int]:
        return {f"{name}s": self.size, f"{name}_share": self.share, f"{name}_pieces": self.pieces}


@dataclass(frozen=True)
class Parts:
    """A row in parts: some whole runs each, or pieces of one run."""

    runs: Cut
    steps: Cut

    @staticmethod
    def of(space: Space, count: int, unit: int = 1) -> Parts:
        return Parts(Cut.of(space.runs, count), Cut.of(space.steps, ceil_div(count, space.runs), unit))

    @property
    def count(self) -> int:
        return self.runs.pieces * self.steps.pieces


@dataclass(frozen=True)
class RowKernel:
    """A *unit* is one part of the rows in one piece of the columns. With `parts`, each has its own `per_row` output."""

    work: Work
    space: Space
    parts: Parts | None
    width: int

    @property
    def column(self) -> Index:
        """In terms of the template's variables, and the lane."""
        raise NotImplementedError

    @property
    def step(self) -> Index:
        raise NotImplementedError

    @property
    def alignment(self) -> int:
        """What the source should show offsets to be multiples of, where they are."""
        return 1

    @property
    def slot(self) -> str:
        """What follows the name of a row's value."""
        return ""

    @property
    def stash(self) -> str:
        """Where a term can wait for the map, if the unit has room for its terms."""
        return ""

    @property
    def row_width(self) -> int:
        return self.width if self.space.across else 1

    @cached_property
    def schedule(self) -> PassSchedule:
        """An empty tensor has no element to load ahead of a loop."""
        tensors = self.work.tensors.values()
        varying = [each.name for each in tensors if self.space.varies_in_a_row(each.name) or not each.desc.size]
        return PassSchedule.of(self.work, varying, bool(self.stash))

    @property
    def outer_kept(self) -> dict[str, int]:
        """Variables with their sizes, innermost first."""
        return {f"outer_{place}": axis.size for place, axis in enumerate(self.space.kept[-2::-1])}

    @property
    def outer_reduced(self) -> dict[str, int]:
        return {f"run_{place}": axis.size for place, axis in enumerate(self.space.reduced[-2::-1])}

    def value(self, io: Emitter, formula: Expr, width: int) -> str:
        """The formula at the current position, as C."""
        values = {name: self._operand(io, name, width) for name in formula.variables()}
        return values[formula.text] if formula.op == "variable" else io.apply("formula", formula, width, **values)

    def store(self, io: Emitter, name: str, value: str, width: int) -> str:
        offset = self.offsets[name]
        if self.parts and name in self.work.per_row:
            offset += var("part * rows")
        tensor = self.work.tensors[name]
        twins = [f"{name} == {each.name}" for each in self.work.used if each.desc == tensor.desc and not each.writes]
        if tensor.streams and twins:  # in place, bypassing the cache would evict the line that was just read
            cached, streamed = (io.store(replace(tensor, streams=on), offset, value, width) for on in (False, True))
            return f"if ({' || '.join(twins)}) {cached}\nelse {streamed}"
        return io.store(tensor, offset, value, width)

    @property
    def offsets(self) -> Mapping[str, Index]:
        return self._addressing[0]

    def launch(self, template: str, groups: int, group: int, scalars: Mapping[str, int]) -> Launch:
        sizes = {f"{name}_size": size for name, size in (self.outer_kept | self.outer_reduced).items()}
        sizes |= {"runs": self.space.runs, "steps": self.space.steps, "count": self.work.count}
        if self.parts:
            sizes |= {"rows": self.space.rows} | self.parts.runs.scalars("run") | self.parts.steps.scalars("step")
        scalars = {**sizes, **self._addressing[1], **scalars}
        return Launch(template, self, self.work.used, (groups,), (group,), scalars, in_place=True)

    def _operand(self, io: Emitter, name: str, width: int) -> str:
        counts = {COUNT.text: "count", OWN_COUNT.text: "(run_end - run_begin) * (step_end - step_begin)"}
        if name == STASH.text:
            return self.stash
        if name in self.work.tensors and all(fold.name != name for fold in self.work.folds):
            return io.load(self.work.tensors[name], self.offsets[name], width)
        text = f"(real)({counts[name]})" if name in counts else f"row_{name}{self.slot}"
        return text if width == 1 else f"({io.real(width)})({text})"

    @cached_property
    def _addressing(self) -> tuple[dict[str, Index], dict[str, int]]:
        """The offsets, and the strides that they take as arguments. Tensors that lie alike share those."""
        space, offsets, scalars = self.space, {}, {}
        owners: dict[tuple[int, ...], Tensor] = {}
        variables = ["column", *self.outer_kept, "step", *self.outer_reduced]
        axes = dict(zip(variables, (*space.kept[::-1], *space.reduced[::-1])))
        inner = axes.pop("column" if space.across else "step")
        for tensor in self.work.used:
            name, pitch = tensor.name, inner.strides.get(tensor.name, 0)
            offset = space.irregular.get(name, Index()).substitute(column=self.column, step=self.step)
            offset += (self.column if space.across else self.step) * pitch
            strides = {label: axis.strides[name] for label, axis in axes.items() if name in axis.strides}
            owner = owners.setdefault((pitch, *(strides.get(label, 0) for label in axes)), tensor).name
            for label, stride in strides.items():
                unit = self.alignment if pitch and stride % self.alignment == 0 else 1
                scalars[f"{label}_stride_of_{owner}"] = stride // unit
                offset += var(f"{label} * {label}_stride_of_{owner}") * unit
            offsets[name] = offset
        return offsets, scalars
