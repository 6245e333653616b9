## Copies the dense factor into panels of floats. A thread takes a share of the places.
<% lines, width = plan.lines, plan.width %>
const index_t share = get_group_id(0);
const index_t first_place = share * place_count / shares, end_place = (share + 1) * place_count / shares;
for (index_t place = first_place; place < end_place; ++place) {
  for (index_t panel = 0; panel < ${plan.panel_count}; ++panel) {
    % for stretch in plan.panels:
    if (${stretch.test}) {
      % for v, (position, bounds) in enumerate(plan.vectors_of(stretch)):
      <% elements = io.load(dense, lines.dense_at(var("place"), position), width, bounds) %>\
      ${io.store(packed, plan.packed_at(v), elements, width)}
      % endfor
    }
    % endfor
  }
}
