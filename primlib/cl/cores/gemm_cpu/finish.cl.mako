## A strip's finished sums in one panel, on their way through the epilogue. `sums` starts at `first_row`.
<%! from primlib.cl.cores.gemm_cpu.blocking import SQUARE %>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

<%def name="store(plan, value, width, bounds=(), **position)">
  <% coordinates = [coordinate.substitute(**position) for coordinate in plan.sums.coordinates] %>
  <% finish = io.finish_integers if plan.problem.arithmetic.total == "int" else io.finish %>
  ${finish(plan.sums.epilogue, coordinates, value, width, bounds)}
</%def>

<%def name="row(plan)">
  <% tile = plan.tile %>
  #pragma unroll ${tile.vectors if plan.is_by_rows(plan.output) else 1}
  for (index_t v = 0; v < ${tile.vectors}; ++v) {
    const index_t vector = panel * ${tile.vectors} + v;
    <%vectors:positions size="${plan.sums.n}" width="${tile.lanes}" is_inside="${plan.sums.n % tile.width == 0}" args="position, bounds">
      ${store(plan, f"sums[(m - first_row) * {tile.vectors} + v]", tile.lanes, bounds, n=position)}
    </%vectors:positions>
  }
</%def>

<%def name="by_rows(plan)">
  % if plan.unrolls_finish:
  #pragma unroll
  for (index_t r = 0, m = first_row; r < ${plan.tile.rows}; ++r, ++m) ${"if (m < rows)" * plan.is_ragged}
  % else:
  for (index_t m = first_row; m < end_row; ++m)
  % endif
  ${row(plan)}
</%def>

<%def name="by_columns(plan)">
  <% run, width, kind = plan.output_run, plan.tile.width, plan.problem.arithmetic.total %>
  for (index_t start = first_row - first_row % ${SQUARE}; start < end_row; start += ${SQUARE}) {
    <%vectors:within run="${run}" start="start" test="start >= first_row && start + 8 <= end_row">
      #pragma unroll 1
      for (index_t column = 0; column < ${width}; column += 8) {
        ${kind}8 square[8];
        #pragma unroll
        for (index_t i = 0; i < 8; ++i) square[i] = *(${kind}8 *)((${kind} *)sums + (start - first_row + i) * ${width} + column);
        ${vectors.transpose(kind)}
        #pragma unroll
        for (index_t i = 0; i < 8; ++i) {
          const index_t n = panel * ${width} + column + i;
          if (${"true" if plan.sums.n % width == 0 else f"n < {plan.sums.n}"}) ${store(plan, "square[i]", SQUARE, m=run.position)}
        }
      }
    </%vectors:within>
    for (index_t m = max(start, first_row); m < min(start + ${SQUARE}, end_row); ++m)
    ${row(plan)}
  }
</%def>
