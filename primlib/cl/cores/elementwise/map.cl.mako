## Each element of the output is one formula of the inputs' elements.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>

## Computes and stores one step of a part.
## Reads: the variables in the step's coordinates.
<%def name="compute(part, step)">
  % if part.value is None:
  ${sweep.finish(part, step)}
  % else:
  ${sweep.finish(part, step, io.number(part.value_at(step.coordinates), step.width))}
  % endif
</%def>

## One step of a part that looks up an index. One out of range gives 0.
## Reads: rows, and the variables in the step's coordinates. Defines: index.
<%def name="look_up_and_compute(part, step)">
  ${sweep.read_index(part.indices, step)}
  if (index < rows) {
    ${compute(part, step)}
  } else {
    ${sweep.write(part, step, f"({io.storage(part.output, step.width)})(0)")}
  }
</%def>

<%sweep:each sweeps="${plan}" args="part, step">
  % if part.indices:
  ${look_up_and_compute(part, step)}
  % else:
  ${compute(part, step)}
  % endif
</%sweep:each>
