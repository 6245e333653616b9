## A reorder with run-time dims. A work-item moves one vector of dst's innermost dim, or what is left of one.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>

<%def name="move(width)">
  <% at = [own.substitute(position=var("position") + lanes(width)) for own in plan.coordinates] %>
  % if plan.is_copy:
  <% (source,) = plan.epilogue.operands %>
  ${io.write(dst, dst.at(at), io.read(source, source.at(at), width), width)}
  % else:
  ${io.finish(plan.epilogue, at, width=width)}
  % endif
</%def>

${walk.begin()}
index_t position = ${plan.first};
% if plan.width > 1:
if (position + ${plan.width} > ${plan.end}) {
  for (; position < ${plan.end}; ++position) {
    ${move(1)}
  }
  return;
}
% endif
${move(plan.width)}
