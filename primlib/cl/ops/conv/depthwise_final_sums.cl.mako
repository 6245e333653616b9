## The gradient of a depthwise convolution's weights, second launch.
## A work-group adds up the partial sums of one tap, with a team of work-items for each of a few channels.
<%block filter="io.header">
  A work-group has ${plan.group_channels} channels, and teams of ${plan.team_size}.
</%block>
local float sums[${plan.group}];
const index_t local_id = get_local_id(0);
const index_t group = get_group_id(0);
const index_t tap = group % ${plan.taps};
const index_t channel = group / ${plan.taps} * ${plan.group_channels} + local_id % ${plan.group_channels};
const index_t member = local_id / ${plan.group_channels};
const bool channel_exists = channel < ${plan.op.groups};
// The members take turns to add the partial sums.
float sum = 0.0f;
if (channel_exists) {
  #pragma unroll 8
  for (index_t part = member; part < ${plan.parts}; part += ${plan.team_size}) {
    sum += ${io.read(partial_sums, plan.partial_sum_offset)};
  }
}
// Each team merges its sums in a tree, and its first member stores the result.
sums[local_id] = sum;
% for distance in plan.tree_distances:
barrier(CLK_LOCAL_MEM_FENCE);
if (local_id < ${distance}) sums[local_id] += sums[local_id + ${distance}];
% endfor
if (channel_exists && local_id < ${plan.group_channels}) {
  % if plan.diff_bias:
  if (tap == ${plan.taps - 1}) ${io.store(plan.diff_bias, plan.diff_bias.at([var("channel")]), "sums[local_id]")}
  else
  % endif
  ${io.store(diff_weights, plan.weight_offset, "sums[local_id]")}
}
