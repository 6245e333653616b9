## Copies an image, with its padding written out as zeros.
## A work-item is a thread with an equal share of the lines.
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
${io.header(f"Lines of {plan.length} elements, of which {len(plan.span)} come from the image.")}
${shares.of("line", "lines")}
for (index_t line = first_line; line < end_line; ++line) {
  global ${io.storage(padded)} *copy = padded + line * ${plan.length};
  % if io.condition(plan.line_bounds):
  if (!(${io.condition(plan.line_bounds)})) {
    for (index_t i = 0; i < ${plan.length}; ++i) copy[i] = 0;
    continue;
  }
  % endif
  % if plan.span.start:
  for (index_t i = 0; i < ${plan.span.start}; ++i) copy[i] = 0;
  % endif
  % if plan.span:
  ${copy_span(plan)}
  % endif
  % if plan.span.stop < plan.length:
  for (index_t i = ${plan.span.stop}; i < ${plan.length}; ++i) copy[i] = 0;
  % endif
}

## Copies the part of a line that comes from the image, and converts it if the copy has another type.
## Reads: line.
<%def name="copy_span(plan)">
  <%
    source, span, width = plan.source, plan.span, plan.width
    offset = source.at(plan.source_coordinates(var("position", len(span) - width + 1) + lanes(width)))
    target = var("line") * plan.length + var("position") + span.start + lanes(width)
  %>
  for (index_t next = 0; next < ${len(span)}; next += ${width}) {
    const index_t position = min(next, (index_t)${len(span) - width});  // the last vector may overlap the one before
    % if source.desc.dtype == plan.copy.desc.dtype:
    ${io.write(plan.copy, target, io.read(source, offset, width), width)}
    % else:
    ${io.write(plan.copy, target, io.load(source, offset, width), width)}
    % endif
  }
</%def>
