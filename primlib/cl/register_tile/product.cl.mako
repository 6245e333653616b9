## A work-item is a thread. For each chunk of the depth, it runs each of its tiles of rows across its panels.
<%namespace name="registers" file="tile.cl.mako"/>
<%namespace name="pack" file="pack.cl.mako"/>
<%namespace name="prefetch" file="prefetch.cl.mako"/>
<%namespace name="vectors" file="vectors.cl.mako"/>
<% tile, block = plan.tile, plan.block %>

<%def name="chunk_loop(name, size, step)">
  for (index_t first_${name} = 0; first_${name} < ${size}; first_${name} += ${step}) {
  const index_t ${name}s = ${f"min((index_t){step}, {size} - first_{name})" if size % step else step};
</%def>

<%def name="chunk_start(factor, **at)">\
${io.pointer(factor.tensor.name, factor.at(segment=var("first_segment"), term=var("first_term"), **at).offset)}\
</%def>

## Rows past the end repeat the last one, and are not stored.
<%def name="point_at_rows(tile)">
  % if plan.left_in_place:
    % for r in range(tile.rows):
  const index_t row${r} = min(first_row + ${r}, rows - 1);
  global const float *left${r} = ${chunk_start(plan.left, row=var(f"row{r}"))};
    % endfor
  % else:
  ${(pack.left_by_rows if plan.copy_width > 1 or plan.has_short_segments else pack.left_by_terms)(plan)}
    % for r in range(tile.rows):
  const float *left${r} = left_block[${r}];
    % endfor
  % endif
</%def>

<%def name="finish(tile)">
  % if plan.unrolls_finish:
  #pragma unroll
  % endif
  for (index_t r = 0, row = first_row; r < ${tile.rows}; ++r, ++row) if (row < rows)
  for (index_t v = 0; v < ${tile.vectors}; ++v) {
    const index_t vector = panel * ${tile.vectors} + v;
    <%vectors:positions size="${plan.columns}" width="${tile.lanes}" args="position, bounds">
      <% coordinates = [coordinate.substitute(column=position) for coordinate in plan.coordinates] %>
      ${io.finish(plan.epilogue, coordinates, f"sums[r * {tile.vectors} + v]", tile.lanes, bounds)}
    </%vectors:positions>
  }
</%def>

${io.define("fetch", capture(prefetch.function).strip())}
${io.define("multiply", capture(registers.function, tile, *plan.address_spaces).strip())}
const index_t batch = get_group_id(2), tiles = (rows + ${tile.rows - 1}) / ${tile.rows};
const index_t first_panel = (ulong)get_group_id(0) * ${plan.panels} / get_num_groups(0);
const index_t panels = ((ulong)get_group_id(0) + 1) * ${plan.panels} / get_num_groups(0) - first_panel;
const index_t first_tile = (ulong)get_group_id(1) * tiles / get_num_groups(1);
const index_t end_tile = ((ulong)get_group_id(1) + 1) * tiles / get_num_groups(1);
% if not plan.left_in_place:
float left_block[${tile.rows}][${block.pitch}] __attribute__((aligned(64)));
% endif
% if not plan.right_in_place:
${tile.type} right_block[${block.panels}][${(block.depth + 1) * tile.vectors}] __attribute__((aligned(64)));
% endif
% if block.tiles:
${tile.type} partial_sums[${block.tiles}][${block.panels}][${tile.size}] __attribute__((aligned(64)));
% endif
${chunk_loop("segment", plan.segments, block.segments)}
${chunk_loop("term", plan.terms, block.terms)}
  const bool is_last = first_segment + segments == ${plan.segments} && first_term + terms == ${plan.terms};
  % if not plan.right_in_place:
  ${pack.right(plan)}
  % endif
  for (index_t tile = first_tile; tile < end_tile; ++tile) {
    const index_t first_row = tile * ${tile.rows};
    ${point_at_rows(tile)}
    for (index_t p = 0, panel = first_panel; p < panels; ++p, ++panel) {
      % if plan.right_in_place:
      global const float *right = ${chunk_start(plan.right, column=var("panel") * tile.width)};
      % else:
      const float *right = (const float *)right_block[p];
      % endif
      % if block.tiles:
      ${tile.type} *sums = partial_sums[tile - first_tile][p];
      % else:
      ${tile.type} sums[${tile.size}];
      % endif
      ${prefetch.right(plan)}
      % if plan.left_in_place and not block.tiles:
      ${prefetch.left(plan)}
      % endif
      if (is_last) {
        ${prefetch.output(plan)}
      }
      multiply(sums, first_segment || first_term, segments * terms, right, ${", ".join(f"left{r}" for r in range(tile.rows))});
      if (is_last) {
        ${finish(tile)}
      }
    }
  }
}
}
