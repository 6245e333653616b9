## A 3x3 convolution by Winograd's algorithm.
## A work-item is a thread. For each block of its tiles, it transforms the image into its part of `inputs`. Then, for
## each block of its panels, it computes every position's GEMM into `sums`, and transforms those into the output.
<%!
  from primlib.cl.cores.gemm_cpu.blocking import LINE
  from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL
  from primlib.cl.ops.conv.winograd.schedule import MAX_SUMS
%>
<%namespace name="products" file="/ops/conv/winograd/products.cl.mako"/>
<%namespace name="read" file="/ops/conv/winograd/read.cl.mako"/>
<%namespace name="write" file="/ops/conv/winograd/write.cl.mako"/>
<%
  tile, positions = plan.tile, plan.tiling.positions
  bytes_per_prefetch = 4 * UNROLL * tile.nr // plan.micro_kernels[0].b_prefetches
%>
${io.header(f"{plan.tiling}, with {positions} positions. MR is up to {tile.mr}, NR = {tile.nr} and KC = {plan.kc}.")}
${products.find_share(plan.panels)}
global float *own_inputs = inputs + thread * ${positions} * inputs_step;
${tile.type} sums[${MAX_SUMS // tile.lanes}] __attribute__((aligned(64)));
for (index_t first = first_tile, count; first < end_tile; first += count) {
  count = min(block_tiles, end_tile - first);
  ${products.divide_rows(plan.micro_kernels, "count")}
  // While a block of the weights is in use, each group prefetches its part of the next.
  const index_t b_next_stride = min((index_t)${4 * LINE}, (${bytes_per_prefetch - 1} + groups) / groups);
  // Transform the image's tiles.
  ${read.block(plan.inputs, "rows", 0, plan.inputs.image.vectors)}
  for (index_t panel = first_panel; panel < end_panel; panel += block_panels) {
    const index_t panels = min(block_panels, end_panel - panel);
    const index_t next_panel = panel + panels < end_panel ? panel + panels : first_panel;
    // Multiply them by the weights.
    for (index_t position = 0; position < ${positions}; ++position) {
      ${multiply_position(plan)}
    }
    // Transform the sums, and store them.
    ${write.block(plan)}
  }
}

## One position's GEMM for the block's tiles and panels. The weights are matrices, numbered by panel and position.
## Reads: position, panel, panels, next_panel, own_inputs, sums, the steps, b_next_stride, what `divide_rows` defines.
## Defines: matrix, following, b_panel.
<%def name="multiply_position(kernel)">
  <%
    tile, positions, channels = kernel.tile, kernel.tiling.positions, kernel.tiling.channels
    weights, matrix_size = kernel.weights.name, kernel.weights.desc.strides[0]
    pitch = kernel.inputs.span
    prefetches_per_call = kernel.kc // UNROLL * kernel.micro_kernels[0].b_prefetches
  %>
  const index_t matrix = panel * ${positions} + position;
  const index_t following = position < ${positions - 1} ? matrix + 1 : next_panel * ${positions};
  global const float *b_panel = ${weights} + matrix * ${matrix_size};
  for (index_t p = 0; p < panels; ++p)
  for (index_t first_k = 0; first_k < ${channels}; first_k += ${kernel.kc}) {
    const index_t kc = min((index_t)${kernel.kc}, ${channels} - first_k);
    const index_t next_matrix = p + 1 < panels ? (panel + p + 1) * ${positions} + position : following;
    const bool has_more = first_k + kc < ${channels};
    global const float *next_block = has_more ? b_panel + kc * ${tile.nr} : ${weights} + next_matrix * ${matrix_size};
    <%products:each_group kernels="${kernel.micro_kernels}" pitch="${pitch}" resume="first_k > 0" steps="kc">
      ${tile.type} *group_sums = sums + position * sums_step + (p * rows + row) * ${tile.vectors};
      global const float *a_rows = own_inputs + position * inputs_step + row * ${pitch} + first_k;
      global const char *b_next = (global const char *)next_block + group * b_next_stride * ${prefetches_per_call};
    </%products:each_group>
    b_panel = next_block;
  }
</%def>
