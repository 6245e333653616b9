## Attention on matrix units. A work-group holds a block of queries, and passes blocks of keys and values by them.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="split_keys" file="/ops/attention/split_keys.cl.mako"/>
<%namespace name="unit" file="/cores/gemm_gpu/tensor_core.cl.mako"/>
<%! from primlib.cl.ops.attention.mma_gpu import CHUNK, PAIR %>
<%! from primlib.cl.ops.attention.split_keys import WEIGHT_EXPONENT %>
<%
  tile = plan.tile
  down = plan.row_fragments
  score_columns = 2 * plan.key_fragments
  sum_columns = 2 * plan.column_fragments
  key_buffer = tile.keys * plan.pitch("key")
  value_buffer = tile.keys * plan.pitch("value")
  factor = io.literal(plan.exponent_factor)
%>
<%block filter="io.header">
  Tile: ${plan.tile.rows} rows, ${plan.tile.warp_rows} in each warp, by ${plan.tile.keys} keys a step.
</%block>

## Starts the copy of a block of `tensor` to the local array `target`.
## Reads: thread, head, first_row, rows, next, end.
<%def name="fetch(tensor, target)">
  % for copy in plan.copies(tensor):
  ${unit.copy(io.pointer(target, copy.place), tensor, copy.offset, CHUNK, copy.bounds)}
  % endfor
</%def>

## Starts the copy of the keys and values from number `first` on, into one of the two buffers.
## Reads: thread, head, end, key_tiles, value_tiles.
<%def name="fetch_block(first, buffer)">
  if (${first} < end) {
    const index_t next = ${first};
    local ushort *next_keys = key_tiles + ${buffer} * ${key_buffer};
    local ushort *next_values = value_tiles + ${buffer} * ${value_buffer};
    ${fetch(key, "next_keys")}
    ${fetch(value, "next_values")}
  }
  ${unit.commit_copies()}
</%def>

## Reads the queries' fragments for one instruction's depth.
## Reads: query_tile, warp, member.
<%def name="read_queries(fragments, part)">
  % for i in range(down):
  ${unit.load_fragment(f"{fragments}[{i}]", "query_tile", plan.line("query", i, part), transposed=False)}
  % endfor
</%def>

## A loop over the work-item's two rows of each fragment. They are `.lo` and `.hi` of each accumulator.
## Reads: own_row. Defines: i, lower, row.
<%def name="each_row()">
  ${walk.unrolled("i", plan.row_fragments)}
  ${walk.unrolled("lower", 2)} {
    const index_t row = own_row + i * 16 + lower * 8;
    ${caller.body()}
  }
</%def>

## A loop over the work-item's scores of one row, which the body may change.
## Reads: scores, i, lower, first, member. Defines: score, k.
<%def name="each_score()">
  ${walk.unrolled("j", 2 * plan.key_fragments)}
  ${walk.unrolled("odd", 2)} {
    const index_t k = first + j * 8 + member % 4 * 2 + odd;
    float score = element(scores[i][j], lower * 2 + odd);
    ${caller.body()}
    scores[i][j] = with_element(scores[i][j], lower * 2 + odd, score);
  }
</%def>

## Combines `name` over the four members that share a row, by the C function `merge`.
## Reads: exchange, thread.
<%def name="merge_across_row(name, merge)">
  % if plan.unit.native:
  ${name} = ${merge}(${name}, from_neighbour(${name}, 1));
  ${name} = ${merge}(${name}, from_neighbour(${name}, 2));
  % else:
  barrier(CLK_LOCAL_MEM_FENCE);
  exchange[thread] = ${name};
  barrier(CLK_LOCAL_MEM_FENCE);
  ${name} = ${merge}(${merge}(${name}, exchange[thread ^ 1]), ${merge}(exchange[thread ^ 2], exchange[thread ^ 3]));
  % endif
</%def>

## The kernel's helper functions.
## Reads: nothing. Defines: add, element, with_element, from_neighbour, power_of_2, pack_pair, leading_bits.
<%def name="helpers()">
static inline float add(float a, float b) { return a + b; }

static inline float element(float4 four, index_t i) {
  return i == 0 ? four.x : i == 1 ? four.y : i == 2 ? four.z : four.w;
}

static inline float4 with_element(float4 four, index_t i, float value) {
  return (float4)(i == 0 ? value : four.x, i == 1 ? value : four.y, i == 2 ? value : four.z, i == 3 ? value : four.w);
}

  % if plan.unit.native:
static inline float from_neighbour(float value, uint distance) {
  __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(distance));
  return value;
}

static inline float power_of_2(float exponent) {
  __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

// Two floats, rounded to 16 bits each, in one word.
static inline uint pack_pair(float2 pair) {
  uint word;
  __asm__("cvt.rn.${plan.unit.a_type}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair.y), "f"(pair.x));
  return word;
}
  % else:
static inline float power_of_2(float exponent) { return exp2(exponent); }

// Two floats, rounded to 16 bits each, in one word.
static inline uint pack_pair(float2 pair) { return as_uint(${io.from_float(query, "pair", 2)}); }
  % endif

// The leading bits of each weight, which 16 bits hold exactly. They fall short of the weight, so that no piece of it is
// 0: an infinite value times 0 would be NaN.
static inline float4 leading_bits(float4 weights) {
  % if plan.unit.a_type == "f16":
  return as_float4(as_uint4(weights * 0x1.fffffep-1f) & 0xffffe000);
  % else:
  return as_float4(as_uint4(weights * 0x1.fffffep-1f) & 0xffff0000);
  % endif
}
</%def>

## scores = queries @ keys.T
## Reads: queries, key_tile, member. Defines: scores.
<%def name="multiply_keys()">
  float4 scores[${down}][${score_columns}] = {0};
  % for part in range(plan.depth_fragments):
  {
    uint4 key_fragments[${plan.key_fragments}];
    % for j in range(plan.key_fragments):
    ${unit.load_fragment(f"key_fragments[{j}]", "key_tile", plan.line("key", j, part), transposed=False)}
    % endfor
    % if not plan.holds_queries:
    ${read_queries(f"queries[{part}]", part)}
    % endif
    ${unit.multiply("scores", f"queries[{part}]", "key_fragments", down, score_columns)}
  }
  % endfor
</%def>

## Applies the scale and the mask, and hides the keys that a row does not see.
## Reads: scores, first, own_row, first_row, rows, keys, head, member.
<%def name="mask_scores()">
  % if not plan.scales_late:
  <%self:each_row><%self:each_score>
    % if plan.op.mask:
      <%
        mask = plan.mask
        offset = mask.at(plan.rows.of_query(var("row"), var("k")))
        loaded = io.load(mask, offset, 1, [Bound(var("row"), "rows"), Bound(var("k"), "keys")])
      %>
    score = ${io.apply("scaled_score", plan.score, product="score", mask=loaded)};
    % else:
    score = ${io.apply("scaled_score", plan.score, product="score")};
    % endif
  </%self:each_score></%self:each_row>
  % endif
  if (first + ${tile.keys} > ${split_keys.visible("first_row")}) {
    <%self:each_row>
    const index_t seen = ${split_keys.visible("row")};
    <%self:each_score>
    score = k < seen ? score : -INFINITY;
    </%self:each_score>
    </%self:each_row>
  }
</%def>

## The online softmax: raises each row's peak, shrinks its earlier sums to match, and turns its scores into weights.
## While all of a row's scores are -inf its base is 0, which gives them no weight and makes no NaN.
## Reads: scores, sums, peak, total.
<%def name="weigh_scores()">
  <%self:each_row>
  float highest = peak[i][lower];
  <%self:each_score>
  highest = fmax(highest, score);
  </%self:each_score>
  ${merge_across_row("highest", "fmax")}
  const float base = highest == -INFINITY ? 0.0f : highest;
  const float shrink = power_of_2((peak[i][lower] - base) * ${factor});
  peak[i][lower] = highest;
  float added = 0.0f;
  <%self:each_score>
  score = power_of_2(fma(score - base, ${factor}, ${io.literal(WEIGHT_EXPONENT)}));
  added += score;
  </%self:each_score>
  total[i][lower] = fma(total[i][lower], shrink, added);
  ${walk.unrolled("j", sum_columns)} {
    if (lower) sums[i][j].hi *= shrink;
    else sums[i][j].lo *= shrink;
  }
  </%self:each_row>
</%def>

## sums += weights @ values. Two neighbouring accumulators of scores are the four blocks of one fragment of weights.
## Reads: scores, sums, value_tile, member.
<%def name="multiply_values()">
  % for part in range(plan.key_fragments):
  {
    uint4 value_fragments[${plan.column_fragments}], weights[${down}];
    % for j in range(plan.column_fragments):
    ${unit.load_fragment(f"value_fragments[{j}]", "value_tile", plan.line("value", part, j), transposed=True)}
    % endfor
    % for piece in range(plan.pieces):
    ${walk.unrolled("i", down)} {
      float4 left = scores[i][${2 * part}], right = scores[i][${2 * part + 1}];
      % if not loop.last:
      left = leading_bits(left);
      right = leading_bits(right);
      scores[i][${2 * part}] -= left;
      scores[i][${2 * part + 1}] -= right;
      % endif
      weights[i] = (uint4)(pack_pair(left.lo), pack_pair(left.hi), pack_pair(right.lo), pack_pair(right.hi));
    }
    ${unit.multiply("sums", "weights", "value_fragments", down, sum_columns)}
    % endfor
  }
  % endfor
</%def>

## Stores one row's weighted mean of the values. A row that sees no key gives 0.
## Reads: sums, row_total, i, lower, row, head, member. Defines: inverse.
<%def name="store_mean()">
  const float inverse = 1.0f / row_total;
  ${walk.unrolled("j", sum_columns)} {
    const index_t pair = j * 4 + member % 4;
    const float2 sum = lower ? sums[i][j].hi : sums[i][j].lo;
    const float2 mean = row_total == 0.0f ? (float2)(0.0f) : sum * inverse;
    ${io.store(dst, dst.at(plan.rows.of_query(var("row"), PAIR)), "mean", 2, plan.pair_bounds)}
  }
</%def>

## With split keys, stores one row's peak, total and sums in scratch.
## Reads: sums, peak, row_total, i, lower, row, rows, head, split, splits, member. Defines: slot.
<%def name="store_partial_sums()">
  const index_t slot = (head * rows + row) * splits + split;
  if (member % 4 == 0) {
    peaks[slot] = peak[i][lower];
    totals[slot] = row_total;
  }
  ${walk.unrolled("j", sum_columns)} {
    const index_t pair = j * 4 + member % 4;
    const float2 sum = lower ? sums[i][j].hi : sums[i][j].lo;
    ${io.store(partial_sums, var("slot") * plan.op.value.dims[-1] + PAIR, "sum", 2, plan.pair_bounds)}
  }
</%def>

${io.define("helpers", capture(helpers))}
local ushort query_tile[${tile.rows * plan.pitch("query")}] __attribute__((aligned(16)));
local ushort key_tiles[2 * ${key_buffer}] __attribute__((aligned(16)));
local ushort value_tiles[2 * ${value_buffer}] __attribute__((aligned(16)));
${unit.declare(down, plan.widest_product, tile.threads)}
% if not plan.unit.native:
local float exchange[${tile.threads}];
% endif
const index_t thread = get_local_id(0), warp = thread / 32, member = thread % 32;
${split_keys.locate(tile.rows)}
const index_t own_row = first_row + warp * ${tile.warp_rows} + member / 4;
${fetch(query, "query_tile")}
${fetch_block("start", 0)}
uint4 queries[${plan.depth_fragments}][${down}];
float4 sums[${down}][${sum_columns}] = {0};
float peak[${down}][2], total[${down}][2] = {0};
${walk.unrolled("i", down)} peak[i][0] = peak[i][1] = -INFINITY;
${unit.await_copies(0)}
% if plan.holds_queries:
  % for part in range(plan.depth_fragments):
${read_queries(f"queries[{part}]", part)}
  % endfor
% endif
// The next block of keys and values arrives in one buffer while the other is used.
for (index_t first = start, buffer = 0; first < end; first += ${tile.keys}, buffer ^= 1) {
  ${fetch_block(f"first + {tile.keys}", "(buffer ^ 1)")}
  local const ushort *key_tile = key_tiles + buffer * ${key_buffer};
  local const ushort *value_tile = value_tiles + buffer * ${value_buffer};
  ${multiply_keys()}
  ${mask_scores()}
  ${weigh_scores()}
  ${multiply_values()}
  ${unit.await_copies(0)}
}
<%self:each_row>
float row_total = total[i][lower];
${merge_across_row("row_total", "add")}
if (row < rows) {
% if plan.is_split:
  ${store_partial_sums()}
% else:
  ${store_mean()}
% endif
}
</%self:each_row>
