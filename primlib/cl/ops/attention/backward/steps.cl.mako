## The steps that the kernels of attention's gradient share. Each works on `width` neighbouring held rows, from `own`
## on, and on the one passing row `other`.
<%namespace name="dropout" file="/ops/attention/dropout.cl.mako"/>
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>

## The first passing row that has a visible score with the held rows from the C expression `own` on.
## Reads: the variables of `own`.
<%def name="first_other(side, own)" filter="trim" buffered="True">
  % if side.holds_keys and side.op.causal and not side.writes_mask:
  (index_t)clamp((long)(${own}) + 1 - ${side.first_visible}, 0L, (long)${side.query_count})
  % else:
  (index_t)0
  % endif
</%def>

## The end of the passing rows that have a visible score with the held rows up to the C expression `last_own`.
## Reads: the variables of `last_own`.
<%def name="end_other(side, last_own)" filter="trim" buffered="True">
  % if side.holds_keys:
  (index_t)${side.query_count}
  % else:
  (index_t)${softmax.visible(side, last_own)}
  % endif
</%def>

## The scores of the dot products `product`: scaled, masked by `mask_values`, and -inf where a query does not see a key.
## Reads: own, other. Defines: masked, lead.
<%def name="scores(side, product, mask_values, width)">
  ${io.real(width)} masked = ${softmax.masked_score(side, product, mask_values, width)};
  % if side.op.causal:
  <%
    row, column = side.placed("own", "other")
    leads = io.vector_of(io.real(width), range(0, width) if side.holds_keys else range(0, -width, -1))
  %>
  const int lead = (int)clamp((long)${column} - (long)${row} - ${side.first_visible}, -${width}L, ${width}L);
  masked = ${leads} + (real)lead < 0 ? masked : (${io.real(width)})(-INFINITY);
  % endif
</%def>

## The weights after dropout, and the gradient of the scores. `diff_weights` is the product of diff_dst and the values.
## Dropout takes the random `words` if they are given, and else draws them.
## Reads: base, inverse_total, mean_diff, head, own, other. Defines: weights, factors, kept_weights, diff_scores.
<%def name="gradients(side, scores, diff_weights, width, words=None)">
  <% ones, (row, column) = f"({io.real(width)})(1)", side.placed("own", "other") %>
  const ${io.real(width)} weights = ${softmax.weight(side, f"{scores} - base", width)} * inverse_total;
  % if words:
  const ${io.real(width)} factors = ${dropout.applied(side, ones, words, width)};
  % else:
  const ${io.real(width)} factors = ${dropout.drawn_and_applied(side, ones, row, column, width, side.holds_keys)};
  % endif
  const ${io.real(width)} kept_weights = weights * factors;
  const ${io.real(width)} diff_scores = weights * (${diff_weights} * factors - mean_diff);
</%def>

## Reads the statistics of the passing query.
## Reads: head, other. Defines: place, base, inverse_total, mean_diff.
<%def name="read_statistics(side)">
  const index_t place = head * ${side.query_count} + other;
  const real base = bases[place], inverse_total = inverse_totals[place], mean_diff = mean_diffs[place];
</%def>

## Writes the statistics of the query whose number is the C expression `row`.
## Reads: head, the variables that the arguments name.
<%def name="write_statistics(side, row, base, inverse_total, mean_diff)">
  bases[head * ${side.query_count} + ${row}] = ${base};
  inverse_totals[head * ${side.query_count} + ${row}] = ${inverse_total};
  mean_diffs[head * ${side.query_count} + ${row}] = ${mean_diff};
</%def>

## The statistics of a finished online softmax. A query that sees no key gets weights of 0.
## Reads: the variables that the arguments name. Defines: base, inverse_total.
<%def name="finish_softmax(largest, total, width)">
  const ${io.real(width)} base = ${largest} == -INFINITY ? (${io.real(width)})(0) : ${largest};
  const ${io.real(width)} inverse_total = ${softmax.normalized("(real)1", total, width)};
</%def>
