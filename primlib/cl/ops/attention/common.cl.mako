## SHIM: use online_softmax.cl.mako

## How many keys the query numbered `row` sees.
<%def name="visible(head, row)">\
% if head.op.causal:
(index_t)clamp((long)(${row}) + ${head.op.first_visible}, 0L, ${head.keys}L)\
% else:
${head.keys}\
% endif
</%def>

## The scores for `width` dot products, before causal masking. `row` and `column` place them in the mask.
<%def name="score(head, product, row, column, width=1, bounds=())">\
<% mask = context.get("mask"); loaded = mask and io.load(mask, head.at(mask, row, column), width, bounds) %>\
${io.apply("score", head.op.score, width, product=product, mask=loaded)}\
</%def>

## Raises `peak` to `highest`. Scores are then taken relative to `base`, and earlier sums shrink by `shrink`.
## While all scores are -inf the base is 0, which gives them no weight and makes no NaN.
<%def name="raise_peak(head, peak, highest, width=1)">
  const ${io.real(width)} raised = fmax(${peak}, ${highest}), base = raised == -INFINITY ? (${io.real(width)})(0) : raised;
  const ${io.real(width)} shrink = ${weight(head, f"{peak} - base", width)};
  ${peak} = raised;
</%def>

<%def name="weight(head, x, width=1)">${io.apply("weight", head.exp, width, x=x)}</%def>

## A query that sees no key gives 0.
<%def name="mean(weighted, total, width=1)">(${total} == 0 ? (${io.real(width)})(0) : ${weighted} / ${total})</%def>
