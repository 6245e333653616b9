## Copies an image, with its padding written out as zeros.
## A work-item is a thread with an equal share of the lines.
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
${io.header(f"Lines of {plan.length} elements, of which {plan.span} come from the image.")}
${shares.of("line", "lines")}
for (index_t line = first_line; line < end_line; ++line) {
  global ${io.storage(padded)} *copy = padded + line * ${plan.length};
  % if io.condition(plan.line_bounds):
  if (!(${io.condition(plan.line_bounds)})) {
    for (index_t i = 0; i < ${plan.length}; ++i) copy[i] = 0;
    continue;
  }
  % endif
  % if plan.start:
  for (index_t i = 0; i < ${plan.start}; ++i) copy[i] = 0;
  % endif
  % if not isinstance(plan.span, int):
  ${copy_varying_span(plan)}
  % elif plan.span:
  ${copy_span(plan)}
  % endif
  % if plan.start + plan.span != plan.length:
  for (index_t i = ${plan.start + plan.span}; i < ${plan.length}; ++i) copy[i] = 0;
  % endif
}

## Copies the part of a line that comes from the image.
## Reads: line.
<%def name="copy_span(plan)">
  <% last = plan.span - plan.width %>
  for (index_t next = 0; next < ${plan.span}; next += ${plan.width}) {
    const index_t position = min(next, (index_t)${last});  // the last vector may overlap the one before
    ${copy_vector(plan, var("position", last + 1), plan.width)}
  }
</%def>

## The same for a part that may be shorter than a vector.
## Reads: line, span.
<%def name="copy_varying_span(plan)">
  for (index_t vector = 0; vector < span / ${plan.width}; ++vector) {
    ${copy_vector(plan, var("vector") * plan.width, plan.width)}
  }
  for (index_t position = span - span % ${plan.width}; position < span; ++position) {
    ${copy_vector(plan, var("position"), 1)}
  }
</%def>

## Copies `width` elements from `position` in the span, and converts them if the copy has another type.
## Reads: line, the variables of `position`.
<%def name="copy_vector(plan, position, width)">
  <%
    offset = plan.source.at(plan.source_coordinates(position + lanes(width)))
    target = var("line") * plan.length + position + plan.start + lanes(width)
  %>
  % if plan.source.desc.dtype == plan.copy.desc.dtype:
  ${io.write(plan.copy, target, io.read(plan.source, offset, width), width)}
  % else:
  ${io.write(plan.copy, target, io.load(plan.source, offset, width), width)}
  % endif
</%def>
