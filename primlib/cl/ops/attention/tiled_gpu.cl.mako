## Attention. A work-group holds a block of queries. Each team has four, and splits the keys and then the columns.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="common" file="/ops/attention/common.cl.mako"/>
<%
  head, members, own_keys = plan.head, plan.members, plan.run // plan.members
  rows = var("quartet") * 4 + lanes(4)
  row_bounds = [Bound(rows, head.queries)]
%>

## The run's rows of `tensor` into local memory, with zeros outside it.
<%def name="fetch(tensor, width)">
  <% k, c = var("first") + var("i") // width, var("i") % width; bounds = [Bound(k, "end"), Bound(c, tensor.desc.dims[-1])] %>
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = thread; i < ${plan.run * width}; i += ${plan.threads})
  passing[i / ${width}][${c}] = ${io.load(tensor, plan.head.at(tensor, k, c), 1, bounds)};
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

local float4 queries[${head.depth}][${plan.teams}], weights[${plan.run}][${plan.teams}], votes[${members}][${plan.teams}];
local float passing[${plan.run}][${plan.pitch}];
const index_t thread = get_local_id(0), team = thread / ${members}, member = thread % ${members};
const index_t head = get_group_id(0) / blocks, block = get_group_id(0) % blocks, quartet = block * ${plan.teams} + team;
for (index_t d = member; d < ${head.depth}; d += ${members})
queries[d][team] = ${io.load(query, head.at(query, rows, var("d")), 4, row_bounds)};
float4 peak = -INFINITY, total = 0.0f, sums[${plan.columns}] = {0};
const index_t end = ${common.visible(head, f"(block + 1) * {4 * plan.teams} - 1")};
for (index_t first = 0; first < end; first += ${plan.run}) {
  // The scores of this run of keys.
  ${fetch(key, head.depth)}
  float4 scores[${own_keys}] = {0}, highest = -INFINITY;
  for (index_t d = 0; d < ${head.depth}; ++d) {
    ${walk.unrolled("j", own_keys)} scores[j] = fma(queries[d][team], (float4)(passing[j * ${members} + member][d]), scores[j]);
  }
  ${walk.unrolled("j", own_keys)} {
    const index_t k = first + j * ${members} + member;
    const int4 is_seen = -(int4)(${", ".join(f"k < {capture(common.visible, head, f'quartet * 4 + {i}')}" for i in range(4))});
    const float4 s = ${common.score(head, "scores[j]", rows, var("k"), 4, [*row_bounds, Bound(var("k"), head.keys)])};
    highest = fmax(highest, scores[j] = is_seen ? s : (float4)(-INFINITY));
  }
  votes[member][team] = highest;
  // Their weights, and the weighted sum of the values.
  ${fetch(value, plan.columns * members)}
  ${walk.unrolled("m", members)} highest = fmax(highest, votes[m][team]);
  ${common.raise_peak(head, "peak", "highest", 4)}
  total *= shrink;
  ${walk.unrolled("j", own_keys)} total += weights[j * ${members} + member][team] = ${common.weight(head, "scores[j] - base", 4)};
  ${walk.unrolled("c", plan.columns)} sums[c] *= shrink;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = 0; i < ${plan.run}; ++i) {
    ${walk.unrolled("c", plan.columns)} sums[c] = fma(weights[i][team], (float4)(passing[i][c * ${members} + member]), sums[c]);
  }
}
// The team's total divides the sums.
votes[member][team] = total;
barrier(CLK_LOCAL_MEM_FENCE);
total = 0.0f;
${walk.unrolled("m", members)} total += votes[m][team];
${walk.unrolled("c", plan.columns)} {
  <% column = var("c") * members + var("member") %>
  ${io.store(dst, head.at(dst, rows, column), capture(common.mean, "sums[c]", "total", 4), 4, [*row_bounds, Bound(column, head.columns)])}
}
