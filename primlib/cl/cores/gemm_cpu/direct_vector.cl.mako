## Sums of products that are too thin for a micro-kernel, in vectors along one loop.
## A work-item is a thread with an equal share of the lines of the output.
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<% outer, *line_steps = plan.line_steps() %>
<%block filter="io.header">
  Vectors: ${plan.vector.step} lanes along the loop ${plan.vector.name}. Accumulators: ${len(plan.accumulators)}.
  % for strip in plan.strips:
  The loop ${strip.name} takes ${strip.step} positions at a time.
  % endfor
</%block>
${shares.of("line", "lines")}
for (index_t line = first_line; line < end_line; ++line) {
  % if plan.is_split:
  const index_t split = ${outer};
  const index_t first_segment = (ulong)split * segments / splits, end_segment = (split + 1ul) * segments / splits;
  % elif plan.contraction.varies("k"):
  const index_t first_segment = 0, end_segment = segments;
  % else:
  const index_t unit = ${outer};
  const index_t first_segment = 0, end_segment = ${plan.segments};
  % endif
  % for line_loop, step in zip(plan.line_loops, line_steps):
  ${enter(line_loop, step)}
  % endfor
  % if plan.loops_over_vectors:
  for (index_t i = 0; i < ${plan.vector.steps}; ++i) {
    ${enter(plan.vector, "i")}
    ${sum_and_store(plan)}
  }
  % else:
  ${sum_and_store(plan)}
  % endif
}

## Puts an `AxisLoop` at its step number `step`.
## Reads: the variables of `step`. Defines: the loop's variable and, if its steps may overlap, <variable>_start.
<%def name="enter(axis_loop, step)">
  <% name = axis_loop.name %>
  const index_t ${name} = ${step};
  % if axis_loop.overlap:
  const index_t ${name}_start = min(${name} * ${axis_loop.step}, (index_t)${axis_loop.size - axis_loop.step});
  % endif
</%def>

## Computes the vectors of sums at the current steps of the output's loops, and stores them.
## Reads: first_segment, end_segment, unit, split, the variables of the output's loops. Defines: sum<number>.
<%def name="sum_and_store(kernel)">
  % for accumulator in kernel.accumulators:
  ${io.real(kernel.vector.step)} ${accumulator} = ${compute.identity(kernel.arithmetic)};
  % endfor
  #pragma unroll 1
  for (index_t segment = first_segment; segment < end_segment; ++segment) {
    ${add_segment(kernel)}
  }
  % for chain in range(1, kernel.chains):
  sum0 = ${compute.merge(kernel.arithmetic, "sum0", f"sum{chain}", kernel.vector.step)};
  % endfor
  // Take the sums through the epilogue, and store them.
  % for output in kernel.outputs():
    % for strip in output.repeated_in:
  if (${strip.name} < ${strip.steps - 1})
    % endfor
    % if kernel.is_dot:
  ${store_dot(kernel, output)}
    % else:
  ${store_vector(kernel, output)}
    % endif
  % endfor
</%def>

## The body of the loop over segments. It goes on to the next segment if this one is out of bounds.
## Reads: segment, unit, sum<number>, the variables of the output's loops. Defines: the variables of K's loops, unit.
<%def name="add_segment(kernel)">
  <%
    terms = kernel.terms
    unit, *segment_steps = kernel.segment_steps()
  %>
  % if kernel.contraction.varies("k"):
  const index_t unit = ${unit};
  % endif
  % for segment_loop, step in zip(kernel.segment_loops, segment_steps):
  ${enter(segment_loop, step)}
  % endfor
  % if io.condition(kernel.body.segment_bounds):
  if (!(${io.condition(kernel.body.segment_bounds)})) continue;
  % endif
  #pragma unroll 1
  for (index_t j = 0; j < ${terms.size // terms.step}; ++j) {
    ${enter(terms, "j")}
    ${add_terms(kernel, 0)}
  }
  % if terms.overlap:
  // The last vector overlaps the one before.
  ${enter(terms, terms.steps - 1)}
  ${add_terms(kernel, terms.overlap)}
  % endif
</%def>

## One step of the innermost loop. It skips terms out of bounds, and the first `repeated` lanes.
## Reads: sum<number>, unit, the variables of all loops. Defines: b<number>.
<%def name="add_terms(kernel, repeated)">
  % for b, name in kernel.body.b_loads.items():
  const ${io.real(kernel.vector.step)} ${name} = ${compute.terms(kernel.arithmetic, b, kernel.vector.step)};
  % endfor
  % for load in kernel.body.a_loads:
  ${io.guard(load.end_bounds)}{
    ${multiply_add(kernel, load.operand.with_bounds(()), load.uses, repeated)}
    % if load.is_ragged and io.condition(load.end_bounds):
  } else {
    ${multiply_add(kernel, load.operand, load.uses, repeated)}
    % endif
  }
  % endfor
</%def>

## Loads one vector of A, and adds its products to the sums that use it, in the lanes that count.
## Reads: sum<number>, b<number>, unit, the variables of all loops. Defines: a, counts.
<%def name="multiply_add(kernel, a, uses, repeated)">
  <% arithmetic, width = kernel.arithmetic, kernel.vector.step %>
  const ${io.real(width)} a = ${compute.terms(arithmetic, a, width)};
  % if a.bounds or repeated:
  <%
    integers = io.vector(arithmetic.mask, width)
    form = f"-({arithmetic.mask})({{}})"
  %>
  const ${integers} counts = ${io.vector_of(integers, kernel.lane_tests(a.bounds, repeated), form)};
    % for total, b in uses:
  ${total} = counts ? ${compute.step(arithmetic, total, "a", b, width)} : ${total};
    % endfor
  % else:
    % for total, b in uses:
  ${total} = ${compute.step(arithmetic, total, "a", b, width)};
    % endfor
  % endif
</%def>

## Adds up the lanes of a dot product by halves, and stores the sum. It is one C statement.
## Reads: the output's accumulator, unit, split, the variables of the output's loops.
<%def name="store_dot(kernel, output)">
  <% width = kernel.vector.step %>
  {
    const ${io.real(width)} part${width} = ${output.accumulator};
    % for half in (8, 4, 2, 1):
      % if half < width:
    <% whole = f"part{2 * half}" %>
    const ${io.real(half)} part${half} = ${compute.merge(kernel.arithmetic, f"{whole}.lo", f"{whole}.hi", half)};
      % endif
    % endfor
    ${io.finish(kernel.contraction.epilogue, output.coordinates, "part1")}
  }
</%def>

## Stores a vector of sums. It is one C statement.
## Reads: the output's accumulator, unit, split, the variables of the output's loops.
<%def name="store_vector(kernel, output)">
  <% vector, width, epilogue = kernel.vector, kernel.vector.step, kernel.contraction.epilogue %>
  % if kernel.masks_overlap:
  <% new_lanes = Bound(width - 1 - lanes(width), width - vector.overlap) %>
  {
    if (${vector.name} == ${vector.steps - 1}) {
      ${io.finish(epilogue, output.coordinates, output.accumulator, width, [new_lanes])}
    } else {
      ${io.finish(epilogue, output.coordinates, output.accumulator, width)}
    }
  }
  % else:
  ${io.finish(epilogue, output.coordinates, output.accumulator, width)}
  % endif
</%def>
