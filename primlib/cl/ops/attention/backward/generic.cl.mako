## One side of attention's gradient. A work-item holds one row, and sums a share of its results' columns.
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>
<%namespace name="steps" file="/ops/attention/backward/steps.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% side = plan.side %>
${walk.begin()}
const index_t first_column = item % ${plan.shares} * ${plan.columns};
const index_t own = item / ${plan.shares} % ${side.own_count};
const index_t own_head = item / ${plan.shares} / ${side.own_count};
const index_t begin = ${steps.first_other(side, "own")}, end = ${steps.end_other(side, "own")};
% if not side.holds_keys:
${find_statistics(side)}
% endif
real sums[${len(side.results)}][${plan.columns}] = {0};
for (index_t sharer = 0; sharer < ${side.sharers}; ++sharer) {
  const index_t head = ${side.query_head};
  for (index_t other = begin; other < end; ++other) {
    ${add_terms(side)}
  }
}
% for result, factor in zip(side.results, side.result_factors):
${each_column(result)}
${io.store(result, side.at(result, var("own"), var("c")), f"sums[{loop.index}][i] * {io.literal(factor)}")}
% endfor

## A pass over the keys for the statistics of the held query.
## Reads: own_head, own, end, first_column. Defines: head, largest, total, base, inverse_total, mean_diff.
<%def name="find_statistics(side)">
  const index_t head = own_head;
  real largest = -INFINITY, total = 0;
  for (index_t other = 0; other < end; ++other) {
    ${score(side)}
    ${softmax.update_maximum(side, "largest", "masked")}
    total = total * rescale + ${softmax.weight(side, "masked - base")};
  }
  ${steps.finish_softmax("largest", "total", 1)}
  ${dot_product(side, "mean_diff", diff_dst, dst, "own")}
  if (first_column == 0) {
    ${steps.write_statistics(side, "own", "base", "inverse_total", "mean_diff")}
  }
</%def>

## Adds what the passing row contributes to the results.
## Reads: sums, head, own_head, own, other, first_column. Defines: diff_weight.
<%def name="add_terms(side)">
  % if side.holds_keys:
  ${steps.read_statistics(side)}
  % endif
  ${score(side)}
  ${dot_product(side, "diff_weight", side.held[1], side.passing[1], "other")}
  ${steps.gradients(side, "masked", "diff_weight", 1)}
  % for result, passing, weight in zip(side.results, side.passing, ["diff_scores", "kept_weights"]):
  ${each_column(result)}
  sums[${loop.index}][i] += ${weight} * ${io.load(passing, side.at(passing, var("other"), var("c")))};
  % endfor
  % if side.writes_mask:
  if (first_column == 0) ${io.store(side.diff_mask, side.at(side.diff_mask, var("other"), var("own")), "diff_scores")}
  % endif
</%def>

## The score between the held row and the passing one.
## Reads: head, own_head, own, other. Defines: product, masked.
<%def name="score(side)">
  <% place = side.placed(var("own"), var("other")) %>
  <% mask_value = io.load(side.mask, side.at(side.mask, *place)) if side.op.mask else "" %>
  ${dot_product(side, "product", side.held[0], side.passing[0], "other")}
  ${steps.scores(side, "product", mask_value, 1)}
</%def>

## The dot product of the held row of `a` and the row `b_row` of `b`.
## Reads: head, own_head, own, the variable `b_row`. Defines: the variable `name`.
<%def name="dot_product(side, name, a, b, b_row)">
  real ${name} = 0;
  for (index_t c = 0; c < ${a.desc.dims[-1]}; ++c) {
    const real held = ${io.load(a, side.at(a, var("own"), var("c")))};
    ${name} = fma(held, ${io.load(b, side.at(b, var(b_row), var("c")))}, ${name});
  }
</%def>

## The head of a loop over this work-item's columns of a result: its own number `i`, which is the result's number `c`.
## Reads: first_column.
<%def name="each_column(result)">
  for (index_t i = 0, c = first_column; i < ${plan.columns}; ++i, ++c)
  if (c < ${result.desc.dims[-1]})
</%def>
