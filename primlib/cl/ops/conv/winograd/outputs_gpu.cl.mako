## A work-item transforms one channel of one tile's sums, and finishes those outputs.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%
  tiling, (tile, channel) = plan.tiling, plan.tile_and_channel
  (down, across), (image, top, left) = tiling.matrices, tiling.origin(tile)
%>
${walk.begin()}
<%transform:passes name="outputs" first="${down.outputs}" second="${across.outputs}" width="${1}" unrolled="${True}">
  <%def name="load()">
    % for j in range(tiling.points[0]):
    x[${j}] = ${io.load(plan.tiles, plan.place(var("i") + j * tiling.points[1]))};
    % endfor
  </%def>
  <%def name="store()">
    % for j in range(tiling.sizes[1]):
    <%
      pixel = [top + var("i", tiling.sizes[0]), left + j]
      inside = [Bound(index, axis.output) for index, axis in zip(pixel, tiling.axes)]
    %>
    ${io.finish(plan.epilogue, [image, channel, *pixel], f"y[{j}]", 1, inside)}
    % endfor
  </%def>
</%transform:passes>
