## A team of work-items computes a piece of one line of dst.
<%namespace name="sparse" file="/ops/sparse_matmul/entries.cl.mako"/>
<%
  lines, width = plan.lines, plan.width
  floats = io.real(width)
  position = var("vector") * width + lanes(width)
%>
${io.header(f"Team: {plan.across} vectors of {width} along the line, times {plan.sharers} that share the entries.")}
const index_t member = get_local_id(0);
const index_t team = get_global_id(0) / ${plan.across * plan.sharers};
const index_t sharer = member / ${plan.across} % ${plan.sharers};
const index_t line = team / ${plan.pieces};
const index_t vector = team % ${plan.pieces} * ${plan.across} + member % ${plan.across};
const bool has_work = line < line_count && vector < ${lines.length // width};
${floats} total = 0;
if (has_work) {
  ${sparse.range_of_line()}
  for (index_t entry = first_entry + sharer; entry < end_entry; entry += ${plan.sharers}) {
    <%sparse:if_inside index="${var('entry')}">
    total = fma((${floats})(value), ${io.load(dense, lines.dense_at(var("place"), position), width)}, total);
    </%sparse:if_inside>
  }
}
% if plan.sharers > 1:
local ${floats} totals[${plan.group}];
totals[member] = total;
barrier(CLK_LOCAL_MEM_FENCE);
if (sharer == 0) {
  for (index_t other = 1; other < ${plan.sharers}; ++other) total += totals[member + other * ${plan.across}];
}
% endif
if (has_work && sharer == 0) {
  ${io.finish(lines.epilogue, lines.oriented([var("line"), position]), "total", width)}
}
