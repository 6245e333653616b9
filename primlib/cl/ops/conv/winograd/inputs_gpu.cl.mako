## Transforms the image's tiles for Winograd's algorithm. A work-item takes one channel of one tile.
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  tiling = plan.tiling
  down, across = tiling.matrices
  rows, columns = tiling.points
  image, top, left = tiling.origin(plan.tile)
  pixel = [var("row"), var("column")]
  offset = plan.image.at([image, plan.channel, *pixel])
  inside = [Bound(index, axis.input) for index, axis in zip(pixel, tiling.axes)]
%>
${io.header(f"{tiling}: {rows}x{columns} pixels become as many positions.")}
${walk.begin()}
<%transform:passes name="inputs" first="${across.inputs}" second="${down.inputs}" width="${1}" unrolled="${True}">
  ## Loads row `i` of the tile's pixels. Those in the padding are 0.
  ## Reads: x, i, item. Defines: row.
  <%def name="load()">
    const index_t row = ${top + var("i") - tiling.before[0]};
    % for j in range(columns):
    {
      const index_t column = ${left + j - tiling.before[1]};
      x[${j}] = ${io.load(plan.image, offset, 1, inside)};
    }
    % endfor
  </%def>
  ## Stores column `i` of the positions.
  ## Reads: y, i, item.
  <%def name="store()">
    % for j in range(rows):
    ${io.store(plan.tiles, plan.place(var("i") + j * columns), f"y[{j}]")}
    % endfor
  </%def>
</%transform:passes>
