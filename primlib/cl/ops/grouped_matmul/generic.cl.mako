## A work-item finds the group of one element of dst, and sums that element.
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="groups" file="/ops/grouped_matmul/groups.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  product, coordinates = plan.product, plan.walk.coordinates
  arithmetic = product.arithmetic
%>
${walk.begin(plan.walk.bounds)}
const index_t m = ${coordinates[-2]}, n = ${coordinates[-1]};
${groups.begin(product)}
index_t group = 0;
for (;; ++group) {
  ${groups.advance(product)}
  % if product.op.divides_rows:
  if (m < end_m) break;
  % else:
  if (group == ${coordinates[0]}) break;
  % endif
}
${arithmetic.accumulator} total = 0;
for (index_t run = first_k; run < end_k; run += ${plan.run}) {
  // A partial sum for each run keeps the rounding error of long sums down.
  ${arithmetic.accumulator} partial = 0;
  for (index_t k = run; k < min(run + ${plan.run}, end_k); ++k) {
    const ${arithmetic.word} a = ${compute.terms(arithmetic, product.a)};
    const ${arithmetic.word} b = ${compute.terms(arithmetic, product.b)};
    partial = ${compute.step(arithmetic, "partial", "a", "b")};
  }
  total += partial;
}
${compute.finish(arithmetic, product.epilogue, product.coordinates(var("n")), "total")}
