## ReLU on s32. Positive values keep their bits, which a float would lose above 2^24.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  <%
    kind = io.storage(src, step.width)
    scaled = io.apply("relu", part.epilogue.formula, step.width, src=io.to_float(src, "bits", step.width))
  %>
  const ${kind} bits = ${io.read(src, src.at(step.coordinates), step.width, step.bounds)};
  ${sweep.write(part, step, f"bits > 0 ? bits : convert_{kind}_sat_rte({scaled})")}
</%sweep:each>
