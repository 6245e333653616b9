## Resampling, line by line. A work-item is a thread with an equal share of the target's lines.
<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>
<% axis, width = plan.axis, plan.width %>
${io.header(f"Chunks of {plan.chunk} targets, in vectors of {width}. Each target has {axis.taps} taps along its line.")}
${define_weights(plan)}
${affinity.thread()}
const index_t first_line = thread * lines / get_num_groups(0), end_line = (thread + 1) * lines / get_num_groups(0);
${io.real(width)} weights[${plan.chunk // width}][${axis.taps}];
uint first[${plan.chunk}];
real room[${plan.blended_size}];
for (index_t i = 0; i < ${plan.blended_size}; ++i) room[i] = 0;
real *blended = room + ${plan.source_width};

for (index_t first_x = 0; first_x < ${axis.targets}; first_x += ${plan.chunk}) {
  const index_t last_x = min(first_x + ${plan.chunk}, (index_t)${axis.targets}) - 1;
  const index_t origin = ${axis.first(var("first_x"))};  // the position of blended[0]
  ${fill_tables(plan)}
  for (index_t line = first_line; line < end_line; ++line) {
    // Find the source's lines.
    real line_weights[${plan.most_lines}];
    index_t line_starts[${plan.most_lines}];
    index_t found = 0;
    ${find_lines(plan, plan.outer_axes, "1")}
    // Blend them.
    ${blend_lines(plan)}
    // Sum the taps along the line, and store the sums.
    for (index_t v = 0, x = first_x; x <= last_x; ++v, x += ${width}) {
      ${sum_taps(plan)}
      % if axis.targets % width:
      if (x + ${width} > ${axis.targets}) {
        ${io.finish(plan.epilogue, plan.target_coordinates, "total", width, [plan.tail_bound])}
        break;
      }
      % endif
      ${io.finish(plan.epilogue, plan.target_coordinates, "total", width)}
    }
  }
}

## Puts the functions that give the axes' weights ahead of the kernel.
## Reads: nothing. Defines: linear_weight, nearest_weight.
<%def name="define_weights(plan)">
  % for each in (*plan.outer_axes, plan.axis):
  % if each.is_linear:
  ${io.define("linear_weight", linear_weight())}
  % else:
  ${io.define("nearest_weight", nearest_weight())}
  % endif
  % endfor
</%def>

## The weight of an input in an output, which is 0 if either lies outside its axis.
## Reads: nothing. Defines: nearest_weight.
<%def name="nearest_weight()" filter="trim" buffered="True">
static inline real nearest_weight(ulong output, ulong input, ulong outputs, ulong inputs) {
  return output < outputs && (2 * output + 1) * inputs / (2 * outputs) == input;
}
</%def>

## The same for a blend. It falls with their distance, once the output lies between the first and the last input.
## Reads: nothing. Defines: linear_weight.
<%def name="linear_weight()" filter="trim" buffered="True">
static inline real linear_weight(ulong output, ulong input, ulong outputs, ulong inputs) {
  if (output >= outputs || input >= inputs) return 0;
  const ulong unit = 2 * outputs;
  const ulong place = min(sub_sat((2 * output + 1) * inputs, outputs), (inputs - 1) * unit);
  return (real)sub_sat(unit, abs_diff(place, input * unit)) / (real)unit;
}
</%def>

## Fills the tables for the current chunk. Targets past the end of the line repeat the last.
## Reads: first, weights, first_x, last_x, origin.
<%def name="fill_tables(plan)">
  <% axis = plan.axis %>
  for (index_t i = 0; i < ${plan.chunk}; ++i) {
    const index_t x = min(first_x + i, last_x);
    first[i] = (uint)(${axis.first(var("x"))} - origin);
    for (index_t tap = 0; tap < ${axis.taps}; ++tap) {
      const index_t source = origin + first[i] + tap - ${axis.taps};
      ((real *)&weights[i / ${plan.width}][tap])[i % ${plan.width}] = ${axis.weight("x", "source")};
    }
  }
</%def>

## Loops over the taps of `axes`, and lists each line of the source whose weight is not 0.
## Reads: line, line_weights, line_starts, found, and source<dim> of the axes before these.
<%def name="find_lines(plan, axes, weight)">
  % if axes:
  <%
    axis, dim = axes[0], axes[0].dim
    target = plan.line_coordinates[dim]
  %>
  for (index_t tap${dim} = 0; tap${dim} < ${axis.taps}; ++tap${dim}) {
    const index_t source${dim} = ${axis.first(target)} + tap${dim} - ${axis.taps};
    const real weight${dim} = ${weight} * ${axis.weight(str(target), f"source{dim}")};
    if (weight${dim} == 0) continue;
    ${find_lines(plan, axes[1:], f"weight{dim}")}
  }
  % else:
  line_weights[found] = ${weight};
  line_starts[found++] = ${plan.line_start};
  % endif
</%def>

## Blends the part of the listed lines that the chunk's taps reach.
## Reads: blended, origin, last_x, found, line_weights, line_starts. Defines: end.
<%def name="blend_lines(plan)">
  <% axis, width = plan.axis, plan.source_width %>
  const index_t end = min((index_t)(${axis.first(var("last_x"))}), (index_t)${axis.sources});
  for (index_t next = sub_sat(origin, (index_t)${axis.taps}); next < end; next += ${width}) {
    const index_t at = min(next, (index_t)${axis.sources - width});  // the last vector may overlap the one before
    ${io.real(width)} sum = ${plan.empty_sum};
    for (index_t i = 0; i < found; ++i) {
      const index_t start = line_starts[i];
      sum = fma((${io.real(width)})(line_weights[i]), ${io.load(plan.source, plan.source_offset, width)}, sum);
    }
    *(${vectors.unaligned(io.real(), width)} *)(blended + (long)(at + ${axis.taps} - origin)) = sum;
  }
</%def>

## Sums the taps of the chunk's vector number `v`.
## Reads: blended, first, weights, v. Defines: total, starts.
<%def name="sum_taps(plan)">
  <% width, kind = plan.width, io.real(plan.width) %>
  ${kind} total = ${plan.empty_sum};
  const uint *starts = first + v * ${width};
  #pragma unroll ${plan.unrolled_taps}
  for (index_t tap = 0; tap < ${plan.axis.taps}; ++tap) {
    const real *taps = blended + tap;
    % if plan.shuffle:
    const ${kind} low = *(const ${vectors.unaligned(io.real(), width)} *)(taps + starts[0]);
    const ${kind} high = *(const ${vectors.unaligned(io.real(), width)} *)(taps + starts[0] + ${width});
    const ${kind} values = ${plan.shuffled(kind)};
    % else:
    const ${kind} values = ${io.vector_of(kind, range(width), "taps[starts[{}]]")};
    % endif
    total = weights[v][tap] == 0 ? total : fma(weights[v][tap], values, total);
  }
</%def>
