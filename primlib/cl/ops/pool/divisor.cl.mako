## Declares the number of taps that an average counts in the current window.
## Reads: the variables in `plan.window`. Defines: divisor.
<%def name="declare()">
  % if plan.op.algorithm == "avg_include_padding":
  const real divisor = ${io.literal(plan.op.taps)};
  % else:
  // Along each axis, the taps before the end of the image less those before its start.
  real divisor = 1;
  % for window in plan.padded_windows:
  divisor *= ${taps_before(window, window.image_end)} - ${taps_before(window, window.image_start)};
  % endfor
  % endif
</%def>

## Prints how many taps of a PaddedWindow lie before `edge`.
## Reads: the variables in `window.start`.
<%def name="taps_before(window, edge)" filter="trim">
  <% axis = window.axis %>
  <% distance = f"sub_sat((index_t){edge}, (index_t)({window.start}))" %>
  min((${distance} + ${axis.dilation - 1}) / ${axis.dilation}, (index_t)${axis.kernel})
</%def>
