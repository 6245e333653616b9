## Resampling's gradient: one loop and one partial sum for each axis, over the outputs that read this input.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>

## The first output o with (2 o + 1) * inputs >= centre + distance.
<%def name="first(axis, distance)" filter="trim">
  sub_sat(centre${axis.dim} + ${distance + axis.outputs + axis.inputs - 1}, (index_t)${axis.outputs}) / ${2 * axis.inputs}
</%def>

## An output's position is clamped to the first and last input, and its weight falls linearly with the distance.
<%def name="weight(axis)">
  <% unit = 2 * axis.outputs %>
  const index_t place = sub_sat((2 * o${axis.dim} + 1) * ${axis.inputs}, (index_t)${axis.outputs});
  const index_t distance = abs_diff(min(place, (index_t)${(axis.inputs - 1) * unit}), centre${axis.dim});
  const real weight = (real)(${unit} - distance) * ${io.literal(1 / unit)};
</%def>

<%def name="add_up(name, axes, step)">
  % if not axes:
  const ${io.real(step.width)} ${name} = ${io.load(diff_dst, diff_dst.at(step.coordinates), step.width, step.bounds)};
  % else:
  <% axis = axes[0]; d = axis.dim %>
  ${io.real(step.width)} ${name} = 0;
  const index_t centre${d} = (index_t)(${step.coordinates[d]}) * ${2 * axis.outputs};
  const index_t end${d} = min(${first(axis, axis.high)}, (index_t)${axis.outputs});
  for (index_t o${d} = ${first(axis, axis.low)}; o${d} < end${d}; ++o${d}) {
    ${add_up(f"term{d}", axes[1:], step)}
    % if not axis.blends:
    ${name} += term${d};
    % else:
    ${weight(axis)}
    ${name} += weight * term${d};
    % endif
  }
  % endif
</%def>

<%sweep:each sweeps="${plan}" args="part, step">
  ${add_up("total", part.details, step)}
  ${sweep.finish(part, step, "total")}
</%sweep:each>
