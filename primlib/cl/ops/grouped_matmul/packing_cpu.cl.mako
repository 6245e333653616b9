## Copies of the factors in the type and the order that the micro-kernel reads, with scales and zero points applied.
<%! from primlib.cl.cores.gemm_cpu.blocking import SQUARE %>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## The chunk's rows of src, for one run of K.
## Reads: a_packed, chunk_m, rows, run_k, steps.
<%def name="rows_of_src()">
  <%
    arithmetic, width = plan.product.arithmetic, plan.kernel.tile.lanes
    a = plan.product.a.substitute(m=var("chunk_m") + var("row"))
  %>
  for (index_t row = 0; row < rows; ++row) {
    index_t k = run_k;
    for (; k + ${width} <= run_k + steps; k += ${width}) {
      *(${vectors.unaligned(arithmetic.word, width)} *)&a_packed[row][k - run_k] =
        ${compute.terms(arithmetic, a.substitute(k=var("k") + lanes(width)), width)};
    }
    for (; k < run_k + steps; ++k) a_packed[row][k - run_k] = ${compute.terms(arithmetic, a)};
  }
</%def>

## One panel of the weights, for one run of K. Columns past the last one are 0.
## Reads: b_packed, group, panel, run_k, steps. Defines: k.
<%def name="panel_of_weights()">
  <% product, tile = plan.product, plan.kernel.tile %>
  index_t k = run_k;
  % if plan.are_transposed and tile.nr % SQUARE == 0:
  if (panel < ${product.columns // tile.nr}) {
    ${squares()}
    k += steps / ${SQUARE} * ${SQUARE};
  }
  % endif
  for (; k < run_k + steps; ++k) {
    for (index_t v = 0; v < ${tile.vectors}; ++v) {
      const index_t vector = panel * ${tile.vectors} + v;
      ${io.vector(product.arithmetic.word, tile.lanes)} terms = 0;
      <%vectors:positions size="${product.columns}" width="${tile.lanes}" args="position, bounds">
      terms = ${compute.terms(product.arithmetic, product.b.substitute(n=position).within(*bounds), tile.lanes)};
      </%vectors:positions>
      ((${io.vector(product.arithmetic.word, tile.lanes)} *)b_packed[k - run_k])[v] = terms;
    }
  }
</%def>

## The whole squares of a whole panel whose weights lie along K.
## Reads: b_packed, group, panel, run_k, steps.
<%def name="squares()">
  <%
    arithmetic, nr = plan.product.arithmetic, plan.kernel.tile.nr
    side = io.vector(arithmetic.word, SQUARE)
    b = plan.product.b.substitute(k=var("run_k") + var("step") + lanes(SQUARE))
  %>
  for (index_t column = 0; column < ${nr}; column += ${SQUARE}) {
    for (index_t step = 0; step + ${SQUARE} <= steps; step += ${SQUARE}) {
      ${side} square[${SQUARE}];
      % for i in range(SQUARE):
      square[${i}] = ${compute.terms(arithmetic, b.substitute(n=var("panel") * nr + var("column") + i), SQUARE)};
      % endfor
      ${vectors.transpose(arithmetic.word)}
      % for i in range(SQUARE):
      *(${side} *)&b_packed[step + ${i}][column] = square[${i}];
      % endfor
    }
  }
</%def>
