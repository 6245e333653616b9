## The global average. A team of work-items shares each image, and its first member adds up the members' sums.
<%namespace name="teams" file="/cores/rows/join_team.cl.mako"/>
<%block filter="io.header">
  Work-groups of ${plan.group} in teams of ${plan.team_size}, with vectors of ${plan.width} floats.
</%block>
<% floats = io.vector("float", plan.width) %>
local ${floats} sums[${plan.group}];
const index_t team_size = ${plan.team_size};
${teams.join(plan.group, interleaved=plan.along_channels)}
const index_t item = team;
// The members take turns to add the image's vectors.
${floats} sum = 0.0f;
#pragma unroll 8
for (index_t first = 0; first < ${plan.vectors}; first += team_size) {
  const index_t vector = first + member;
  sum += ${io.load(src, plan.src_offset, plan.width, plan.src_bounds)};
}
sums[local_id] = sum;
barrier(CLK_LOCAL_MEM_FENCE);
if (member > 0 || item >= items) return;
// The first member finishes the image.
for (index_t other = 1; other < team_size; ++other) sum += sums[local_id + other * member_stride];
% if plan.along_channels:
const ${floats} average = sum / ${io.literal(plan.pixels)};
% else:
const float average = (${" + ".join(io.components("sum", plan.width))}) / ${io.literal(plan.pixels)};
% endif
${io.finish(plan.epilogue, plan.walk.coordinates, "average", plan.walk.width, plan.walk.bounds)}
