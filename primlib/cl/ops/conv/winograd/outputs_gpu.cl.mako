## Transforms Winograd's sums into the output. A work-item takes one channel of one tile.
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  tiling = plan.tiling
  down, across = tiling.matrices
  rows, columns = tiling.points
  tile_height, tile_width = tiling.sizes
  image, top, left = tiling.origin(plan.tile)
%>
${io.header(f"{tiling}: {rows}x{columns} positions become {tile_height}x{tile_width} outputs.")}
${walk.begin()}
<%transform:passes name="outputs" first="${down.outputs}" second="${across.outputs}" width="${1}" unrolled="${True}">
  ## Loads column `i` of the positions.
  ## Reads: x, i, item.
  <%def name="load()">
    % for j in range(rows):
    x[${j}] = ${io.load(plan.tiles, plan.place(var("i") + j * columns))};
    % endfor
  </%def>
  ## Takes row `i` of the tile through the epilogue, and stores the pixels that lie inside the output.
  ## Reads: y, i, item.
  <%def name="store()">
    % for j in range(tile_width):
    <%
      pixel = [top + var("i", tile_height), left + j]
      inside = [Bound(index, axis.output) for index, axis in zip(pixel, tiling.axes)]
    %>
    ${io.finish(plan.epilogue, [image, plan.channel, *pixel], f"y[{j}]", 1, inside)}
    % endfor
  </%def>
</%transform:passes>
