## GEMM of bytes, C = A @ B, with B in packed panels. A work-item is a thread, which computes some tiles by some panels.
<%!
  from primlib.cl.cores.gemm_cpu.axes import covered
  from primlib.cl.cores.threads.threads import LINE_BYTES
  from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL
%>
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="staging" file="/cores/gemm_cpu/int8_staging.cl.mako"/>
<%namespace name="zero_points" file="/cores/gemm_cpu/int8_zero_points.cl.mako"/>
<%namespace name="store" file="/cores/gemm_cpu/store.cl.mako"/>
<% contraction, tile = plan.contraction, plan.tile %>
${io.header(f"Tile: MR = {tile.mr} by NR = {tile.nr}. A sum is {plan.steps} steps.")}
// This work-item's block.
const index_t batch = get_group_id(2);
const index_t all_tiles = (m_size + ${tile.mr - 1}) / ${tile.mr};
${shares.of("panel", (contraction.n + tile.nr - 1) // tile.nr)}
${shares.of("tile", "all_tiles", 1)}
if (first_tile == end_tile) return;  // the grid may have been chosen for more rows
const index_t first_row = first_tile * ${tile.mr}, end_row = min(end_tile * ${tile.mr}, m_size);
% if plan.zero_point_ranges:
${zero_points.slow_path(plan)}
% endif
% if plan.in_pairs:
#if defined(__AVX2__)
{
  ${prepare_a(plan)}
  ${staging.test_for_small_factors(plan)}
  if (has_small_factor) {
    ${multiply_block(plan)}
    return;
  }
}
#endif
${prepare_a(plan.in_pairs)}
${multiply_block(plan.in_pairs)}
% else:
${prepare_a(plan)}
${multiply_block(plan)}
% endif

## A's zero point as the micro-kernel sees it, and the staged pixels.
## Reads: first_row, end_row, batch. Defines: zero_point, and what staging does.
<%def name="prepare_a(gemm)">
  <% given = gemm.contraction.a.zero_points %>
  % for kernel in filter(None, (gemm.micro_kernel, gemm.short_kernel, gemm.column_sums_kernel)):
  ${micro_kernel.define(kernel)}
  % endfor
  % if given:
  const int zero_point = ${io.read(given.tensor, given.offset)} + ${gemm.shift};
  % else:
  const int zero_point = ${gemm.shift};
  % endif
  % if gemm.staged_pixels:
  ${staging.stage_a(gemm)}
  % endif
</%def>

## The loops over the work-item's panels and tiles.
## Reads: the bounds of the block, m_size, zero_point, staged, first_pixel, batch.
<%def name="multiply_block(gemm)">
  <%
    b, tile = gemm.contraction.b, gemm.tile
    start = b.offset.substitute(n=var("panel") * tile.nr, k=0)
  %>
  % if gemm.needs_row_sums:
  <%zero_points:sum_rows gemm="${gemm}">${point_at_row(gemm, "m", "row")}</%zero_points:sum_rows>
  % endif
  for (index_t panel = first_panel; panel < end_panel; ++panel) {
    global const ${io.storage(b.tensor)} *b_bytes = ${io.pointer(b.tensor.name, start)};
    % if gemm.widens:
    ${staging.widen_b(gemm)}
    % else:
    global const int *b_panel = (global const int *)b_bytes;
    ${zero_points.prepare_panel(gemm)}
    % endif
    for (index_t tile = first_tile; tile < end_tile; ++tile) {
      const index_t first_m = tile * ${tile.mr}, end_m = min(first_m + ${tile.mr}, m_size);
      ${io.vector("int", tile.lanes)} sums[${tile.accumulators}];
      ${prefetch_rows(gemm)}
      ${multiply_tile(gemm)}
      for (index_t m = first_m; m < end_m; ++m) {
        ${zero_points.correct_row(gemm)}
        ${store.row(gemm)}
      }
    }
  }
</%def>

## Where the row whose number is in the variable `m` starts.
## Reads: that variable, staged, first_pixel, batch. Defines: the variable `pointer`.
<%def name="point_at_row(gemm, m, pointer)">
  <% a = gemm.contraction.a %>
  % if gemm.staged_pixels:
  const aliased_word *${pointer} = staged[${gemm.image.first_pixel.substitute(m=var(m))} - first_pixel];
  % else:
  <% address = io.pointer(a.tensor.name, a.offset.substitute(m=var(m), k=0)) %>
  global const aliased_word *${pointer} = (global const aliased_word *)(${address});
  % endif
</%def>

## Calls the micro-kernel. Rows past the end of M repeat the last one, and are not stored.
## Reads: first_m, end_m, sums, b_bytes, b_panel, tile, first_tile, end_tile, staged, first_pixel, batch.
## Defines: first_turn, end_turn, m<row>, a_row<row>, b_next, b_next_stride.
<%def name="multiply_tile(gemm)">
  <% kernel = gemm.micro_kernel %>
  index_t first_turn = 0, end_turn = ${gemm.steps // kernel.inner_steps};
  % if gemm.skips_padding:
  ${skip_padding(gemm)}
  % endif
  % for row, pointer in enumerate(kernel.a_pointers):
  const index_t m${row} = min(first_m + ${row}, end_m - 1);
  ${point_at_row(gemm, f"m{row}", pointer)}
  ${pointer} += first_turn * ${kernel.a_stride};
  % endfor
  % if kernel.b_prefetches:
  ${point_at_next_panel(gemm)}
  % endif
  % if gemm.short_kernel:
  if (end_m - first_m <= ${gemm.short_kernel.tile.mr}) ${call(gemm, gemm.short_kernel)}
  else
  % endif
  ${call(gemm, kernel)}
</%def>

## The call itself. A turn is one step of the micro-kernel's outermost loop.
## Reads: sums, first_turn, end_turn, the micro-kernel's arguments.
<%def name="call(gemm, kernel)" filter="trim">
  <% b_start = f"b_panel + first_turn * {kernel.inner_steps * kernel.b_step}" %>
  ${kernel.name}(sums, false, end_turn - first_turn, ${b_start}, ${", ".join(kernel.arguments[1:])});
</%def>

## If the tile lies within one line of the output, this leaves out the rows of the window that are only zeros.
## Reads: first_m, end_m, zero_point, first_turn, end_turn.
<%def name="skip_padding(gemm)">
  <%
    line = covered(gemm.image.rows[:-2])
    bound = gemm.image.line_bound.substitute(m=var("first_m"))
  %>
  if (zero_point == 0 && first_m / ${line} == (end_m - 1) / ${line}) {
    while (first_turn < end_turn && !(${io.test([bound.substitute(tap=var("first_turn"))])})) ++first_turn;
    while (first_turn < end_turn && !(${io.test([bound.substitute(tap=var("end_turn") - 1)])})) --end_turn;
  }
</%def>

## Where the micro-kernel prefetches B: the tiles share out the next panel, each in even strides of at most a line.
## Reads: b_bytes, tile, first_tile, end_tile. Defines: b_next, b_next_stride.
<%def name="point_at_next_panel(gemm)">
  <%
    step_bytes, addresses = gemm.arithmetic.terms_per_step * gemm.tile.nr, gemm.micro_kernel.b_prefetches
    bytes_per_address = step_bytes * UNROLL // addresses
  %>
  const size_t b_next_stride = min((index_t)${LINE_BYTES}, ${bytes_per_address} / (end_tile - first_tile));
  global const char *b_next = (global const char *)b_bytes + ${gemm.steps * step_bytes};
  b_next += (tile - first_tile) * ${gemm.steps // UNROLL * addresses} * b_next_stride;
</%def>

## Prefetches the tile's part of the output, and of the epilogue's other tensors of that size.
## Reads: first_m, end_m, panel, batch.
<%def name="prefetch_rows(gemm)">
  <% contraction = gemm.contraction %>
  for (index_t m = first_m; m < end_m; ++m) {
    % for tensor, columns in gemm.row_tensors:
      % for column in columns:
    ${io.prefetch(tensor, tensor.at(contraction.coordinates_at(n=var("panel") * gemm.tile.nr + column)))}
      % endfor
    % endfor
  }
</%def>
