## A work-item is a thread with an equal share of the lines. The last vector of a line may overlap the one before.
<%
  source, span, width = plan.source, plan.span, plan.width
  offset = source.at(plan.coordinates(var("position", len(span) - width + 1) + lanes(width)))
  value = (io.read if source.desc.dtype == padded.desc.dtype else io.load)(source, offset, width)
%>
const index_t end_line = ((ulong)get_group_id(0) + 1) * lines / get_num_groups(0);
for (index_t line = (ulong)get_group_id(0) * lines / get_num_groups(0); line < end_line; ++line) {
  global ${io.storage(padded)} *copy = padded + line * ${plan.length};
  if (!(${io.condition(plan.bounds) or "true"})) {
    for (index_t i = 0; i < ${plan.length}; ++i) copy[i] = 0;
    continue;
  }
  for (index_t i = 0; i < ${span.start}; ++i) copy[i] = 0;
  for (index_t next = 0; next < ${len(span)}; next += ${width}) {
    const index_t position = min(next, (index_t)${max(0, len(span) - width)});
    ${io.write(padded, var("line") * plan.length + var("position") + span.start + lanes(width), value, width)}
  }
  for (index_t i = ${span.stop}; i < ${plan.length}; ++i) copy[i] = 0;
}
