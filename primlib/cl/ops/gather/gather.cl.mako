## Gather. An index out of range gives 0; a negative one wraps to one that is too large.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  const index_t index = ${io.read(indices, indices.at(step.coordinates))};
  if (index < rows) {
    ${sweep.finish(part, step)}
  } else {
    ${sweep.write(part, step, f"({io.storage(dst, step.width)})(0)")}
  }
</%sweep:each>
