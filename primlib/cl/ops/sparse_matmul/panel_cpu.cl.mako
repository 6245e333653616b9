## An item is a share of the lines for one panel of the dense factor. A thread keeps a line's sums in registers.
<%namespace name="sparse" file="/ops/sparse_matmul/entries.cl.mako"/>
<% width = plan.width %>
${io.header(f"A panel has {plan.vectors} vectors of {width}, and {plan.sets} sets of sums take the entries in turn.")}
const index_t thread = get_group_id(0);
const index_t first_item = thread * items / get_num_groups(0), end_item = (thread + 1) * items / get_num_groups(0);
for (index_t item = first_item; item < end_item; ++item) {
  const index_t panel = item / shares, share = item % shares;
  const index_t first_line = share * line_count / shares, end_line = (share + 1) * line_count / shares;
  % for stretch in plan.panels:
  if (${stretch.test}) {
    % if plan.packed:
    if (item == first_item || share == 0) {
      ${pack(plan.vectors_of(stretch))}
    }
    % endif
    for (index_t line = first_line; line < end_line; ++line) {
      ${one_line(plan.vectors_of(stretch))}
    }
  }
  % endfor
}

## Copies the panel, which has these vectors, into the thread's own scratch.
## Reads: thread, panel, place_count.
<%def name="pack(vectors)">
  <% lines, width = plan.lines, plan.width %>
  for (index_t place = 0; place < place_count; ++place) {
    % for v, (position, bounds) in enumerate(vectors):
    <% elements = io.load(lines.dense, lines.dense_at(var("place"), position), width, bounds) %>\
    ${io.store(plan.packed, plan.packed_at(v), elements, width)}
    ${io.prefetch(lines.dense, lines.dense_at(var("place") + plan.ahead, position.at(0)))}
    % endfor
  }
</%def>

## Sums and stores the line's part of a panel, which has these vectors.
## Reads: line, panel. Defines: first_entry, end_entry, entry, sum<set>_<vector>.
<%def name="one_line(vectors)">
  <% lines, width = plan.lines, plan.width %>
  ${sparse.range_of_line()}
  % for number in range(plan.sets):
    % for v in range(len(vectors)):
  ${io.real(width)} sum${number}_${v} = 0;
    % endfor
  % endfor
  index_t entry = first_entry;
  for (; entry + ${plan.sets} <= end_entry; entry += ${plan.sets}) {
    % for number in range(plan.sets):
    ${add_entry(vectors, number)}
    % endfor
  }
  % if plan.sets > 1:
  for (; entry < end_entry; ++entry) {
    ${add_entry(vectors, 0)}
  }
  % endif
  % for v, (position, bounds) in enumerate(vectors):
    % for number in range(1, plan.sets):
  sum0_${v} += sum${number}_${v};
    % endfor
  ${io.finish(lines.epilogue, lines.oriented([var("line"), position]), f"sum0_{v}", width, bounds)}
  % endfor
</%def>

## Adds the entry that lies `number` behind the current one to the set of sums with that number.
## Reads: entry, panel, sum<set>_<vector>.
<%def name="add_entry(vectors, number)">
  <%sparse:if_inside index="${var('entry') + number}">
  const ${io.real(plan.width)} factor = value;
  % for v, (position, bounds) in enumerate(vectors):
  sum${number}_${v} = fma(factor, ${dense_vector(v, position, bounds)}, sum${number}_${v});
  % endfor
  </%sparse:if_inside>
</%def>

## Vector number `v` of the panel, at the entry's place.
## Reads: thread, panel, place.
<%def name="dense_vector(v, position, bounds)" filter="trim">
  % if plan.packed:
  ${io.load(plan.packed, plan.packed_at(v), plan.width)}
  % else:
  ${io.load(plan.lines.dense, plan.lines.dense_at(var("place"), position), plan.width, bounds)}
  % endif
</%def>
