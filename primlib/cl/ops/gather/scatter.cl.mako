## Each row has one owner, which merges that row's terms into it in order.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  <% owners = part.template_args %>
  for (index_t term = 0; term < terms; ++term) {
    ${sweep.read_index(indices, step)}
    if (index < rows && index % ${owners.number} == ${step.coordinates[owners.axis]}) {  // the row is this owner's
  % if part.output.desc.dtype == "s64":
      ${sweep.finish_in_integers(part, step)}
  % else:
      ${sweep.finish(part, step)}
  % endif
    }
  }
</%sweep:each>
