## The gradient of a 3x3 convolution's weights, by Winograd's algorithm.
## A work-item is a thread. For each block of its tiles, it transforms src into `inputs` and its panels of diff_dst into
## `errors`. Each position's GEMM then sums over the tiles, for a span of channels by a block of panels at a time.
## Those sums are transformed to 3x3 taps, and added to the thread's slice of the gradient.
<%!
  from primlib.cl.cores.gemm_cpu.blocking import LINE
  from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL
  from primlib.cl.packings.winograd_matrices import TAPS
%>
<%namespace name="products" file="/ops/conv/winograd/products.cl.mako"/>
<%namespace name="read" file="/ops/conv/winograd/read.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<% tiling, tile, span = plan.tiling, plan.tile, plan.inputs.span %>
${io.header(f"{tiling}, with {tiling.positions} positions. MR is up to {tile.mr}, NR = {tile.nr} and MC = {span}.")}
${products.find_share(plan.panels)}
global float *own_inputs = inputs + thread * ${plan.spans * tiling.positions} * inputs_step;
global float *own_errors = errors + thread * share_panels * ${tiling.positions} * errors_step;
const index_t slice = get_group_id(1);
const index_t first_vector = first_panel * ${tile.vectors}, end_vector = end_panel * ${tile.vectors};
% if plan.has_bias:
global ${tile.type} *own_bias = (global ${tile.type} *)bias_slices + slice * ${plan.panels * tile.vectors};
for (index_t vector = first_vector; vector < end_vector; ++vector) own_bias[vector] = 0;
% endif
${tile.type} sums[${tiling.positions}][${plan.sums_step // tile.lanes}] __attribute__((aligned(64)));
for (index_t first = first_tile, count; first < end_tile; first += count) {
  count = min(block_tiles, end_tile - first);
  // Transform the tiles of src.
  ${read.block(plan.inputs, "count", 0, plan.input_vectors)}
  // Transform the tiles of diff_dst.
  % if plan.has_bias:
  ${read.block(plan.errors, "count", "first_vector", "end_vector", total="own_bias[vector]")}
  % else:
  ${read.block(plan.errors, "count", "first_vector", "end_vector")}
  % endif
  for (index_t panel = first_panel; panel < end_panel; panel += ${plan.block_panels})
  for (index_t channel = 0; channel < ${tiling.channels}; channel += ${span}) {
    const index_t panels = min((index_t)${plan.block_panels}, end_panel - panel);
    const index_t channels = min((index_t)${span}, ${tiling.channels} - channel);
    ${products.divide_rows(plan.micro_kernels, "channels")}
    // Sum their products over the tiles.
    for (index_t position = 0; position < ${tiling.positions}; ++position)
    for (index_t p = 0; p < panels; ++p) {
      ${multiply_panel(plan)}
    }
    // Transform the sums to taps, and add those to the slice.
    for (index_t p = 0; p < panels; ++p)
    for (index_t c = 0; c < channels * ${tile.vectors}; ++c) {
      ${add_taps(plan)}
    }
  }
}

## One position's GEMM for a span of channels and one panel.
## Half of the groups prefetch the next position's panel, and the others its channels.
## Reads: position, p, panel, first_panel, channel, count, own_inputs, own_errors, sums, what `divide_rows` defines.
## Defines: matrix, b_panel, a_span.
<%def name="multiply_panel(kernel)">
  <% tile, span, positions = kernel.tile, kernel.inputs.span, kernel.tiling.positions %>
  const index_t matrix = (panel - first_panel + p) * ${positions} + position;
  global const float *b_panel = own_errors + (size_t)errors_step * matrix;
  global const float *a_span = own_inputs + (size_t)inputs_step * (channel / ${span} * ${positions} + position);
  <%products:each_group kernels="${kernel.micro_kernels}" pitch="${1}" resume="false" steps="count">
    ${tile.type} *group_sums = sums[position] + (p * ${span} + row) * ${tile.vectors};
    global const float *a_rows = a_span + row;
    const index_t b_next_stride = ${4 * LINE}, piece = group / 2;
    const index_t piece_size = count / ${UNROLL} * ${LINE * kernel.micro_kernels[0].b_prefetches};
    global const char *b_next;
    if (group % 2) b_next = (global const char *)(a_span + inputs_step + (p * groups / 2 + piece) * piece_size);
    else b_next = (global const char *)(b_panel + errors_step + piece * piece_size);
  </%products:each_group>
</%def>

## Transforms vector `c` of the sums of panel `p` to its 3x3 taps, and adds them to the thread's slice.
## Reads: sums, p, c, panel, channel, slice, first, first_tile. Defines: column, filter, tap.
<%def name="add_taps(kernel)">
  <%
    tiling, tile = kernel.tiling, kernel.tile
    down, across = tiling.matrices
  %>
  const index_t column = (slice * ${kernel.panels} + panel + p) * ${tile.vectors} + c % ${tile.vectors};
  const index_t filter = column * ${tiling.channels} + channel + c / ${tile.vectors};
  global ${tile.type} *tap = (global ${tile.type} *)weight_slices + filter * ${TAPS**2};
  <%transform:passes name="taps" first="${down.weights.T}" second="${across.weights.T}" width="${tile.lanes}">
    ## Loads column `i` of the positions.
    ## Reads: x, i, sums, p, c.
    <%def name="load()">
      % for j in range(tiling.points[0]):
      x[${j}] = sums[i + ${j * tiling.points[1]}][p * ${kernel.inputs.span * tile.vectors} + c];
      % endfor
    </%def>
    ## Stores row `i` of the taps for the thread's first block, and adds it for the others.
    ## Reads: y, tap, first, first_tile.
    <%def name="store()">
      for (index_t j = 0; j < ${TAPS}; ++j, ++tap) *tap = first == first_tile ? y[j] : *tap + y[j];
    </%def>
  </%transform:passes>
</%def>
