## What the FMA and the matrix-unit variant of the GPU's GEMM share.

## Finds the work-group's tile, its matrix of the batch, and its steps `first` to `last` along k.
## It also defines the rows that each loader clamps to the matrix's edge.
## Reads: tiles_m, tiles_n, splits, split_steps, steps.
## Defines: thread, warp, member, tile_m, tile_n, split, batch, first, last.
<%def name="locate(loaders)">
  const index_t thread = get_local_id(0), warp = thread / 32, member = thread % 32;
  index_t rest = get_group_id(0);
  % for axis in plan.tile_order:
  const index_t tile_${axis} = rest % tiles_${axis};
  rest /= tiles_${axis};
  % endfor
  const index_t split = rest % splits, batch = rest / splits;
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
