## The steps of the online softmax, for `width` queries at a time. head.py explains the algorithm.

## How many keys the query whose number is the C expression `row` sees.
## Reads: the variables of `row`.
<%def name="visible(head, row)" filter="trim" buffered="True">
  % if head.op.causal:
  (index_t)clamp((long)(${row}) + ${head.first_visible}, 0L, (long)${head.key_count})
  % else:
  ${head.key_count}
  % endif
</%def>

## The scores for dot products of queries and a key, before causal masking. `row` and `column` place them in the mask.
## Reads: head, the variables of `row` and `column`.
<%def name="score(head, product, row, column, width=1, bounds=())" filter="trim" buffered="True">
  % if head.op.mask:
  <% mask_values = io.load(context["mask"], head.at(context["mask"], row, column), width, bounds) %>
  ${masked_score(head, product, mask_values, width)}
  % else:
  ${io.apply("score", head.op.score, width, product=product)}
  % endif
</%def>

## The same, where the mask's values have been loaded.
## Reads: nothing.
<%def name="masked_score(head, product, mask_values, width)" filter="trim" buffered="True">
  ${io.apply("score", head.op.score, width, product=product, mask=mask_values)}
</%def>

## Raises the running maximum `largest` to cover `run_largest`.
## Scores are then taken relative to `base`, and the earlier total and sums must be multiplied by `rescale`.
## While all scores are -inf the base is 0, which gives them no weight and makes no NaN.
## Reads: nothing. Defines: new_largest, base, rescale.
<%def name="update_maximum(head, largest, run_largest, width=1)">
  const ${io.real(width)} new_largest = fmax(${largest}, ${run_largest});
  const ${io.real(width)} base = new_largest == -INFINITY ? (${io.real(width)})(0) : new_largest;
  const ${io.real(width)} rescale = ${weight(head, f"{largest} - base", width)};
  ${largest} = new_largest;
</%def>

## The weight of a score that lies `difference` from the base.
## Reads: nothing.
<%def name="weight(head, difference, width=1)" filter="trim" buffered="True">
  ${io.apply("weight", head.exp, width, x=difference)}
</%def>

## The output: the weighted sum over the total of the weights. A query that sees no key gives 0.
## Reads: nothing.
<%def name="normalized(weighted, total, width=1)" filter="trim" buffered="True">
  (${total} == 0 ? (${io.real(width)})(0) : ${weighted} / ${total})
</%def>
