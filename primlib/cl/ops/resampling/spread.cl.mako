## Resampling's gradient: one loop and one partial sum for each axis, over the outputs that read this input.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>

## The first output o with (2 o + 1) * inputs >= centre + distance, or 0. The distance may be as low as -outputs.
## Reads: centre<dim>.
<%def name="first_output(axis, distance)" filter="trim">
  <% addend = distance + axis.outputs + axis.inputs - 1 %>
  sub_sat(centre${axis.dim} + ${addend}, (index_t)${axis.outputs}) / ${2 * axis.inputs}
</%def>

## The weight of this input in the output o<dim>. It falls linearly with their distance, after the output's position
## has been clamped between the first and the last input.
## Reads: o<dim>, centre<dim>. Defines: place, distance, weight.
<%def name="weight(axis)">
  const index_t place = sub_sat((2 * o${axis.dim} + 1) * ${axis.inputs}, (index_t)${axis.outputs});
  const index_t distance = abs_diff(min(place, (index_t)${(axis.inputs - 1) * axis.unit}), centre${axis.dim});
  const real weight = (real)(${axis.unit} - distance) * ${io.literal(1 / axis.unit)};
</%def>

## Sums the gradient over the outputs along `axes`, the first of them in the outermost loop.
## Reads: o<dim> of the axes before these. Defines: `name`, and centre<dim> and end<dim> of the first axis.
<%def name="add_up(name, axes, step)">
  % if not axes:
  const ${io.real(step.width)} ${name} = ${io.load(diff_dst, diff_dst.at(step.coordinates), step.width, step.bounds)};
  % else:
  <%
    axis = axes[0]
    dim = axis.dim
  %>
  ${io.real(step.width)} ${name} = 0;
  const index_t centre${dim} = (index_t)(${step.coordinates[dim]}) * ${axis.unit};
  const index_t end${dim} = min(${first_output(axis, axis.high)}, (index_t)${axis.outputs});
  for (index_t o${dim} = ${first_output(axis, axis.low)}; o${dim} < end${dim}; ++o${dim}) {
    ${add_up(f"term{dim}", axes[1:], step)}
    % if axis.is_weighted:
    ${weight(axis)}
    ${name} += weight * term${dim};
    % else:
    ${name} += term${dim};
    % endif
  }
  % endif
</%def>

<%sweep:each sweeps="${plan}" args="part, step">
  ${add_up("total", part.template_args, step)}
  ${sweep.finish(part, step, "total")}
</%sweep:each>
