## ReLU on s32. Positive values keep their bits, which a float would lose above 2^24.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  const ${io.storage(src, step.width)} bits = ${io.read(src, src.at(step.coordinates), step.width, step.bounds)};
  <% scaled = io.apply("relu", part.epilogue.formula, step.width, src=io.to_float(src, "bits", step.width)) %>
  ${sweep.write(part, step, f"bits > 0 ? bits : {io.vector('convert_int', step.width)}_sat_rte({scaled})")}
</%sweep:each>
