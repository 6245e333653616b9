## A work-item transforms one channel of one tile of the image.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%
  tiling, (tile, channel) = plan.tiling, plan.tile_and_channel
  (down, across), (rows, columns), (image, top, left) = tiling.matrices, tiling.axes, tiling.origin(tile)
%>
${walk.begin()}
<%transform:passes name="inputs" first="${across.inputs}" second="${down.inputs}" width="${1}" unrolled="${True}">
  <%def name="load()">
    const index_t row = ${top + var("i") - rows.before};
    % for j in range(tiling.points[1]):
    {
      const index_t column = ${left + j - columns.before};
      <% inside = [Bound(var("row"), rows.input), Bound(var("column"), columns.input)] %>
      x[${j}] = ${io.load(plan.image, plan.image.at([image, channel, var("row"), var("column")]), 1, inside)};
    }
    % endfor
  </%def>
  <%def name="store()">
    % for j in range(tiling.points[0]):
    ${io.store(plan.tiles, plan.place(var("i") + j * tiling.points[1]), f"y[{j}]")}
    % endfor
  </%def>
</%transform:passes>
