## A block's tiles on their way from an image, through an `InputTransform`, into scratch.
<%namespace name="images" file="/ops/conv/winograd/images.cl.mako"/>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Transforms `limit` tiles, for the vectors of channels from `start` to `end`.
## With `total`, it also adds every pixel to that C expression.
## Reads: first, count, own_<name>, <name>_step, the variables of the arguments.
<%def name="block(inputs, limit, start, end, total='')">
  <%
    width = inputs.image.lanes
    down, across = inputs.matrices
    step = f"(size_t){inputs.name}_step"
    span, in_span = var("v") // (inputs.span // width), var("v") % (inputs.span // width)
    first_position = span * inputs.image.tiling.positions
  %>
  <%images:each_tile tiled="${inputs.image}" limit="${limit}" start="${start}" end="${end}">
    const index_t v = vector - ${start};
    global float *to = own_${inputs.name} + ${step} * (${first_position}) + t * ${inputs.span} + ${in_span * width};
    <%transform:passes name="${inputs.name}" first="${across}" second="${down}" width="${width}">
      ## Loads row `i` of the tile.
      ## Reads: x, i, and what `each_tile` defines.
      <%def name="load()">
        ${load_row(inputs)}
        % if total:
        ${total} += ${" + ".join(map("x[{}]".format, range(inputs.line)))};
        % endif
      </%def>
      ## Stores column `i` of the positions.
      ## Reads: y, i, to.
      <%def name="store()">
        % for j in range(len(down)):
        *(global ${io.real(width)} *)(to + ${step} * (i + ${j * len(across)})) = y[${j}];
        % endfor
      </%def>
    </%transform:passes>
  </%images:each_tile>
</%def>

## Fills `x` with row `i` of a tile. A row that crosses an edge loads the nearest pixels inside, and shifts them.
## Reads: x, i, and what `each_tile` defines. Defines: row, wanted, nearest.
<%def name="load_row(inputs)">
  <%
    width = inputs.image.lanes
    above, before = inputs.before
    height, image_width = inputs.image.size
  %>
  const index_t row = ${var("top") + var("i") - above}, wanted = ${var("left") - before};
  % if before > 0:
  const index_t nearest = left < ${before} ? 0 : min(wanted, (index_t)(${image_width - inputs.loaded}));
  % else:
  const index_t nearest = min(wanted, (index_t)(${image_width - inputs.loaded}));
  % endif
  % for j in range(inputs.line):
  x[${j}] = 0;
  % endfor
  if (row < ${height}) ${io.guard(inputs.image.depth_bounds)}{
    ${images.prefetch_row(inputs.image)}
    <%vectors:positions size="${inputs.image.channels}" width="${width}" args="position, bounds">
      % if inputs.image.is_planar and inputs.loaded >= 4:
      ${load_from_planes(inputs, position, bounds)}
      % else:
        % for j in range(inputs.loaded):
      x[${j}] = ${load_pixel(inputs, position, j, width, bounds)};
        % endfor
      % endif
    </%vectors:positions>
    if (wanted != nearest) {
      const ${io.real(width)} inside[] = {${", ".join(map("x[{}]".format, range(inputs.loaded)))}, 0};
      % for j in range(inputs.line):
      x[${j}] = inside[min(wanted + ${j} - nearest, (index_t)${inputs.loaded})];
      % endfor
    }
  }
</%def>

## Loads the last 4 and the first 4 pixels of the row from each channel's plane, and transposes them into `x`.
## Reads: x, image, row, nearest, vector.
<%def name="load_from_planes(inputs, channels, bounds)">
  % for j in sorted({0, inputs.loaded - 4}, reverse=True):
    % for lane in range(inputs.image.lanes):
  <% inside = [bound.at(lane) for bound in bounds] %>
  ((real4 *)(x + ${j + lane % 4}))[${lane // 4}] = ${load_pixel(inputs, channels.at(lane), j + lanes(4), 4, inside)};
    % endfor
  ${images.transpose(f"x + {j}", inputs.image.lanes)}
  % endfor
</%def>

## A vector from the image's row, at `pixel` after the nearest one.
## Reads: image, row, nearest, vector.
<%def name="load_pixel(inputs, channel, pixel, width, bounds)" filter="trim">
  <%
    tensor = inputs.image.tensor
    coordinates = inputs.image.coordinates(var("image"), channel, var("row"), var("nearest") + pixel)
  %>
  ${io.load(tensor, tensor.at(coordinates), width, bounds)}
</%def>
