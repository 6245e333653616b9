## A product of two matrices whose sizes are arguments, a tile of registers at a time.
## A work-item is a thread. Rows past the end repeat the last one, columns past it are 0, and neither is stored.
<%namespace name="arithmetic" file="/cores/gemm_gpu/arithmetic.cl.mako"/>
<%namespace name="registers" file="/cores/gemm_cpu/tile.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>
<% problem, tile, aligned = plan.problem, plan.tile, "__attribute__((aligned(64)))" %>

## The caller's body from `first` to `end` on an axis: for whole vectors, then for each element that is left.
<%def name="along(axis, first, end, width)">
  index_t ${axis} = ${first};
  % if width > 1:
  for (; ${axis} + ${width} <= ${end}; ${axis} += ${width}) {
    ${caller.body(width=width, at={axis: var(axis) + lanes(width)})}
  }
  % endif
  for (; ${axis} < ${end}; ++${axis}) {
    ${caller.body(width=1, at={})}
  }
</%def>

<%def name="copy(operand, width, target)">
  <% value = capture(arithmetic.terms, plan.problem, operand, width).strip() %>
  ${f"vstore{width}({value}, 0, {target})" if width > 1 else f"*({target}) = {value}"};
</%def>

<%def name="copy_panel(tile)">
  <% target = f"right_block[p] + (k - first_k) * {tile.width} + (n - first_n)" %>
  % if plan.is_along_k("b"):
  for (index_t column = first_n; column < end_n; column += 8) {
    index_t k = first_k;
    for (; column + 8 <= end_n && k + 8 <= end_k; k += 8) {
      float8 square[8];
      #pragma unroll
      for (index_t i = 0; i < 8; ++i) {
        ${copy(plan.problem.b.substitute(n=var("column") + var("i"), k=var("k") + lanes(8)), 8, "(float *)(square + i)")}
      }
      ${vectors.transpose("float")}
      #pragma unroll
      for (index_t i = 0, n = column; i < 8; ++i) vstore8(square[i], 0, ${target} + i * ${tile.width});
    }
    for (; k < end_k; ++k) for (index_t n = column; n < min(column + 8, end_n); ++n) {
      ${copy(plan.problem.b, 1, target)}
    }
  }
  % else:
  for (index_t k = first_k; k < end_k; ++k) {
    <%self:along axis="n" first="first_n" end="end_n" width="${tile.lanes}" args="width, at">
      ${copy(plan.problem.b.substitute(**at), width, target)}
    </%self:along>
  }
  % endif
</%def>

<%def name="point_at_row(r)">
  % if plan.left_in_place:
  const index_t m${r} = min(first_m + ${r}, m_size - 1);
  global const float *left${r} = ${io.pointer("src", plan.problem.a.offset.substitute(m=var(f"m{r}"), k=var("first_k")))};
  % else:
  const float *left${r} = left_block[min(first_m + ${r}, m_size - 1) - first_m];
  % endif
</%def>

## This tile's outputs, and a share of the next tile's rows.
<%def name="prefetch(tile, problem)">
  if (end_k == k_size) for (index_t m = first_m; m < end_m; ++m)
  for (index_t i = ${min(16, tile.width) - 1}; i < ${tile.width}; i += 16) {
    const index_t n = first_n + i;
    ${io.prefetch(problem.epilogue.output, problem.epilogue.output.at(problem.coordinates))}
  }
  % if plan.is_along_k("a"):
  for (index_t m = end_m + p; m < end_m + ${tile.rows}; m += end_panel - first_panel)
  for (index_t k = first_k; k < min(first_k + 64, end_k); k += 16) ${io.prefetch(problem.a.tensor, problem.a.offset)}
  % endif
</%def>

<%def name="finish(problem, value, width, at)">
  ${io.finish(problem.epilogue, [own.substitute(**at) for own in problem.coordinates], value, width)}
</%def>

<%def name="panels(tile)">
  for (index_t p = 0, first_n = first_panel * ${tile.width}; p < end_panel - first_panel; ++p, first_n += ${tile.width}) {
    const index_t end_n = min(first_n + ${tile.width}, n_size);
    ${caller.body()}
  }
</%def>

${io.define("multiply", capture(registers.function, tile, "global" if plan.left_in_place else "private", "private", steps=plan.steps).strip())}
const index_t batch = get_group_id(2);
const index_t panels = (n_size + ${tile.width - 1}) / ${tile.width}, tiles = (m_size + ${tile.rows - 1}) / ${tile.rows};
${shares.of("panel", "panels")}
${shares.of("tile", "tiles", 1)}
% if not plan.left_in_place:
float left_block[${tile.rows}][${plan.block.depth + 16}] ${aligned};
% endif
float right_block[${plan.block.panels}][${plan.block.depth * tile.width + 16}] ${aligned};
${tile.type} partial_sums[${plan.block.tiles}][${plan.block.panels}][${tile.size}] ${aligned};
for (index_t first_k = 0; first_k < k_size; first_k += ${plan.block.depth}) {
  const index_t end_k = min(first_k + ${plan.block.depth}, k_size);
  <%self:panels tile="${tile}">
    if (end_n - first_n < ${tile.width})
    for (index_t i = 0; i < (end_k - first_k) * ${tile.width}; ++i) right_block[p][i] = 0.0f;
    ${copy_panel(tile)}
  </%self:panels>
  for (index_t tile = first_tile; tile < end_tile; ++tile) {
    const index_t first_m = tile * ${tile.rows}, end_m = min(first_m + ${tile.rows}, m_size);
    % if not plan.left_in_place:
    for (index_t m = first_m; m < end_m; ++m) {
      <%self:along axis="k" first="first_k" end="end_k" width="${tile.lanes if plan.is_along_k('a') else 1}" args="width, at">
        ${copy(problem.a.substitute(**at), width, "left_block[m - first_m] + (k - first_k)")}
      </%self:along>
    }
    % endif
    % for r in range(tile.rows):
    ${point_at_row(r)}
    % endfor
    <%self:panels tile="${tile}">
      ${tile.type} *sums = partial_sums[k_size > ${plan.block.depth} ? tile - first_tile : 0][p];
      ${prefetch(tile, problem)}
      multiply(sums, first_k, end_k - first_k, right_block[p], ${", ".join(f"left{r}" for r in range(tile.rows))});
      if (end_k == k_size) for (index_t m = first_m; m < end_m; ++m) {
        const ${tile.type} *row = sums + (m - first_m) * ${tile.vectors};
        index_t n = first_n;
        #pragma unroll
        for (index_t v = 0; v < ${tile.vectors}; ++v) if (n + ${tile.lanes} <= end_n) {
          ${finish(problem, "row[v]", tile.lanes, {"n": var("n") + lanes(tile.lanes)})}
          n += ${tile.lanes};
        }
        #pragma unroll 1
        for (; n < end_n; ++n) ${finish(problem, "((const float *)row)[n - first_n]", 1, {})}
      }
    </%self:panels>
  }
}
