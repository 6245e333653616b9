## Global pooling with the channels innermost. A thread keeps accumulators for some channels as it reads the pixels.
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>
<%namespace name="pool" file="/ops/pool/global_cpu.cl.mako"/>

## Runs the caller's body for each vector of the item's channels, with its VectorCase.
## Reads: step. Defines: i, which counts within the item, and vector, which counts within the image.
<%def name="each_vector()">
  for (index_t i = 0, vector = step * ${plan.vectors}; i < ${plan.vectors}; ++i, ++vector) {
    % for case in plan.vector_cases(plan.channels):
    if (${case.test}) {
      ${caller.body(case=case)}
    }
    % endfor
  }
</%def>

## Updates the accumulators of one vector of channels with a burst of pixels.
## Reads: row, i, vector, first_pixel, and the accumulators.
<%def name="take_burst(case)">
  <% floats = io.real(plan.width) %>
  <% operands = {"value": "value", "pixel": f"({floats})(pixel)"} %>
  #pragma unroll
  for (index_t in_burst = 0; in_burst < ${plan.burst}; ++in_burst) {
    const index_t pixel = first_pixel + in_burst;
    % if plan.pixels % plan.burst:
    if (pixel >= ${plan.pixels}) break;
    % endif
    const ${floats} value = ${io.load(src, plan.src_offset(case.position, var("pixel")), plan.width, case.bounds)};
    ${pool.update("pixel", plan.fold.after_pixel, plan.fold.in_c("[i]"), operands, plan.width)}
  }
</%def>

<%block filter="io.header">
  An item is ${plan.vectors} vectors of ${plan.width} channels, each of which takes ${plan.burst} pixels at a time.
</%block>
<%threads:share steps="${plan.steps}">
  % for name in plan.fold.initial:
  ${io.real(plan.width)} ${name}[${plan.vectors}];
  % endfor
  for (index_t i = 0; i < ${plan.vectors}; ++i) {
    % for name, value in plan.fold.initial_in_c(first_pixel="0.0f").items():
    ${name}[i] = ${value};
    % endfor
  }
  for (index_t first_pixel = 0; first_pixel < ${plan.pixels}; first_pixel += ${plan.burst}) {
    <%self:each_vector args="case">
      ${take_burst(case)}
    </%self:each_vector>
  }
  <%self:each_vector args="case">
    ${pool.finish(plan.fold.in_c("[i]"), case.position, plan.width, case.bounds)}
  </%self:each_vector>
</%threads:share>
