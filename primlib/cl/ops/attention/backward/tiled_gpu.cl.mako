## One side of attention's gradient on multiply-adds. A work-group holds a block of rows.
## Each team has four of them as one vector. Its members divide the passing rows, and then the columns of the results.
<%! from primlib.cl.index import Bound %>
<%namespace name="softmax" file="/ops/attention/online_softmax.cl.mako"/>
<%namespace name="steps" file="/ops/attention/backward/steps.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% side = plan.side %>
<%block filter="io.header">
  Tile: ${plan.held_rows} rows of ${plan.side.held[0].name}, ${plan.run} a step. A team has ${plan.members} members.
</%block>
local float4 held[2][${plan.padded_length}][${plan.teams}];
local float4 shared[2][${plan.run}][${plan.teams}];  // what each member tells its team
local float passing[2][${plan.run}][${plan.pitch}];
const index_t thread = get_local_id(0);
const index_t team = thread / ${plan.members}, member = thread % ${plan.members};
const index_t own_head = get_group_id(0) / blocks, block = get_group_id(0) % blocks;
const index_t quartet = block * ${plan.teams} + team, own = quartet * 4;
const index_t begin = ${steps.first_other(side, f"block * {plan.held_rows}")};
const index_t end = ${steps.end_other(side, f"(block + 1) * {plan.held_rows} - 1")};
% if not side.holds_keys:
const index_t head = own_head;
% endif
% for tensor in side.held:
for (index_t c = member; c < ${side.lengths[loop.index]}; c += ${plan.members}) {
  held[${loop.index}][c][team] = ${io.load(tensor, side.at(tensor, plan.rows, var("c")), 4, [plan.row_bound])};
}
% endfor
% if not side.holds_keys:
${find_statistics(side)}
% endif

float4 sums[${len(side.results)}][${plan.columns}] = {0};
for (index_t sharer = 0; sharer < ${side.sharers}; ++sharer)
for (index_t first = begin; first < end; first += ${plan.run}) {
  const index_t head = ${side.query_head};
  ${multiply_run(side, 2)}
  ${share_gradients(side)}
  ${add_run(side)}
}
% for number, result in enumerate(side.results):
<%walk:repeated name="c" count="${plan.columns}">
  <% bounds = [plan.row_bound, Bound(plan.own_column, side.lengths[number])] %>
  const float4 result = sums[${number}][c] * ${io.literal(side.result_factors[number])};
  ${io.store(result, side.at(result, plan.rows, plan.own_column), "result", 4, bounds)}
</%walk:repeated>
% endfor

## Copies the run into local memory, with zeros outside the tensors, and multiplies the team's rows by the member's.
## `count` is 1 for the scores alone, and 2 for the weights' gradient too.
## Reads: held, passing, thread, team, member, head, first, end. Defines: products.
<%def name="multiply_run(side, count)">
  <% row, column = var("first") + var("i") // plan.padded_length, var("i") % plan.padded_length %>
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = thread; i < ${plan.run * plan.padded_length}; i += ${plan.threads}) {
    % for tensor in side.passing[:count]:
    <% bounds = [Bound(row, "end"), Bound(column, side.lengths[loop.index])] %>
    <% element = io.load(tensor, side.at(tensor, row, column), 1, bounds) %>
    passing[${loop.index}][i / ${plan.padded_length}][${column}] = ${element};
    % endfor
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float4 products[${count}][${plan.member_rows}] = {0};
  % for n in range(count):
  #pragma unroll 4
  for (index_t c = 0; c < ${side.lengths[n]}; ++c) {
    <%walk:repeated name="j" count="${plan.member_rows}">
      const float element = passing[${n}][j * ${plan.members} + member][c];
      products[${n}][j] = fma(held[${n}][c][team], (float4)(element), products[${n}][j]);
    </%walk:repeated>
  }
  % endfor
</%def>

## The scores of the member's passing row number `j`.
## Reads: products, j, head, quartet, own, other. Defines: masked.
<%def name="score(side)">
  <% at_mask = side.placed(plan.rows, var("other")) %>
  <% mask_values = io.load(side.mask, side.at(side.mask, *at_mask), 4, [plan.row_bound]) if side.op.mask else "" %>
  ${steps.scores(side, "products[0][j]", mask_values, 4)}
</%def>

## A pass over the keys for the statistics of the team's queries. Each member has an online softmax of its own keys.
## Reads: the local arrays, team, member, head, quartet, own, end.
## Defines: largest, total, base, inverse_total, mean_diff.
<%def name="find_statistics(side)">
  float4 largest = -INFINITY, total = 0.0f, mean_diff = 0.0f;
  for (index_t first = 0; first < end; first += ${plan.run}) {
    ${multiply_run(side, 1)}
    <%walk:repeated name="j" count="${plan.member_rows}">
      const index_t other = first + j * ${plan.members} + member;
      if (other < end) {
        ${score(side)}
        ${softmax.update_maximum(side, "largest", "masked", 4)}
        total = total * rescale + ${softmax.weight(side, "masked - base", 4)};
      }
    </%walk:repeated>
  }
  shared[0][member][team] = largest;
  shared[1][member][team] = total;
  barrier(CLK_LOCAL_MEM_FENCE);
  largest = -INFINITY;
  total = 0.0f;
  for (index_t m = 0; m < ${plan.members}; ++m) {
    ${softmax.update_maximum(side, "largest", "shared[0][m][team]", 4)}
    total = total * rescale + shared[1][m][team] * ${softmax.weight(side, "shared[0][m][team] - base", 4)};
  }
  ${steps.finish_softmax("largest", "total", 4)}
  #pragma unroll 2
  for (index_t c = 0; c < ${side.columns}; ++c) {
    const float4 outputs = ${io.load(dst, side.at(dst, plan.rows, var("c")), 4, [plan.row_bound])};
    mean_diff = fma(held[1][c][team], outputs, mean_diff);
  }
  % for lane in range(4):
  if (member == ${lane} && own + ${lane} < ${side.query_count}) {
    ${steps.write_statistics(side, f"own + {lane}", f"base.s{lane}", f"inverse_total.s{lane}", f"mean_diff.s{lane}")}
  }
  % endfor
</%def>

## Gives the team the gradient of the run's scores, and its weights after dropout.
## Reads: shared, products, team, member, head, quartet, own, first, end, and for queries their statistics.
<%def name="share_gradients(side)">
  <%walk:repeated name="j" count="${plan.member_rows}">
    const index_t i = j * ${plan.members} + member, other = first + i;
    float4 for_first = 0.0f, for_second = 0.0f;
    if (other < end) {
      % if side.holds_keys:
      ${steps.read_statistics(side)}
      % endif
      ${score(side)}
      ${steps.gradients(side, "masked", "products[1][j]", 4)}
      for_first = diff_scores;
      for_second = kept_weights;
      % if side.writes_mask:
      ${io.store(side.diff_mask, side.at(side.diff_mask, var("other"), plan.rows), "diff_scores", 4, [plan.row_bound])}
      % endif
    }
    shared[0][i][team] = for_first;
    shared[1][i][team] = for_second;
  </%walk:repeated>
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

## Adds the run's rows, times what the team shares for them, to the member's columns.
## Reads: shared, passing, sums, team, member.
<%def name="add_run(side)">
  #pragma unroll 2
  for (index_t i = 0; i < ${plan.run}; ++i) {
    % for n in range(len(side.results)):
    <%walk:repeated name="c" count="${plan.columns}">
      const float element = passing[${n}][i][c * ${plan.members} + member];
      sums[${n}][c] = fma(shared[${n}][i][team], (float4)(element), sums[${n}][c]);
    </%walk:repeated>
    % endfor
  }
</%def>
