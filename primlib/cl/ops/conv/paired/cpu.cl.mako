## A convolution by Winograd's inner product, with a row of A for each output pixel.
## A work-item packs a block of its tiles into its part of `packed`, and multiplies them by its panels.
<%!
  from primlib.cl.ops.conv.paired.cpu import LEAD, MAX_BLOCK_TILES, MR, NOISE_RATIO
  from primlib.cl.packings.paired import LANES, NOISE, NR, SUMMARY, TRIPLE
%>
<%namespace name="micro_kernel" file="/ops/conv/paired/micro_kernel.cl.mako"/>
<%namespace name="prefetch" file="/cores/gemm_cpu/prefetch.cl.mako"/>
<%namespace name="rows" file="/ops/conv/paired/rows.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
${io.header(f"Pairs of terms, on a tile of MR = {MR} by NR = {NR}.")}
${prefetch.define()}
${rows.define()}
${micro_kernel.define()}
const index_t tiles = (pixels + ${MR - 1}) / ${MR}, panel_size = (terms + ${len(SUMMARY)}) * ${NR};
${shares.of("panel", "panels")}
${shares.of("tile", "tiles", 1)}
const index_t item = get_group_id(1) * get_num_groups(0) + get_group_id(0);
global float *own_packed = packed + item * block_tiles * ${MR} * terms;
Rows summaries[${MAX_BLOCK_TILES}];
float16 sums[${MAX_BLOCK_TILES}][${2 * MR}];
float largest = 0;  // magnitude of a finite sum so far
bool pays_to_pair = true;

for (index_t first = first_tile; first < end_tile; first += block_tiles) {
  const index_t count = min(block_tiles, end_tile - first);
  for (index_t t = 0; t < count; ++t) {
    ${prefetch_first_weights()}
    ${rows.pack(plan)}
  }
  ${aim_prefetches(plan)}
  for (index_t panel = first_panel; panel < end_panel; ++panel) {
    global const float *b_panel = weights + panel * panel_size, *b_summary = b_panel + terms * ${NR};
    global const char *b_next = (global const char *)b_panel + ${LEAD};
    const bool pairs = pays_to_pair;
    for (index_t k = 0; k < terms; k += kc)
    for (index_t t = 0; t < count; ++t) {
      ${multiply_tile(plan)}
      if (is_last) {
        ${check_tile()}
        ${store_tile(plan)}
      }
    }
  }
}

## Prefetches this tile's share of the weights that come before the micro-kernel's own prefetches.
## Reads: t, count, first, first_tile, first_panel, end_panel. Defines: lead.
<%def name="prefetch_first_weights()">
  const index_t lead = first == first_tile ? min((index_t)${LEAD}, (end_panel - first_panel) * panel_size * 4) : 0;
  for (index_t byte = t * lead / count; byte < (t + 1) * lead / count; byte += 64)
  prefetch_l2((global const char *)(weights + first_panel * panel_size) + byte);
</%def>

## While a block is in use, the micro-kernel prefetches the next block's pixels, if they lie in one run of memory.
## It also prefetches the weights, LEAD bytes ahead.
## Reads: first, count, first_panel, end_panel. Defines: a_next, a_next_stride, b_next_stride, turns.
<%def name="aim_prefetches(kernel)">
  const index_t turns = max((index_t)1, terms / ${TRIPLE} * ${LANES});  // of the micro-kernel, for a tile and a panel
  const index_t b_next_stride = min((index_t)64, 2 * panel_size / (count * turns) + 1);
  % if kernel.axes:
  global const char *a_next = (global const char *)own_packed;
  const index_t a_next_stride = 0;
  % else:
  global const char *a_next = (global const char *)(src + (first + count) * ${MR} * terms);
  const index_t a_next_stride = min((index_t)64, ${4 * MR} * terms / ((end_panel - first_panel) * turns) + 1);
  % endif
</%def>

## Adds one block of K to the sums of tile `t`.
## Reads: t, k, first, panel, pairs, b_panel, b_next, b_summary, what `aim_prefetches` defines.
## Defines: is_last, first_m, a_tile.
<%def name="multiply_tile(kernel)">
  const index_t length = min(kc, terms - k), triples = pairs ? length / ${TRIPLE} : 0, first_m = (first + t) * ${MR};
  const bool is_last = k + length == terms;
  global const float *a_tile = own_packed + t * ${MR} * terms, *b_block = b_panel + k * ${NR};
  if (is_last) {
    ${prefetch_outputs(kernel)}
  }
  micro_kernel(sums[t], k > 0, triples, length / ${LANES} - 3 * triples, a_tile + k * ${MR}, b_block,
               is_last, pairs, summaries + t, b_summary, a_next, a_next_stride, b_next, b_next_stride);
  a_next += triples * ${LANES} * a_next_stride;
  b_next += triples * ${2 * LANES} * b_next_stride;
</%def>

## Prefetches the tile's part of the output, and of each operand that is as large.
## Reads: first_m, panel.
<%def name="prefetch_outputs(kernel)">
  #pragma unroll
  for (index_t m = first_m; m < first_m + ${MR}; ++m) {
    % for tensor in kernel.epilogue.full_tensors:
      % for column in range(0, NR, LANES):
    ${io.prefetch(tensor, tensor.at(kernel.coordinates(var("panel") * NR + column)))}
      % endfor
    % endfor
  }
</%def>

## Sums the tile again term by term, unless some sum so far is large enough to allow the error of its pairs.
## Reads: t, pairs, a_tile, b_panel, b_summary, largest. Defines: needed.
<%def name="check_tile()">
  const float needed = summaries[t].noise * b_summary[${NOISE * NR}] * ${1 / NOISE_RATIO}f;
  if (!(needed <= largest)) {
    if (pairs && !(needed <= largest_finite(sums[t]))) {
      for (index_t again = 0; again < terms; again += kc) {
        const index_t singles = min(kc, terms - again) / ${LANES};
        micro_kernel(sums[t], again > 0, 0, singles, a_tile + again * ${MR}, b_panel + again * ${NR},
                     again + kc >= terms, false, summaries + t, b_summary, 0, 0, 0, 0);
      }
    }
    largest = max(largest, largest_finite(sums[t]));
  }
  pays_to_pair = needed <= largest;
</%def>

## Takes the tile's sums through the epilogue, and stores them.
## Reads: sums, t, first_m, panel.
<%def name="store_tile(kernel)">
  for (index_t r = 0, m = first_m; r < ${MR} && m < pixels; ++r, ++m) {
    % for v in range(2):
    <% coordinates = kernel.coordinates(var("panel") * NR + v * LANES + lanes(LANES)) %>
    ${io.finish(kernel.epilogue, coordinates, f"sums[t][2 * r + {v}]", LANES)}
    % endfor
  }
</%def>
