"""The cumulative sum. A *row* is the elements along the axis, and a *step* counts them in the order of the sum.

There are two kernels, which both families share:

- `across.cl.mako` gives a work-item one row, or a vector of neighbouring rows, and takes one step after another.
- `along.cl.mako` is for long rows of neighbouring elements. It sums a *tile* of steps at once: within each vector by
  shifting and adding, and on a GPU across the work-group in local memory.

Rows that are too few to fill the device are split into *parts*. A first launch then stores the total of each part, and
the second starts each part from the totals before it.
"""

from primlib.cl.ops.scan.planner import generic, tiled_gpu, vector_cpu
from primlib.primitives.scan import CumulativeSum

IMPLEMENTATIONS = {CumulativeSum: [tiled_gpu, vector_cpu, generic]}
