## GEMM on matrix units. A work-group sums one tile of the output. The factors pass through stages in local memory.
<%namespace name="core" file="/cores/gemm_gpu/common.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="unit" file="/cores/gemm_gpu/tensor_core.cl.mako"/>
<%
  a, b = plan.operands
  tile = plan.tile
  number = plan.unit.accumulator
  element = io.storage(a.loader.tensor)
  rows, columns = a.fragments, 2 * b.fragments
%>
<%block filter="io.header">
  Tile: ${plan.tile.m} x ${plan.tile.n} outputs, ${plan.depth} terms a step, in ${plan.tile.stages} stages.
  A warp owns ${plan.tile.warp_m} x ${plan.tile.warp_n} of them.
</%block>

## Starts some of the copies of step `next`, from global memory into a stage.
## Reads: next, last, filling.
<%def name="fetch(copies)">
  % for operand, copy in copies:
    <%
      target = io.pointer("filling", operand.place(copy.row, copy.k))
      bounds = (*copy.source.bounds, Bound(var("next"), "last"))
    %>
  ${unit.copy(target, operand.loader.tensor, copy.source.offset, operand.loader.width, bounds)}
  % endfor
</%def>

## One word from separate elements of the current stage.
## Reads: current, member.
<%def name="gather_word(offsets)">\
<% elements = [io.element("current", offset) for offset in offsets] %>\
as_uint((${io.vector(element, len(offsets))})(${", ".join(elements)}))\
</%def>

## Reads one part of the current stage into one of the two sets of fragments.
## Reads: current, a, b, member.
<%def name="read(part)">
  % for operand in plan.operands:
    % for i in range(operand.fragments):
      <% fragment = f"{operand.name}[{part % 2}][{i}]" %>
      % if operand.uses_ldmatrix:
  ${unit.load_fragment(fragment, "current", operand.line_of(i, part), transposed=not operand.loader.along_k)}
      % else:
        % for block in range(4):
  ${fragment}.s${block} = ${gather_word(operand.word_of(block, i, part))};
        % endfor
      % endif
      % if plan.unit.a_type == "tf32":
  ${unit.round_to_tf32(fragment)}
      % endif
    % endfor
  % endfor
</%def>

## Takes the 16 rows of accumulators `sums[i]` through the warp's slab and the epilogue, to the output.
## Reads: sums, slab, member, tile_m, tile_n.
<%def name="store_rows(i)">
  ${walk.unrolled("j", columns)} {
    local ${number} *pair = slab + member / 4 * ${plan.slab.pitch} + member % 4 * 2 + j * 8;
    *(local ${number}2 *)pair = sums[${i}][j].lo;
    *(local ${number}2 *)(pair + 8 * ${plan.slab.pitch}) = sums[${i}][j].hi;
  }
  ${core.empty_slab(a.first_row + 16 * i, b.first_row, unroll=8)}
</%def>

${core.locate([a.loader, b.loader])}
local ${element} stages[${plan.local_bytes // plan.unit.element_size}] __attribute__((aligned(128)));
${unit.declare(rows, columns, tile.threads)}
uint4 a[2][${a.fragments}], b[2][${b.fragments}];
${number}4 sums[${rows}][${columns}] = {0};
// Fill all the stages but one.
local ${element} *current = stages, *filling = stages;
${walk.unrolled("ahead", tile.stages - 1)} {
  const index_t next = first + ahead;
  ${fetch(plan.copies)}
  ${unit.commit_copies()}
  filling += ${plan.stage_size};
}
${unit.await_copies(tile.stages - 2)}
${read(0)}
// Copies run ${tile.stages - 1} steps ahead of their use, and reads of local memory one instruction's depth ahead.
index_t stage = 0;
for (index_t step = first; step < last; ++step) {
  const index_t next = step + ${tile.stages - 1};
% for part in range(plan.parts):
  % if loop.last:
  ${unit.commit_copies()}
  ${unit.await_copies(tile.stages - 2)}
  filling = current;
  stage = stage == ${tile.stages - 1} ? 0 : stage + 1;
  current = stages + stage * ${plan.stage_size};
  ${read(0)}
  % else:
  ${read(part + 1)}
  ${fetch(plan.copies_during(part))}
  % endif
  ${unit.multiply("sums", f"a[{part % 2}]", f"b[{part % 2}]", rows, columns)}
% endfor
}
${unit.await_copies(0)}
// The sums leave through local memory, 16 rows of each warp at a time, so that they are stored in whole rows.
local ${number} *slab = (local ${number} *)stages + warp * ${plan.slab.size};
% for i in range(rows):
${store_rows(i)}
  % if not loop.last:
barrier(CLK_LOCAL_MEM_FENCE);
  % endif
% endfor
