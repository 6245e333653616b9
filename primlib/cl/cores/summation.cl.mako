## A work-item sums the products of one output element, and finishes it.
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  arithmetic = plan.arithmetic
  (outer, _), *inner_loops = plan.loops.items()
%>
${walk.begin(plan.walk.bounds)}
${arithmetic.accumulator} total = ${compute.identity(arithmetic)};
for (index_t ${outer} = 0; ${outer} < outer_count; ++${outer}) {
  // A partial sum for each outer step keeps the rounding error of long sums down.
  ${arithmetic.accumulator} partial = ${compute.identity(arithmetic)};
  % for name, count in inner_loops:
  for (index_t ${name} = 0; ${name} < ${count}; ++${name})
  % endfor
  ${io.guard(plan.bounds)}{
    const ${arithmetic.word} a = ${compute.terms(arithmetic, plan.a)};
    const ${arithmetic.word} b = ${compute.terms(arithmetic, plan.b)};
    partial = ${compute.step(arithmetic, "partial", "a", "b")};
  }
  total = ${compute.merge(arithmetic, "total", "partial")};
}
${compute.finish(arithmetic, plan.epilogue, plan.walk.coordinates, "total")}
