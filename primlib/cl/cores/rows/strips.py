"""The rows core on a CPU: a thread takes whole tasks, and makes every pass over one while it is in cache."""

from __future__ import annotations

from dataclasses import dataclass, replace

from primlib.cl.cores.rows.layout import RowLayout
from primlib.cl.cores.rows.partition import Partition, RowSplit
from primlib.cl.cores.rows.problem import RowWork
from primlib.cl.cores.rows.strip_kernels import (
    FULL_WIDTH,
    PREFETCH_DISTANCE,
    SAVED_TERMS,
    WIDEST_STRIP,
    ColumnMajorKernel,
    RowMajorKernel,
)
from primlib.cl.cores.threads.affinity import WORTHWHILE
from primlib.cl.cores.threads.threads import exceeds_cache
from primlib.cl.device import Device
from primlib.cl.index import argument, ceil_div
from primlib.cl.plan import Launch
from primlib.dtypes import DTYPES

WIDTHS = (FULL_WIDTH, 4, 1)  # there are few vector widths, so that few programs serve all sizes
NARROWEST_STRIP = 64  # rows
LONGEST_STRIP = 2048  # the elements in each row of a strip; longer rows are split
LARGEST_PART = 2**16  # the elements in a task of a split row; so many stay in a core's own cache
SMALLEST_PART = 2**12
UNROLLED_BYTES = 2**20  # a smaller problem is not worth a program of its own with unrolled loops
TASKS_PER_CORE = 16  # enough to share out evenly
MOST_SUMMED_ROWS = 512  # a thread adds up at most this many rows in its partial sums, which keeps them accurate
MOST_IMBALANCE = 1.15  # the largest share of the tasks that one core may get, over the mean


@dataclass(frozen=True)
class StripPlanner:
    """Chooses the vectors, the strips, the split and each thread's share for a CPU."""

    device: Device
    has_fixed_sizes: bool  # if it has, a large problem is worth a program of its own

    short_segment = 64  # segments with fewer columns than this are taken as subrows

    def split(self, work: RowWork, layout: RowLayout) -> RowSplit:
        """The split into one part, unless a task would leave the cache between passes or there are too few tasks."""
        strips = _strips(layout, layout.row_length)
        tasks = layout.batch * strips.chunks
        task_size = min(strips.chunk_size, strips.size) * layout.row_length
        is_one_stream = layout.is_column_major and self._is_one_vector(work, layout, None)
        if is_one_stream and tasks % self.device.compute_units == 0 and self._stays_in_cache(work, layout, task_size):
            return RowSplit.of(layout, 1, 1)  # the cores get equal shares as it is
        parts = 1
        if layout.is_column_major and layout.row_length > LONGEST_STRIP:
            parts = max(ceil_div(task_size, LARGEST_PART), ceil_div(layout.row_length, LONGEST_STRIP))
        elif not layout.is_column_major and not self._stays_in_cache(work, layout, task_size):
            parts = ceil_div(task_size, LARGEST_PART)

        wanted_tasks = TASKS_PER_CORE * self.device.compute_units
        is_worth_sharing = tasks * task_size >= LARGEST_PART
        if is_worth_sharing and 2 * tasks * parts < wanted_tasks:
            parts = max(parts, min(ceil_div(wanted_tasks, tasks), task_size // SMALLEST_PART))
        return RowSplit.of(layout, parts, 1 if layout.is_column_major else _vector_width(layout))

    def can_merge_subrows(self, work: RowWork, layout: RowLayout) -> bool:
        """Whether one kernel should fold subrows, merge them and map them. All those of a row must be in one strip."""
        strip_size = layout.rows * layout.row_length
        fills_one_strip = layout.rows <= WIDEST_STRIP and layout.rows % FULL_WIDTH == 0
        is_short = layout.row_length <= 8 * LONGEST_STRIP and self._stays_in_cache(work, layout, strip_size)
        has_enough_tasks = layout.batch >= 4 * self.device.compute_units
        is_worth_sharing = layout.batch * strip_size >= LARGEST_PART
        return bool(work.per_element) and fills_one_strip and is_short and (has_enough_tasks or not is_worth_sharing)

    def can_keep_partial_sums(self, work: RowWork, layout: RowLayout) -> bool:
        """Whether a thread maps whole rows of one segment, so that it can add them up column by column as it goes."""
        return not layout.is_column_major and layout.segments == 1 and self.split(work, layout).parts == 1

    def tasks_per_thread(self, work: RowWork, tasks: int) -> int:
        """How many tasks one work-item takes. Many small shares even out best, but cached data should keep its core."""
        cores = self.device.compute_units
        if work.partial_sums:
            return min(max(1, tasks // (TASKS_PER_CORE * cores)), MOST_SUMMED_ROWS)
        tasks_per_core = ceil_div(tasks, cores)
        is_cached = WORTHWHILE <= _nbytes(work) <= self.device.cache
        if is_cached and tasks_per_core * cores <= MOST_IMBALANCE * tasks:
            return tasks_per_core
        return max(1, tasks // (4 * TASKS_PER_CORE * cores))

    def launch(self, work: RowWork, layout: RowLayout, split: RowSplit | None = None) -> Launch:
        wants_widest_strips = split is not None or layout.subrows > 1
        strips = _strips(layout, 1 if wants_widest_strips else layout.row_length)
        tasks = layout.batch * strips.chunks * (split.parts if split else 1)
        tasks_per_thread = self.tasks_per_thread(work, tasks)

        is_large = self.has_fixed_sizes and _nbytes(work) >= WORTHWHILE
        has_whole_vectors = layout.vector_axis.size % FULL_WIDTH == 0
        streams = has_whole_vectors and bool(work.per_element) and exceeds_cache(work.used_tensors, self.device)
        is_one_vector = self._is_one_vector(work, layout, split)
        is_whole_strip = layout.is_column_major and split is None
        kind = ColumnMajorKernel if layout.is_column_major else RowMajorKernel
        kernel = kind(
            _with_streaming_stores(work) if streams else work,
            layout,
            split,
            layout.vector_axis.size if is_one_vector else _vector_width(layout),
            strips,
            next_task_distance=argument("next_task_distance", _next_task_distance(work, layout, strips, split)),
            can_save_terms=_can_save_terms(layout, strips, is_one_vector),
            is_aligned=streams or (has_whole_vectors and is_large and layout.is_column_major),
            is_sequential=is_large and _is_sequential(layout, strips),
            has_large_tasks=is_large and is_whole_strip and strips.chunk_size * layout.row_length > LARGEST_PART,
            is_one_vector=is_one_vector,
            unrolls_blocks=layout.is_column_major and self.has_fixed_sizes and _is_worth_unrolling(work),
        )
        sizes = [argument("tasks", tasks), argument("tasks_per_thread", tasks_per_thread), kernel.next_task_distance]
        return kernel.launch(kernel.template, ceil_div(tasks, tasks_per_thread), 1, sizes + kernel.row_sizes)

    def _is_one_vector(self, work: RowWork, layout: RowLayout, split: RowSplit | None) -> bool:
        """Whether vectors lie along a block of a layout such as aBx16b. Loops over it would cost most of the time."""
        blocks = {size for tensor in work.used_tensors for _, size in tensor.desc.blocks}
        splits_the_block = split is not None and not layout.is_column_major
        return self.has_fixed_sizes and layout.vector_axis.size in blocks & {4, 8, 16} and not splits_the_block

    def _stays_in_cache(self, work: RowWork, layout: RowLayout, task_size: int) -> bool:
        """Whether a task of so many elements on every core fills at most half of the cache."""
        varying = [tensor for tensor in work.used_tensors if layout.varies_within_a_row(tensor.name)]
        task_bytes = task_size * sum(DTYPES[tensor.desc.dtype].size for tensor in varying)
        return 2 * task_bytes * self.device.compute_units <= self.device.cache


def _nbytes(work: RowWork) -> int:
    return sum(tensor.desc.nbytes for tensor in work.used_tensors)


def _is_worth_unrolling(work: RowWork) -> bool:
    """Whether there is much to fold, with terms so cheap that a short loop would spend its time on control."""
    is_cheap = all(node.op != "exp" for fold in work.folds for node in fold.term.nodes())
    return bool(work.folds) and is_cheap and _nbytes(work) >= UNROLLED_BYTES


def _vector_width(layout: RowLayout) -> int:
    return next(width for width in WIDTHS if width <= layout.vector_axis.size)


def _strips(layout: RowLayout, row_length: int) -> Partition:
    """The strips of the row axis: as wide as stays in cache with rows of that length."""
    if not layout.is_column_major:
        return Partition(layout.rows, chunk_size=1, chunks=layout.rows)
    if row_length > LONGEST_STRIP:  # such rows are split instead
        widest = WIDEST_STRIP
    else:
        fitting = SAVED_TERMS // row_length // FULL_WIDTH * FULL_WIDTH
        widest = min(max(fitting, NARROWEST_STRIP), WIDEST_STRIP)
    return Partition.of(layout.rows, ceil_div(layout.rows, widest), _vector_width(layout))


def _can_save_terms(layout: RowLayout, strips: Partition, is_one_vector: bool) -> bool:
    """Whether the terms of the largest task fit the kernel's array for them."""
    if is_one_vector and not layout.is_column_major:
        return layout.row_length <= SAVED_TERMS
    rows = strips.chunk_size
    if strips.size > strips.chunk_size * strips.chunks:  # the last strip has one more vector
        rows += _vector_width(layout)
    return layout.segments == 1 and rows * layout.columns <= SAVED_TERMS


def _is_sequential(layout: RowLayout, strips: Partition) -> bool:
    """Whether the tasks read memory in order, or in stretches so long that prefetching ahead in them pays."""
    if layout.is_column_major:
        return strips.chunks == 1
    return layout.segments == 1 or layout.columns > 2 * PREFETCH_DISTANCE


def _next_task_distance(work: RowWork, layout: RowLayout, strips: Partition, split: RowSplit | None) -> int:
    """How far a task's elements lie before those of the next task, in the largest tensor."""
    largest = max(work.used_tensors, key=lambda tensor: tensor.desc.size).name
    if strips.chunks > 1:
        return strips.chunk_size * layout.kept[-1].stride(largest)
    if len(layout.kept) > 1:
        return layout.kept[-2].stride(largest)
    if split:
        return split.columns.chunk_size * layout.reduced[-1].stride(largest)
    return 0


def _with_streaming_stores(work: RowWork) -> RowWork:
    """The work with stores that bypass the cache, except to outputs that it reads or that fill a line too slowly."""
    read = {name for formula in work.per_element.values() for name in formula.variables()}
    tensors = dict(work.tensors)
    for name in work.per_element:
        if name not in read and DTYPES[tensors[name].desc.dtype].size > 1:
            tensors[name] = replace(tensors[name], streams=True)
    return replace(work, tensors=tensors)
