## A thread takes a block of columns and a share of the rows through all the groups.
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="groups" file="/ops/grouped_matmul/groups.cl.mako"/>
<%namespace name="micro" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="packing" file="/ops/grouped_matmul/packing_cpu.cl.mako"/>
<%namespace name="streaming" file="/ops/grouped_matmul/streaming_cpu.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>
<%
  product, kernel = plan.product, plan.kernel
  tile, word = kernel.tile, product.arithmetic.word
%>
${io.header(f"Tile: {tile.mr} by {tile.nr}. Block: {plan.panels} panels. Run: {plan.run} steps.")}
${io.vector(word, tile.lanes)} sums[${plan.panels}][${plan.chunk}][${tile.vectors}];
% if kernel.a_space == "private":
${word} a_packed[${plan.chunk}][${plan.run}];
% endif
% if kernel.b_space == "private":
${word} b_packed[${plan.run}][${tile.nr}] __attribute__((aligned(64)));
% endif
const index_t share = get_group_id(0) % shares;
const index_t share_m = share * m_size / shares, end_share = (share + 1) * m_size / shares;
const index_t first_panel = get_group_id(0) / shares * ${plan.panels};
const index_t end_panel = min(first_panel + ${plan.panels}, (index_t)${plan.panel_count});

${groups.begin(product)}
for (index_t group = 0; group < group_count; ++group) {
  ${groups.advance(product)}
  const index_t end_rows = min(end_m, end_share);
  for (index_t chunk_m = max(first_m, share_m); chunk_m < end_rows; chunk_m += ${plan.chunk}) {
    const index_t rows = min(end_rows - chunk_m, (index_t)${plan.chunk});
    % if plan.streaming == "rows":
    if (rows <= ${plan.streamed_rows}) {
      ${streaming.add_rows()}
    } else
    % elif plan.streaming == "dots":
    if (rows <= ${plan.streamed_rows}) {
      ${streaming.dot_products()}
    } else
    % endif
    {
      index_t run_k = first_k;
      do {  // an empty range of K gets one run without steps, which zeroes the sums
        const index_t steps = min(end_k - run_k, (index_t)${plan.run});
        ${multiply_run()}
        run_k += ${plan.run};
      } while (run_k < end_k);
    }
    ${store_chunk()}
  }
}

## Adds one run of K to the sums of the chunk.
## Reads: sums, a_packed, b_packed, group, chunk_m, rows, first_panel, end_panel, first_k, run_k, steps.
<%def name="multiply_run()">
  <% kernel, b = plan.kernel, plan.product.b %>
  % if kernel.a_space == "private":
  ${packing.rows_of_src()}
  % endif
  for (index_t panel = first_panel; panel < end_panel; ++panel) {
    % if kernel.b_space == "private":
    ${packing.panel_of_weights()}
    const ${kernel.arithmetic.word} *b_panel = b_packed[0];
    % else:
    <% start = b.offset.substitute(k=var("run_k"), n=var("panel") * kernel.tile.nr) %>\
    global const float *b_panel = ${io.pointer("weights", start)};
    % endif
    const index_t next_k = panel + 1 < end_panel ? run_k : run_k + ${plan.run};
    const index_t next_n = (panel + 1 < end_panel ? panel + 1 : first_panel) * ${kernel.tile.nr};
    for (index_t row = 0; row < rows; row += ${kernel.tile.mr}) {
      ${point_at_next_weights()}
      ${multiply_tile()}
    }
  }
</%def>

## What this tile prefetches: one cache line from each step of the next panel or run. It may lie outside the weights.
## Reads: group, next_k, next_n, row. Defines: b_next, b_next_stride.
<%def name="point_at_next_weights()">
  <%
    start = plan.product.b.offset.substitute(k=var("next_k"), n=var("next_n"))
    line = f"row / {plan.kernel.tile.mr} % {plan.lines_per_step} * 64"
  %>
  global const char *b_next = (global const char *)weights + (${start}) * ${plan.weight_bits} / 8 + ${line};
  const size_t b_next_stride = ${plan.prefetch_stride};
</%def>

## Calls the lowest micro-kernel that holds the rows from `row` on. Its spare rows repeat the last one.
## Reads: sums, a_packed, chunk_m, rows, row, panel, first_panel, first_k, run_k, steps, b_panel, b_next, b_next_stride.
## Defines: a_row<row>.
<%def name="multiply_tile()">
  <% kernel, a = plan.kernel, plan.product.a %>
  % for i in range(kernel.tile.mr):
    % if kernel.a_space == "private":
  const ${kernel.arithmetic.word} *a_row${i} = a_packed[min(row + ${i}, rows - 1)];
    % else:
  const index_t m${i} = chunk_m + min(row + ${i}, rows - 1);
  global const float *a_row${i} = ${io.pointer("src", a.offset.substitute(m=var(f"m{i}"), k=var("run_k")))};
    % endif
  % endfor
  % for each in plan.kernels:
  ${micro.define(each)}
    % if not loop.last:
  if (rows - row <= ${each.tile.mr})
    % endif
  ${each.name}(sums[panel - first_panel][row], run_k > first_k, steps, ${", ".join(each.arguments)});
    % if not loop.last:
  else
    % endif
  % endfor
</%def>

## Takes the chunk's sums through the epilogue.
## Reads: sums, group, chunk_m, rows, first_panel, end_panel.
<%def name="store_chunk()">
  <% product, arithmetic, tile = plan.product, plan.product.arithmetic, plan.kernel.tile %>
  for (index_t m = chunk_m; m < chunk_m + rows; ++m) {
    for (index_t vector = first_panel * ${tile.vectors}; vector < end_panel * ${tile.vectors}; ++vector) {
      const ${io.vector(arithmetic.word, tile.lanes)} total =
        sums[vector / ${tile.vectors} - first_panel][m - chunk_m][vector % ${tile.vectors}];
      <%vectors:positions size="${product.columns}" width="${tile.lanes}" args="position, bounds">
      ${compute.finish(arithmetic, product.epilogue, product.coordinates(position), "total", tile.lanes, bounds)}
      </%vectors:positions>
    }
  }
</%def>
