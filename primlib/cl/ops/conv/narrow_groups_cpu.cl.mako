## A convolution with whole groups in each vector.
## A work-item has an equal share of the parts, each of which is a strip of pixels in one line of the output.
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
${io.header(f"A group has {plan.op.group_inputs} lanes, and a strip has {plan.strip} pixels.")}
${shares.of("part", "parts")}
for (index_t part = first_part; part < end_part; ++part) {
  const index_t line = part / ${plan.strips}, strip = part % ${plan.strips};
  #pragma unroll 1
  for (index_t vector = 0; vector < ${plan.vectors}; ++vector) {
    % for pixel in range(plan.strip):
    ${io.real(plan.lanes)} sum${pixel} = 0;
    % endfor
    % for first in range(0, plan.op.group_inputs, plan.held_inputs):
    #pragma unroll 1
    for (index_t outer_tap = 0; outer_tap < ${plan.outer_taps}; ++outer_tap) {
      % if io.condition(plan.line_bounds):
      if (!(${io.condition(plan.line_bounds)})) continue;
      % endif
      ${add_line(plan, range(first, min(first + plan.held_inputs, plan.op.group_inputs)))}
    }
    % endfor
    % for pixel in range(plan.strip):
    <% coordinates, bounds = plan.output(pixel) %>
    ${io.finish(plan.epilogue, coordinates, f"sum{pixel}", plan.lanes, bounds)}
    % endfor
  }
}

## Adds the terms of these inputs of each group, for all the taps along one line of src.
## Reads: line, strip, vector, outer_tap, sum<pixel>. Defines: b<input>_<tap>.
<%def name="add_line(kernel, inputs)">
  <% floats = io.real(kernel.lanes) %>
  % for i in inputs:
    % for tap in range(kernel.op.axes[-1].kernel):
  const ${floats} b${i}_${tap} = ${io.load(kernel.weights, kernel.weight(i, tap), kernel.lanes)};
    % endfor
  % endfor
  % for distance, readers in sorted(kernel.readers.items()):
  <% offset, bounds = kernel.source(distance) %>
  ${io.guard(bounds)}{
    % if not kernel.is_one_group:
    const ${floats} x = ${io.load(kernel.src, offset, kernel.lanes)};
    % endif
    % for i in inputs:
      % if kernel.is_one_group:
    const ${floats} a${i} = ${io.load(kernel.src, offset.at(i))};
      % else:
    const ${floats} a${i} = x.${kernel.shuffle(i)};
      % endif
      % for pixel, tap in readers:
    sum${pixel} = fma(a${i}, b${i}_${tap}, sum${pixel});
      % endfor
    % endfor
  }
  % endfor
</%def>
