"""Views a reorder between layouts that run different ways as a batch of matrices to transpose.

From nchw to nhwc, the elements that lie together in src are an image's H * W pixels, and those that lie together in dst
are a pixel's C channels. So there are N matrices. In the kernels, x counts along the run of src, and y along the run of
dst.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.cores.threads.loops import LayoutLoop, LoopNest, are_one_run, is_always_empty
from primlib.cl.index import Bound, Index, ceil_div, common_factor, product, unravel, var
from primlib.cl.plan import Tensor, scalars_in
from primlib.expr import variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require

ASSUMED_LENGTH = 2**20  # tiles for a run of varying length are chosen as for one this long

Run = tuple[LayoutLoop, ...]  # outermost first; only the outermost may vary


@dataclass(frozen=True)
class Transposition:
    src: Tensor
    epilogue: Epilogue  # it takes the elements of src, which the kernel loads itself, as `value`
    src_run: Run
    dst_run: Run
    batch: tuple[LayoutLoop, ...]  # the loops that count the matrices
    padded_extents: Mapping[int, Index | int]  # the size of each dim whose loops run on into a layout's padding

    @staticmethod
    def of(descs: Descs, attr: Attr) -> Transposition:
        """The transposition of a reorder. It declines layouts that have none."""
        src = Tensor("src", descs["src"])
        require(not is_always_empty(src.desc), f"src has dims {src.desc.dims}; needs at least one element")
        epilogue = _epilogue_after_loads(descs, attr)
        dst = epilogue.output

        def can_merge(outer: int, inner: int) -> bool:
            return all(are_one_run(tensor, dst.desc, outer, inner) for tensor in (src, *epilogue.tensors))

        nest = LoopNest.over(dst, can_merge)
        loops = _common_loops(nest, src)
        # Each run leaves the other at least its innermost loop.
        dst_innermost = _run(dst, loops)[-1:]
        src_run = _run(src, [loop for loop in loops if loop not in dst_innermost])
        require(
            src_run and dst_innermost,
            f"src is {src.desc} and dst is {dst.desc}; needs a different dim of stride 1 in each",
        )
        dst_run = _run(dst, [loop for loop in loops if loop not in src_run])
        batch = [loop for loop in loops if loop not in src_run + dst_run]
        batch.sort(key=lambda loop: _depth_in(dst.desc, loop))

        padded = {loop.dim for loop in loops if common_factor(nest.extents[loop.dim]) % loop.unit}
        padded_extents = {dim: nest.extents[dim] for dim in sorted(padded)}
        return Transposition(src, epilogue, src_run, dst_run, tuple(batch), padded_extents)

    @property
    def dst(self) -> Tensor:
        return self.epilogue.output

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.src, *self.epilogue.tensors)

    @property
    def is_copy(self) -> bool:
        """Whether the bits of src must arrive as they are, without becoming floats."""
        return self.epilogue.formula == VALUE and self.src.desc.dtype == self.dst.desc.dtype

    @property
    def x_length(self) -> Index | int:
        return _length(self.src_run)

    @property
    def y_length(self) -> Index | int:
        return _length(self.dst_run)

    @property
    def matrices(self) -> Index | int:
        return _length(self.batch)

    @property
    def arguments(self) -> dict[str, int]:
        """The varying sizes that a kernel reads. The launch itself adds the strides."""
        return scalars_in(self.x_length, self.y_length, *self.padded_extents.values(), *self._matrix_corner)

    @cached_property
    def source_key(self) -> Hashable:
        """All that a kernel computes from, as C text in which varying sizes are only names. It is None without any."""
        if not any(tensor.desc.varying for tensor in self.tensors):
            return None
        coordinates = self.coordinates(var("x"), var("y"))
        indices: list[object] = [self.x_length, self.y_length, *(tensor.at(coordinates) for tensor in self.tensors)]
        for bound in self.outside_padding(coordinates):
            indices += bound
        return self.epilogue.formula, tuple(map(str, indices))

    def coordinates(self, x: Index, y: Index) -> list[Index]:
        """The coordinates of the element at x and y, in the matrix whose number is the C variable `matrix`."""
        return _advanced(_advanced(self._matrix_corner, self.src_run, x), self.dst_run, y)

    @cached_property
    def _matrix_corner(self) -> list[Index]:
        return _advanced([Index()] * self.src.desc.ndim, self.batch, var("matrix"))

    def outside_padding(self, coordinates: Sequence[Index]) -> list[Bound]:
        """The bounds that hold where the coordinates name an element, and not padding."""
        return [Bound(coordinates[dim], extent) for dim, extent in self.padded_extents.items()]


def assumed(length: Index | int) -> int:
    """The length to choose tiles for. The source must not depend on the actual value of one that varies."""
    return length if isinstance(length, int) else ASSUMED_LENGTH


def fixed_stride(tensor: Tensor, loop: LayoutLoop) -> int | None:
    """The elements that a step of the loop moves by in the tensor, or None if that depends on a varying size."""
    offset = tensor.at([loop.unit if dim == loop.dim else 0 for dim in range(tensor.desc.ndim)])
    return None if offset.terms else offset.constant


def _advanced(start: Sequence[Index], loops: Sequence[LayoutLoop], position: Index) -> list[Index]:
    """The coordinates that are `position` steps of a nest of loops on from `start`."""
    coordinates = list(start)
    for loop, counter in zip(loops, unravel(position, [loop.size for loop in loops])):
        coordinates[loop.dim] += counter * loop.unit
    return coordinates


def _epilogue_after_loads(descs: Descs, attr: Attr) -> Epilogue:
    epilogue = Epilogue.of(descs, attr, formula=variable("src"))
    operands = tuple(tensor for tensor in epilogue.operands if tensor.name != "src")
    return replace(epilogue, formula=epilogue.formula.substitute(src=VALUE), operands=operands)


def _common_loops(over_dst: LoopNest, src: Tensor) -> list[LayoutLoop]:
    """Loops over all the elements, cut wherever either layout has a block, so that each has one stride in both."""
    src_cuts = [loop for loop in LoopNest.over(src).levels if src.desc.block_size(loop.dim) > 1]
    loops = []
    for dim, extent in sorted(over_dst.extents.items()):
        units = {loop.unit for loop in (*over_dst.levels, *src_cuts) if loop.dim == dim}
        *inner_units, outermost = sorted({1, *(unit for unit in units if unit < assumed(extent))})
        for unit, end in zip(inner_units, [*inner_units[1:], outermost]):
            require(end % unit == 0, f"dim {dim} has blocks of {unit} and {end}; needs them to nest")
            loops.append(LayoutLoop(dim, unit, end // unit))
        if extent != 1:
            loops.append(LayoutLoop(dim, outermost, ceil_div(extent, outermost)))
    return loops


def _run(tensor: Tensor, loops: Sequence[LayoutLoop]) -> Run:
    """As many of the loops as fill the tensor's memory from a stride of 1 upwards."""
    by_stride = {fixed_stride(tensor, loop): loop for loop in loops}
    run: Run = ()
    length: Index | int = 1
    while isinstance(length, int) and length in by_stride:
        run = (by_stride[length], *run)
        length = _length(run)
    return run


def _depth_in(desc: MemoryDesc, loop: LayoutLoop) -> tuple[int, ...]:
    """A key that sorts loops from the outermost in this layout to the innermost."""
    if desc.varying:  # the strides would sort differently where a size is 1
        return desc.order.index(loop.dim), -loop.unit
    return (-desc.offset([loop.unit if dim == loop.dim else 0 for dim in range(desc.ndim)]),)


def _length(loops: Sequence[LayoutLoop]) -> Index | int:
    return product(loop.size for loop in loops)
