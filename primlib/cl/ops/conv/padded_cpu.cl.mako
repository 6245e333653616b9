## Copies an image, with its padding written out as zeros.
## A work-item is a thread with an equal share of the lines. The last vector of a line may overlap the one before.
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%
  source, span, width = plan.source, plan.span, plan.width
  offset = source.at(plan.coordinates(var("position", len(span) - width + 1) + lanes(width)))
  value = (io.read if source.desc.dtype == padded.desc.dtype else io.load)(source, offset, width)
%>
${shares.of("line", "lines")}
for (index_t line = first_line; line < end_line; ++line) {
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
