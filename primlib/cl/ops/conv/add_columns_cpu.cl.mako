## Adds a convolution's columns up into the image. A work-item is a thread, with one chunk of each line of its share.
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% axis = plan.axis %>
${io.header(f"Chunks of {plan.chunk} pixels of {plan.pixel} elements, with margins of {plan.margin} pixels.")}
${shares.of("line", "lines")}
const index_t first_x = get_group_id(1) * ${plan.chunk};
const index_t end_x = min(first_x + ${plan.chunk}, (index_t)${axis.input});
// The windows that reach into the chunk.
const index_t first_output = sub_sat(first_x + ${axis.before + axis.stride}, (index_t)${axis.extent}) / ${axis.stride};
const index_t end_output = min((end_x + ${axis.before + axis.stride - 1}) / ${axis.stride}, (index_t)${axis.output});
${io.real(plan.width)} array[${plan.array_vectors}];
real *sums = (real *)array;
for (index_t line = first_line; line < end_line; ++line) {
  for (index_t v = 0; v < ${plan.array_vectors}; ++v) array[v] = 0;
  <%walk:loops counts="${plan.covering_counts}" bounds="${plan.covering_bounds}">
    for (index_t output = first_output; output < end_output; ++output)
    for (index_t tap = 0; tap < ${axis.kernel}; tap += ${plan.taps_in_a_run}) {
      ${add_run(plan)}
    }
  </%walk:loops>
  // Take the sums through the epilogue, and store them.
  % if plan.pixel > 1:
  ${store_pixels(plan)}
  % else:
  index_t x = first_x;
  for (; x + ${plan.width} <= end_x; x += ${plan.width}) ${store(plan, plan.width, 0)}
  for (; x < end_x; ++x) ${store(plan, 1, 0)}
  % endif
}

## Adds the elements of the window `output` that land side by side, from `tap` on.
## Reads: sums, line, window<n>, output, tap, first_x. Defines: place.
<%def name="add_run(plan)">
  <% axis = plan.axis %>
  const index_t place = ${axis.source(var("output"), var("tap")) + plan.margin} - first_x;
  % for start, end, width in plan.spans(plan.taps_in_a_run * plan.pixel):
  <% terms = io.load(plan.columns, plan.run_offset(width), width) %>
  for (index_t i = ${start}; i < ${end}; i += ${width})
  *(${vectors.unaligned(io.real(), width)} *)(sums + place * ${plan.pixel} + i) += ${terms};
  % endfor
</%def>

## Stores the chunk of a line whose pixels have channels.
## Reads: sums, line, first_x, end_x.
<%def name="store_pixels(plan)">
  for (index_t x = first_x; x < end_x; ++x) {
    % for start, end, width in plan.spans(plan.pixel):
    for (index_t i = ${start}; i < ${end}; i += ${width}) ${store(plan, width, "i")}
    % endfor
  }
</%def>

## Finishes the vector at the pixel `x` and at `channel`. It is one C statement.
## Reads: sums, line, first_x, x, and i if that is the channel.
<%def name="store(plan, width, channel)" filter="trim">
  {
    const real *from = sums + (x - first_x + ${plan.margin}) * ${plan.pixel} + ${channel};
    const ${io.real(width)} total = *(const ${vectors.unaligned(io.real(), width)} *)from;
    ${io.finish(plan.epilogue, plan.coordinates(width), "total", width)}
  }
</%def>
