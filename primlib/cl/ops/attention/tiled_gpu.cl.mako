## Attention on multiply-adds, with an online softmax. A work-group holds a block of queries.
## Each team has four of them as one vector. Its members divide the keys, and then the columns of the values.
<%namespace name="dropout" file="/ops/attention/dropout.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>
<%
  head = plan.head
  members = plan.members
%>
<%block filter="io.header">
  Tile: ${plan.queries} queries, ${plan.run} keys a step. A team has ${plan.members} members.
</%block>

## Copies the run's keys or values into local memory, with zeros outside the tensor.
## Reads: thread, first, end, head, passing.
<%def name="fetch(tensor, width)">
  <% row, column, bounds = plan.fetched_element(tensor, width) %>
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = thread; i < ${plan.run * width}; i += ${plan.threads}) {
    passing[i / ${width}][${column}] = ${io.load(tensor, head.at(tensor, row, column), 1, bounds)};
  }
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

## The dot products of the team's four queries with each of the member's keys.
## Reads: queries, passing, team, member. Defines: scores.
<%def name="multiply_keys()">
  float4 scores[${plan.member_keys}] = {0};
  for (index_t d = 0; d < ${head.depth}; ++d) {
    <%walk:repeated name="j" count="${plan.member_keys}">
      scores[j] = fma(queries[d][team], (float4)(passing[j * ${members} + member][d]), scores[j]);
    </%walk:repeated>
  }
</%def>

## Turns the dot products into scores: scaled, masked, and -inf for a key that the query does not see.
## Reads: scores, first, member, quartet, head. Defines: run_largest.
<%def name="mask_scores()">
  float4 run_largest = -INFINITY;
  <%walk:repeated name="j" count="${plan.member_keys}">
    const index_t k = first + j * ${members} + member;
    int4 is_seen;
  % for lane in range(4):
    is_seen.s${lane} = -(k < ${softmax.visible(head, f"quartet * 4 + {lane}")});
  % endfor
    const float4 masked = ${softmax.score(head, "scores[j]", plan.rows, var("k"), 4, plan.score_bounds)};
    scores[j] = is_seen ? masked : (float4)(-INFINITY);
    run_largest = fmax(run_largest, scores[j]);
  </%walk:repeated>
</%def>

## Raises the running maximum, rescales what was summed so far, and shares the run's weights with the team.
## Reads: votes, run_largest, largest, total, sums, scores, weights, team, member, quartet, head, first.
<%def name="weigh_scores()">
  ${walk.unrolled("m", members)} {
    run_largest = fmax(run_largest, votes[m][team]);
  }
  ${softmax.update_maximum(head, "largest", "run_largest", 4)}
  total *= rescale;
  <%walk:repeated name="j" count="${plan.member_keys}">
    const float4 key_weight = ${softmax.weight(head, "scores[j] - base", 4)};
    const index_t i = j * ${members} + member;
    weights[i][team] = ${dropout.drawn_and_applied(head, "key_weight", "quartet * 4", "first + i", 4)};
    total += key_weight;
  </%walk:repeated>
  <%walk:repeated name="c" count="${plan.columns}">
    sums[c] *= rescale;
  </%walk:repeated>
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

## Adds the run's values, times their weights, to the member's columns.
## Reads: weights, passing, sums, team, member.
<%def name="multiply_values()">
  for (index_t i = 0; i < ${plan.run}; ++i) {
    <%walk:repeated name="c" count="${plan.columns}">
      sums[c] = fma(weights[i][team], (float4)(passing[i][c * ${members} + member]), sums[c]);
    </%walk:repeated>
  }
</%def>

## Adds up the members' totals, divides the sums by the result, and stores them.
## Reads: votes, total, sums, team, member, quartet, head.
<%def name="store_result()">
  votes[member][team] = total;
  barrier(CLK_LOCAL_MEM_FENCE);
  total = 0.0f;
  ${walk.unrolled("m", members)} {
    total += votes[m][team];
  }
  <%walk:repeated name="c" count="${plan.columns}">
    const float4 result = ${softmax.normalized("sums[c]", "total", 4)};
    ${io.store(dst, head.at(dst, plan.rows, plan.own_column), "result", 4, plan.result_bounds)}
  </%walk:repeated>
</%def>

local float4 queries[${head.depth}][${plan.teams}];
local float4 weights[${plan.run}][${plan.teams}];
local float4 votes[${members}][${plan.teams}];  // what each member tells its team
local float passing[${plan.run}][${plan.pitch}];  // a run of keys, and then its values
const index_t thread = get_local_id(0);
const index_t team = thread / ${members};
const index_t member = thread % ${members};
const index_t head = get_group_id(0) / blocks;
const index_t block = get_group_id(0) % blocks;
const index_t quartet = block * ${plan.teams} + team;
for (index_t d = member; d < ${head.depth}; d += ${members}) {
  queries[d][team] = ${io.load(query, head.at(query, plan.rows, var("d")), 4, [plan.row_bound])};
}
float4 largest = -INFINITY;
float4 total = 0.0f;
float4 sums[${plan.columns}] = {0};
const index_t end = ${softmax.visible(head, f"(block + 1) * {plan.queries} - 1")};
for (index_t first = 0; first < end; first += ${plan.run}) {
  ${fetch(key, head.depth)}
  ${multiply_keys()}
  ${mask_scores()}
  votes[member][team] = run_largest;
  ${fetch(value, plan.columns * members)}
  ${weigh_scores()}
  ${multiply_values()}
}
${store_result()}
