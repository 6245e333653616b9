## The gradient of a 3x3 convolution's weights, by Winograd's algorithm.
## A work-item is a thread. For each block of its tiles, it transforms src into `inputs` and its panels of diff_dst into
## `errors`. Each position's product then sums over the tiles, for a span of channels by a block of panels at a time.
## Those sums are transformed to 3x3 taps, and added to the thread's slice of `taps`.
<%! from primlib.cl.cores.gemm_cpu.steps import Steps %>
<%namespace name="tiles" file="/ops/conv/winograd/tiles.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%
  tiling, tile, span, positions = plan.tiling, plan.tile, plan.inputs.span, plan.tiling.positions
  down, across = tiling.matrices
%>

<%def name="products(tile, span, positions)">
  for (index_t position = 0; position < ${positions}; ++position) for (index_t p = 0; p < panels; ++p) {
    global const float *right = own_errors + (size_t)errors_step * ((panel - first_panel + p) * ${positions} + position);
    global const float *lefts = own_inputs + (size_t)inputs_step * (channel / ${span} * ${positions} + position);
    <%tiles:multiply tile="${tile}" pitch="${1}" arguments="false, count, right" fetches="${plan.fetches}" steps="${Steps(stride=span)}">
      ${tile.type} *into = sums[position] + (p * ${span} + row) * ${tile.vectors};
      global const float *left = lefts + row;
      ## Half of the register tiles fetch the next position's panel, and the others its channels.
      const index_t stride = 64, piece = group / 2, lines = count / 4 * ${16 * plan.fetches};
      global const float *next = group % 2 ? lefts + inputs_step + (p * groups / 2 + piece) * lines : right + errors_step + piece * lines;
      global const char *ahead = (global const char *)next;
    </%tiles:multiply>
  }
</%def>

${tiles.thread(plan.panels)}
global float *own_inputs = inputs + thread * ${plan.spans * positions} * inputs_step;
global float *own_errors = errors + thread * share_panels * ${positions} * errors_step;
const index_t slice = get_group_id(1), first_vector = first_panel * ${tile.vectors}, end_vector = end_panel * ${tile.vectors};
% if plan.has_bias:
global ${tile.type} *own_totals = (global ${tile.type} *)totals + slice * ${plan.panels * tile.vectors};
for (index_t vector = first_vector; vector < end_vector; ++vector) own_totals[vector] = 0;
% endif
${tile.type} sums[${positions}][${plan.sums_step // tile.lanes}] __attribute__((aligned(64)));
for (index_t first = first_tile, count; first < end_tile; first += count) {
  count = min(block_tiles, end_tile - first);
  ${tiles.read(plan, plan.inputs, "count", 0, plan.vectors)}
  ${tiles.read(plan, plan.errors, "count", "first_vector", "end_vector", "own_totals[vector]" * plan.has_bias)}
  for (index_t panel = first_panel; panel < end_panel; panel += ${plan.block_panels})
  for (index_t channel = 0; channel < ${tiling.channels}; channel += ${span}) {
    const index_t panels = min((index_t)${plan.block_panels}, end_panel - panel);
    const index_t channels = min((index_t)${span}, ${tiling.channels} - channel);
    ${tiles.divide(tile, "channels")}
    ${products(tile, span, positions)}
    for (index_t p = 0; p < panels; ++p) for (index_t c = 0; c < channels * ${tile.vectors}; ++c) {
      const index_t at = ((slice * ${plan.panels} + panel + p) * ${tiling.channels} + channel + c / ${tile.vectors}) * ${9 * tile.vectors};
      global ${tile.type} *own = (global ${tile.type} *)taps + at + c % ${tile.vectors};
      <%transform:passes name="taps" first="${down.weights.T}" second="${across.weights.T}" width="${tile.lanes}">
        <%def name="load()">
          % for j in range(tiling.points[0]):
          x[${j}] = sums[i + ${j * tiling.points[1]}][p * ${span * tile.vectors} + c];
          % endfor
        </%def>
        <%def name="store()">
          for (index_t j = 0; j < 3; ++j, own += ${tile.vectors}) *own = first == first_tile ? y[j] : *own + y[j];
        </%def>
      </%transform:passes>
    }
  }
}
