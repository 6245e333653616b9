## A work-item is a thread. For each chunk of the depth, it runs each of its tiles of rows across its panels.
<%namespace name="registers" file="tile.cl.mako"/>
<%namespace name="vectors" file="vectors.cl.mako"/>
<% tile, block = plan.tile, plan.block %>

<%def name="chunk_loop(name, size, step)">
  for (index_t first_${name} = 0; first_${name} < ${size}; first_${name} += ${step}) {
  const index_t ${name}s = ${f"min((index_t){step}, {size} - first_{name})" if size % step else step};
</%def>

<%def name="pack_right(tile, block)">
  <%
    over_depth = "for (index_t s = 0; s < segments; ++s) for (index_t t = 0; t < terms; ++t)"
    over_panels = "for (index_t p = 0; p < panels; ++p)"
    by_rows = plan.right.at(column=var("vector") * tile.lanes + lanes(tile.lanes)).offset.is_contiguous(tile.lanes)
  %>
  ${over_depth if by_rows else over_panels}
  ${over_panels if by_rows else over_depth}
  #pragma unroll
  for (index_t v = 0; v < ${tile.vectors}; ++v) {
    const index_t segment = first_segment + s, term = first_term + t, vector = (first_panel + p) * ${tile.vectors} + v;
    ${tile.type} value = 0.0f;
    <%vectors:positions size="${plan.columns}" width="${tile.lanes}" args="position, bounds">
      value = ${io.load(plan.right.tensor, plan.right.at(column=position).offset, tile.lanes, bounds)};
    </%vectors:positions>
    right_block[p][(s * terms + t) * ${tile.vectors} + v] = value;
  }
</%def>

<%def name="pack_left(tile, block)">
  <%
    width = min(tile.lanes, 1 << (plan.terms % block.terms or block.terms).bit_length() - 1)
    width = width if plan.left.steps_by(term=1) else 1
    ends = [*plan.left.at(term=0).bounds, *plan.left.at(term=plan.terms - 1).bounds]
    run = plan.left.at(term=var("term") + lanes(width))
  %>
  for (index_t r = 0; r < ${tile.rows}; ++r) for (index_t s = 0; s < segments; ++s) {
    const index_t row = min(first_row + r, rows - 1), segment = first_segment + s;
    float *copy = left_block[r] + s * terms;
    if (${io.condition(ends) or "true"}) {
      for (index_t next = 0; next < terms; next += ${width}) {
        const index_t t = min(next, terms - ${width}), term = first_term + t;
        % if width > 1:
        vstore${width}(${io.load(run.tensor, run.offset, width)}, 0, copy + t);
        % else:
        copy[t] = ${io.load(run.tensor, run.offset)};
        % endif
      }
    } else {
      for (index_t t = 0, term = first_term; t < terms; ++t, ++term)
        copy[t] = ${io.load(plan.left.tensor, plan.left.offset, 1, plan.left.bounds)};
    }
  }
</%def>

<%def name="finish(tile)">
  #pragma unroll
  for (index_t r = 0; r < ${tile.rows}; ++r) {
    const index_t row = first_row + r;
    if (row >= rows) break;
    #pragma unroll
    for (index_t v = 0; v < ${tile.vectors}; ++v) {
      const index_t vector = panel * ${tile.vectors} + v;
      <%vectors:positions size="${plan.columns}" width="${tile.lanes}" args="position, bounds">
        <% coordinates = [coordinate.substitute(column=position) for coordinate in plan.coordinates] %>
        ${io.finish(plan.epilogue, coordinates, f"sums[r * {tile.vectors} + v]", tile.lanes, bounds)}
      </%vectors:positions>
    }
  }
</%def>

<% spaces = ["global" if in_place else "private" for in_place in (plan.left_in_place, plan.right_in_place)] %>
${io.define("multiply", capture(registers.function, tile, *spaces).strip())}
const index_t batch = get_group_id(2), tiles = (rows + ${tile.rows - 1}) / ${tile.rows};
const index_t first_panel = get_group_id(0) * ${plan.panels} / get_num_groups(0);
const index_t panels = (get_group_id(0) + 1) * ${plan.panels} / get_num_groups(0) - first_panel;
const index_t first_tile = get_group_id(1) * tiles / get_num_groups(1);
const index_t end_tile = (get_group_id(1) + 1) * tiles / get_num_groups(1);
% if not plan.left_in_place:
float left_block[${tile.rows}][${block.depth + -block.depth % 16}] __attribute__((aligned(64)));
% endif
% if not plan.right_in_place:
${tile.type} right_block[${block.panels}][${block.depth * tile.vectors + 2}] __attribute__((aligned(64)));
% endif
% if block.tiles:
${tile.type} partial_sums[${block.tiles}][${block.panels}][${tile.size}];
% endif
${chunk_loop("segment", plan.segments, block.segments)}
${chunk_loop("term", plan.terms, block.terms)}
  % if not plan.right_in_place:
  ${pack_right(tile, block)}
  % endif
  for (index_t tile = first_tile; tile < end_tile; ++tile) {
    const index_t first_row = tile * ${tile.rows};
    % if not plan.left_in_place:
    ${pack_left(tile, block)}
    % endif
    % for r in range(tile.rows):
      % if plan.left_in_place:
    const index_t row${r} = min(first_row + ${r}, rows - 1);
    <% start = plan.left.at(row=var(f"row{r}"), segment=var("first_segment"), term=var("first_term")) %>
    global const float *left${r} = ${io.pointer(start.tensor.name, start.offset)};
      % else:
    const float *left${r} = left_block[${r}];
      % endif
    % endfor
    for (index_t p = 0; p < panels; ++p) {
      const index_t panel = first_panel + p;
      % if plan.right_in_place:
      <% start = plan.right.at(column=var("panel") * tile.width, segment=var("first_segment"), term=var("first_term")) %>
      global const float *right = ${io.pointer(start.tensor.name, start.offset)};
      % else:
      const float *right = (const float *)right_block[p];
      % endif
      % if block.tiles:
      ${tile.type} *sums = partial_sums[tile - first_tile][p];
      % else:
      ${tile.type} sums[${tile.size}];
      % endif
      multiply(sums, first_segment || first_term, segments * terms, right, ${", ".join(f"left{r}" for r in range(tile.rows))});
      if (first_segment + segments == ${plan.segments} && first_term + terms == ${plan.terms}) {
        ${finish(tile)}
      }
    }
  }
}
}
