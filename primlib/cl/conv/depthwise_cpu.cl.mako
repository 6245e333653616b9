## A work-item is a thread with an equal share of the lines.
<%namespace name="vectors" file="/register_tile/vectors.cl.mako"/>

<%def name="window(position, bounds, padding)">
  <% a, b = (factor.at(position=position) for factor in (plan.src, plan.weights)) %>
  % for tap, count in plan.taps.items():
  #pragma unroll ${count if count <= 5 and not padding else 1}
  for (index_t ${tap} = 0; ${tap} < ${count}; ++${tap})
  % endfor
  sum = fma(
    ${io.load(src, a.offset, plan.width, [*bounds, *(a.bounds if padding else ())])},
    ${io.load(weights, b.offset, plan.width, bounds)},
    sum
  );
</%def>

const index_t end_line = (get_group_id(0) + 1) * lines / get_num_groups(0);
for (index_t line = get_group_id(0) * lines / get_num_groups(0); line < end_line; ++line)
for (index_t vector = 0; vector < ${plan.vectors}; ++vector) {
  ${io.vector("float", plan.width)} sum = 0.0f;
  <%vectors:positions size="${plan.length}" width="${plan.width}" args="position, bounds">
    if (${io.condition(plan.corners(position)) or "true"}) {
      ${window(position, bounds, padding=False)}
    } else {
      ${window(position, bounds, padding=True)}
    }
    <% coordinates = [coordinate.substitute(position=position) for coordinate in plan.coordinates] %>
    ${io.finish(plan.epilogue, coordinates, "sum", plan.width, bounds)}
  </%vectors:positions>
}
