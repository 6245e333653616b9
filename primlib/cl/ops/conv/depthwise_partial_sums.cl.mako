## The gradient of a depthwise convolution's weights, first launch.
## A work-item sums each tap's products over one tile of diff_dst, in its share of the images.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="scalar" file="/cores/stencil/scalar_code.cl.mako"/>
<% code, updates = plan.unroll() %>
${walk.begin()}
${scalar.locate_tile(plan.tile)}
% if plan.window_rows > 1:
const index_t window_row = get_global_id(1);
% endif
% for accumulator, _ in updates:
float ${accumulator.name} = 0.0f;
% endfor
for (index_t image = tile_n; image < ${plan.images}; image += ${plan.shares}) {
  ${scalar.compute(code)}
  // The accumulators after this image.
  % for accumulator, value in updates:
  ${accumulator.name} = ${value};
  % endfor
}
// The partial sums.
% for accumulator, _ in updates:
${io.write(partial_sums, accumulator.offset, accumulator.name, bounds=accumulator.bounds)}
% endfor
