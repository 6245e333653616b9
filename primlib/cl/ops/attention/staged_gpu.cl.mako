## Attention on a matrix unit, with an online softmax. A work-group takes one block of rows past one split of the keys.
<%namespace name="staging" file="/cores/gemm_gpu/staging.cl.mako"/>
<%namespace name="tiles" file="/cores/gemm_gpu/local_tile.cl.mako"/>
<%namespace name="unit" file="/cores/gemm_gpu/matrix_unit.cl.mako"/>
<%namespace name="split_keys" file="/ops/attention/split_keys.cl.mako"/>
<%! from primlib.cl.ops.attention.split_keys import WEIGHT_EXPONENT %>
<%
  q, k, v = plan.queries, plan.keys, plan.values
  element = plan.unit.element
%>
<%block filter="io.header">
  Tile: ${plan.tile_rows} rows by ${plan.tile_keys} keys a step, in ${plan.warps_down} x ${plan.warps_across} warps.
</%block>

## Starts the loads of one tile of an operand. The arguments are the loader's variables.
## Reads: thread, head.
<%def name="fetch(operand, block, step, rows, terms)">
  <% axis = operand.loader.axis %>
  {
    const index_t tile_${axis} = ${block}, next = ${step}, ${axis}_size = ${rows}, k_size = ${terms};
  % for name, (row, limit) in operand.loader.clamped.items():
    const index_t ${name} = min(${row}, ${limit});
  % endfor
    ${staging.fetch(operand)}
  }
</%def>

## Starts the loads of the keys and values from number `first` on, if there are any.
## Reads: thread, head, end.
<%def name="fetch_block(first)">
  if (${first} < end) {
    const index_t key_block = (${first}) / ${plan.tile_keys};
    ${fetch(k, "key_block", 0, "end", key.desc.dims[-1])}
    ${fetch(v, 0, "key_block", value.desc.dims[-1], "end")}
  }
</%def>

## products = queries @ keys.T, into the local array of scores.
## Reads: q, k, q_tile, k_tile, scores, warp, member. Defines: products.
<%def name="multiply_keys()">
  ${plan.unit.sums_type} products[${q.blocks}][${k.blocks}] = {0};
  % for part in range(plan.depth // plan.unit.depth):
  ${staging.read_fragments(q, part)}
  ${staging.read_fragments(k, part)}
  ${unit.multiply("products", "q", "k", q.blocks, k.blocks)}
  % endfor
  % for i, j, component, row, column in plan.places(k):
    <% product = io.component(f"products[{i}][{j}]", component, len(plan.unit.sums)) %>\
  scores[${row * plan.score_pitch + column}] = ${product};
  % endfor
</%def>

## A loop over the work-item's scores: the members of a team take those of their row in turn.
## Reads: thread. Defines: turn, place.
<%def name="each_score()">
  #pragma unroll
  for (index_t turn = 0; turn < ${plan.tile_keys // plan.team}; ++turn) {
    const index_t place = turn * ${plan.team} + thread % ${plan.team};
    ${caller.body()}
  }
</%def>

## Scales and masks the work-item's scores, and tells its team the highest of them.
## Reads: scores, team_values, own, row, rows, first, seen, head, thread, peak. Defines: own_scores, highest.
<%def name="mask_scores()">
  float own_scores[${plan.tile_keys // plan.team}];
  float highest = peak;
  <%self:each_score>
    const index_t at = first + place;
    const float product = scores[own * ${plan.score_pitch} + place];
  % if plan.op.mask:
    <%
      offset = plan.mask.at(plan.rows.of_query(var("row"), var("at")))
      loaded = io.load(plan.mask, offset, 1, [Bound(var("row"), "rows"), Bound(var("at"), "seen")])
    %>
    const float score = ${io.apply("scaled_score", plan.op.score, product="product", mask=loaded)};
  % else:
    const float score = ${io.apply("scaled_score", plan.op.score, product="product")};
  % endif
    own_scores[turn] = at < seen ? score : -INFINITY;
    highest = fmax(highest, own_scores[turn]);
  </%self:each_score>
  team_values[thread] = highest;
</%def>

## Raises the row's peak, and turns the work-item's scores into weights.
## While all of a row's scores are -inf its base is 0, which gives them no weight and makes no NaN.
## Reads: own_scores, highest, team_values, own, thread, peak, total, shrinks, weight_tiles. Defines: base, shrink.
<%def name="weigh_scores()">
  <% factor = io.literal(plan.exponent_factor) %>
  for (index_t other = 0; other < ${plan.team}; ++other) {
    highest = fmax(highest, team_values[own * ${plan.team} + other]);
  }
  const float base = highest == -INFINITY ? 0.0f : highest;
  const float shrink = exp2((peak - base) * ${factor});
  peak = highest;
  total *= shrink;
  if (thread % ${plan.team} == 0) shrinks[own] = shrink;
  <%self:each_score>
    float weight = exp2((own_scores[turn] - base) * ${factor}) * ${io.literal(2.0**WEIGHT_EXPONENT)};
    total += weight;
    ${store_pieces()}
  </%self:each_score>
</%def>

## Stores a weight as the sum of its pieces. Each piece but the last falls short of what is left, so that none is 0:
## an infinite value times 0 would be NaN.
## Reads: weight, weight_tiles, own, place. Defines: pieces.
<%def name="store_pieces()">
  local ${element} *pieces = weight_tiles + own * ${plan.weights.pitch} + place;
  % for piece in range(plan.pieces):
    % if loop.last:
  pieces[${piece * plan.weights.size}] = as_${element}(${io.from_float(plan.weights_tensor, "weight")});
    % else:
  {
    const float leading = as_float(as_uint(weight * 0x1.fffffep-1f) & ${plan.leading_mask});
    pieces[${piece * plan.weights.size}] = ${io.from_float(plan.weights_tensor, "leading")};
    weight -= leading;
  }
    % endif
  % endfor
</%def>

## sums = sums * shrink + weights @ values
## Reads: sums, shrinks, q, v, weight_tiles, v_tile, warp, member.
<%def name="multiply_values()">
  % for i, j, component, row, column in plan.places(v):
  ${io.component(f"sums[{i}][{j}]", component, len(plan.unit.sums))} *= shrinks[${row}];
  % endfor
  % for part in range(plan.tile_keys // plan.unit.depth):
  ${staging.read_fragments(v, part)}
    % for piece in range(plan.pieces):
      % for i in range(q.blocks):
        <% reads = plan.weights.reads("a", q.first_row + i * plan.unit.m, part * plan.unit.depth) %>
  q[${i}] = ${tiles.fragment("a", f"weight_tiles + {piece * plan.weights.size}", reads)};
      % endfor
  ${unit.multiply("sums", "q", "v", q.blocks, v.blocks)}
    % endfor
  % endfor
</%def>

## Stores one sum: as a weighted mean of the values, or as it is for the merging kernel. A row that sees no key gives 0.
## Reads: row_totals, first_row, rows, head, split, splits.
<%def name="store_sum(sum, tile_row, tile_column)">
  <% bounds = [Bound(var("row"), "rows"), Bound(var("column", plan.columns), value.desc.dims[-1])] %>
  {
    const index_t row = first_row + ${tile_row.operand}, column = ${tile_column};
  % if plan.is_split:
    <% partial_sums = context["partial_sums"] %>
    const index_t slot = (head * rows + row) * splits + split;
    ${io.store(partial_sums, var("slot") * value.desc.dims[-1] + var("column"), sum, 1, bounds)}
  % else:
    <% dst = context["dst"] %>
    const float row_total = row_totals[${tile_row}];
    const float mean = row_total == 0.0f ? 0.0f : ${sum} / row_total;
    ${io.store(dst, dst.at(plan.rows.of_query(var("row"), var("column"))), "mean", 1, bounds)}
  % endif
  }
</%def>

% for operand in (q, k, v):
local ${element} ${operand.name}_tile[${operand.local.size}] __attribute__((aligned(16)));
% endfor
local ${element} weight_tiles[${plan.pieces * plan.weights.size}] __attribute__((aligned(16)));
local float scores[${plan.tile_rows * plan.score_pitch}], team_values[${plan.threads}];
local float shrinks[${plan.tile_rows}], row_totals[${plan.tile_rows}];
${unit.declare(plan.warps, q.blocks, max(k.blocks, v.blocks))}
const index_t thread = get_local_id(0), warp = thread / ${plan.unit.members}, member = thread % ${plan.unit.members};
${split_keys.locate(plan.tile_rows)}
// The row that this work-item's team weighs, and how many of the keys of this split it sees.
const index_t own = thread / ${plan.team}, row = first_row + own;
const index_t seen = min(end, ${split_keys.visible("row")});
% for operand in (q, k, v):
${staging.declare(operand)}
% endfor
${fetch(q, "block", 0, "rows", query.desc.dims[-1])}
${staging.store_fetched(q)}
${fetch_block("start")}
${plan.unit.sums_type} sums[${q.blocks}][${v.blocks}] = {0};
float peak = -INFINITY, total = 0.0f;
for (index_t first = start; first < end; first += ${plan.tile_keys}) {
  ${staging.store_fetched(k)}
  ${staging.store_fetched(v)}
  ${fetch_block(f"first + {plan.tile_keys}")}
  barrier(CLK_LOCAL_MEM_FENCE);
  ${multiply_keys()}
  barrier(CLK_LOCAL_MEM_FENCE);
  ${mask_scores()}
  barrier(CLK_LOCAL_MEM_FENCE);
  ${weigh_scores()}
  barrier(CLK_LOCAL_MEM_FENCE);
  ${multiply_values()}
  barrier(CLK_LOCAL_MEM_FENCE);
}
// Each team adds up its row's weights.
team_values[thread] = total;
barrier(CLK_LOCAL_MEM_FENCE);
if (thread % ${plan.team} == 0) {
  for (index_t other = 1; other < ${plan.team}; ++other) total += team_values[thread + other];
  row_totals[own] = total;
% if plan.is_split:
  if (row < rows) {
    peaks[(head * rows + row) * splits + split] = peak;
    totals[(head * rows + row) * splits + split] = total;
  }
% endif
}
barrier(CLK_LOCAL_MEM_FENCE);
% for i, j, component, tile_row, tile_column in plan.places(v):
${store_sum(io.component(f"sums[{i}][{j}]", component, len(plan.unit.sums)), tile_row, tile_column)}
% endfor
