## Defines the work-group's tile, batch and steps, and the work-item's rows of each operand.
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

## The caller's body is a loop over a work-item's outputs. It defines `m`, `column` and `sum`, and then calls `handle()`.
## Under a sum post-op the loop runs twice, first to load and then to store. No load could pass a store to the same
## tensor, so in a single loop each would wait out its whole latency. `keep` holds a result in between.
<%def name="finish(width, keep)">
  <%
    epilogue, (coordinates, bounds) = plan.problem.epilogue, plan.output(width)
    offset = epilogue.output.at(coordinates)
  %>
  % if plan.problem.is_integer:
  ${caller.body(handle=lambda: io.finish_integers(epilogue, coordinates, "sum", width, bounds))}
  % elif epilogue.reads_output:
  ${caller.body(handle=lambda: keep(io.result(epilogue, coordinates, "sum", width, bounds)))}
  ${caller.body(handle=lambda: io.store(epilogue.output, offset, "sum", width, bounds))}
  % else:
  ${caller.body(handle=lambda: io.finish(epilogue, coordinates, "sum", width, bounds))}
  % endif
</%def>
