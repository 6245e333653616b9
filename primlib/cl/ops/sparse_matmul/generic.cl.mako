## A work-item sums one element of dst.
<%namespace name="sparse" file="/ops/sparse_matmul/entries.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  lines, coordinates = plan.lines, plan.walk.coordinates
  line, position = lines.oriented(coordinates)
%>
${walk.begin(plan.walk.bounds)}
const index_t line = ${line};
${sparse.range_of_line()}
real total = 0;
for (index_t entry = first_entry; entry < end_entry; ++entry) {
  <%sparse:if_inside index="${var('entry')}">
  total = fma(value, ${io.load(dense, lines.dense_at(var("place"), position))}, total);
  </%sparse:if_inside>
}
${io.finish(lines.epilogue, coordinates, "total")}
