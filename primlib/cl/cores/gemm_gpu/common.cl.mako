## What the variants of the GPU's GEMM share.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>

## Finds the work-group's tile, its matrix of the batch, and its steps `first` to `last` along k.
## Reads: tiles_m, tiles_n, splits, split_steps, steps.
## Defines: thread, warp, member, tile_m, tile_n, split, batch, first, last.
<%def name="locate(loaders)">
  const index_t thread = get_local_id(0);
  const index_t warp = ${plan.warp}, member = thread % ${plan.tile.members};
  index_t rest = get_group_id(0);
  % for axis in plan.tile_order:
  const index_t tile_${axis} = rest % tiles_${axis};
  rest /= tiles_${axis};
  % endfor
  const index_t split = rest % splits, batch = rest / splits;
  ${find_steps_and_rows(loaders)}
</%def>

## Finds the steps of this split, and the rows that each loader clamps to the matrix's edge.
## Reads: thread, tile_m, tile_n, split, split_steps, steps. Defines: first, last, and the clamped rows.
<%def name="find_steps_and_rows(loaders)">
  const index_t first = split * split_steps, last = min(first + split_steps, steps);
  % for loader in loaders:
    % for name, (row, limit) in loader.clamped.items():
  const index_t ${name} = min(${row}, ${limit});
    % endfor
  % endfor
</%def>

## One of `plan.output_phases` for the `width` outputs in `sum`. After the phase "load", `sum` holds what to store.
## Reads: sum, batch, split, m, column.
<%def name="finish(phase, width)">
  <%
    epilogue = plan.problem.epilogue
    coordinates, bounds = plan.output(width)
  %>
  % if phase == "load":
  sum = ${io.result(epilogue, coordinates, "sum", width, bounds)};
  % elif phase == "store":
  ${io.store(epilogue.output, epilogue.output.at(coordinates), "sum", width, bounds)}
  % elif plan.problem.arithmetic.is_integer:
  ${io.finish_integers(epilogue, coordinates, "sum", width, bounds)}
  % else:
  ${io.finish(epilogue, coordinates, "sum", width, bounds)}
  % endif
</%def>

## Takes a work-item's array `sums` through the epilogue to the output, four columns at a time.
## The caller's body defines the `m` and the `column` of the vector `j` in the row `i`.
## Reads: sums, batch, split. Defines: i, j.
<%def name="finish_sums(rows, vectors)">
  <% place = capture(caller.body) %>
  % if plan.has_long_epilogue:
  // This loop stays a loop. With a copy of the epilogue for each vector, a compiler may give up all unrolling.
  #pragma unroll 1
  for (index_t i = 0; i < ${rows}; ++i) {
    #pragma unroll 1
    for (index_t j = 0; j < ${vectors}; ++j) {
      ${place}
      ${take_sums(rows, vectors)}
      ${finish("whole", 4)}
    }
  }
  % else:
    % for phase in plan.output_phases:
  ${walk.unrolled("i", rows)} {
    ${walk.unrolled("j", vectors)} {
      ${place}
      ${plan.problem.arithmetic.accumulator}4 sum = vload4(j, sums[i]);
      % if plan.sums_floats:
      // Without this addition, four sums need adjacent registers, whose banks clash with the factors' in the loop.
      sum += 0.0f;
      % endif
      ${finish(phase, 4)}
      % if phase == "load":
      vstore4(sum, j, sums[i]);
      % endif
    }
  }
    % endfor
  % endif
</%def>

## Takes the first four of the sums, and moves all others up by four. Every index is a constant, as registers need.
## Reads: sums. Defines: sum.
<%def name="take_sums(rows, vectors)">
  <% columns = 4 * vectors %>
  ${plan.problem.arithmetic.accumulator}4 sum = vload4(0, sums[0]);
  ${walk.unrolled("at", rows * columns - 4)} {
    sums[at / ${columns}][at % ${columns}] = sums[(at + 4) / ${columns}][(at + 4) % ${columns}];
  }
</%def>

## Takes the warp's `Slab` through the epilogue to the output. Its first sum lies at this row and column of the tile.
## Reads: slab, member, tile_m, tile_n, batch, split.
<%def name="empty_slab(first_row, first_column, unroll)">
  <%
    tile, slab = plan.tile, plan.slab
    vector = io.vector(plan.unit.accumulator, slab.width)
  %>
  barrier(CLK_LOCAL_MEM_FENCE);
  % for phase in plan.output_phases:
  #pragma unroll ${unroll}
  for (index_t round = 0; round < ${slab.rounds}; ++round) {
    const index_t at = (round * ${tile.members} + member) * ${slab.width};
    const index_t down = at / ${tile.warp_n}, along = at % ${tile.warp_n};
    const index_t m = ${var("tile_m") * tile.m + first_row} + down;
    const index_t column = (${var("tile_n") * tile.n + first_column} + along) / ${slab.width};
    local ${vector} *cell = (local ${vector} *)(slab + down * ${slab.pitch} + along);
    ${vector} sum = *cell;
    ${finish(phase, slab.width)}
    % if phase == "load":
    *cell = sum;
    % endif
  }
  % endfor
</%def>
