## Each position's GEMM in Winograd's CPU kernels, on micro-kernels of several heights.
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>

## This thread's share of the `panels` and of the tiles, and its number.
## Reads: tiles. Defines: first_panel, end_panel, first_tile, end_tile, thread.
<%def name="find_share(panels)">
  ${shares.of("panel", panels)}
  ${shares.of("tile", "tiles", 1)}
  const size_t thread = get_group_id(1) * get_num_groups(0) + get_group_id(0);
</%def>

## Divides the variable `wanted` evenly into groups of rows. If those would be too short, `rows` is more than `wanted`.
## Reads: the variable that `wanted` names. Defines: groups, rows, least_height, taller_groups.
<%def name="divide_rows(kernels, wanted)">
  <% shortest, tallest = kernels[0].tile.mr, kernels[-1].tile.mr %>
  const index_t groups = (${wanted} + ${tallest - 1}) / ${tallest}, rows = max(${wanted}, groups * ${shortest});
  const index_t least_height = rows / groups, taller_groups = rows % groups;
</%def>

## Calls a micro-kernel for each group, whose rows of A lie `pitch` floats apart.
## For `group`, which starts at `row`, the caller's body defines `group_sums`, `a_rows` and `b_next`.
## Reads: groups, least_height, taller_groups, b_panel, b_next_stride, and the variables of `resume` and `steps`.
<%def name="each_group(kernels, pitch, resume, steps)">
  for (index_t group = 0, row = 0; group < groups; ++group) {
    const index_t height = least_height + (group < taller_groups);
    ${caller.body()}
    % for kernel in kernels:
    <% a_rows = map("a_rows + {}".format, range(0, kernel.tile.mr * pitch, pitch)) %>
    ${micro_kernel.define(kernel)}
    if (height == ${kernel.tile.mr})
    ${kernel.name}(group_sums, ${resume}, ${steps}, b_panel, b_next, b_next_stride, ${", ".join(a_rows)});
    % endfor
    row += height;
  }
</%def>
