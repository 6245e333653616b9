## GEMM without local memory. A work-item sums one small tile of the output, a step along k at a time.
<%namespace name="core" file="/cores/gemm_gpu/common.cl.mako"/>
<%namespace name="arithmetic" file="/cores/arithmetic.cl.mako"/>
<%
  tile = plan.tile
  summing = plan.problem.arithmetic
  number = summing.accumulator
%>
<%block filter="io.header">
  Tile: ${plan.tile.m} x ${plan.tile.n} outputs for each work-item, ${plan.depth} terms a step.
</%block>

## Adds the products of one step to the sums.
## Reads: sums, a0, b0 and so on.
<%def name="multiply()">
  <% left, right = plan.factors("a"), plan.factors("b") %>
  % for k in range(plan.depth):
    % for i in range(tile.m):
      % for j in range(tile.n):
        <%
          a, b = left[i, k], right[j, k]
          total = f"sums[{i}][{j}]"
        %>\
  ${io.guard(plan.skipped_unless(a, b))}${total} = ${arithmetic.step(summing, total, a.value, b.value)};
      % endfor
    % endfor
  % endfor
</%def>

index_t rest = get_global_id(0);
% for name, count in plan.walk_order:
const index_t ${name} = rest % ${count};
rest /= ${count};
% endfor
const index_t split = rest;
if (split >= splits) return;
${core.find_steps_and_rows(plan.operands.values())}
${number} sums[${tile.m}][${tile.n}];
% for i in range(tile.m):
  % for j in range(tile.n):
sums[${i}][${j}] = ${arithmetic.identity(summing)};
  % endfor
% endfor
for (index_t next = first; next < last; ++next) {
% for name, loader in plan.operands.items():
  <% vector = io.vector(number, loader.width) %>\
  % for copy in loader.copies:
  const ${vector} ${name}${loop.index} = ${arithmetic.terms(summing, copy.source, loader.width)};
  % endfor
% endfor
  ${multiply()}
}
<%core:finish_sums rows="${tile.m}" vectors="${tile.n // 4}">
  const index_t m = tile_m * ${tile.m} + i, column = tile_n * ${tile.n // 4} + j;
</%core:finish_sums>
