## Copying the current chunk of a factor into private memory, as floats in the order that the tile reads.
<%namespace name="prefetch" file="prefetch.cl.mako"/>
<%namespace name="vectors" file="vectors.cl.mako"/>

## The work-item's panels, with zeros past the last column. The loops follow the order of the factor in memory.
<%def name="right(plan)">
  <%
    tile = plan.tile
    loops = [
        "for (index_t s = 0; s < segments; ++s) for (index_t t = 0; t < terms; ++t)",
        f"for (index_t p = 0; p < panels; ++p) for (index_t v = 0; v < {tile.vectors}; ++v)",
    ]
  %>
  ${"\n".join(loops if plan.is_by_rows(plan.right.offset) else reversed(loops))} {
    const index_t segment = first_segment + s, term = first_term + t, vector = (first_panel + p) * ${tile.vectors} + v;
    ${tile.type} value = 0.0f;
    <%vectors:positions size="${plan.columns}" width="${tile.lanes}" args="position, bounds">
      value = ${io.load(plan.right.tensor, plan.right.at(column=position).offset, tile.lanes, bounds)};
    </%vectors:positions>
    right_block[p][(s * terms + t) * ${tile.vectors} + v] = value;
  }
</%def>

## One tile's rows, a segment at a time. The last vector of a segment may overlap the one before.
<%def name="left_by_rows(plan)">
  <% left, width = plan.left, plan.copy_width %>
  for (index_t r = 0; r < ${plan.tile.rows}; ++r) for (index_t s = 0; s < segments; ++s) {
    const index_t row = min(first_row + r, rows - 1), segment = first_segment + s;
    float *copy = left_block[r] + s * terms;
    if (${io.condition([*left.at(term=0).bounds, *left.at(term=plan.terms - 1).bounds]) or "true"}) {
      % if plan.has_short_segments:
      #pragma unroll
      % endif
      for (index_t next = 0; next < terms; next += ${width}) {
        const index_t t = min(next, terms - ${width}), term = first_term + t;
        <% value = io.load(left.tensor, left.at(term=var("term") + lanes(width)).offset, width) %>
        ${f"vstore{width}({value}, 0, copy + t)" if width > 1 else f"copy[t] = {value}"};
      }
    } else {
      for (index_t t = 0, term = first_term; t < terms; ++t, ++term)
      copy[t] = ${io.load(left.tensor, left.offset, 1, left.bounds)};
    }
  }
</%def>

## One tile's rows, a term at a time: where terms lie far apart, neighbouring rows share a cache line.
<%def name="left_by_terms(plan)">
  for (index_t s = 0; s < segments; ++s) for (index_t t = 0; t < terms; ++t) {
    const index_t segment = first_segment + s, term = first_term + t;
    ${prefetch.left_term(plan)}
    #pragma unroll
    for (index_t r = 0; r < ${plan.tile.rows}; ++r) {
      const index_t row = min(first_row + r, rows - 1);
      left_block[r][s * terms + t] = ${io.load(plan.left.tensor, plan.left.offset, 1, plan.left.bounds)};
    }
  }
</%def>
