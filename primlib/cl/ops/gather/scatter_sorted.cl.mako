## The terms are sorted by their row. The owner of a row's first slot merges that row's terms into it, in order.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  const index_t own_slot = ${step.coordinates[part.template_args]};
  index_t own_row = rows;
  // The slot ahead of its own tells whether the row starts here.
  for (index_t slot = max(own_slot, (index_t)1) - 1; slot < terms; ++slot) {
    const index_t term = ${io.read(order, order.at(step.coordinates))};
    ${sweep.read_index(indices, step)}
    const bool starts_row = index != own_row;
    own_row = index;
    if (slot < own_slot) continue;
    if (index >= rows || starts_row != (slot == own_slot)) break;
  % if part.output.desc.dtype == "s64":
    ${sweep.finish_in_integers(part, step)}
  % else:
    ${sweep.finish(part, step)}
  % endif
  }
</%sweep:each>
