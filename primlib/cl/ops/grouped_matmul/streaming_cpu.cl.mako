## A chunk of very few rows, whose weights are not panels. Packing those would cost more than the product itself.
<%! from primlib.cl.ops.grouped_matmul.panel_cpu import STREAMS %>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Row-major weights: a few of their rows at a time are scaled and added to the sums.
## Reads: sums, group, chunk_m, rows, first_panel, end_panel, first_k, end_k. Defines: k.
<%def name="add_rows()">
  <% tile = plan.kernel.tile %>
  for (index_t panel = 0; panel < ${plan.panels}; ++panel)
    for (index_t row = 0; row < rows; ++row)
      for (index_t v = 0; v < ${tile.vectors}; ++v) sums[panel][row][v] = 0;
  index_t k = first_k;
  for (; k + ${STREAMS} <= end_k; k += ${STREAMS}) {
    ${add_steps(STREAMS)}
  }
  for (; k < end_k; ++k) {
    ${add_steps(1)}
  }
</%def>

## Adds `count` steps from `k` on, and prefetches as many more.
## Reads: sums, group, chunk_m, rows, first_panel, end_panel, k.
<%def name="add_steps(count)">
  <%
    product, tile = plan.product, plan.kernel.tile
    arithmetic = product.arithmetic
    words = io.vector(arithmetic.word, tile.lanes)
  %>
  for (index_t m = chunk_m; m < chunk_m + rows; ++m) {
    % for i in range(count):
    const ${words} a${i} = ${compute.terms(arithmetic, product.a.substitute(k=var("k") + i))};
    % endfor
    for (index_t vector = first_panel * ${tile.vectors}; vector < end_panel * ${tile.vectors}; ++vector) {
      ${words} *sum = &sums[vector / ${tile.vectors} - first_panel][m - chunk_m][vector % ${tile.vectors}];
      <%vectors:positions size="${product.columns}" width="${tile.lanes}" args="position, bounds">
      ${words} partial = 0;
      % for i in range(count):
      <% b = product.b.substitute(k=var("k") + i, n=position).within(*bounds) %>
      partial = ${compute.step(arithmetic, "partial", f"a{i}", compute.terms(arithmetic, b, tile.lanes), tile.lanes)};
        % if plan.weight_bits >= 8:
      ${io.prefetch(weights, b.offset.at(0).substitute(k=var("k") + count))}
        % endif
      % endfor
      *sum += partial;
      </%vectors:positions>
    }
  }
</%def>

## Transposed weights: each sum is a dot product, and a few columns are read at a time. Spare ones repeat the last.
## Reads: sums, group, chunk_m, rows, first_panel, first_k, end_k.
<%def name="dot_products()">
  <%
    product, tile = plan.product, plan.kernel.tile
    arithmetic, width = product.arithmetic, tile.lanes
    words = io.vector(arithmetic.word, width)
    along_k = var("k") + lanes(width)
    columns = [product.b.substitute(n=var(f"n{i}")) for i in range(plan.dots)]
  %>
  for (index_t column = 0; column < ${tile.nr}; column += ${plan.dots}) {
    % for i in range(plan.dots):
    const index_t n${i} = min(first_panel * ${tile.nr} + column + ${i}, (index_t)${product.columns - 1});
    % endfor
    for (index_t m = chunk_m; m < chunk_m + rows; ++m) {
      % for i in range(plan.dots):
      ${words} dot${i} = 0;
      % endfor
      index_t k = first_k;
      for (; k + ${width} <= end_k; k += ${width}) {
        const ${words} a = ${compute.terms(arithmetic, product.a.substitute(k=along_k), width)};
        % for i, b in enumerate(columns):
        <% terms = compute.terms(arithmetic, b.substitute(k=along_k), width) %>\
        dot${i} = ${compute.step(arithmetic, f"dot{i}", "a", terms, width)};
          % if plan.weight_bits >= 8:
        ${io.prefetch(weights, b.offset.substitute(**{f"n{i}": var(f"n{i}") + plan.dots}))}
          % endif
        % endfor
      }
      ${arithmetic.word} *totals = (${arithmetic.word} *)sums[0][m - chunk_m] + column;
      % for i in range(plan.dots):
      totals[${i}] = ${" + ".join(io.components(f"dot{i}", width))};
      % endfor
      for (; k < end_k; ++k) {
        const ${arithmetic.word} a = ${compute.terms(arithmetic, product.a)};
        % for i, b in enumerate(columns):
        totals[${i}] = ${compute.step(arithmetic, f"totals[{i}]", "a", compute.terms(arithmetic, b))};
        % endfor
      }
    }
  }
</%def>
