## Global pooling with the pixels innermost. A thread reduces one channel of an image in vectors, and merges the lanes.
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>
<%namespace name="pool" file="/ops/pool/global_cpu.cl.mako"/>

## Updates the accumulators with the vectors of pixels that a VectorCase covers.
## Reads: row, step, lane, vector, and the accumulators.
<%def name="take_vectors(case)">
  <% offset = plan.src_offset(var("step"), case.position) %>
  <% operands = {"value": "value", "pixel": f"lane + vector * {plan.width}"} %>
  for (; ${case.test}; ++vector) {
    ${io.prefetch(src, offset.at(0) + plan.prefetch_distance)}
    ${io.real(plan.width)} value = ${io.load(src, offset, plan.width, case.bounds)};
    % if case.bounds:
    value = lane < ${case.used_lanes} ? value : ${io.literal(plan.fold.padding)};
    % endif
    ${pool.update("pixel", plan.fold.after_pixel, plan.fold.in_c(plan.width), operands, plan.width)}
  }
</%def>

## Merges the two halves of each accumulator of `whole` lanes.
## Reads: <accumulator><whole>. Defines: <accumulator><half>.
<%def name="merge_halves(whole, half)">
  % for name in plan.fold.initial:
  ${io.real(half)} ${name}${half} = ${name}${whole}.lo;
  % endfor
  <% upper_halves = plan.fold.others_in_c(f"{whole}.hi") %>
  {
    ${pool.update("merge", plan.fold.after_merge, plan.fold.in_c(half), upper_halves, half)}
  }
</%def>

<%block filter="io.header">
  Vectors of ${plan.width} pixels. The number in the name of an accumulator is its width.
</%block>
<%threads:share steps="${plan.steps}">
  % if plan.fold.has_winner or plan.pixels % plan.width:
  const ${io.real(plan.width)} lane = ${io.vector_of(io.real(plan.width), range(plan.width))};
  % endif
  % for name, value in plan.fold.initial_in_c(first_pixel="lane").items():
  ${io.real(plan.width)} ${name}${plan.width} = ${value};
  % endfor
  index_t vector = 0;
  % for case in plan.vector_cases(plan.pixels):
  ${take_vectors(case)}
  % endfor
  // Merge the lanes.
  % for whole, half in plan.halvings:
  ${merge_halves(whole, half)}
  % endfor
  ${pool.finish(plan.fold.in_c(1), var("step"), 1)}
</%threads:share>
