## A block's tiles on their way from `sums` to the output.
<%! from primlib.cl.ops.conv.winograd.reader import is_planar %>
<%namespace name="tiles" file="/ops/conv/winograd/tiles.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## `y` to the output's row `row`, with vectors over the channels.
<%def name="finish_pixels(plan)">
  <% tiling, width = plan.tiling, plan.tile.lanes; size, limit = tiling.sizes[1], tiling.axes[1].output %>
  <%vectors:positions size="${tiling.columns}" width="${width}" args="position, bounds">
    % for j in range(min(size, limit)):
    <% column = var("left") + j; inside = [Bound(column, limit)] if j >= (limit % size or size) else [] %>
    ${io.finish(plan.epilogue, [var("image"), position, var("row"), column], f"y[{j}]", width, bounds + inside)}
    % endfor
  </%vectors:positions>
</%def>

## The first `count` pixels of `y`, with vectors over runs of 4, 2 or 1 pixels.
<%def name="finish_runs(plan, count, unrolled)">
  <% width, columns = plan.tile.lanes, plan.tiling.columns %>
  % for start in range(0, count, 4):
  {
    ${io.real(width)} runs[] = {${", ".join(f"y[{min(start + j, count - 1)}]" for j in range(4))}};
    ${tiles.transpose("runs", width)}
    #pragma unroll ${width if unrolled else 1}
    for (index_t c = 0; c < ${width}; ++c) ${f"if (vector * {width} + c < {columns})" * bool(columns % plan.tile.width)} {
      const real4 run = ((real4 *)runs)[c % 4 * ${width // 4} + c / 4];
      % for at, part in {4: [(0, 4)], 3: [(0, 2), (2, 1)], 2: [(0, 2)], 1: [(0, 1)]}[min(4, count - start)]:
      <% channel, pixels = var("vector") * width + var("c", width), var("left") + start + at + lanes(part) %>
      ${io.finish(plan.epilogue, [var("image"), channel, var("row"), pixels], f"run.s{'0123'[at : at + part]}", part)}
      % endfor
    }
  }
  % endfor
</%def>

<%def name="finish_planes(plan)">
  <% size, limit = plan.tiling.sizes[1], plan.tiling.axes[1].output %>
  if (left + ${size} <= ${limit}) {
    ${finish_runs(plan, size, True) if limit >= size else ""}
  } else {
    ${finish_runs(plan, limit % size, False)}
  }
</%def>

<%def name="block(plan)">
  <%
    tiling, tile, output = plan.tiling, plan.tile, plan.epilogue.output
    down, across = tiling.matrices
  %>
  const index_t first_vector = panel * ${tile.vectors}, end_vector = first_vector + panels * ${tile.vectors};
  <%tiles:each plan="${plan}" tensor="${output}" limit="count" start="first_vector" end="end_vector">
    const index_t v = vector - first_vector;
    const ${tile.type} *sum = sums + (v / ${tile.vectors} * rows + t) * ${tile.vectors} + v % ${tile.vectors};
    <%transform:passes name="outputs" first="${down.outputs}" second="${across.outputs}" width="${tile.lanes}">
      <%def name="load()">
        % for j in range(tiling.points[0]):
        x[${j}] = sum[(size_t)sums_step * (i + ${j * tiling.points[1]})];
        % endfor
      </%def>
      <%def name="store()">
        const index_t row = top + i;
        if (row >= ${tiling.axes[0].output}) break;
        ${tiles.fetch_ahead(plan, output)}
        ${(finish_planes if is_planar(output) else finish_pixels)(plan)}
      </%def>
    </%transform:passes>
  </%tiles:each>
</%def>
