## A line of one element is a dot product. Its vectors run along the entries, and gather from the dense factor.
<%namespace name="sparse" file="/ops/sparse_matmul/entries.cl.mako"/>
<% lines, width = plan.lines, plan.width %>
${io.header(f"Each step takes {width} entries of a line.")}
const index_t thread = get_group_id(0);
const index_t end_line = (thread + 1) * line_count / get_num_groups(0);
for (index_t line = thread * line_count / get_num_groups(0); line < end_line; ++line) {
  ${sparse.range_of_line()}
  ${io.real(width)} sums = 0;
  index_t entry = first_entry;
  // The last step reads past the line's end, so the list must go on there.
  if (end_entry + ${width} <= entries) {
    for (; entry < end_entry; entry += ${width}) {
      ${add_entries()}
    }
  }
  ${add_lanes()}
  // Only the list's last lines, and those near a place outside the matrix, have entries left.
  for (; entry < end_entry; ++entry) {
    <%sparse:if_inside index="${var('entry')}">
    sum = fma(value, ${io.load(lines.dense, plan.dense_at("place"))}, sum);
    </%sparse:if_inside>
  }
  ${io.finish(lines.epilogue, plan.coordinates, "sum")}
}

## Adds a vector of entries, or leaves the loop if one of their places is outside the matrix.
## Reads: entry, end_entry, place_count, sums. Defines: is_outside, place0, place1..., factors, is_in_line.
<%def name="add_entries()">
  <%
    width = plan.width
    index = var("entry") + lanes(width)
    dense_elements = [io.load(plan.lines.dense, plan.dense_at(f"place{lane}")) for lane in range(width)]
  %>
  ${io.prefetch(places, places.at([var("entry") + plan.ahead]))}
  ${io.prefetch(values, values.at([var("entry") + plan.ahead]))}
  const int${width} is_outside = as_uint${width}(${io.read(places, places.at([index]), width)}) >= (uint)place_count;
  if (${io.any("is_outside", width)}) break;
  // Loading each place again is faster than taking it from the vector, or than x86's gather. `volatile` keeps it so.
  % for lane in range(width):
  const index_t place${lane} = ((global const volatile uint *)places)[${places.at([var("entry") + lane])}];
  % endfor
  const ${io.real(width)} factors = ${io.vector_of(io.real(width), dense_elements)};
  const int${width} is_in_line = ${io.vector_of(f"int{width}", range(width))} < (int)(end_entry - entry);
  sums = is_in_line ? fma(${io.load(values, values.at([index]), width)}, factors, sums) : sums;
</%def>

## Adds up the 8 lanes, half against half.
## Reads: sums. Defines: four_sums, two_sums, sum.
<%def name="add_lanes()">
  const ${io.real(4)} four_sums = sums.lo + sums.hi;
  const ${io.real(2)} two_sums = four_sums.lo + four_sums.hi;
  real sum = two_sums.lo + two_sums.hi;
</%def>
