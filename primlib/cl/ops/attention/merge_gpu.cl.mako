## The second half of attention with split keys: each split's sums are brought to the row's highest peak, and added.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% columns = dst.desc.dims[-1] %>
${walk.begin()}
const index_t column = item % ${columns}, row = item / ${columns} % rows, head = item / ${columns} / rows;
const index_t first = item / ${columns} * splits;
float peak = -INFINITY;
#pragma unroll 8
for (index_t split = first; split < first + splits; ++split) peak = fmax(peak, peaks[split]);
const float base = peak == -INFINITY ? 0.0f : peak;
float total = 0.0f, sum = 0.0f;
#pragma unroll 8
for (index_t split = first; split < first + splits; ++split) {
  const float shrink = exp2((peaks[split] - base) * ${io.literal(plan.exponent_factor)});
  total = fma(totals[split], shrink, total);
  sum = fma(partial_sums[split * ${columns} + column], shrink, sum);
}
const float mean = total == 0.0f ? 0.0f : sum / total;
${io.store(dst, dst.at(plan.rows.of_query(var("row"), var("column"))), "mean")}
