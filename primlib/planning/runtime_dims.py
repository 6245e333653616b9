"""How a problem with symbolic dims reaches the planners, which see only integers.

`PrimitiveDesc` plans it `at_typical_size`, to choose an implementation and layouts. Each `execute` with new sizes plans
it again `at_actual_size`, in those layouts. Both times the descriptors say which dims are `varying`. A kernel that
takes those as arguments has the same source at every size, so it compiles once; any other compiles for each size.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from primlib.attr import Attr
from primlib.dims import Dim, Size, dims_of, evaluate, solve, substitute
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op, WrongDims

TYPICAL_SIZE = 128  # of a symbolic dim that is one of a tensor's last two
TYPICAL_BATCH = 2  # of any other

# The (batch, size) pairs to try. Later ones serve problems that are invalid at the first, such as one with a long
# filter, or with fixed strides that hold only short rows.
_CANDIDATES = ((TYPICAL_BATCH, TYPICAL_SIZE), (128, 128), (2, 2), (1, 1), (2, 4096), (4096, 4096), (2, 2**20))


def at_typical_size(op: Op, attr: Attr) -> tuple[Op, Attr]:
    """Return the problem at the size that chooses its implementation and its layouts."""
    if not op.is_symbolic:
        return op, attr
    op, attr = _row_major_where_unnamed(op, attr)
    errors = []
    for batch, size in _CANDIDATES:
        try:
            return _at_candidate(op, attr, batch, size)
        except InvalidArgument as error:
            errors.append(error)
    raise InvalidArgument(f"{op} must be valid at some typical size, but at the first one tried, {errors[0]}")


def typical_sizes(descs: Iterable[MemoryDesc], batch: int = TYPICAL_BATCH, size: int = TYPICAL_SIZE) -> dict[str, int]:
    """Return a size within its limits for each Dim of these descriptors."""
    wanted: dict[Dim, int] = {}
    for desc in descs:
        for dim in desc.named_dims:
            wanted.setdefault(dim, batch)
        wanted.update(dict.fromkeys(dims_of(*desc.dims[-2:]), size))
    sizes = {}
    for dim, value in wanted.items():
        within_max = value if dim.max is None else min(value, dim.max)
        sizes[dim.name] = max(1, within_max // dim.multiple_of) * dim.multiple_of
    return sizes


def _at_candidate(op: Op, attr: Attr, batch: int, size: int) -> tuple[Op, Attr]:
    sizes = typical_sizes((op.descs | attr.operands).values(), batch, size)

    def filled(desc: MemoryDesc, unnamed: Sequence[int]) -> MemoryDesc:
        dims = [other if own is None else evaluate(own, sizes) for own, other in zip(desc.dims, unnamed)]
        strides = None if desc.spelling else [evaluate(stride, sizes) for stride in desc.block_strides]
        return desc.at_dims(dims, strides)

    descs = {}
    for name, desc in op.descs.items():
        descs[name] = filled(desc, [batch if dim < desc.ndim - 2 else size for dim in range(desc.ndim)])
    while True:
        try:
            typical = op.with_tensors(descs)
            break
        except WrongDims as error:  # a None that follows from other dims, such as a convolution's output size
            corrected = filled(op.descs[error.argument], error.needed)
            if corrected == descs[error.argument]:
                raise
            descs[error.argument] = corrected
    output = descs[op.outputs[0].name]
    return typical, attr.with_operands({name: filled(desc, output.dims) for name, desc in attr.operands.items()})


def declared_descs(op: Op, attr: Attr, planned: Descs) -> dict[str, MemoryDesc]:
    """Return what `execute` takes: the descriptors of the plan for the typical size, with symbolic dims back in."""
    op, attr = _row_major_where_unnamed(op, attr)
    given = op.descs | attr.arguments(op.descs)
    descs = {}
    for name, chosen in planned.items():
        if not given[name].is_symbolic:
            descs[name] = chosen.fixed()
        elif given[name].is_any:
            descs[name] = given[name].like(chosen)
        else:
            descs[name] = given[name]
    return descs


def at_actual_size(op: Op, attr: Attr, declared: Descs, passed: Descs) -> tuple[Op, Attr]:
    """Return the problem at the size of the memories that were `passed` for the `declared` descs, validated again."""
    symbolic = {name: desc for name, desc in declared.items() if desc.is_symbolic}
    for name, desc in symbolic.items():
        if passed[name].ndim != desc.ndim:
            raise InvalidArgument(f"{name} is {passed[name]}; the primitive needs {desc}, as in pd.descs[{name!r}]")
    named = {name: desc.dims for name, desc in symbolic.items() if desc.named_dims}
    sizes = solve(named, {name: passed[name].dims for name in named})
    descs = dict(declared)
    for name, desc in symbolic.items():
        strides = None if desc.spelling else list(_actual_strides(desc, passed[name], sizes))
        descs[name] = desc.at_dims(passed[name].dims, strides)
    return op.with_tensors({name: descs[name] for name in op.descs}), attr.with_operands(descs)


def _actual_strides(declared: MemoryDesc, passed: MemoryDesc, sizes: Mapping[str, int]) -> Iterator[int]:
    """Yield each declared stride at these sizes. One that the sizes leave open is the memory's own."""
    for stride, given in zip(declared.block_strides, passed.strides):
        value: Size = substitute(stride, sizes)
        yield value if isinstance(value, int) else given


def _row_major_where_unnamed(op: Op, attr: Attr) -> tuple[Op, Attr]:
    """Make "any" row-major in each tensor that has a dim of None. With named dims the implementation chooses."""

    def resolved(descs: Descs) -> Descs:
        return {name: d.with_layout(None) if d.is_any and None in d.dims else d for name, d in descs.items()}

    return op.with_descs(resolved(op.descs)), attr.with_operands(resolved(attr.operands))
