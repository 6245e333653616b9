## Attention. A thread holds some panels of one head's queries along the lanes, and passes runs of keys by them.
<%namespace name="registers" file="/cores/gemm_cpu/tile.cl.mako"/>
<%namespace name="common" file="/ops/attention/common.cl.mako"/>
<%
  head, tile = plan.head, plan.tile
  vectors, wide = tile.vectors, tile.type
  rows = var("vector") * tile.lanes + lanes(tile.lanes)
  row_bounds = [Bound(rows, head.queries)] if head.queries % tile.width else []
%>

<%def name="each_vector()">\
for (index_t v = 0, vector = (first_panel + p) * ${plan.tile.vectors}; v < ${plan.tile.vectors}; ++v, ++vector)\
</%def>

## sums = the `count` rows of `left` times `right`, a tile at a time.
<%def name="multiply(sums, resume, depth, right, left, count)">
  for (index_t r = 0; r < ${count}; r += ${plan.tile.rows})
  multiply(${sums}[r], ${resume}, ${depth}, (const float *)${right}, ${", ".join(f"{left}[r + {i}]" for i in range(plan.tile.rows))});
</%def>

## Scores become weights, in place.
<%def name="soften()">
  ${wide} highest = -INFINITY, part = 0.0f;
  for (index_t i = 0, k = first; i < count; ++i, ++k) {
    ${wide} s = ${common.score(head, "scores[i][v]", rows, var("k"), tile.lanes, row_bounds)};
    % if head.op.causal:
    const int hidden = (int)clamp((long)k - (${head.op.first_visible - 1}) - (long)vector * ${tile.lanes}, 0L, ${tile.lanes}L);
    s = (${io.vector("int", tile.lanes)})(${", ".join(map(str, range(tile.lanes)))}) < hidden ? (${wide})(-INFINITY) : s;
    % endif
    scores[i][v] = s;
    highest = s > highest ? s : highest;
  }
  ${common.raise_peak(head, "peaks[p][v]", "highest", tile.lanes)}
  for (index_t i = 0; i < count; ++i) part += scores[i][v] = ${common.weight(head, "scores[i][v] - base", tile.lanes)};
  totals[p][v] = totals[p][v] * shrink + part;
  if (first) for (index_t c = 0; c < ${head.columns}; ++c) sums[p][c][v] *= shrink;
</%def>

${io.define("multiply", capture(registers.function, tile, "private", "private").strip())}
const index_t head = get_group_id(1), first_panel = get_group_id(0) * ${plan.panels};
const index_t panels = min((index_t)${plan.panels}, ${-(-head.queries // tile.width)} - first_panel);
${wide} queries[${plan.panels}][${head.depth}][${vectors}], sums[${plan.panels}][${plan.padded_columns}][${vectors}];
${wide} peaks[${plan.panels}][${vectors}], totals[${plan.panels}][${vectors}], scores[${plan.run}][${vectors}];
float keys[${plan.run}][${head.depth}], values[${plan.padded_columns}][${plan.run}];
for (index_t p = 0; p < panels; ++p) ${each_vector()} {
  peaks[p][v] = -INFINITY;
  totals[p][v] = 0.0f;
  for (index_t d = 0; d < ${head.depth}; ++d)
  queries[p][d][v] = ${io.load(query, head.at(query, rows, var("d")), tile.lanes, row_bounds)};
}
const index_t end = ${common.visible(head, f"(first_panel + panels) * {tile.width} - 1")};
for (index_t first = 0; first < end; first += ${plan.run}) {
  for (index_t i = 0; i < ${plan.run}; ++i) {  // rows past the end repeat the last one, and their products go unused
    const index_t k = min(first + i, end - 1);
    for (index_t d = 0; d < ${head.depth}; ++d) keys[i][d] = ${io.load(key, head.at(key, var("k"), var("d")))};
    for (index_t c = 0; c < ${head.columns}; ++c) values[c][i] = ${io.load(value, head.at(value, var("k"), var("c")))};
    for (index_t c = ${head.columns}; c < ${plan.padded_columns}; ++c) values[c][i] = 0.0f;
  }
  for (index_t p = 0; p < panels; ++p) {
    const index_t visible = ${common.visible(head, f"(first_panel + p + 1) * {tile.width} - 1")};
    if (visible <= first) continue;
    const index_t count = min(visible - first, (index_t)${plan.run});
    ${multiply("scores", "false", head.depth, "queries[p]", "keys", "count")}
    ${each_vector()} {
      ${soften()}
    }
    ${multiply("sums[p]", "first", "count", "scores", "values", head.columns)}
  }
}
for (index_t p = 0; p < panels; ++p) ${each_vector()}
for (index_t c = 0; c < ${head.columns}; ++c) {
  ${io.store(dst, head.at(dst, rows, var("c")), capture(common.mean, "sums[p][c][v]", "totals[p][v]", tile.lanes), tile.lanes, row_bounds)}
}
