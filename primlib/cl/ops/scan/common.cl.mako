## The defs that both kernels of the cumulative sum use. `plan` is a ScanKernel.

## Finds the task's rows and its part of them, and sums the totals of the parts before that.
## Reads: task, rows, length, part_length, totals. Defines: row, part, begin, end, carry.
<%def name="locate_task()">
  % if plan.totals:
  const index_t row = task % rows, part = task / rows;
  const index_t begin = part * part_length;
  const index_t end = min(begin + part_length, length);
  % else:
  const index_t row = task, begin = 0, end = length;
  % endif
  ${plan.sums(io, plan.row_lanes)} carry = 0;
  % if plan.totals and not plan.stores_totals:
  for (index_t earlier = 0; earlier < part; ++earlier) {
    carry += ${plan.load(io, plan.totals, plan.total_offset("earlier"), plan.row_lanes)};
  }
  % endif
</%def>

## Runs the caller's body for each tile. The sum of all earlier steps is carry + running, and the body adds to running.
## Reads: begin, end, carry. Defines: for the body, running and the tile's first step as `counter`.
<%def name="each_tile(counter)">
  for (index_t block = begin; block < end; block += ${plan.block}) {
    const index_t block_end = min(block + ${plan.block}, end);
    ${plan.sums(io, plan.row_lanes)} running = 0;
    for (index_t ${counter} = block; ${counter} < block_end; ${counter} += ${plan.tile}) {
      ${caller.body()}
    }
    carry += running;
  }
</%def>

## Stores the total of the task's part.
## Reads: row, rows, part, carry, totals.
<%def name="store_total()">
  ${plan.store(io, plan.totals, plan.total_offset("part"), "carry", plan.row_lanes)}
</%def>
