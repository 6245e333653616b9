## GEMM on a matrix unit. A work-group sums one tile of the output, a step along k at a time.
## The factors go from global memory to registers, then in the unit's type to local memory, and then to its fragments.
<%namespace name="core" file="/cores/gemm_gpu/common.cl.mako"/>
<%namespace name="staging" file="/cores/gemm_gpu/staging.cl.mako"/>
<%namespace name="unit" file="/cores/gemm_gpu/matrix_unit.cl.mako"/>
<%
  a, b = plan.operands
  tile = plan.tile
  rows, columns = plan.sums_shape
  element = plan.unit.element
  number = plan.unit.accumulator
%>
<%block filter="io.header">
  Tile: ${plan.tile.m} x ${plan.tile.n} outputs, ${plan.depth} terms a step.
  A warp owns ${plan.tile.warp_m} x ${plan.tile.warp_n} of them, in blocks of ${plan.unit.m} x ${plan.unit.n}.
</%block>

## Starts the loads of a step, if there is one.
## Reads: last, thread, tile_m, tile_n, batch, zero_point.
<%def name="fetch(step)">
  if (${step} < last) {
    const index_t next = ${step};
  % for operand in plan.operands:
    ${staging.fetch(operand)}
  % endfor
  }
</%def>

## Adds what the shifted operand's bytes lacked: the shift times the total of the other operand's terms.
## Reads: sums, zero_point. Defines: shift.
<%def name="correct_sums()">
  % if plan.shifted.source.zero_points:
  const int shift = ${plan.shifted.bias} - zero_point;
  % else:
  const int shift = ${plan.shifted.bias};
  % endif
  % for i in range(a.blocks):
    % for j in range(b.blocks):
      % if a.is_shifted:
  sums[${i}][${j}] += shift * sums[${a.blocks}][${j}];
      % else:
  sums[${i}][${j}] += shift * sums[${i}][${b.blocks}];
      % endif
    % endfor
  % endfor
</%def>

## Puts the blocks `sums[i]` in the warp's slab.
## Reads: sums, slab, member.
<%def name="fill_slab(i)">
  % for j in range(b.blocks):
    % for row, column in plan.unit.sums:
      <% cell = io.element("slab", row * plan.slab.pitch + column + j * plan.unit.n) %>
  ${cell} = ${io.component(f"sums[{i}][{j}]", loop.index, len(plan.unit.sums))};
    % endfor
  % endfor
</%def>

${core.locate([a.loader, b.loader])}
## Each operand has one buffer, so a step needs two barriers. After the loop, the slabs reuse this memory.
local ${element} shared[${plan.local_bytes // plan.unit.element_size}] __attribute__((aligned(64)));
local ${element} *a_tile = shared, *b_tile = shared + ${a.local.size};
${unit.declare(tile.warps, rows, columns)}
% if plan.shifted and plan.shifted.source.zero_points:
const int zero_point = ${io.read(*plan.shifted.only_zero_point)};
% endif
${staging.declare(a)}
${staging.declare(b)}
${plan.unit.sums_type} sums[${rows}][${columns}] = {0};
${fetch("first")}
for (index_t step = first; step < last; ++step) {
  ${staging.store_fetched(a)}
  ${staging.store_fetched(b)}
  ${fetch("step + 1")}
  barrier(CLK_LOCAL_MEM_FENCE);
% for part in range(plan.parts):
  ${staging.read_fragments(a, part)}
  ${staging.read_fragments(b, part)}
  ${unit.multiply("sums", "a", "b", rows, columns)}
% endfor
  barrier(CLK_LOCAL_MEM_FENCE);
}
% if plan.shifted:
${correct_sums()}
% endif
// The sums leave through local memory, a row of blocks at a time. The loop keeps the epilogue's code to one copy.
local ${number} *slab = (local ${number} *)shared + warp * ${plan.slab.size};
#pragma unroll 1
for (index_t block = 0; block < ${a.blocks}; ++block) {
% for i in range(a.blocks):
  if (block == ${i}) {
    ${fill_slab(i)}
  }
% endfor
  ${core.empty_slab(a.first_row + var("block") * plan.unit.m, b.first_row, unroll=1)}
  barrier(CLK_LOCAL_MEM_FENCE);
}
