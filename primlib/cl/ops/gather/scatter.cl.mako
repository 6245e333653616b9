## Gather's gradient. Each row has one owner, which adds that row's terms in order.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  <% owners = part.template_args %>
  for (index_t term = 0; term < terms; ++term) {
    ${sweep.read_index(indices, step)}
    if (index < rows && index % ${owners.number} == ${step.coordinates[owners.axis]}) {  // the row is this owner's
      ${sweep.finish(part, step, io.load(diff_dst, diff_dst.at(step.coordinates), step.width, step.bounds))}
    }
  }
</%sweep:each>
