"""A recurrent problem as copies, products and formulas, and the tensors and buffers that those work on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from primlib.cl.cores.contraction import BATCH, K, M, N
from primlib.cl.index import Index, argument, product, round_up, value_of, var
from primlib.cl.ops.rnn.statements import CHANNEL, Address, Statements
from primlib.cl.plan import Tensor
from primlib.expr import variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.rnn import Rnn

Extent = Index | int

# A kernel either takes these as launch arguments, or loops over variables of the same names.
LAYER, DIRECTION, STEP = argument("layer", 0), argument("direction", 0), argument("time_step", 0)
ROW = var("row")  # of the batch
GATE = BATCH  # each gate is one matrix of a batched product
SUMS = [variable(f"sum_of_gate{gate}") for gate in range(4)]  # the results of a stage's products
LINE = 16  # elements; each row of a buffer starts at a multiple of this


class ChannelMap(NamedTuple):
    """Statements that run for each channel, inside loops over variables of these names and counts."""

    loops: dict[str, Extent]
    channels: int
    body: Statements


class Product(NamedTuple):
    """A part of a stage's sums: `terms` products of `a`, at ROW and K, by `weights`, at GATE, K and N."""

    a: Address
    weights: Address
    terms: int


class Stage(NamedTuple):
    """A part of a step. Its body runs for each ROW and CHANNEL, and reads the first `gates` of `SUMS`."""

    channels: int
    body: Statements
    products: tuple[Product, ...] = ()
    gates: int = 0


class MatrixProduct(NamedTuple):
    """A GEMM for each of `gates`. `a` and `b` are at GATE, M, N and K, and so are the output's `coordinates`."""

    gates: int
    m: Extent
    n: int
    k: Extent
    a: Address
    b: Address
    output: Tensor
    coordinates: tuple[Index, ...]


@dataclass(frozen=True)
class RowMajorArray:
    """A row-major array, of which some sizes are launch arguments."""

    tensor: Tensor
    sizes: tuple[Extent, ...]

    def at(self, *coordinates: Extent) -> Address:
        offset = Index()
        for coordinate, size in zip(coordinates, self.sizes, strict=True):
            offset = offset * size + coordinate
        return Address(self.tensor, offset)


@dataclass
class Recurrence:
    """The work of a problem, in the order of these fields. Those from `before_steps` to `after_steps` are one pass."""

    op: Rnn
    descs: Descs
    is_backward: bool = False  # whether the layers and the steps are taken from the last to the first
    first_maps: list[ChannelMap] = field(default_factory=list)
    before_steps: list[MatrixProduct] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    after_steps: list[MatrixProduct] = field(default_factory=list)
    last_maps: list[ChannelMap] = field(default_factory=list)
    scratch_end: int = 0

    def __post_init__(self) -> None:
        self.sizes = sizes = self.op.sizes
        self.length = argument("sequence_length", sizes.steps)
        self.batch = argument("batch_size", sizes.batch)
        self.all_rows = argument("all_rows", sizes.steps * sizes.batch)
        self.over_layers: dict[str, Extent] = {"layer": sizes.layers, "direction": sizes.directions}
        self.over_states = self.over_layers | {"row": self.batch}
        self.over_sequence: dict[str, Extent] = {"time_step": self.length, "row": self.batch}

    def passes(self) -> Iterator[dict[str, int]]:
        """The launch arguments of each pass."""
        for layer in self.in_order(self.sizes.layers):
            for direction in range(self.sizes.directions):
                yield {"layer": layer, "direction": direction}

    def in_order(self, count: int) -> range:
        return range(count)[:: -1 if self.is_backward else 1]

    def buffer(self, name: str, *sizes: Extent) -> RowMajorArray:
        """A new array in scratch. Its last size is rounded up, so that its rows are aligned."""
        sizes = (*sizes[:-1], round_up(sizes[-1], LINE))
        return self.dense_buffer(name, sizes)

    def dense_buffer(self, name: str, sizes: Sequence[Extent]) -> RowMajorArray:
        desc = MemoryDesc((max(LINE, value_of(product(map(value_of, sizes)))),), self.op.real_dtype)
        tensor = Tensor(name, desc, writes=True, scratch=self.scratch_end)
        self.scratch_end = tensor.scratch_end
        return RowMajorArray(tensor, tuple(sizes))

    def tensor(self, name: str) -> Tensor:
        return Tensor(name, self.descs[name], writes=any(output.name == name for output in self.op.outputs))

    def at(self, name: str, *coordinates: Extent, varying: Sequence[int] = ()) -> Address:
        """An element of an argument. The sizes of its `varying` dims stay out of the offset."""
        addressed = Tensor(name, self.descs[name].with_varying(varying))
        return Address(self.tensor(name), addressed.at(coordinates))

    def in_sequence(self, name: str, direction: int, channel: Extent = CHANNEL) -> Address:
        """The element of a sequence that a direction visits at STEP."""
        return self.at(name, self.time(direction), ROW, channel, varying=(0, 1))

    def time(self, direction: int) -> Index:
        """The position in the sequence that a direction visits at STEP."""
        return self.length - 1 - STEP if self.op.is_reversed(direction) else STEP

    def in_state(self, name: str) -> Address:
        return self.at(name, LAYER, DIRECTION, ROW, CHANNEL, varying=(2,))

    def in_layer(self, name: str, *coordinates: Extent) -> Address:
        """An element of the current pass's weights."""
        return self.at(name, LAYER, DIRECTION, *coordinates)

    def in_workspace(self, column: Extent, step: Extent = STEP, row: Index = ROW) -> Address:
        sizes = self.sizes
        extents = sizes.layers, sizes.directions, self.length, self.batch, self.descs["workspace"].dims[-1]
        return RowMajorArray(self.tensor("workspace"), extents).at(LAYER, DIRECTION, step, row, column)

    def saved(self, number: int) -> Address:
        """One of the op's `saved_fields` in the workspace."""
        return self.in_workspace(self.sizes.inputs + self.sizes.states + number * self.sizes.hidden + CHANNEL)

    def over_rows(self, gates: int, n: int, k: int, a: Address, b: Address, output: Address) -> MatrixProduct:
        """The product whose rows are those of all steps. `a` and `output` are given at STEP and ROW."""
        all_steps = {"time_step": Index(), "row": M}
        a, output = a.substitute(**all_steps), output.substitute(**all_steps, channel=N)
        return MatrixProduct(gates, self.all_rows, n, k, a, b, output.tensor, (output.offset,))

    def summed_over_rows(
        self, gates: int, m: int, n: int, a: Address, b: Address, name: str, *gate: Index
    ) -> MatrixProduct:
        """The gradient `name` of some weights, from `a` and `b` at STEP, ROW and CHANNEL."""
        all_steps = {"time_step": Index(), "row": K}
        a, b = a.substitute(**all_steps, channel=M), b.substitute(**all_steps, channel=N)
        return MatrixProduct(gates, m, n, self.all_rows, a, b, self.tensor(name), (LAYER, DIRECTION, M, *gate, N))


def copy(loops: dict[str, Extent], channels: int, source: Address | None, target: Address) -> ChannelMap:
    """The map that copies a place, or that writes zeros if there is no source."""
    body = Statements()
    body.store(target, body.load(source))
    return ChannelMap(loops, channels, body)
