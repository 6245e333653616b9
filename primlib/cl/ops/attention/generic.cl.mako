## Attention with the online softmax. A work-item takes one query through all its keys.
<%namespace name="dropout" file="/ops/attention/dropout.cl.mako"/>
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  head, width = plan.head, plan.width
  floats = io.real(width)
  row, key_row = var("row"), var("k")
  elements = var("v") * width + lanes(width)
  value_at = head.at(value, key_row, elements)
%>
${io.header(f"Runs of {plan.run} keys, in vectors of {width}.")}
${walk.begin()}
const index_t first_vector = item % ${plan.shares} * ${plan.vectors};
const index_t row = item / ${plan.shares} % ${head.query_count};
const index_t head = item / ${plan.shares} / ${head.query_count};
const index_t visible = ${softmax.visible(head, "row")};
${floats} sums[${plan.vectors}] = {0};
real largest = -INFINITY, total = 0;
for (index_t first = 0; first < visible; first += ${plan.run}) {
  const index_t end = min(first + ${plan.run}, visible);
  // The scores of this run of keys.
  real scores[${plan.run}], run_largest = -INFINITY;
  for (index_t k = first; k < end; ++k) {
    ${floats} products = 0;
    for (index_t v = 0; v < ${head.depth // width}; ++v) {
      const ${floats} query_part = ${io.load(query, head.at(query, row, elements), width)};
      const ${floats} key_part = ${io.load(key, head.at(key, key_row, elements), width)};
      products = fma(query_part, key_part, products);
    }
    const real product = ${" + ".join(io.components("products", width))};
    const real key_score = ${softmax.score(head, "product", row, key_row)};
    scores[k - first] = key_score;
    run_largest = fmax(run_largest, key_score);
  }
  ${softmax.update_maximum(head, "largest", "run_largest")}
  // Their weights, and the weighted sum of their values.
  ${floats} run_sums[${plan.vectors}] = {0};
  real run_total = 0;
  for (index_t k = first; k < end; ++k) {
    const real key_weight = ${softmax.weight(head, "scores[k - first] - base")};
    run_total += key_weight;
    const real kept_weight = ${dropout.drawn_and_applied(head, "key_weight", "row", "k")};
    ${each_vector()}
    run_sums[i] = fma((${floats})(kept_weight), ${io.load(value, value_at, width)}, run_sums[i]);
  }
  total = total * rescale + run_total;
  ${each_vector()}
  sums[i] = sums[i] * rescale + run_sums[i];
}
${each_vector()}
${io.store(dst, head.at(dst, row, elements), softmax.normalized("sums[i]", "total", width), width)}

## The head of a loop over this work-item's vectors of columns: its own number `i`, which is the value's number `v`.
## Reads: first_vector.
<%def name="each_vector()">
  for (index_t i = 0, v = first_vector; i < ${plan.vectors}; ++i, ++v)
  if (v < ${plan.head.columns // plan.width})
</%def>
