## A 3x3 convolution by Winograd's algorithm.
## A work-item is a thread. For each block of its tiles, it transforms the image into its part of `inputs`. Then, for
## each block of its panels, it computes every position's product into `sums`, and transforms those into the output.
<%! from primlib.cl.ops.conv.winograd.schedule import SUMS %>
<%namespace name="tiles" file="/ops/conv/winograd/tiles.cl.mako"/>
<%namespace name="write" file="/ops/conv/winograd/write.cl.mako"/>
<%
  tile, channels, positions, pitch = plan.tile, plan.tiling.channels, plan.tiling.positions, plan.reader.span
  weights, matrix = plan.weights.name, plan.weights.desc.strides[0]
%>
${tiles.thread(plan.panels)}
global float *own_inputs = inputs + thread * ${positions} * inputs_step;
${tile.type} sums[${SUMS // tile.lanes}] __attribute__((aligned(64)));
for (index_t first = first_tile, count; first < end_tile; first += count) {
  count = min(block_tiles, end_tile - first);
  ${tiles.divide(tile, "count")}
  ## While a chunk of the weights is in use, each register tile fetches its part of the next.
  const index_t stride = min((index_t)64, (${16 * tile.width // plan.fetches - 1} + groups) / groups);
  ${tiles.read(plan, plan.reader, "rows", 0, -(-channels // tile.lanes))}
  for (index_t panel = first_panel; panel < end_panel; panel += block_panels) {
    const index_t panels = min(block_panels, end_panel - panel);
    const index_t next_panel = panel + panels < end_panel ? panel + panels : first_panel;
    for (index_t position = 0; position < ${positions}; ++position) {
      const index_t following = position < ${positions - 1} ? panel * ${positions} + position + 1 : next_panel * ${positions};
      global const float *right = ${weights} + (panel * ${positions} + position) * ${matrix};
      for (index_t p = 0; p < panels; ++p) for (index_t term = 0; term < ${channels}; term += ${plan.chunk}) {
        const index_t terms = min((index_t)${plan.chunk}, ${channels} - term);
        const index_t next_matrix = p + 1 < panels ? (panel + p + 1) * ${positions} + position : following;
        global const float *next = term + terms < ${channels} ? right + terms * ${tile.width} : ${weights} + next_matrix * ${matrix};
        <%tiles:multiply tile="${tile}" pitch="${pitch}" arguments="term, terms, right" fetches="${plan.fetches}">
          ${tile.type} *into = sums + position * sums_step + (p * rows + row) * ${tile.vectors};
          global const float *left = own_inputs + position * inputs_step + row * ${pitch} + term;
          global const char *ahead = (global const char *)next + group * stride * ${plan.chunk // 4 * plan.fetches};
        </%tiles:multiply>
        right = next;
      }
    }
    ${write.block(plan)}
  }
}
