## Zero points in a GEMM of bytes, which multiplies the factors as they are stored. With the zero points za and zb:
##     sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za)
## The result fits 32 bits, but its parts may not, so they are unsigned and wrap around.
<%! from primlib.cl.cores.arithmetic import Arithmetic %>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>

## sum(a - za) for each of the work-item's rows. The caller's body defines `row`, which points at row `m`.
## Reads: first_row, end_row, zero_point. Defines: row_sums.
<%def name="sum_rows(gemm)">
  <% words, *taps = gemm.word_loops %>
  uint row_sums[${gemm.block.tiles * gemm.tile.mr}];
  for (index_t m = first_row; m < end_row; ++m) {
    ${caller.body()}
    uint total = 0;
    <% position = "i" %>
    % for size, stride in taps:
    <% position += f" + tap{loop.index} * {stride}" %>
    for (size_t tap${loop.index} = 0; tap${loop.index} < ${size}; ++tap${loop.index})
    % endfor
    for (size_t i = 0; i < ${words.size}; ++i) {
      const uint word = row[${position}], pairs = (word & 0xff00ff) + (word >> 8 & 0xff00ff);
      total += (pairs & 0xffff) + (pairs >> 16);
    }
    row_sums[m - first_row] = total - (uint)zero_point * ${gemm.contraction.k};
  }
</%def>

## za * sum(b) and zb, for each column of the panel.
## Reads: zero_point, b_panel, panel, batch. Defines: excess, b_zero_points.
<%def name="prepare_panel(gemm)">
  <% tile, given = gemm.tile, gemm.contraction.b.zero_points %>
  % if gemm.column_sums_kernel:
  ${io.vector("int", tile.lanes)} excess[${tile.vectors}];
  if (zero_point) {
    const aliased_word ones = 0x01010101;
    column_sums(excess, false, ${gemm.steps}, b_panel, &ones);
    for (index_t v = 0; v < ${tile.vectors}; ++v) excess[v] *= zero_point;
  }
  % endif
  % if given:
  ${io.vector("uint", tile.lanes)} b_zero_points[${tile.vectors}];
  for (index_t i = 0; i < ${tile.nr}; ++i) {
    const index_t n = min(panel * ${tile.nr} + i, (index_t)${gemm.contraction.n - 1});
    ((aliased_word *)b_zero_points)[i] = ${io.read(given.tensor, given.offset)};
  }
  % endif
</%def>

## Subtracts both parts from the sums of row `m`.
## Reads: sums, m, first_m, first_row, zero_point, excess, b_zero_points, row_sums.
<%def name="correct_row(gemm)">
  % if gemm.column_sums_kernel:
  if (zero_point)
  ${subtract(gemm, "excess[v]")}
  % endif
  % if gemm.needs_row_sums:
  ${subtract(gemm, "b_zero_points[v] * row_sums[m - first_row]")}
  % endif
</%def>

## Subtracts `part` from each vector `v` of the row's sums. It is one C statement.
## Reads: sums, m, first_m.
<%def name="subtract(gemm, part)">
  <% lanes, total = gemm.tile.lanes, f"sums[(m - first_m) * {gemm.tile.vectors} + v]" %>
  #pragma unroll
  for (index_t v = 0; v < ${gemm.tile.vectors}; ++v)
  ${total} = as_int${lanes}(as_uint${lanes}(${total}) - as_uint${lanes}(${part}));
</%def>

## If a zero point is too large for the micro-kernel, this computes the whole block in plain 64-bit sums, and returns.
## Reads: first_row, end_row, first_panel, end_panel, batch. Defines: are_zero_points_small.
<%def name="slow_path(gemm)">
  <% contraction, nr, wide = gemm.contraction, gemm.tile.nr, Arithmetic("long") %>
  // Large zero points take a slow path.
  bool are_zero_points_small = true;
  % for tensor, offset, lowest, highest in gemm.zero_point_ranges:
  <% value = io.read(tensor, offset) %>
  are_zero_points_small &= clamp((int)${value}, ${lowest}, ${highest}) == ${value};
  % endfor
  if (!are_zero_points_small) {
    for (index_t m = first_row; m < end_row; ++m)
    for (index_t n = first_panel * ${nr}; n < min(end_panel * ${nr}, (index_t)${contraction.n}); ++n) {
      long sum = 0;
      #pragma clang loop vectorize(disable)  // Intel's compiler crashes in the attempt
      for (index_t k = 0; k < ${contraction.k}; ++k)
      sum += ${compute.terms(wide, contraction.a)} * ${compute.terms(wide, contraction.b)};
      ${compute.finish(wide, contraction.epilogue, contraction.coordinates, "sum")}
    }
    return;
  }
</%def>
