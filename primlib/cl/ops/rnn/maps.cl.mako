## Formulas of a recurrent layer, or the copies around it. Each block is a map over lines of channels.
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="statements" file="/ops/rnn/statements.cl.mako"/>
% for loops in plan.maps:
{
  const index_t lines = ${loops.lines};
  % if plan.width:
  ${by_thread(loops, plan.width)}
  % else:
  ${by_work_item(loops)}
  % endif
}
% endfor

## A thread takes a share of the lines, each in vectors and then in single channels.
## Reads: lines. Defines: first_line, end_line.
<%def name="by_thread(loops, width)">
  <% vectors, rest = divmod(loops.map.channels, width) %>
  ${shares.of("line", "lines")}
  for (index_t line = first_line; line < end_line; ++line) {
    ${locate(loops)}
    % if vectors:
    #pragma unroll 1
    for (index_t vector = 0; vector < ${vectors}; ++vector) {
      ${statements.run(loops.map.body, var("vector") * width + lanes(width), width)}
    }
    % endif
    % if rest:
    #pragma unroll 1
    for (index_t channel = ${vectors * width}; channel < ${loops.map.channels}; ++channel) {
      ${statements.run(loops.map.body, var("channel"), 1)}
    }
    % endif
  }
</%def>

## A work-item takes one element.
## Reads: lines. Defines: line, channel.
<%def name="by_work_item(loops)">
  const index_t line = get_global_id(0) / ${loops.map.channels}, channel = get_global_id(0) % ${loops.map.channels};
  if (line < lines) {
    ${locate(loops)}
    ${statements.run(loops.map.body, var("channel"), 1)}
  }
</%def>

## The coordinates of a line.
## Reads: line. Defines: the variable of each loop.
<%def name="locate(loops)">
  % for name, coordinate in loops.coordinates.items():
  const index_t ${name} = ${coordinate};
  % endfor
</%def>
