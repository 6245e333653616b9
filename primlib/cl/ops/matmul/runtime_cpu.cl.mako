## GEMM, C = A @ B, with M, N and K as arguments. A work-item is a thread, which computes one block of C.
## Rows past the end repeat the last one, columns past it are 0, and neither is stored.
<%! from primlib.cl.cores.gemm_cpu.blocking import LINE %>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>
<%
  tile, block = plan.tile, plan.block
  aligned = "__attribute__((aligned(64)))"
%>
<%block filter="io.header">
  Tile: MR = ${plan.tile.mr} by NR = ${plan.tile.nr}.
  Block: KC = ${plan.block.kc}, NC = ${plan.block.panels * plan.tile.nr}, MC = ${plan.block.tiles * plan.tile.mr}.
</%block>
${micro_kernel.define(plan.micro_kernel)}
const index_t batch = get_group_id(2);
const index_t all_panels = (n_size + ${tile.nr - 1}) / ${tile.nr};
const index_t all_tiles = (m_size + ${tile.mr - 1}) / ${tile.mr};
${shares.of("panel", "all_panels")}
${shares.of("tile", "all_tiles", 1)}
% if plan.packs_a:
float packed_a[${tile.mr}][${block.kc + LINE}] ${aligned};
% endif
float packed_b[${block.panels}][${block.kc * tile.nr + LINE}] ${aligned};
${tile.type} partial_sums[${block.tiles}][${block.panels}][${tile.accumulators}] ${aligned};
for (index_t first_k = 0; first_k < k_size; first_k += ${block.kc}) {
  const index_t end_k = min(first_k + ${block.kc}, k_size);
  // Pack B.
  <%self:each_panel tile="${tile}">
    ${pack_panel(plan)}
  </%self:each_panel>
  for (index_t tile = first_tile; tile < end_tile; ++tile) {
    const index_t first_m = tile * ${tile.mr}, end_m = min(first_m + ${tile.mr}, m_size);
    % if plan.packs_a:
    // Pack A.
    ${pack_rows(plan)}
    % endif
    % for row in range(tile.mr):
    ${point_at_row(plan, row)}
    % endfor
    <%self:each_panel tile="${tile}">
      ${tile.type} *sums = partial_sums[k_size > ${block.kc} ? tile - first_tile : 0][p];
      ${prefetch(plan)}
      const float *b_panel = packed_b[p];
      micro_kernel(sums, first_k > 0, end_k - first_k, ${", ".join(plan.micro_kernel.arguments)});
      // Take finished sums through the epilogue, and store them.
      if (end_k == k_size) {
        ${store_tile(plan)}
      }
    </%self:each_panel>
  }
}

## The caller's body for each panel `p` of this work-item, whose columns are `first_n` to `end_n`.
## Reads: first_panel, end_panel, n_size.
<%def name="each_panel(tile)">
  for (index_t p = 0, first_n = first_panel * ${tile.nr}; p < end_panel - first_panel; ++p, first_n += ${tile.nr}) {
    const index_t end_n = min(first_n + ${tile.nr}, n_size);
    ${caller.body()}
  }
</%def>

## Copies an operand to `target`, from first_<axis> to end_<axis>: whole vectors, and then each element that is left.
## Reads: first_<axis>, end_<axis>, batch, the variable of the operand's other axis. Defines: the variable `axis`.
<%def name="copy_along(arithmetic, operand, axis, width, target)">
  index_t ${axis} = first_${axis};
  % if width > 1:
  <% vector = operand.substitute(**{axis: var(axis) + lanes(width)}) %>
  for (; ${axis} + ${width} <= end_${axis}; ${axis} += ${width})
  vstore${width}(${compute.terms(arithmetic, vector, width)}, 0, ${target});
  % endif
  for (; ${axis} < end_${axis}; ++${axis})
  *(${target}) = ${compute.terms(arithmetic, operand)};
</%def>

## Packs one panel of B.
## Reads: packed_b, p, first_n, end_n, first_k, end_k, batch.
<%def name="pack_panel(gemm)">
  <%
    arithmetic, b, nr = gemm.contraction.arithmetic, gemm.contraction.b, gemm.tile.nr
    target = f"packed_b[p] + (k - first_k) * {nr} + (n - first_n)"
  %>
  if (end_n - first_n < ${nr})
  for (index_t i = 0; i < (end_k - first_k) * ${nr}; ++i) packed_b[p][i] = 0.0f;
  % if gemm.b_is_along_k:
  <% along_k = b.substitute(n=var("column") + var("i"), k=var("k") + lanes(8)) %>
  for (index_t column = first_n; column < end_n; column += 8) {
    index_t k = first_k;
    for (; column + 8 <= end_n && k + 8 <= end_k; k += 8) {
      float8 square[8];
      #pragma unroll
      for (index_t i = 0; i < 8; ++i) vstore8(${compute.terms(arithmetic, along_k, 8)}, 0, (float *)(square + i));
      ${vectors.transpose("float")}
      #pragma unroll
      for (index_t i = 0, n = column; i < 8; ++i) vstore8(square[i], 0, ${target} + i * ${nr});
    }
    for (; k < end_k; ++k)
    for (index_t n = column; n < min(column + 8, end_n); ++n)
    *(${target}) = ${compute.terms(arithmetic, b)};
  }
  % else:
  for (index_t k = first_k; k < end_k; ++k) {
    ${copy_along(arithmetic, b, "n", gemm.tile.lanes, target)}
  }
  % endif
</%def>

## Packs the tile's rows of A.
## Reads: packed_a, first_m, end_m, first_k, end_k, batch.
<%def name="pack_rows(gemm)">
  <%
    arithmetic, a = gemm.contraction.arithmetic, gemm.contraction.a
    target = "packed_a[m - first_m] + (k - first_k)"
  %>
  for (index_t m = first_m; m < end_m; ++m) {
    % if gemm.a_is_along_k:
    ${copy_along(arithmetic, a, "k", gemm.tile.lanes, target)}
    % else:
    ${copy_along(arithmetic, a, "k", 1, target)}
    % endif
  }
</%def>

## Where one row of the tile lies in A.
## Reads: packed_a, first_m, first_k, m_size, batch. Defines: m<row>, a_row<row>.
<%def name="point_at_row(gemm, row)">
  const index_t m${row} = min(first_m + ${row}, m_size - 1);
  % if gemm.packs_a:
  const float *a_row${row} = packed_a[m${row} - first_m];
  % else:
  <% offset = gemm.contraction.a.offset.substitute(m=var(f"m{row}"), k=var("first_k")) %>
  global const float *a_row${row} = ${io.pointer("src", offset)};
  % endif
</%def>

## Prefetches this tile's outputs, and a share of the next tile's rows.
## Reads: p, first_panel, end_panel, first_m, end_m, first_n, first_k, end_k, k_size, batch.
<%def name="prefetch(gemm)">
  <% tile, a, output = gemm.tile, gemm.contraction.a, gemm.contraction.output %>
  // Prefetch the output.
  if (end_k == k_size)
  for (index_t m = first_m; m < end_m; ++m)
  for (index_t i = ${min(LINE, tile.nr) - 1}; i < ${tile.nr}; i += ${LINE}) {
    const index_t n = first_n + i;
    ${io.prefetch(output.tensor, output.offset)}
  }
  % if gemm.a_is_along_k:
  // Prefetch the start of the next tile's rows.
  for (index_t m = end_m + p; m < end_m + ${tile.mr}; m += end_panel - first_panel)
  for (index_t k = first_k; k < min(first_k + ${4 * LINE}, end_k); k += ${LINE}) ${io.prefetch(a.tensor, a.offset)}
  % endif
</%def>

## Stores a tile's sums: for each row its whole vectors, and then each element that is left.
## Reads: sums, first_m, end_m, first_n, end_n, batch.
<%def name="store_tile(gemm)">
  <% tile, contraction = gemm.tile, gemm.contraction %>
  for (index_t m = first_m; m < end_m; ++m) {
    const ${tile.type} *row = sums + (m - first_m) * ${tile.vectors};
    index_t n = first_n;
    #pragma unroll
    for (index_t v = 0; v < ${tile.vectors}; ++v)
    if (n + ${tile.lanes} <= end_n) {
      <% coordinates = contraction.coordinates_at(n=var("n") + lanes(tile.lanes)) %>
      ${io.finish(contraction.epilogue, coordinates, "row[v]", tile.lanes)}
      n += ${tile.lanes};
    }
    #pragma unroll 1
    for (; n < end_n; ++n)
    ${io.finish(contraction.epilogue, contraction.coordinates, "((const float *)row)[n - first_n]")}
  }
</%def>
