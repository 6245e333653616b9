## Merges the results of a row's splits, in their order. A work-group takes one row.
<%namespace name="steps" file="/ops/cached_attention/steps.cl.mako"/>
<%
  problem, members = plan
  width = problem.width
  in_sums = split_sums.at([var("result") * problem.columns + problem.elements])
%>
const index_t rows = ${problem.tokens} * ${problem.op.sharing};
const index_t head = get_group_id(0) / rows, row = get_group_id(0) % rows;
const index_t sequence = head / ${problem.key_heads}, key_head = head % ${problem.key_heads};
${steps.find_row(problem, "row")}
const index_t first = get_group_id(0) * splits;
real largest = -INFINITY, total = 0;
for (index_t result = first; result < first + splits; ++result) largest = fmax(largest, split_maxima[result]);
const real base = largest == -INFINITY ? 0 : largest;
for (index_t result = first; result < first + splits; ++result) {
  total += split_totals[result] * ${steps.weight(problem, "split_maxima[result] - base")};
}
${steps.find_factor(problem, "largest", "total")}
for (index_t v = get_local_id(0); v < ${problem.columns // width}; v += ${members}) {
  ${io.real(width)} sums = 0;
  for (index_t result = first; result < first + splits; ++result) {
    sums += ${io.load(split_sums, in_sums, width)} * ${steps.weight(problem, "split_maxima[result] - base")};
  }
  ${io.store(dst, problem.in_token(dst, "query_head"), "sums * factor", width)}
}
