## A depthwise convolution's weight gradient, second half. A work-group adds up one tap's partial sums for some channels.
<%
  taps, channel, tap = partial.desc.dims[-1], var("channel"), var("tap")
  weights, *bias = plan.outputs
%>
local float sums[${plan.across * plan.depth}];
const index_t own = get_local_id(0), group = get_group_id(0), tap = group % ${taps};
const index_t channel = group / ${taps} * ${plan.across} + own % ${plan.across};
const bool exists = channel < ${plan.op.groups};
float sum = 0.0f;
if (exists) {
  #pragma unroll 8
  for (index_t part = own / ${plan.across}; part < parts; part += ${plan.depth})
    sum += ${io.read(partial, plan.part(var("part"), channel, tap))};
}
sums[own] = sum;
% for step in reversed(range(plan.depth.bit_length() - 1)):
barrier(CLK_LOCAL_MEM_FENCE);
if (own < ${plan.across << step}) sums[own] += sums[own + ${plan.across << step}];
% endfor
if (exists && own < ${plan.across}) {
  % for tensor in bias:
  if (tap == ${taps - 1}) ${io.store(tensor, tensor.at([channel]), "sums[own]")}
  else
  % endfor
  ${io.store(weights, plan.weight(channel, tap), "sums[own]")}
}
