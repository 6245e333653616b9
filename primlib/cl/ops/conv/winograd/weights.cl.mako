## Transforms 3x3 weights for Winograd's algorithm.
## A work-item transforms the taps of one input channel, for a vector of output channels.
<%! from primlib.cl.packings.winograd_matrices import TAPS %>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  stored = plan.source.output
  rows, columns = len(plan.down), len(plan.across)
%>
${io.header(f"A transformed filter has {rows}x{columns} positions.")}
${walk.begin()}
<%transform:passes name="taps" first="${plan.across}" second="${plan.down}" width="${plan.width}" unrolled="${True}">
  ## Loads row `i` of the window, rounded to the type in which the weights count as stored.
  ## Reads: x, i, item.
  <%def name="load()">
    % for j in range(TAPS):
    <% tap = io.result(plan.source, plan.tap(var("i", TAPS), j), "", plan.width, plan.bounds) %>
    x[${j}] = ${io.to_float(stored, io.from_float(stored, tap, plan.width), plan.width)};
    % endfor
  </%def>
  ## Stores column `i` of the positions. Adding 0 turns the -0 of a padded column into zero bytes.
  ## Reads: y, i, item.
  <%def name="store()">
    % for j in range(rows):
    ${io.store(plan.target, plan.place(var("i", columns) + j * columns), f"y[{j}] + 0.0f", plan.width)}
    % endfor
  </%def>
</%transform:passes>
