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

## A loop that the compiler must unroll, so that arrays indexed by it stay in registers.
<%def name="unrolled(name, count)">
  #pragma unroll
  for (index_t ${name} = 0; ${name} < ${count}; ++${name})\
</%def>

<%def name="finish(value, width)">
  <% coordinates, bounds = plan.output(width) %>
  ${io.finish(plan.problem.epilogue, coordinates, value, width, bounds)}
</%def>
