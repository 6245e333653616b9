## A work-item sums the products of one output element, and finishes it.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  semiring, kind = plan.semiring, "long" if plan.is_integer else io.real()
  identity = "0" if plan.is_integer else io.literal(semiring.identity if semiring else 0)
%>

<%def name="number(tensor, coordinates)">\
${f"(long){io.read(tensor, tensor.at(coordinates))}" if plan.is_integer else io.load(tensor, tensor.at(coordinates))}\
</%def>

<%def name="define(name, factor)">
  ${kind} ${name} = ${number(factor.tensor, factor.coordinates)};
  % if factor.dequantization.zero_points:
  ${name} -= ${number(factor.dequantization.zero_points, factor.coordinates)};
  % endif
  % if factor.dequantization.scales:
  ${name} *= ${number(factor.dequantization.scales, factor.coordinates)};
  % endif
</%def>

${walk.begin(plan.walk.bounds)}
${kind} total = ${identity};
% for name, count in plan.loops.items():
for (index_t ${name} = 0; ${name} < ${"count" if loop.first else count}; ++${name}) {
  % if loop.first:
  ${kind} sum = ${identity};  // a partial sum for each outer step keeps the rounding error of long sums down
  % endif
% endfor
if (${io.condition(plan.bounds) or "true"}) {
  % for name, factor in zip("ab", plan.factors):
  ${define(name, factor)}
  % endfor
  % if semiring:
  sum = ${io.apply("semiring_step", semiring.step, total="sum", a="a", b="b")};
  % else:
  sum += ${" * ".join("ab"[: len(plan.factors)])};
  % endif
}
% for _ in plan.loops:
  % if loop.last:
  total ${"= " + io.apply("semiring_merge", semiring.merge, a="total", b="sum") if semiring else "+= sum"};
  % endif
}
% endfor
${(io.finish_integers if plan.is_integer else io.finish)(plan.epilogue, plan.walk.coordinates, "total")}
