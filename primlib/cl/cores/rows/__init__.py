"""The rows core: reduce each row of a tensor to a few values, then compute outputs from those values.

Reduction, softmax, the norms and PReLU's gradient have no templates. Each describes itself as a `RowProblem`, and this
core generates its kernels for both device families.

The words that the core uses:

- A *row* is the set of elements that share a result, whichever dims they span: one channel in batch normalization, or
  the last dim in layer normalization.
- A *fold* reduces a formula, its *term*, over a row: a sum, a product, a minimum or a maximum.
- A *pass* is one loop over a row. Folds share a pass unless one needs the result of another.
- The *map* is the last loop over a row. It writes the outputs that have a value for each element.
- A row lies in memory as one or more *segments* of evenly spaced elements, its *columns*. In a *row-major* layout,
  neighbours in memory belong to one row. In a *column-major* layout, they belong to neighbouring rows.
- Rows that are too few or too long are *split* into *parts*, which are folded separately and then merged.
- A *task* is the rows, or the part of them, that are folded together. On a CPU, a thread takes a task: one row, or in a
  column-major layout a *strip* of neighbouring rows. On a GPU, a *team* of work-items shares a task.

Take softmax over the last dim of a 37 x 1031 tensor. It has 37 rows, each one segment of 1031 columns, and two folds.
The second fold uses the first, so there are two passes. A CPU runs:

    for row in this thread's tasks:
        for column in 0, 16, ..., 1008, 1015:             # pass 1; the last vector is moved back to end with the row
            maximum = max(maximum, src[row, column:column + 16])
        merge the 16 lanes of maximum
        for column in 0, 16, ..., 1008, 1015:             # pass 2; the lanes that overlap are masked
            exp_sum += saved[column] = exp(src[row, column:column + 16] - maximum)
        merge the 16 lanes of exp_sum
        for column in 0, 16, ..., 1008, 1015:             # the map
            dst[row, column:column + 16] = saved[column] * (1 / exp_sum)

On a GPU, a team of 256 work-items takes each row. Member i loads columns i, i + 256 and so on into its registers, and
folds them. After each pass, the team merges its members' values.

The numbers 37 and 1031 are launch arguments, as every size and stride is, so other shapes run the same program.
Only the generic kernel, and the divisor of rows that span two axes, show sizes, and never those of varying dims.

Read `problem.py` first, then `layout.py`, `passes.py` and `kernel.py`, and then `strips.py` or `teams.py` with their
templates. `launches.py` splits rows, and `planner.py` makes the implementations.
"""
