## A block's tiles on their way from `sums`, through the output transform and the epilogue, to the output.
<%! from primlib.cl.ops.conv.winograd.images import pixel_runs %>
<%namespace name="images" file="/ops/conv/winograd/images.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Transforms and stores the block's tiles, for its `panels` from `panel` on.
## Reads: sums, sums_step, first, count, rows, panel, panels. Defines: first_vector, end_vector.
<%def name="block(kernel)">
  <%
    tiling, tile = kernel.tiling, kernel.tile
    down, across = tiling.matrices
  %>
  const index_t first_vector = panel * ${tile.vectors}, end_vector = first_vector + panels * ${tile.vectors};
  <%images:each_tile tiled="${kernel.output}" limit="count" start="first_vector" end="end_vector">
    const index_t v = vector - first_vector;
    const ${tile.type} *sum = sums + (v / ${tile.vectors} * rows + t) * ${tile.vectors} + v % ${tile.vectors};
    <%transform:passes name="outputs" first="${down.outputs}" second="${across.outputs}" width="${tile.lanes}">
      ## Loads column `i` of the positions.
      ## Reads: x, i, sum, sums_step.
      <%def name="load()">
        % for j in range(tiling.points[0]):
        x[${j}] = sum[(size_t)sums_step * (i + ${j * tiling.points[1]})];
        % endfor
      </%def>
      ## Stores row `i` of the tile, or leaves the loop over the rows at the bottom of the image.
      ## Reads: y, i, and what `each_tile` defines. Defines: row.
      <%def name="store()">
        const index_t row = top + i;
        if (row >= ${tiling.output_size[0]}) break;
        ${images.prefetch_row(kernel.output)}
        % if kernel.output.is_planar and 3 in tiling.argument_dims:
        if (left + ${tiling.sizes[1]} <= ${tiling.output_size[1]}) {
          ${store_runs(kernel, tiling.sizes[1], tile.lanes)}
        } else {
          ${store_short_runs(kernel)}
        }
        % elif kernel.output.is_planar:
        ${store_in_planes(kernel)}
        % else:
        ${store_pixels(kernel)}
        % endif
      </%def>
    </%transform:passes>
  </%images:each_tile>
</%def>

## Stores a row of a tile, with vectors over the channels.
## Reads: y, image, row, left, vector.
<%def name="store_pixels(kernel)">
  <%vectors:positions size="${kernel.tiling.columns}" width="${kernel.tile.lanes}" args="position, bounds">
    % for j, inside in enumerate(kernel.pixel_bounds):
    <% coordinates = kernel.output.coordinates(var("image"), position, var("row"), var("left") + j) %>
    ${io.finish(kernel.epilogue, coordinates, f"y[{j}]", kernel.tile.lanes, bounds + inside)}
    % endfor
  </%vectors:positions>
</%def>

## Stores a row of a tile, with vectors over the pixels. The last tile of a row may have fewer of them.
## Reads: y, image, row, left, vector.
<%def name="store_in_planes(kernel)">
  <%
    size, image_width = kernel.tiling.sizes[1], kernel.tiling.axes[1].output
    whole_tiles, rest = divmod(image_width, size)
  %>
  % if whole_tiles and rest:
  if (left + ${size} <= ${image_width}) {
    ${store_runs(kernel, size, kernel.tile.lanes)}
  } else {
    ${store_runs(kernel, rest, 1)}
  }
  % elif whole_tiles:
  ${store_runs(kernel, size, kernel.tile.lanes)}
  % else:
  ${store_runs(kernel, rest, 1)}
  % endif
</%def>

## Stores the pixels that the last tile of a row of varying width has, an element at a time.
## Reads: y, image, row, left, vector.
<%def name="store_short_runs(kernel)">
  <%
    width = kernel.tile.lanes
    coordinates = [var("image"), var("channel"), var("row"), var("left") + var("j")]
  %>
  for (index_t c = 0, channel = vector * ${width}; c < ${width} && channel < ${kernel.tiling.columns}; ++c, ++channel)
  for (index_t j = 0; left + j < ${kernel.tiling.output_size[1]}; ++j) {
    ${io.finish(kernel.epilogue, coordinates, f"((real *)y)[j * {width} + c]")}
  }
</%def>

## Transposes the first `count` pixels of `y` four at a time, and stores each channel's run of them.
## Reads: y, image, row, left, vector.
<%def name="store_runs(kernel, count, unroll)">
  <%
    width, columns = kernel.tile.lanes, kernel.tiling.columns
    channel = var("vector") * width + var("c", width)
  %>
  % for start in range(0, count, 4):
  {
    <% pixels = [f"y[{min(start + j, count - 1)}]" for j in range(4)] %>
    ${io.real(width)} runs[] = {${", ".join(pixels)}};
    ${images.transpose("runs", width)}
    #pragma unroll ${unroll}
    for (index_t c = 0; c < ${width}; ++c)
    % if columns % kernel.tile.nr:
    if (${channel} < ${columns})
    % endif
    {
      const real4 run = ((real4 *)runs)[c % 4 * ${width // 4} + c / 4];
      % for at, length in pixel_runs(min(4, count - start)):
      <% coordinates = [var("image"), channel, var("row"), var("left") + start + at + lanes(length)] %>
      ${io.finish(kernel.epilogue, coordinates, "run.s" + "0123"[at : at + length], length)}
      % endfor
    }
  }
  % endfor
</%def>
