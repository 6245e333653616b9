## Attention with the online softmax. A thread holds some panels of one head's queries, one query in each vector lane,
## and passes runs of keys and values by them.
<%namespace name="dropout" file="/ops/attention/dropout.cl.mako"/>
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>
<%namespace name="squares" file="/ops/attention/squares_cpu.cl.mako"/>
<% head, tile = plan.head, plan.tile %>
${io.header(f"Tile: MR = {tile.mr} by NR = {tile.nr}.")}
${io.header(f"A thread has room for {plan.max_panels} panels, and for runs of {plan.max_run} keys.")}
% for kernel in plan.micro_kernels:
${micro_kernel.define(kernel)}
% endfor
const index_t head = get_group_id(1), first_panel = get_group_id(0) * ${plan.panels};
const index_t all_vectors = ${plan.all_vectors}, all_panels = (all_vectors + ${tile.vectors - 1}) / ${tile.vectors};
const index_t panels = min((index_t)${plan.panels}, all_panels - first_panel);
${tile.type} queries[${plan.max_panels}][${head.depth}][${tile.vectors}];
${tile.type} sums[${plan.max_panels}][${plan.padded_columns}][${tile.vectors}];
${tile.type} largest[${plan.max_panels}][${tile.vectors}], totals[${plan.max_panels}][${tile.vectors}];
${tile.type} scores[${plan.max_run}][${tile.vectors}];
% if plan.packs_mask:
${tile.type} masks[${plan.max_run}][${tile.vectors}];
% endif
% if head.op.dropout:
${io.vector("uint", tile.lanes)} words[${plan.max_run}][${tile.vectors}];
% endif
float keys[${plan.max_run}][${head.depth}], values[${plan.padded_columns}][${plan.value_pitch}];

// Pack the queries.
for (index_t p = 0; p < panels; ++p) {
  ${find_panel(tile)}
  for (index_t v = 0; v < vectors; ++v) {
    largest[p][v] = -INFINITY;
    totals[p][v] = 0.0f;
  }
  ${pack_along_lanes(query, "queries[p]", first_column=0, columns=head.depth)}
}
const index_t end = ${softmax.visible(head, f"(first_panel + panels) * {tile.nr} - 1")};
for (index_t first = 0; first < end; first += ${plan.run}) {
  ${pack_run(head, tile)}
  for (index_t p = 0; p < panels; ++p) {
    const index_t visible = ${softmax.visible(head, f"(first_panel + p + 1) * {tile.nr} - 1")};
    if (visible <= first) continue;
    const index_t count = min(visible - first, (index_t)${plan.run});
    ${find_panel(tile)}
    // scores = keys @ queries
    ${multiply(tile, c="scores", resume="false", a="keys", rows="count", steps=head.depth, b="queries[p]")}
    % if plan.packs_mask:
    ${pack_along_lanes(context["mask"], "masks", first_column="first", columns="count")}
    % endif
    % if head.op.dropout:
    ${dropout.draw(head, "first_query", f"vectors * {tile.lanes}", "first", "count", plan.max_run, (1, tile.nr))}
    % endif
    // The scores become weights.
    for (index_t v = 0; v < vectors; ++v) {
      ${weigh_scores(head, tile)}
    }
    // sums += values @ weights
    ${multiply(tile, c="sums[p]", resume="first > 0", a="values", rows=head.columns, steps="count", b="scores")}
  }
}

// Divide the sums by their totals, and store them.
for (index_t p = 0; p < panels; ++p) {
  ${find_panel(tile)}
  for (index_t v = 0; v < vectors; ++v)
  for (index_t c = 0; c < ${head.columns}; ++c)
  sums[p][c][v] = ${softmax.normalized("sums[p][c][v]", "totals[p][v]", tile.lanes)};
  const index_t end_query = min(first_query + ${tile.nr}, (index_t)${head.query_count});
  ${squares.store(head, dst, "sums[p]", tile.nr, "first_query", "end_query")}
}

## The first query of panel `p`, and how many of its vectors are in use.
## Reads: first_panel, p, all_vectors. Defines: first_query, vectors.
<%def name="find_panel(tile)">
  const index_t first_query = (first_panel + p) * ${tile.nr};
  const index_t vectors = min((index_t)${tile.vectors}, all_vectors - (first_panel + p) * ${tile.vectors});
</%def>

## Packs some columns of the panel's rows of the queries or the mask, with one row in each lane.
## Reads: head, first_query, vectors.
<%def name="pack_along_lanes(tensor, target, first_column, columns)">
  <% head, tile, rows = plan.head, plan.tile, f"vectors * {plan.tile.lanes}" %>
  ${squares.load(head, tensor, target, tile.nr, "first_query", rows, head.query_count, first_column, columns)}
</%def>

## Packs the run's keys, and the transpose of its values.
## Reads: keys, values, head, first, end. Defines: run_keys, packed_keys.
<%def name="pack_run(head, tile)">
  // Pack a run of keys and values. Those past the end repeat the last one, and their products go unused.
  const index_t run_keys = min(end - first, (index_t)${plan.run});
  const index_t packed_keys = (run_keys + ${tile.mr - 1}) / ${tile.mr} * ${tile.mr};
  for (index_t i = 0; i < packed_keys; ++i) {
    const index_t k = min(first + i, end - 1);
    for (index_t d = 0; d < ${head.depth}; ++d) keys[i][d] = ${io.load(key, head.at(key, var("k"), var("d")))};
  }
  ${squares.load(head, value, "values", plan.value_pitch, "first", "run_keys", "end", 0, head.columns)}
  % if plan.padded_columns > head.columns:
  for (index_t c = ${head.columns}; c < ${plan.padded_columns}; ++c)
  for (index_t i = 0; i < run_keys; ++i) values[c][i] = 0.0f;
  % endif
</%def>

## The product of `rows` rows of the array `a` and the panel `b`, into the array `c`, a tile at a time.
## Reads: vectors, the variables that the arguments name.
<%def name="multiply(tile, c, resume, a, rows, steps, b)">
  % for kernel in plan.micro_kernels:
  if (vectors == ${kernel.tile.vectors})
  for (index_t r = 0; r < ${rows}; r += ${tile.mr})
  ${kernel.name}(${c}[r], ${resume}, ${steps}, (const float *)${b}\
    % for row in range(tile.mr):
, ${a}[r + ${row}]\
    % endfor
);
  % endfor
</%def>

## One step of the online softmax for one vector of queries. It turns the run's scores into weights, in place.
## Reads: scores, masks, words, largest, totals, sums, head, p, v, first_query, first, count.
## Defines: run_largest, run_total.
<%def name="weigh_scores(head, tile)">
  ${tile.type} run_largest = -INFINITY, run_total = 0.0f;
  for (index_t i = 0, k = first; i < count; ++i, ++k) {
    % if plan.packs_mask:
    ${tile.type} s = ${softmax.masked_score(head, "scores[i][v]", "masks[i][v]", tile.lanes)};
    % else:
    ${tile.type} s = ${softmax.score(head, "scores[i][v]", var("first_query"), var("k"), tile.lanes)};
    % endif
    % if head.op.causal:
    // This key is hidden from the queries in the first lanes.
    const long first_seeing = (long)k + 1 - ${head.first_visible} - (long)(first_query + v * ${tile.lanes});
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
    % if head.op.dropout:
    scores[i][v] = ${dropout.applied(head, "scores[i][v]", "words[i][v]", tile.lanes)};
    % endif
  }
  totals[p][v] = totals[p][v] * rescale + run_total;
  if (first > 0)
  for (index_t c = 0; c < ${head.columns}; ++c) sums[p][c][v] *= rescale;
</%def>
