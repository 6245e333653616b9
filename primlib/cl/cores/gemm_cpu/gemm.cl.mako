## GEMM, C = A @ B. A work-item is a thread, which computes one block of C: some tiles of rows by some panels.
<%!
  from primlib.cl.cores.arithmetic import MAX_ZERO_POINT, Arithmetic
  from primlib.cl.cores.gemm_cpu.blocking import LINE, SQUARE
  from primlib.cl.cores.gemm_cpu.packing import APacking
%>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="packing" file="/cores/gemm_cpu/packing.cl.mako"/>
<%namespace name="prefetch" file="/cores/gemm_cpu/prefetch.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="store" file="/cores/gemm_cpu/store.cl.mako"/>
<% tile, block, arithmetic = plan.tile, plan.block, plan.arithmetic %>
${io.header(capture(summary, plan))}
% for kernel in (plan.micro_kernel, *plan.short_kernels):
${micro_kernel.define(kernel)}
% endfor
${find_block(plan)}
if (first_tile == end_tile) return;  // the grid may have been chosen for more rows
% if plan.contraction.wide_zero_points:
${slow_path_for_large_zero_points(plan)}
% endif
% if plan.evens_out_tiles:
<% short = plan.short_kernels[-1].tile.mr %>
const index_t tile_rows = all_tiles * ${short} >= m_size ? ${short} : ${tile.mr};
% endif
const index_t terms_per_tile = (${block.kc - 1} + end_tile - first_tile) / (end_tile - first_tile);
${declare_buffers(plan)}

// For each block of K: for each strip of tiles: for each panel.
for (index_t first_k = begin_k; first_k < end_k; ) {
  % if block.k_period:
  const index_t kc = min((index_t)${block.kc}, min(${block.k_period} - first_k % ${block.k_period}, end_k - first_k));
  % else:
  const index_t kc = min((index_t)${block.kc}, end_k - first_k);
  % endif
  const index_t steps = (kc + ${arithmetic.terms_per_step - 1}) / ${arithmetic.terms_per_step};
  const bool is_last = first_k + kc == end_k;
  % if plan.b_copy:
  // Pack B.
  ${packing.pack_b(plan)}
  % endif
  for (index_t strip = first_tile; strip < end_tile; ) {
    % if plan.strip > 1:
    const index_t end_strip = min(strip - strip % ${plan.strip} + ${plan.strip}, end_tile);
    % else:
    const index_t end_strip = strip + 1;
    % endif
    const index_t first_m = strip * ${plan.tile_rows}, end_m = min(end_strip * ${plan.tile_rows}, m_size);
    % if plan.a_packing is APacking.ROWS:
    // Pack A.
    ${packing.pack_a_by_rows(plan)}
    % elif plan.a_packing is APacking.SQUARES:
    // Pack A.
    ${packing.pack_a_by_squares(plan)}
    % endif
    for (index_t p = 0, panel = first_panel; p < panels; ++p, ++panel) {
      ${point_at_panel(plan)}
      % if plan.strip > 1:
      for (index_t tile = strip; tile < end_strip; ++tile) {
        ${multiply_tile(plan)}
      }
      % else:
      const index_t tile = strip;
      ${multiply_tile(plan)}
      % endif
      // Take finished sums through the epilogue, and store them.
      if (is_last) {
        ${store.strip(plan)}
      }
    }
    strip = end_strip;
  }
  first_k += kc;
}

## The lines with which the generated source opens.
## Reads: nothing.
<%def name="summary(gemm)">
  <% tile, block = gemm.tile, gemm.block %>
  Tile: MR = ${tile.mr} by NR = ${tile.nr}.
  % if block.tiles:
  Block: KC = ${block.kc}, NC = ${block.panels * tile.nr}, MC = ${block.tiles * tile.mr}.
  % else:
  Block: KC = ${block.kc}, which is all of K, and NC = ${block.panels * tile.nr}.
  % endif
  % if gemm.b_copy:
  Operands: A is ${gemm.a_packing.value}, and B is packed.
  % else:
  Operands: A is ${gemm.a_packing.value}, and B is read in place.
  % endif
</%def>

## The sizes that are no launch arguments, and this work-item's range of each axis.
## Reads: m_size, and n_size, k_size and splits if they are launch arguments.
## Defines: n_size, k_size, batch, split, begin_k, end_k, all_panels, first_panel, panels, first_tile, end_tile.
<%def name="find_block(gemm)">
  <% contraction, tile, granule = gemm.contraction, gemm.tile, gemm.block.k_granule %>
  // This work-item's block.
  % if not contraction.varies("n"):
  const index_t n_size = ${contraction.n};
  % endif
  % if gemm.takes_k_range:
  const index_t batch = get_group_id(2) / splits, split = get_group_id(2) % splits;
  const ulong granules = (k_size + ${granule - 1}) / ${granule};
  const index_t begin_k = split * granules / splits * ${granule};
  const index_t end_k = min((index_t)((split + 1) * granules / splits * ${granule}), k_size);
  % else:
  const index_t k_size = ${contraction.k};
  const index_t batch = get_group_id(2);
  const index_t begin_k = 0, end_k = k_size;
  % endif
  const index_t all_tiles = (m_size + ${tile.mr - 1}) / ${tile.mr};
  const index_t all_panels = (n_size + ${tile.nr - 1}) / ${tile.nr};
  % if contraction.n <= tile.nr:
  const index_t first_panel = 0, panels = 1;
  % else:
  ${shares.of("panel", "all_panels")}
  const index_t panels = end_panel - first_panel;
  % endif
  ${shares.of("tile", "all_tiles", 1)}
</%def>

## The work-item's private arrays. A row or panel is a cache line longer than it needs, to spread them over the sets.
## Reads: nothing. Defines: packed_a, packed_b, partial_sums.
<%def name="declare_buffers(gemm)">
  <%
    tile, block, word = gemm.tile, gemm.block, gemm.arithmetic.word
    aligned = "__attribute__((aligned(64)))"
  %>
  % if gemm.a_packing is APacking.SQUARES:
  ${word} packed_a[${gemm.strip * tile.mr // SQUARE}][${gemm.packed_steps * SQUARE + LINE}] ${aligned};
  % elif gemm.a_packing is APacking.ROWS:
  ${word} packed_a[${gemm.strip * tile.mr}][${gemm.packed_steps + gemm.micro_kernel.flag_offset + LINE}] ${aligned};
  % endif
  % if gemm.b_copy:
  ${word} packed_b[${block.panels}][${gemm.packed_steps * tile.nr + LINE}] ${aligned};
  % endif
  % if block.tiles:
  ${sums_type(gemm)} partial_sums[${block.panels}][${block.tiles * tile.accumulators}] ${aligned};
  % endif
</%def>

## Where the current panel of B lies, and where the strip's sums for it are kept.
## Reads: p, panel, strip, first_tile, first_k, batch, packed_b, partial_sums. Defines: b_panel, sums.
<%def name="point_at_panel(gemm)">
  <% b, tile = gemm.contraction.b, gemm.tile %>
  % if gemm.b_copy:
  const ${gemm.arithmetic.word} *b_panel = packed_b[p];
  % else:
  global const ${gemm.arithmetic.word} *b_panel = ${block_start(b, n=var("panel") * tile.nr)};
  % endif
  % if gemm.block.tiles:
  ${sums_type(gemm)} *sums = partial_sums[p] + (strip - first_tile) * ${tile.accumulators};
  % else:
  ${sums_type(gemm)} sums[${gemm.strip * tile.accumulators}];
  % endif
</%def>

## Calls the micro-kernel for one tile and one panel.
## Reads: every variable of the loop nest. Defines: tile_sums, m<row>, a_row<row>, and those of the prefetches.
<%def name="multiply_tile(gemm)">
  <% kernel = gemm.micro_kernel %>
  ${sums_type(gemm)} *tile_sums = sums + (tile - strip) * ${gemm.tile.accumulators};
  % for row, pointer in enumerate(kernel.a_pointers):
  ${point_at_row(gemm, row, pointer)}
  % endfor
  ${prefetch.before_micro_kernel(gemm)}
  % for short in gemm.short_kernels:
  if (end_m - tile * ${gemm.tile_rows} <= ${short.tile.mr}) ${call(short)}
  else
  % endfor
  ${call(kernel)}
</%def>

## The call itself. The micro-kernel's own `steps` counts the turns of its outermost loop, each of `inner_steps` steps.
## Reads: tile_sums, first_k, begin_k, steps, the micro-kernel's arguments.
<%def name="call(kernel)" filter="trim">
  ${kernel.name}(tile_sums, first_k > begin_k, steps / ${kernel.inner_steps}, ${", ".join(kernel.arguments)});
</%def>

## Where one row of the tile lies in A. Rows past the end of M repeat the last one, and are not stored.
## Reads: tile, first_k, first_m, first_square, m_size, batch, packed_a. Defines: m<row>, a_row<row>.
<%def name="point_at_row(gemm, row, pointer)">
  % if gemm.has_partial_tile:
  const index_t m${row} = min(tile * ${gemm.tile_rows} + ${row}, m_size - 1);
  % else:
  const index_t m${row} = tile * ${gemm.tile.mr} + ${row};
  % endif
  % if gemm.a_packing is APacking.IN_PLACE:
  global const ${gemm.arithmetic.word} *${pointer} = ${block_start(gemm.contraction.a, m=var(f"m{row}"))};
  % elif gemm.a_packing is APacking.SQUARES:
  const ${gemm.arithmetic.word} *${pointer} = packed_a[m${row} / ${SQUARE} - first_square] + m${row} % ${SQUARE};
  % else:
  const ${gemm.arithmetic.word} *${pointer} = packed_a[m${row} - first_m];
  % endif
</%def>

## A pointer to the first term of the current block of K, in the operand's row or column at `position`.
## Reads: first_k, batch.
<%def name="block_start(operand, **position)" filter="trim">
  ${io.pointer(operand.tensor.name, operand.offset.substitute(k=var("first_k"), **position))}
</%def>

## The C type of one accumulator.
## Reads: nothing.
<%def name="sums_type(gemm)" filter="trim">
  ${io.vector(gemm.arithmetic.accumulator, gemm.tile.lanes)}
</%def>

## The micro-kernel's integers have no room for a zero point far outside a byte's range.
## If there is one, this computes the whole block in plain 64-bit sums, and returns.
## Reads: first_tile, end_tile, first_panel, panels, m_size, n_size, k_size, batch. Defines: has_large_zero_point.
<%def name="slow_path_for_large_zero_points(gemm)">
  <%
    contraction, tile = gemm.contraction, gemm.tile
    wide = Arithmetic("long")
  %>
  // Large zero points take a slow path.
  bool has_large_zero_point = false;
  % for zero_point in contraction.wide_zero_points:
  has_large_zero_point = has_large_zero_point || abs(*${zero_point.name}) > ${MAX_ZERO_POINT};
  % endfor
  if (has_large_zero_point) {
    for (index_t m = first_tile * ${tile.mr}; m < min(end_tile * ${tile.mr}, m_size); ++m)
    for (index_t n = first_panel * ${tile.nr}; n < min((first_panel + panels) * ${tile.nr}, n_size); ++n) {
      long sum = 0;
      #pragma clang loop vectorize(disable)  // Intel's compiler crashes in the attempt
      for (index_t k = 0; k < k_size; ++k)
      sum += ${compute.terms(wide, contraction.a)} * ${compute.terms(wide, contraction.b)};
      ${compute.finish(wide, contraction.epilogue, contraction.coordinates, "sum")}
    }
    return;
  }
</%def>
