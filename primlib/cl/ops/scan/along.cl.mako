## A cumulative sum along rows of neighbouring elements. A work-group takes one row, or a part of it, tile by tile.
<%namespace name="scan" file="/ops/scan/common.cl.mako"/>

## Sums the members' totals in local memory. In each round, a member adds what lies twice as far back as in the last.
## Reads: member, own_total, shared. Defines: earlier_members, tile_total.
<%def name="sum_over_team()">
  shared[member] = own_total;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t distance = 1; distance < ${plan.team}; distance *= 2) {
    const ${plan.sums(io, 1)} behind = member >= distance ? shared[member - distance] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[member] += behind;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  const ${plan.sums(io, 1)} earlier_members = member > 0 ? shared[member - 1] : 0;
  const ${plan.sums(io, 1)} tile_total = shared[${plan.team - 1}];
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

## Stores a vector of dst. `start` is the C expression of the sum of the block's steps before this vector.
## Reads: row, step, end, is_whole, carry, sums. Defines: results.
<%def name="store_sums(start)">
  % if plan.exclusive:
  sums = ${plan.shifted(io, "sums", 1)};
  % endif
  const ${plan.sums(io, plan.width)} results = carry + (${start} + sums);
  if (is_whole) {
    ${plan.store(io, plan.dst, plan.dst_offset, "results", plan.width)}
  } else {
    ${plan.store(io, plan.dst, plan.dst_offset, "results", plan.width, plan.before_end)}
  }
</%def>

% if plan.team > 1:
local ${plan.sums(io, 1)} shared[${plan.team}];
% endif
const index_t task = get_group_id(0), member = get_local_id(0);
${scan.locate_task()}
<%scan:each_tile counter="tile">
  const index_t step = tile + member * ${plan.width};
  const bool is_whole = step + ${plan.width} <= end;
  ${plan.sums(io, plan.width)} sums;
  if (is_whole) {
    sums = ${plan.load(io, src, plan.src_offset, plan.width)};
  } else {
    sums = ${plan.load(io, src, plan.src_offset, plan.width, plan.before_end)};
  }
  % for steps in plan.doublings():
  sums += ${plan.shifted(io, "sums", steps)};
  % endfor
  const ${plan.sums(io, 1)} own_total = ${io.component("sums", plan.last_lane, plan.width)};
  % if plan.team > 1:
  ${sum_over_team()}
  % if not plan.stores_totals:
  ${store_sums("running + earlier_members")}
  % endif
  running += tile_total;
  % else:
  % if not plan.stores_totals:
  ${store_sums("running")}
  % endif
  running += own_total;
  % endif
</%scan:each_tile>
% if plan.stores_totals:
if (member == 0) {
  ${scan.store_total()}
}
% endif
