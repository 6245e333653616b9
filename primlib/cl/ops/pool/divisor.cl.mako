## Declares `divisor`, the number of taps that an average counts in the window at `plan.window`.
<%def name="declare(op)">
  % if op.algorithm == "avg_include_padding":
  const real divisor = ${io.literal(op.taps)};
  % else:
  real divisor = 1;
  % for axis, output in zip(op.axes, plan.window[2:]):
  divisor *= ${taps_below(axis, output, axis.before + axis.input)} - ${taps_below(axis, output, axis.before)};
  % endfor
  % endif
</%def>

## How many of a window's taps lie below `edge` on the padded axis.
<%def name="taps_below(axis, output, edge)" filter="trim">
  min((sub_sat((index_t)${edge}, (index_t)(${output * axis.stride})) + ${axis.dilation - 1}) / ${axis.dilation}, (index_t)${axis.kernel})
</%def>
