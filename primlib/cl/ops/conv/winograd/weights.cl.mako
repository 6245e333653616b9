## Transforms 3x3 weights for Winograd's algorithm.
## A work-item transforms the taps of one input channel, for a vector of output channels.
<%! from primlib.cl.ops.conv.winograd.matrices import TAPS, matrices %>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<% down, across = (matrices(size).weights for size in plan.packing.sizes) %>
<% stored = plan.source.output %>
${walk.begin()}
<%transform:passes name="taps" first="${across}" second="${down}" width="${plan.width}" unrolled="${True}">
  <%def name="load()">
    % for j in range(TAPS):
    <% tap = io.result(plan.source, plan.tap(var("i", TAPS), j), "", plan.width, plan.bounds) %>
    x[${j}] = ${io.to_float(stored, io.from_float(stored, tap, plan.width), plan.width)};
    % endfor
  </%def>
  ## Adding 0 turns the -0 of a padded column into zero bytes.
  <%def name="store()">
    % for j in range(len(down)):
    ${io.store(plan.target, plan.place(var("i", len(across)) + j * len(across)), f"y[{j}] + 0.0f", plan.width)}
    % endfor
  </%def>
</%transform:passes>
