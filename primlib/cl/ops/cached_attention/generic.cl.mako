## Attention over a cache, with the online softmax. A work-item takes one query through all its keys, one at a time.
<%namespace name="steps" file="/ops/cached_attention/steps.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% problem, share = plan %>
${walk.begin()}
const index_t shares = (${problem.columns} + ${share - 1}) / ${share}, rows = ${problem.tokens} * ${problem.op.sharing};
const index_t first = item % shares * ${share}, end = min(first + ${share}, (index_t)${problem.columns});
${steps.find_head(problem, "item / shares / rows")}
${steps.find_row(problem, "item / shares % rows")}
${steps.place_token(problem)}
real sums[${share}] = {0}, largest = -INFINITY, total = 0;
for (index_t k = seen_begin; k < seen_end; ++k) {
  real product = 0;
  for (index_t v = 0; v < ${problem.depth}; ++v) {
    ${steps.turn(problem, query, "query_head")}
    product = fma(turned, ${io.load(next_key_cache, problem.in_cache(next_key_cache, "k"))}, product);
  }
  const real key_score = ${steps.score(problem, "product", steps.mask_at(problem, "k"))};
  ${steps.update_maximum(problem, "largest", "key_score")}
  const real key_weight = ${steps.weight(problem, "key_score - base")};
  total = fma(total, rescale, key_weight);
  for (index_t v = first; v < end; ++v) {
    const real element = ${io.load(next_value_cache, problem.in_cache(next_value_cache, "k"))};
    sums[v - first] = fma(key_weight, element, sums[v - first] * rescale);
  }
}
${steps.find_factor(problem, "largest", "total")}
for (index_t v = first; v < end; ++v) {
  ${io.store(dst, problem.in_token(dst, "query_head"), "sums[v - first] * factor")}
}
