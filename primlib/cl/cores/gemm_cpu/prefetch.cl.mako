## Software prefetches for the accesses that a processor cannot foresee. They change no result.
<%!
  from primlib.cl.cores.gemm_cpu.blocking import LINE
  from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL
  from primlib.cl.cores.gemm_cpu.prefetch import Fetch
%>

## What precedes each call of the micro-kernel: its share of the next B, of the next A, and of the output.
## Reads: every variable of the loop nest in gemm.cl.mako. Defines: b_next, b_next_stride, a_next<row>.
<%def name="before_micro_kernel(gemm)">
  % if gemm.b_prefetch.by is Fetch.MICRO_KERNEL:
  ${point_at_next_b(gemm)}
  % elif gemm.b_prefetch.by is Fetch.CALLER:
  ${next_b(gemm)}
  % endif
  % if gemm.a_prefetch.by is Fetch.MICRO_KERNEL:
  ${point_at_next_a(gemm)}
  % elif gemm.a_prefetch.rows_per_line:
  ${next_squares_of_a(gemm)}
  % elif gemm.a_prefetch.terms:
  ${next_rows_of_a(gemm)}
  % endif
  ${output(gemm)}
</%def>

## The micro-kernel's own prefetches in one turn of its loop over the variable `k`.
## Reads: b_next, b_next_stride, a_next<row>.
<%def name="within_micro_kernel(kernel, k)">
  % for _ in range(kernel.b_prefetches):
  prefetch_l2(b_next);
  b_next += b_next_stride;
  % endfor
  % for row in range(kernel.a_prefetches):
  prefetch_l2(a_next${row} + ${k});
  % endfor
</%def>

## Where the micro-kernel prefetches B: the panel's next block of K or, after the last, the next work-item's first.
## The tiles share it out, each in even strides of at most a cache line.
## Reads: b_panel, tile, first_tile, end_tile, panels, first_k, begin_k, kc, is_last. Defines: b_next, b_next_stride.
<%def name="point_at_next_b(gemm)">
  <%
    nr, fetch = gemm.tile.nr, gemm.b_prefetch
    bytes_per_address = gemm.arithmetic.word_bytes * UNROLL * nr // fetch.addresses
  %>
  // The micro-kernel prefetches this tile's share of B's next block.
  const size_t b_next_stride = min((index_t)${4 * LINE}, ${bytes_per_address} / (end_tile - first_tile));
  const index_t b_next_block = is_last ? panels * ${fetch.panel_stride} - (first_k - begin_k) * ${nr} : kc * ${nr};
  global const char *b_next = (global const char *)(b_panel + b_next_block);
  b_next += (tile - first_tile) * (kc / ${UNROLL} * ${fetch.addresses}) * b_next_stride;
</%def>

## Prefetches this tile's share of that same block, unless the tiles are so few that each would stall on its share.
## Reads: tile, first_tile, panel, panels, first_k, begin_k, end_k, kc, is_last, terms_per_tile, n_size, batch.
## Defines: next_k, next_panel.
<%def name="next_b(gemm)">
  // Prefetch this tile's share of B's next block.
  const index_t next_k = (is_last ? begin_k : first_k + kc) + (tile - first_tile) * terms_per_tile;
  const index_t next_panel = is_last ? panel + panels : panel;
  if (terms_per_tile <= 64 && next_panel < all_panels)
  for (index_t k = next_k; k < min(next_k + terms_per_tile, end_k); ++k)
  #pragma unroll
  for (index_t i = 0; i < ${gemm.tile.nr}; i += ${LINE}) {
    % if gemm.b_prefetch.is_by_rows:
    const index_t n = min(next_panel * ${gemm.tile.nr} + i, n_size - 1);
    % else:
    ## Walking a diagonal meets every cache line of a panel that is stored by columns.
    const index_t n = min(next_panel * ${gemm.tile.nr} + i + k % ${LINE}, n_size - 1);
    % endif
    ${element(gemm.contraction.b)}
  }
</%def>

## Where the micro-kernel prefetches A: the rows of the next tile, which the panels share out.
## Reads: tile, p, first_k, m_size, batch. Defines: next_m<row>, a_next<row>.
<%def name="point_at_next_a(gemm)">
  <% a, mr, pitch, rows = gemm.contraction.a, gemm.tile.mr, gemm.tile_rows, gemm.a_prefetch.rows %>
  // The micro-kernel prefetches this panel's share of the next tile's rows.
  % for row in range(rows):
  <% offset = a.offset.substitute(m=var(f"next_m{row}"), k=var("first_k")) %>
  const index_t next_m${row} = min((tile + 1) * ${pitch} + min(p * ${rows} + ${row}, (index_t)${mr - 1}), m_size - 1);
  global const ${gemm.arithmetic.word} *a_next${row} = ${io.pointer(a.tensor.name, offset)};
  % endfor
</%def>

## Prefetches this call's share of the next strip, whose rows lie side by side.
## Reads: tile, strip, p, panels, end_m, first_k, kc, m_size, batch.
<%def name="next_squares_of_a(gemm)">
  <% line, rows = gemm.a_prefetch.rows_per_line, gemm.strip * gemm.tile.mr %>
  // Prefetch a share of the next strip of A.
  for (index_t k = first_k + p * ${gemm.strip} + tile - strip; k < first_k + kc; k += panels * ${gemm.strip})
  #pragma unroll
  for (index_t r = ${line - 1}; r < ${rows + line - 1}; r += ${line}) {
    const index_t m = min(end_m + r, m_size - 1);
    ${element(gemm.contraction.a)}
  }
</%def>

## Prefetches the start of this panel's share of the next tile's rows.
## Reads: tile, p, panels, first_k, m_size, k_size, batch.
<%def name="next_rows_of_a(gemm)">
  // Prefetch the start of the next tile's rows.
  for (index_t r = p; r < ${gemm.tile.mr}; r += panels)
  #pragma unroll
  for (index_t i = 0; i < ${gemm.a_prefetch.terms}; i += ${LINE}) {
    const index_t m = min((tile + 1) * ${gemm.tile_rows} + r, m_size - 1);
    const index_t k = min(first_k + i, k_size - 1);
    ${element(gemm.contraction.a)}
  }
</%def>

## In the last block of K, prefetches this tile's part of the output or, if that is stored by columns, the strip's.
## Reads: is_last, tile, strip, panel, first_m, m_size, n_size, batch, split.
<%def name="output(gemm)">
  <% tile = gemm.tile %>
  // Prefetch the output.
  if (is_last) {
    % if gemm.store.is_by_rows:
    #pragma unroll
    for (index_t r = 0; r < ${tile.mr}; ++r)
    #pragma unroll
    for (index_t i = 0; i < ${tile.nr}; i += ${LINE}) {
      const index_t m = min(tile * ${gemm.tile_rows} + r, m_size - 1);
    % elif gemm.store.column_run:
    for (index_t i = tile - strip; i < ${tile.nr}; i += ${gemm.strip})
    #pragma unroll
    for (index_t r = ${LINE - 1}; r < ${gemm.strip * tile.mr + LINE}; r += ${LINE}) {
      const index_t m = min(first_m + r, m_size - 1);
    % else:
    for (index_t i = 0; i < ${tile.nr}; ++i) {
      const index_t m = min(first_m + ${2 * LINE}, m_size - 1);
    % endif
      const index_t n = min(panel * ${tile.nr} + i, n_size - 1);
      ${element(gemm.contraction.output)}
    }
  }
</%def>

## Prefetches the cache line of an operand's element.
## Reads: the variables of the operand's offset.
<%def name="element(operand)">
  ${define()}
  ${io.guard(operand.bounds)}prefetch_l2(${io.pointer(operand.tensor.name, operand.offset)});
</%def>

## Puts `prefetch_l2` ahead of the kernel.
## Reads: nothing. Defines: prefetch_l2.
<%def name="define()">
  ${io.define("prefetch_l2", function())}
</%def>

## Unlike `io.prefetch`, this function fills only the second cache level. OpenCL's own prefetch() does nothing on PoCL.
## Reads: nothing. Defines: prefetch_l2.
<%def name="function()" filter="trim" buffered="True">
static inline void prefetch_l2(global const void *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  __builtin_prefetch(address, 0, 2);
  #endif
}
</%def>
