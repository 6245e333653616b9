## One side of attention's gradient. A thread holds some panels of one head's rows, one row in each vector lane, and
## passes runs of the other side's rows by them.
<%namespace name="dropout" file="/ops/attention/dropout.cl.mako"/>
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>
<%namespace name="squares" file="/ops/attention/squares_cpu.cl.mako"/>
<%namespace name="steps" file="/ops/attention/backward/steps.cl.mako"/>
<% side, tile = plan.side, plan.tile %>
${io.header(f"Tile: MR = {tile.mr} by NR = {tile.nr}. It holds {side.held[0].name}. Runs have {plan.run} rows.")}
% for kernel in plan.along + plan.across:
${micro_kernel.define(kernel)}
% endfor
const index_t own_head = get_group_id(0) / head_items, first_panel = get_group_id(0) % head_items * item_panels;
const index_t all_vectors = ${plan.all_vectors}, all_panels = (all_vectors + ${tile.vectors - 1}) / ${tile.vectors};
const index_t panels = min(item_panels, all_panels - first_panel);
${tile.type} held[2][${plan.max_panels}][${plan.pitch}][${tile.vectors}];
${tile.type} sums[${len(side.results)}][${plan.max_panels}][${plan.pitch}][${tile.vectors}];
${tile.type} scores[${plan.padded_run}][${tile.vectors}], diffs[${plan.padded_run}][${tile.vectors}];
float passing[2][${plan.padded_run}][${plan.pitch}] = {0};
% if side.op.mask:
${tile.type} masks[${plan.run}][${tile.vectors}] = {0};
% endif
% if side.op.dropout:
${io.vector("uint", tile.lanes)} words[${plan.run}][${tile.vectors}] = {0};
% endif
% if not side.holds_keys:
${tile.type} largest[${plan.max_panels}][${tile.vectors}], totals[${plan.max_panels}][${tile.vectors}];
${tile.type} means[${plan.max_panels}][${tile.vectors}];
const index_t head = own_head;
% endif

for (index_t p = 0; p < panels; ++p) {
  ${find_panel(side, tile)}
  ${start_panel(side, tile)}
}
const index_t begin = ${steps.first_other(side, f"first_panel * {tile.nr}")};
const index_t end = ${steps.end_other(side, f"(first_panel + panels) * {tile.nr} - 1")};
for (index_t sharer = 0; sharer < ${side.sharers}; ++sharer)
for (index_t first = begin / ${plan.run} * ${plan.run}; first < end; first += ${plan.run}) {
  const index_t head = ${side.query_head};
  const index_t run_end = min(first + ${plan.run}, end);
  % for tensor in side.passing:
  for (index_t other = first; other < run_end; ++other)
  for (index_t c = 0; c < ${side.lengths[loop.index]}; ++c)
  passing[${loop.index}][other - first][c] = ${io.load(tensor, side.at(tensor, var("other"), var("c")))};
  % endfor
  for (index_t p = 0; p < panels; ++p) {
    ${find_panel(side, tile)}
    ${add_run(side, tile)}
  }
}
for (index_t p = 0; p < panels; ++p) {
  ${find_panel(side, tile)}
  ${finish_panel(side, tile)}
}

## The rows of panel `p`, and how many of its vectors are in use.
## Reads: first_panel, p, all_vectors. Defines: first_own, end_own, vectors.
<%def name="find_panel(side, tile)">
  const index_t first_own = (first_panel + p) * ${tile.nr};
  const index_t end_own = min(first_own + ${tile.nr}, (index_t)${side.own_count});
  const index_t vectors = min((index_t)${tile.vectors}, all_vectors - (first_panel + p) * ${tile.vectors});
</%def>

## Packs some columns of the panel's rows of a tensor, with one row in each lane.
## Reads: head, own_head, first_own, end_own, vectors.
<%def name="pack_along_lanes(tensor, target, first_column, columns)">
  <% side, tile, rows = plan.side, plan.tile, f"vectors * {plan.tile.lanes}" %>
  ${squares.load(side, tensor, target, tile.nr, "first_own", rows, "end_own", first_column, columns)}
</%def>

## Packs the panel's rows and clears its sums. For queries, it finds their mean_diff and starts their softmax.
## Reads: held, sums, largest, totals, means, head, own_head, p, first_own, end_own, vectors.
<%def name="start_panel(side, tile)">
  % for tensor in side.held:
  ${pack_along_lanes(tensor, f"held[{loop.index}][p]", 0, side.lengths[loop.index])}
  % endfor
  % if not side.holds_keys:
  ${pack_along_lanes(dst, "sums[0][p]", 0, side.columns)}
  for (index_t v = 0; v < vectors; ++v) {
    ${tile.type} mean = 0.0f;
    for (index_t c = 0; c < ${side.columns}; ++c) mean = fma(sums[0][p][c][v], held[1][p][c][v], mean);
    means[p][v] = mean;
    largest[p][v] = -INFINITY;
    totals[p][v] = 0.0f;
  }
  % endif
  for (index_t r = 0; r < ${len(side.results)}; ++r)
  for (index_t c = 0; c < ${plan.pitch}; ++c)
  for (index_t v = 0; v < ${tile.vectors}; ++v) sums[r][p][c][v] = 0.0f;
</%def>

## Adds to the panel's sums what those rows of the run contribute that it has visible scores with.
## Reads: the arrays, head, p, first, run_end, first_own, end_own, vectors. Defines: from, to, count, skipped.
<%def name="add_run(side, tile)">
  const index_t from = max(first, ${steps.first_other(side, "first_own")});
  const index_t to = min(run_end, ${steps.end_other(side, "end_own - 1")});
  if (from >= to) continue;
  const index_t count = to - from, skipped = from - first;
  % for number, products in enumerate(["scores", "diffs"]):
  <% row, panel = f"passing[{number}][skipped + r]", f"held[{number}][p]" %>
  ${multiply(plan.along, products, "false", row, "count", side.lengths[number], panel)}
  % endfor
  % if side.holds_keys:
  ${weigh_for_keys(side, tile)}
  % else:
  ${weigh_for_queries(side, tile)}
  % endif
  % for number, weights in zip(range(len(side.results)), ["diffs", "scores"]):
  <% column = f"passing[{number}][skipped] + r" %>
  ${multiply(plan.across, f"sums[{number}][p]", "true", column, side.lengths[number], "count", weights)}
  % endfor
</%def>

## The product of `rows` rows, of which row r starts at `a`, and the panel `b`, into the array `c`, a tile at a time.
## Reads: vectors, the variables that the arguments name.
<%def name="multiply(kernels, c, resume, a, rows, terms, b)">
  % for kernel in kernels:
  if (vectors == ${kernel.tile.vectors})
  for (index_t r = 0; r < ${rows}; r += ${kernel.tile.mr})
  ${kernel.name}(${c}[r], ${resume}, ${terms}, (const float *)${b}, ${a});
  % endfor
</%def>

## One step of the online softmax. `diffs` becomes the scores' gradient, but for the division by the total.
## Reads: the arrays, head, p, from, count, first_own, end_own, vectors.
<%def name="weigh_for_queries(side, tile)">
  % if side.op.mask:
  ${pack_along_lanes(side.mask, "masks", "from", "count")}
  % endif
  % if side.op.dropout:
  ${dropout.draw(side, "first_own", "end_own - first_own", "from", "count", plan.run, (1, tile.nr))}
  % endif
  for (index_t v = 0, own = first_own; v < vectors; ++v, own += ${tile.lanes}) {
    ${tile.type} run_largest = -INFINITY, run_total = 0.0f;
    for (index_t i = 0, other = from; i < count; ++i, ++other) {
      ${steps.scores(side, "scores[i][v]", "masks[i][v]", tile.lanes)}
      scores[i][v] = masked;
      run_largest = masked > run_largest ? masked : run_largest;
    }
    ${softmax.update_maximum(side, "largest[p][v]", "run_largest", tile.lanes)}
    const ${tile.type} inverse_total = 1.0f, mean_diff = means[p][v];
    for (index_t i = 0, other = from; i < count; ++i, ++other) {
      ${steps.gradients(side, "scores[i][v]", "diffs[i][v]", tile.lanes, "words[i][v]")}
      run_total += weights;
      diffs[i][v] = diff_scores;
    }
    totals[p][v] = totals[p][v] * rescale + run_total;
    if (from > 0)
    for (index_t c = 0; c < ${side.depth}; ++c) sums[0][p][c][v] *= rescale;
  }
</%def>

## `scores` becomes the weights after dropout, and `diffs` the scores' gradient.
## Reads: the arrays, head, from, count, first_own, end_own, vectors.
<%def name="weigh_for_keys(side, tile)">
  % if side.op.mask:
  for (index_t i = 0, other = from; i < count; ++i, ++other)
  for (size_t own = first_own; own < end_own; ++own)
  ((float *)masks[i])[own - first_own] = ${io.load(side.mask, side.at(side.mask, var("other"), var("own")))};
  % endif
  % if side.op.dropout:
  ${dropout.draw(side, "from", "count", "first_own", "end_own - first_own", tile.nr, (tile.nr, 1))}
  % endif
  for (index_t i = 0, other = from; i < count; ++i, ++other) {
    ${steps.read_statistics(side)}
    for (index_t v = 0, own = first_own; v < vectors; ++v, own += ${tile.lanes}) {
      ${steps.scores(side, "scores[i][v]", "masks[i][v]", tile.lanes)}
      ${steps.gradients(side, "masked", "diffs[i][v]", tile.lanes, "words[i][v]")}
      scores[i][v] = kept_weights;
      diffs[i][v] = diff_scores;
    }
    % if side.writes_mask:
    for (size_t own = first_own; own < end_own; ++own)
    <% offset = side.at(side.diff_mask, var("other"), var("own")) %>
    ${io.store(side.diff_mask, offset, "((float *)diffs[i])[own - first_own]")}
    % endif
  }
</%def>

## Scales the panel's sums and stores them. For queries, it also stores their statistics.
## Reads: sums, largest, totals, means, head, own_head, p, first_own, end_own, vectors.
<%def name="finish_panel(side, tile)">
  for (index_t v = 0; v < vectors; ++v) {
    ${tile.type} factor = ${io.literal(side.op.scale)};
    % if not side.holds_keys:
    ${steps.finish_softmax("largest[p][v]", "totals[p][v]", tile.lanes)}
    factor *= inverse_total;
    largest[p][v] = base;
    totals[p][v] = inverse_total;
    % endif
    for (index_t c = 0; c < ${side.depth}; ++c) sums[0][p][c][v] *= factor;
  }
  % if not side.holds_keys:
  <% lanes_of = "((float *){}[p])[i]".format %>
  for (index_t i = 0; i < end_own - first_own; ++i) {
    ${steps.write_statistics(side, "first_own + i", lanes_of("largest"), lanes_of("totals"), lanes_of("means"))}
  }
  % endif
  % for result in side.results:
  ${squares.store(side, result, f"sums[{loop.index}][p]", tile.nr, "first_own", "end_own")}
  % endfor
</%def>
