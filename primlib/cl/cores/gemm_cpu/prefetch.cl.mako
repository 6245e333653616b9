## Hints for the accesses that a processor cannot foresee. Each call of `multiply` is preceded by its share of them.
<%! from primlib.cl.cores.gemm_cpu.blocking import LINE %>

## Unlike `io.prefetch`, it fills only the second cache level. OpenCL's own prefetch() does nothing on PoCL.
<%def name="function()">
static inline void fetch(global const void *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  __builtin_prefetch(address, 0, 2);
  #endif
}
</%def>

<%def name="element(operand)">
  % if operand.tensor.desc.dtype not in ("s4", "u4"):
  if (${io.condition(operand.bounds) or "true"}) fetch(${io.pointer(operand.tensor.name, operand.offset)});
  % endif
</%def>

## This tile's part of the output or, if that is stored by columns, the strip's.
<%def name="output(plan)">
  <% tile = plan.tile %>
  % if plan.is_by_rows(plan.output):
  #pragma unroll
  for (index_t r = 0; r < ${tile.rows}; ++r)
  #pragma unroll
  for (index_t i = 0; i < ${tile.width}; i += ${LINE}) {
    const index_t m = min(tile * ${tile.rows} + r, rows - 1);
  % elif plan.output_run:
  for (index_t i = tile - strip; i < ${tile.width}; i += ${plan.strip})
  #pragma unroll
  for (index_t r = ${LINE - 1}; r < ${plan.strip * tile.rows + LINE}; r += ${LINE}) {
    const index_t m = min(first_row + r, rows - 1);
  % else:
  for (index_t i = 0; i < ${tile.width}; ++i) {
    const index_t m = min(first_row + ${2 * LINE}, rows - 1);
  % endif
    const index_t n = min(panel * ${tile.width} + i, (index_t)${plan.sums.n - 1});
    ${element(plan.output)}
  }
</%def>

## The next strip, if it is copied by squares. Otherwise the start of each of the next tile's rows.
<%def name="left(plan)">
  <% rows, step = plan.tile.rows, LINE // 2 if plan.alternate_rows else LINE %>
  % if plan.steps.next_rows:
    % for i in range(plan.steps.next_rows):
  const index_t later${i} = min((tile + 1) * ${rows} + min(p * ${plan.steps.next_rows} + ${i}, (index_t)${rows - 1}), rows - 1);
  global const float *next${i} = ${io.pointer(plan.sums.a.tensor.name, plan.sums.a.offset.substitute(m=var(f"later{i}"), k=var("first_k")))};
    % endfor
  % elif plan.is_streamed:
  % elif plan.left == "squares":
  for (index_t k = first_k + p * ${plan.strip} + tile - strip; k < first_k + depth; k += panels * ${plan.strip})
  #pragma unroll
  for (index_t r = ${step - 1}; r < ${plan.strip * rows + step - 1}; r += ${step}) {
    const index_t m = min(end_row + r, rows - 1);
    ${element(plan.sums.a)}
  }
  % elif plan.segment >= 2 * LINE and plan.steps.loops[-1][1] == 1 and plan.panels > 1:
  for (index_t r = p; r < ${rows}; r += panels)
  #pragma unroll
  for (index_t i = 0; i < ${min(plan.segment, plan.block.depth, 4 * LINE)}; i += ${LINE}) {
    const index_t m = min((tile + 1) * ${rows} + r, rows - 1), k = min(first_k + i, all_terms - 1);
    ${element(plan.sums.a)}
  }
  % endif
</%def>

## This panel's next chunk or, after the last, the first of the next work-item. The tiles share it out,
## unless they are so few that each would stall on its share.
## Walking a diagonal meets every cache line, whether the panel is stored by rows or by columns.
<%def name="right(plan)">
  % if plan.fetches:
  const size_t stride = min((index_t)${4 * LINE}, ${16 * plan.tile.width // plan.fetches} / (end_tile - first_tile));
  const index_t next = is_last ? panels * ${plan.panel_pitch} - (first_k - begin_k) * ${plan.tile.width} : depth * ${plan.tile.width};
  global const char *ahead = (global const char *)(right + next) + (tile - first_tile) * (depth / 4 * ${plan.fetches}) * stride;
  % elif not plan.is_streamed:
  const index_t from = (is_last ? begin_k : first_k + depth) + (tile - first_tile) * share;
  const index_t ahead = is_last ? panel + panels : panel;
  if (share <= 64 && ahead < ${plan.panels})
  for (index_t k = from; k < min(from + share, end_k); ++k)
  #pragma unroll
  for (index_t i = 0; i < ${plan.tile.width}; i += ${LINE}) {
    const index_t n = min(ahead * ${plan.tile.width} + i + ${0 if plan.is_by_rows(plan.sums.b) else f"k % {LINE}"}, (index_t)${plan.sums.n - 1});
    ${element(plan.sums.b)}
  }
  % endif
</%def>
