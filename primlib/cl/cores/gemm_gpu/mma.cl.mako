## A work-group sums one tile of a product on the matrix units. The factors pass through stages in local memory.
<%namespace name="core" file="/cores/gemm_gpu/common.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="ptx" file="/cores/gemm_gpu/ptx.cl.mako"/>
<%
  a, b = plan.sides
  tile, element, width = plan.tile, io.storage(a.loader.tensor), plan.store_width
  rows, columns, real = a.fragments, 2 * b.fragments, io.vector("float", width)
%>

## Global memory to the stage `filling`, for step `next`.
<%def name="fetch(part=None)">
  % for side, number in plan.copies_during(part):
    <% copy = side.loader.copies[number] %>
    <% target = io.pointer("filling", side.place(copy.row, copy.k)) %>
  ${ptx.copy(side.loader, target, copy.source.offset, (*copy.source.bounds, Bound(var("next"), "last")))}
  % endfor
</%def>

## The stage `current` to one of the two sets of fragments.
<%def name="read(part)">
  % for side in plan.sides:
    % for i in range(side.fragments):
      <% fragment = f"{side.name}[{part % 2}][{i}]" %>
      % if side.reads_matrices:
  ${ptx.load_matrices(fragment, lambda member: io.pointer("current", side.line_of(member, i, part)), not side.loader.along_k)}
      % else:
        % for block in range(4):
  ${fragment}.s${block} = as_uint(${io.element("current", side.word_of(block, i, part))});
        % endfor
      % endif
      % if plan.kind == "tf32":
  ${ptx.round_to_tf32(fragment)}
      % endif
    % endfor
  % endfor
</%def>

${core.locate([a.loader, b.loader])}
local ${element} stages[${plan.local_bytes // plan.element_size}] __attribute__((aligned(128)));
${ptx.declare(rows, columns)}
uint4 a[2][${a.fragments}], b[2][${b.fragments}];
float4 sums[${rows}][${columns}] = {0};
local ${element} *current = stages, *filling = stages;
${walk.unrolled("ahead", tile.stages - 1)} {
  const index_t next = first + ahead;
  ${fetch()}
  ${ptx.commit_copies()}
  filling += ${plan.stage_size};
}
${ptx.await_copies(tile.stages - 2)}
${read(0)}
// Copies run ${tile.stages - 1} steps ahead of their use, and reads of local memory one instruction's depth ahead.
index_t stage = 0;
for (index_t step = first; step < last; ++step) {
  const index_t next = step + ${tile.stages - 1};
% for part in range(plan.parts):
  % if loop.last:
  ${ptx.commit_copies()}
  ${ptx.await_copies(tile.stages - 2)}
  filling = current;
  stage = stage == ${tile.stages - 1} ? 0 : stage + 1;
  current = stages + stage * ${plan.stage_size};
  ${read(0)}
  % else:
  ${read(part + 1)}
  ${fetch(part)}
  % endif
  ${ptx.multiply(f"a[{part % 2}]", f"b[{part % 2}]", rows, columns)}
% endfor
}
${ptx.await_copies(0)}
// The sums leave through local memory, 16 rows of each warp at a time, so that they are stored in whole rows.
local float *slab = (local float *)stages + warp * 16 * ${plan.slab_pitch};
% for i in range(rows):
${walk.unrolled("j", columns)} {
  local float *pair = slab + member / 4 * ${plan.slab_pitch} + member % 4 * 2 + j * 8;
  *(local float2 *)pair = sums[${i}][j].lo;
  *(local float2 *)(pair + 8 * ${plan.slab_pitch}) = sums[${i}][j].hi;
}
barrier(CLK_LOCAL_MEM_FENCE);
<%core:finish width="${width}" keep="${lambda result: f'*cell = {result};'}" args="handle">
#pragma unroll 8
for (index_t round = 0; round < ${16 * tile.warp_n // (32 * width)}; ++round) {
  const index_t at = (round * 32 + member) * ${width}, down = at / ${tile.warp_n}, along = at % ${tile.warp_n};
  const index_t m = ${var("tile_m") * tile.m + a.first + 16 * i} + down;
  const index_t column = (${var("tile_n") * tile.n + b.first} + along) / ${width};
  local ${real} *cell = (local ${real} *)(slab + down * ${plan.slab_pitch} + along);
  const ${real} sum = *cell;
  ${handle()}
}
</%core:finish>
  % if not loop.last:
barrier(CLK_LOCAL_MEM_FENCE);
  % endif
% endfor
