## Attention. A work-item takes one query through all its keys, with a running peak and total of the softmax.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="common" file="/ops/attention/common.cl.mako"/>
<%
  head, width, wide = plan.head, plan.width, io.real(plan.width)
  row, key_row, along = var("row"), var("k"), var("v") * width + lanes(width)
%>

<%def name="columns()">\
for (index_t i = 0, v = first_vector; i < ${plan.vectors}; ++i, ++v) if (v < ${plan.head.columns // plan.width})\
</%def>

${walk.begin()}
const index_t first_vector = item % ${plan.shares} * ${plan.vectors};
const index_t row = item / ${plan.shares} % ${head.queries}, head = item / ${plan.shares} / ${head.queries};
const index_t visible = ${common.visible(head, "row")};
${wide} sums[${plan.vectors}] = {0};
real peak = -INFINITY, total = 0;
for (index_t first = 0; first < visible; first += ${plan.run}) {
  const index_t end = min(first + ${plan.run}, visible);
  real scores[${plan.run}], highest = -INFINITY;
  for (index_t k = first; k < end; ++k) {
    ${wide} products = 0;
    for (index_t v = 0; v < ${head.depth // width}; ++v)
    products = fma(${io.load(query, head.at(query, row, along), width)}, ${io.load(key, head.at(key, key_row, along), width)}, products);
    const real product = ${" + ".join(f"products.s{i:x}" for i in range(width)) if width > 1 else "products"};
    highest = fmax(highest, scores[k - first] = ${common.score(head, "product", row, key_row)});
  }
  ${common.raise_peak(head, "peak", "highest")}
  ${wide} parts[${plan.vectors}] = {0};
  real part = 0;
  for (index_t k = first; k < end; ++k) {
    const real share = ${common.weight(head, "scores[k - first] - base")};
    part += share;
    ${columns()} parts[i] = fma((${wide})(share), ${io.load(value, head.at(value, key_row, along), width)}, parts[i]);
  }
  total = total * shrink + part;
  ${columns()} sums[i] = sums[i] * shrink + parts[i];
}
${columns()} ${io.store(dst, head.at(dst, row, along), capture(common.mean, "sums[i]", "total", width), width)}
