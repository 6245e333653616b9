## Attention with the online softmax. A thread holds some panels of one head's queries, one query in each vector lane,
## and passes runs of keys and values by them.
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>
<% head, tile = plan.head, plan.tile %>
${io.header(f"Tile: MR = {tile.mr} by NR = {tile.nr}. A thread has {plan.panels} panels, and runs of {plan.run} keys.")}
${micro_kernel.define(plan.micro_kernel)}
const index_t head = get_group_id(1), first_panel = get_group_id(0) * ${plan.panels};
const index_t panels = min((index_t)${plan.panels}, ${plan.all_panels} - first_panel);
${tile.type} queries[${plan.panels}][${head.depth}][${tile.vectors}];
${tile.type} sums[${plan.panels}][${plan.padded_columns}][${tile.vectors}];
${tile.type} largest[${plan.panels}][${tile.vectors}], totals[${plan.panels}][${tile.vectors}];
${tile.type} scores[${plan.run}][${tile.vectors}];
float keys[${plan.run}][${head.depth}], values[${plan.padded_columns}][${plan.run}];

// Pack the queries.
for (index_t p = 0; p < panels; ++p)
${each_vector(tile)} {
  largest[p][v] = -INFINITY;
  totals[p][v] = 0.0f;
  for (index_t d = 0; d < ${head.depth}; ++d)
  queries[p][d][v] = ${io.load(query, head.at(query, plan.rows, var("d")), tile.lanes, plan.row_bounds)};
}
const index_t end = ${softmax.visible(head, f"(first_panel + panels) * {tile.nr} - 1")};
for (index_t first = 0; first < end; first += ${plan.run}) {
  ${pack_run(head)}
  for (index_t p = 0; p < panels; ++p) {
    const index_t visible = ${softmax.visible(head, f"(first_panel + p + 1) * {tile.nr} - 1")};
    if (visible <= first) continue;
    const index_t count = min(visible - first, (index_t)${plan.run});
    // scores = keys @ queries
    ${multiply(tile, c="scores", resume="false", a="keys", rows="count", steps=head.depth, b="queries[p]")}
    // The scores become weights.
    ${each_vector(tile)} {
      ${weigh_scores(head, tile)}
    }
    // sums += values @ weights
    ${multiply(tile, c="sums[p]", resume="first > 0", a="values", rows=head.columns, steps="count", b="scores")}
  }
}

// Divide the sums by their totals, and store them.
for (index_t p = 0; p < panels; ++p)
${each_vector(tile)}
for (index_t c = 0; c < ${head.columns}; ++c) {
  <% result = softmax.normalized("sums[p][c][v]", "totals[p][v]", tile.lanes) %>
  ${io.store(dst, head.at(dst, plan.rows, var("c")), result, tile.lanes, plan.row_bounds)}
}

## The head of a loop over the vectors of panel `p`: number `v` in the panel, which is number `vector` in the head.
## Reads: first_panel, p.
<%def name="each_vector(tile)" filter="trim">
  for (index_t v = 0, vector = (first_panel + p) * ${tile.vectors}; v < ${tile.vectors}; ++v, ++vector)
</%def>

## Packs the run's keys, and the transpose of its values.
## Reads: keys, values, head, first, end.
<%def name="pack_run(head)">
  // Pack a run of keys and values. Those past the end repeat the last one, and their products go unused.
  for (index_t i = 0; i < ${plan.run}; ++i) {
    const index_t k = min(first + i, end - 1);
    for (index_t d = 0; d < ${head.depth}; ++d) keys[i][d] = ${io.load(key, head.at(key, var("k"), var("d")))};
    for (index_t c = 0; c < ${head.columns}; ++c) values[c][i] = ${io.load(value, head.at(value, var("k"), var("c")))};
    % if plan.padded_columns > head.columns:
    for (index_t c = ${head.columns}; c < ${plan.padded_columns}; ++c) values[c][i] = 0.0f;
    % endif
  }
</%def>

## The product of `rows` rows of the array `a` and the panel `b`, into the array `c`, a tile at a time.
## Reads: the variables that the arguments name.
<%def name="multiply(tile, c, resume, a, rows, steps, b)">
  for (index_t r = 0; r < ${rows}; r += ${tile.mr})
  micro_kernel(${c}[r], ${resume}, ${steps}, (const float *)${b}\
  % for row in range(tile.mr):
, ${a}[r + ${row}]\
  % endfor
);
</%def>

## One step of the online softmax for one vector of queries. It turns the run's scores into weights, in place.
## Reads: scores, largest, totals, sums, head, p, v, vector, first, count. Defines: run_largest, run_total.
<%def name="weigh_scores(head, tile)">
  ${tile.type} run_largest = -INFINITY, run_total = 0.0f;
  for (index_t i = 0, k = first; i < count; ++i, ++k) {
    ${tile.type} s = ${softmax.score(head, "scores[i][v]", plan.rows, var("k"), tile.lanes, plan.row_bounds)};
    % if head.op.causal:
    // This key is hidden from the queries in the first lanes.
    const long first_seeing = (long)k - (${head.op.first_visible - 1}) - (long)vector * ${tile.lanes};
    const int hidden = (int)clamp(first_seeing, 0L, ${tile.lanes}L);
    s = ${io.vector_of(io.vector("int", tile.lanes), range(tile.lanes))} < hidden ? (${tile.type})(-INFINITY) : s;
    % endif
    scores[i][v] = s;
    run_largest = s > run_largest ? s : run_largest;
  }
  ${softmax.update_maximum(head, "largest[p][v]", "run_largest", tile.lanes)}
  for (index_t i = 0; i < count; ++i) {
    scores[i][v] = ${softmax.weight(head, "scores[i][v] - base", tile.lanes)};
    run_total += scores[i][v];
  }
  totals[p][v] = totals[p][v] * rescale + run_total;
  if (first > 0)
  for (index_t c = 0; c < ${head.columns}; ++c) sums[p][c][v] *= rescale;
</%def>
