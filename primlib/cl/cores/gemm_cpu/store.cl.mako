## A strip's finished sums in one panel, on their way through the epilogue to the output.
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Stores all of them.
## Reads: sums, first_m, end_m, panel, m_size, n_size, batch.
<%def name="strip(gemm)">
  % if gemm.store.column_run:
  ${by_columns(gemm)}
  % elif gemm.store.is_unrolled:
  #pragma unroll
  for (index_t r = 0, m = first_m; r < ${gemm.tile.mr}; ++r, ++m) {
    % if gemm.evens_out_tiles:
    if (m < end_m)
    % elif gemm.has_partial_tile:
    if (m < m_size)
    % endif
    ${row(gemm)}
  }
  % else:
  for (index_t m = first_m; m < end_m; ++m) {
    ${row(gemm)}
  }
  % endif
</%def>

## Stores row `m`, a vector at a time. It is one C statement.
## Reads: sums, m, first_m, panel, n_size, batch.
<%def name="row(gemm)">
  <% tile, n = gemm.tile, gemm.contraction.n %>
  % if gemm.store.is_by_rows:
  #pragma unroll ${tile.vectors}
  % else:
  #pragma unroll 1
  % endif
  for (index_t v = 0; v < ${tile.vectors}; ++v) {
    const index_t vector = panel * ${tile.vectors} + v;
    % if gemm.contraction.varies("n"):
    <% position, total = var("vector") * tile.lanes + lanes(tile.lanes), f"sums[(m - first_m) * {tile.vectors} + v]" %>
    if (vector < n_size / ${tile.lanes}) {
      ${finish(gemm, total, tile.lanes, (), n=position)}
    } else if (vector * ${tile.lanes} < n_size) {
      ${finish(gemm, total, tile.lanes, [Bound(position, "n_size")], n=position)}
    }
    % else:
    <%vectors:positions size="${n}" width="${tile.lanes}" is_inside="${not gemm.has_partial_panel}"
                        args="position, bounds">
      ${finish(gemm, f"sums[(m - first_m) * {tile.vectors} + v]", tile.lanes, bounds, n=position)}
    </%vectors:positions>
    % endif
  }
</%def>

## Stores 8 rows at a time by columns, where they are all in the strip and contiguous. The other rows go one by one.
## Reads: sums, first_m, end_m, panel, n_size, batch.
<%def name="by_columns(gemm)">
  for (index_t start = first_m - first_m % 8; start < end_m; start += 8) {
    if (start >= first_m && start + 8 <= end_m${vectors.and_in_one_run(gemm.store.column_run, "start")}) {
      ${transposed_squares(gemm)}
      continue;
    }
    for (index_t m = max(start, first_m); m < min(start + 8, end_m); ++m) {
      ${row(gemm)}
    }
  }
</%def>

## Transposes each square of the 8 rows from `start` on, and stores its columns as vectors.
## Reads: sums, start, first_m, panel, n_size, batch.
<%def name="transposed_squares(gemm)">
  <% run, nr, scalar = gemm.store.column_run, gemm.tile.nr, gemm.arithmetic.accumulator %>
  ${vectors.locate(run, "start")}
  #pragma unroll 1
  for (index_t column = 0; column < ${nr}; column += 8) {
    ${scalar}8 square[8];
    #pragma unroll
    for (index_t i = 0; i < 8; ++i)
    square[i] = *(${scalar}8 *)((${scalar} *)sums + (start - first_m + i) * ${nr} + column);
    ${vectors.transpose(scalar)}
    #pragma unroll
    for (index_t i = 0; i < 8; ++i) {
      const index_t n = panel * ${nr} + column + i;
      % if gemm.has_partial_panel:
      if (n < n_size)
      % endif
      ${finish(gemm, "square[i]", 8, (), m=run.position)}
    }
  }
</%def>

## Takes a vector of sums through the epilogue. `position` gives its lanes' place along m or n.
## Reads: the other of m and n, batch, split.
<%def name="finish(gemm, total, width, bounds, **position)" filter="trim">
  <% coordinates = gemm.contraction.coordinates_at(**position) %>
  ${compute.finish(gemm.arithmetic, gemm.contraction.epilogue, coordinates, total, width, bounds)}
</%def>
