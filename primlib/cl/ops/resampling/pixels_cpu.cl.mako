## Resampling of lines whose elements are runs of channels. A work-item is a thread with an equal share of the lines.
<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>
<%namespace name="by_lines" file="/ops/resampling/lines_cpu.cl.mako"/>
<% axis = plan.axis %>
${io.header(f"Chunks of {plan.chunk} pixels of {plan.run} channels. Each has {axis.taps} taps along its line.")}
${by_lines.define_weights(plan)}
${affinity.thread()}
const index_t first_line = thread * lines / get_num_groups(0), end_line = (thread + 1) * lines / get_num_groups(0);
real weights[${plan.chunk}][${axis.taps}];
uint first[${plan.chunk}];
% for piece in plan.pieces:
${io.real(piece.width)} blended${piece.start}[${plan.blended_size}];
% endfor

for (index_t first_x = 0; first_x < ${axis.targets}; first_x += ${plan.chunk}) {
  const index_t last_x = min(first_x + ${plan.chunk}, (index_t)${axis.targets}) - 1;
  const index_t origin = ${axis.first(var("first_x"))};  // the position of the first blended pixel
  ${fill_tables(plan)}
  for (index_t line = first_line; line < end_line; ++line) {
    // Find the source's lines.
    real line_weights[${plan.most_lines}];
    index_t line_starts[${plan.most_lines}];
    index_t found = 0;
    ${by_lines.find_lines(plan, plan.outer_axes, "1")}
    // Blend them.
    ${blend_lines(plan)}
    // Sum the taps along the line, and store the sums.
    const index_t run = ${plan.line_coordinates[1]};
    for (index_t i = 0, x = first_x; x <= last_x; ++i, ++x) {
      ${sum_taps(plan)}
      % for store in plan.stores:
      if (${store.test}) {
        % for piece, coordinates, bounds in store.pieces:
        ${io.finish(plan.epilogue, coordinates, f"total{piece.start}", piece.width, bounds)}
        % endfor
      }
      % endfor
    }
  }
}

## Fills the tables for the current chunk. A tap outside the line has the weight 0.
## Reads: first, weights, first_x, last_x, origin.
<%def name="fill_tables(plan)">
  <% axis = plan.axis %>
  for (index_t i = 0, x = first_x; x <= last_x; ++i, ++x) {
    first[i] = (uint)(${axis.first(var("x"))} - origin);
    for (index_t tap = 0; tap < ${axis.taps}; ++tap) {
      const index_t source = origin + first[i] + tap - ${axis.taps};
      weights[i][tap] = ${axis.weight("x", "source")};
    }
  }
</%def>

## Blends the part of the listed lines that the chunk's taps reach.
## Reads: blended<channel>, origin, last_x, found, line_weights, line_starts. Defines: end.
<%def name="blend_lines(plan)">
  <% axis = plan.axis %>
  const index_t end = min((index_t)(${axis.first(var("last_x"))}), (index_t)${axis.sources});
  for (index_t at = sub_sat(origin, (index_t)${axis.taps}); at < end; ++at) {
    % for start, width in plan.pieces:
    ${io.real(width)} sum${start} = ${plan.empty_sum};
    % endfor
    for (index_t i = 0; i < found; ++i) {
      const index_t start = line_starts[i];
      % for piece in plan.pieces:
      <% value = io.load(plan.source, plan.source_offset(piece), piece.width) %>
      sum${piece.start} = fma((${io.real(piece.width)})(line_weights[i]), ${value}, sum${piece.start});
      % endfor
    }
    % for start, _ in plan.pieces:
    blended${start}[at + ${axis.taps} - origin] = sum${start};
    % endfor
  }
</%def>

## Sums the taps of the chunk's pixel number `i`. A tap of weight 0 is skipped, since it might be infinite.
## Reads: blended<channel>, first, weights, i. Defines: total<channel>.
<%def name="sum_taps(plan)">
  % for start, width in plan.pieces:
  ${io.real(width)} total${start} = ${plan.empty_sum};
  % endfor
  #pragma unroll ${plan.unrolled_taps}
  for (index_t tap = 0; tap < ${plan.axis.taps}; ++tap) {
    if (weights[i][tap] == 0) continue;
    % for start, width in plan.pieces:
    total${start} = fma((${io.real(width)})(weights[i][tap]), blended${start}[first[i] + tap], total${start});
    % endfor
  }
</%def>
