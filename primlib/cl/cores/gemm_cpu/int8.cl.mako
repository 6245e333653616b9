## GEMM of bytes, C = A @ B, with B in packed panels. A work-item is a thread, which computes some tiles by some panels.
<%!
  from primlib.cl.cores.arithmetic import Arithmetic
  from primlib.cl.cores.gemm_cpu.int8 import CACHE_LINE
  from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL
%>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="staging" file="/cores/gemm_cpu/int8_staging.cl.mako"/>
<%namespace name="store" file="/cores/gemm_cpu/store.cl.mako"/>
<%
  contraction, tile, b = plan.contraction, plan.tile, plan.contraction.b
  words = io.vector("int", tile.lanes)
%>
${io.header(f"Tile: MR = {tile.mr} by NR = {tile.nr}. A sum is {plan.steps} steps.")}
% for kernel in filter(None, (plan.micro_kernel, plan.short_kernel, plan.column_sums_kernel)):
${micro_kernel.define(kernel)}
% endfor
// This work-item's block.
const index_t batch = get_group_id(2);
const index_t all_tiles = (m_size + ${tile.mr - 1}) / ${tile.mr};
${shares.of("panel", (contraction.n + tile.nr - 1) // tile.nr)}
${shares.of("tile", "all_tiles", 1)}
if (first_tile == end_tile) return;  // the grid may have been chosen for more rows
const index_t first_row = first_tile * ${tile.mr}, end_row = min(end_tile * ${tile.mr}, m_size);
% if plan.zero_point_ranges:
${slow_path_for_large_zero_points(plan)}
% endif
% if contraction.a.zero_points:
const int zero_point = ${io.read(contraction.a.zero_points.tensor, contraction.a.zero_points.offset)} + ${plan.shift};
% else:
const int zero_point = ${plan.shift};
% endif
% if plan.staged_pixels:
${staging.stage_a(plan)}
% endif

for (index_t panel = first_panel; panel < end_panel; ++panel) {
  <% start = b.offset.substitute(n=var("panel") * tile.nr, k=0) %>
  global const ${io.storage(b.tensor)} *b_bytes = ${io.pointer(b.tensor.name, start)};
  % if plan.widens:
  ${staging.widen_b(plan)}
  % else:
  global const int *b_panel = (global const int *)b_bytes;
  % endif
  % if plan.column_sums_kernel:
  // What A's zero point adds to each column's sums.
  ${words} excess[${tile.vectors}];
  const aliased_word zero_points = zero_point * 0x01010101u;
  if (zero_point) column_sums(excess, false, ${plan.steps}, b_panel, &zero_points);
  % endif
  for (index_t tile = first_tile; tile < end_tile; ++tile) {
    const index_t first_m = tile * ${tile.mr}, end_m = min(first_m + ${tile.mr}, m_size);
    ${words} sums[${tile.accumulators}];
    ${prefetch_rows(plan)}
    ${multiply_tile(plan)}
    for (index_t m = first_m; m < end_m; ++m) {
      % if plan.column_sums_kernel:
      if (zero_point)
      #pragma unroll
      for (index_t v = 0; v < ${tile.vectors}; ++v) sums[(m - first_m) * ${tile.vectors} + v] -= excess[v];
      % endif
      ${store.row(plan)}
    }
  }
}

## Calls the micro-kernel. Rows past the end of M repeat the last one, and are not stored.
## Reads: first_m, end_m, sums, b_bytes, b_panel, tile, first_tile, end_tile, staged, first_pixel, batch.
## Defines: m<row>, a_row<row>, b_next, b_next_stride.
<%def name="multiply_tile(gemm)">
  <% kernel, a = gemm.micro_kernel, gemm.contraction.a %>
  % for row, pointer in enumerate(kernel.a_pointers):
  <% m = var(f"m{row}") %>
  const index_t ${m} = min(first_m + ${row}, end_m - 1);
    % if gemm.staged_pixels:
  const aliased_word *${pointer} = staged[${gemm.image.first_pixel.substitute(m=m)} - first_pixel];
    % else:
  <% address = io.pointer(a.tensor.name, a.offset.substitute(m=m, k=0)) %>
  global const aliased_word *${pointer} = (global const aliased_word *)(${address});
    % endif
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

## The call itself.
## Reads: sums, the micro-kernel's arguments.
<%def name="call(gemm, kernel)" filter="trim">
  ${kernel.name}(sums, false, ${gemm.steps // kernel.inner_steps}, ${", ".join(kernel.arguments)});
</%def>

## Where the micro-kernel prefetches B: the tiles share out the next panel, each in even strides of at most a line.
## Reads: b_bytes, tile, first_tile, end_tile. Defines: b_next, b_next_stride.
<%def name="point_at_next_panel(gemm)">
  <%
    step_bytes, addresses = gemm.arithmetic.terms_per_step * gemm.tile.nr, gemm.micro_kernel.b_prefetches
    bytes_per_address = step_bytes * UNROLL // addresses
  %>
  const size_t b_next_stride = min((index_t)${CACHE_LINE}, ${bytes_per_address} / (end_tile - first_tile));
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

## If a zero point is too large for the micro-kernel, this computes the whole block in plain 64-bit sums, and returns.
## Reads: first_row, end_row, first_panel, end_panel, batch. Defines: are_zero_points_small.
<%def name="slow_path_for_large_zero_points(gemm)">
  <% contraction, nr, wide = gemm.contraction, gemm.tile.nr, Arithmetic("long") %>
  // Large zero points take a slow path.
  bool are_zero_points_small = true;
  % for name, lowest, highest in gemm.zero_point_ranges:
  are_zero_points_small &= clamp((int)*${name}, ${lowest}, ${highest}) == *${name};
  % endfor
  if (!are_zero_points_small) {
    for (index_t m = first_row; m < end_row; ++m)
    for (index_t n = first_panel * ${nr}; n < min(end_panel * ${nr}, (index_t)${contraction.n}); ++n) {
      long sum = 0;
      #pragma clang loop vectorize(disable)  // Intel's compiler crashes in the attempt
      for (index_t k = 0; k < ${contraction.k}; ++k)
      sum += ${compute.terms(wide, contraction.a)} * ${compute.terms(wide, contraction.b)};
      ${compute.finish(wide, contraction.epilogue, contraction.coordinates, "sum")}
    }
    return;
  }
</%def>
