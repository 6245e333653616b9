## The average of whole images. Each has a team of work-items, whose first member adds up the others' sums.
<%
  real = io.vector("float", plan.width)
  slot, member = (f"own % {plan.slots}", f"own / {plan.slots}") if plan.along_channels else (f"own / {plan.size}", f"own % {plan.size}")
%>
local ${real} sums[${plan.slots * plan.size}];
const index_t own = get_local_id(0), item = get_group_id(0) * ${plan.slots} + ${slot}, member = ${member};
${real} sum = 0.0f;
#pragma unroll 8
for (index_t first = 0; first < ${plan.steps}; first += ${plan.size}) {
  const index_t turn = first + member;
  sum += ${io.load(src, *plan.source)};
}
sums[own] = sum;
barrier(CLK_LOCAL_MEM_FENCE);
if (member > 0 || item >= items) return;
for (index_t other = 1; other < ${plan.size}; ++other) sum += sums[own + other * ${plan.slots if plan.along_channels else 1}];
<% total = "sum" if plan.walk.width == plan.width else f"({' + '.join(f'sum.s{lane}' for lane in range(plan.width))})" %>
${io.finish(plan.epilogue, plan.walk.coordinates, f"{total} / {io.literal(plan.pixels)}", plan.walk.width, plan.walk.bounds)}
