## Hints for the accesses that a processor cannot foresee. OpenCL's own prefetch() does nothing on PoCL.
<%! from primlib.cl.register_tile.blocking import LINE %>

<%def name="function()">
static inline void fetch(global const void *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  __builtin_prefetch(address, 0, 2);
  #endif
}
</%def>

## This tile's part of the output or, if that is stored by columns, the lines that follow it.
<%def name="output(plan)">
  <% dst = plan.epilogue.output; offset = dst.at(plan.coordinates) %>
  % if plan.is_by_rows(offset):
  for (index_t row = first_row; row < min(first_row + ${plan.tile.rows}, rows); ++row)
  % else:
  const index_t row = min(first_row + ${2 * LINE}, rows - 1);
  % endif
  for (index_t i = 0; i < ${plan.tile.width}; i += ${LINE if plan.is_by_rows(offset) else 1}) {
    const index_t column = min(panel * ${plan.tile.width} + i, (index_t)${plan.columns - 1});
    fetch(${io.pointer(dst.name, offset)});
  }
</%def>

## The current term of a later tile's row.
<%def name="left_term(plan)">
  const index_t row = min(first_row + ${2 * LINE}, rows - 1);
  if (${io.condition(plan.left.bounds) or "true"}) fetch(${io.pointer(plan.left.tensor.name, plan.left.offset)});
</%def>

## The start of each of the next tile's rows. The panels share them out.
<%def name="left(plan)">
  for (index_t r = p; r < ${plan.tile.rows}; r += panels)
  for (index_t term = 0; term < ${min(plan.terms, 4 * LINE)}; term += ${LINE}) {
    const index_t row = min(first_row + ${plan.tile.rows} + r, rows - 1), segment = 0;
    fetch(${io.pointer(plan.left.tensor.name, plan.left.offset)});
  }
</%def>

## This panel's next chunk or, after the last, the first of the next work-item. The tiles share it out,
## unless they are so few that each would stall on its share.
## Walking a diagonal meets every cache line, whether the panel is stored by rows or by columns.
<%def name="right(plan)">
  <% depth = plan.segments * plan.terms %>
  const index_t share = (${plan.block.depth - 1} + end_tile - first_tile) / (end_tile - first_tile);
  const index_t next = is_last ? 0 : first_segment * ${plan.terms} + first_term + segments * terms;
  const index_t from = next + (tile - first_tile) * share, ahead = is_last ? panel + panels : panel;
  if (share <= 64 && ahead < ${plan.panels})
  for (index_t k = from; k < min(from + share, (index_t)${depth}); ++k)
  for (index_t i = 0; i < ${plan.tile.width}; i += ${LINE}) {
    const index_t segment = k / ${plan.terms}, term = k % ${plan.terms};
    const index_t column = min(ahead * ${plan.tile.width} + i + k % ${LINE}, (index_t)${plan.columns - 1});
    fetch(${io.pointer(plan.right.tensor.name, plan.right.offset)});
  }
</%def>
