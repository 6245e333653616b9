## A block's tiles on their way from the image to `own`, and from `sums` to the output. Vectors run over the channels.
<%namespace name="transform" file="transform.cl.mako"/>
<%namespace name="vectors" file="/register_tile/vectors.cl.mako"/>

## Transposes each 4x4 block of four vectors: four pixels of each channel become the channels of each pixel, or back.
<%def name="transpose(width)">
  <%
    kind = io.real(width)
    def shuffle(first, second, picks):
        parts = (f"{(first, second)[pick // 4]}.s{quad + pick % 4:x}" for quad in range(0, width, 4) for pick in picks)
        return f"({kind})({', '.join(parts)})"
  %>
static inline void transpose(${kind} *v) {
  % for i in (0, 2):
  const ${kind} low${i} = ${shuffle(f"v[{i}]", f"v[{i + 1}]", (0, 4, 1, 5))};
  const ${kind} high${i} = ${shuffle(f"v[{i}]", f"v[{i + 1}]", (2, 6, 3, 7))};
  % endfor
  % for i, half in enumerate(("low", "low", "high", "high")):
  v[${i}] = ${shuffle(f"{half}0", f"{half}2", (2, 3, 6, 7) if i % 2 else (0, 1, 4, 5))};
  % endfor
}
</%def>

## The caller's body for each of `count` tiles `t` and each `vector` from `start` to `end`, in the order of `tensor`.
<%def name="each(plan, tensor, count, start, end, most)">
  <% sweep = plan.sweep(tensor, most); image, top, left = plan.tiling.origin(var("tile")) %>
  for (index_t from = ${start}; from < ${end}; from += ${sweep}) for (index_t t = 0; t < ${count}; ++t) {
    const index_t tile = first + min(t, count - 1), image = ${image}, top = ${top}, left = ${left};
    for (index_t vector = from; vector < min(from + ${sweep}, (index_t)(${end})); ++vector) {
      ${caller.body()}
    }
  }
</%def>

## `x` from row `y` of the image, from column `start` on.
<%def name="load_line(plan, channel, bounds)">
  <%
    image, width, points, axis = plan.image, plan.tile.lanes, plan.tiling.points[1], plan.tiling.axes[1]
    def at(channel, column):
        return image.at([var("image"), channel, var("y"), column])
  %>
  if (start < ${max(0, axis.input - points + 1)}) {
    % if plan.is_planar(image):
      ${io.define("transpose", capture(transpose, width).strip())}
      % for j in sorted({min(j, points - 4) for j in range(0, points, 4)}, reverse=True):
        % for i in range(4):
    <%
      quads = [
          io.load(image, at(channel.at(lane), var("start") + j + lanes(4)), 4, [Bound(b.value.at(lane), b.limit) for b in bounds])
          for lane in range(i, width, 4)
      ]
    %>
    x[${j + i}] = (${io.real(width)})(${", ".join(quads)});
        % endfor
    transpose(x + ${j});
      % endfor
    % else:
      % for j in range(points):
    x[${j}] = ${io.load(image, at(channel, var("start") + j), width, bounds)};
      % endfor
    % endif
  } else {
    % for j in range(points):
    {
      const index_t column = start + ${j};
      x[${j}] = column < ${axis.input} ? ${io.load(image, at(channel, var("column")), width, bounds)} : 0;
    }
    % endfor
  }
</%def>

## Rows past the block's `count` repeat its last tile.
<%def name="read(plan)">
  <%
    tiling, width = plan.tiling, plan.tile.lanes
    (down, across), total = tiling.matrices, -(-tiling.channels // width)
  %>
  <%self:each plan="${plan}" tensor="${plan.image}" count="rows" start="0" end="${total}" most="${total}">
    const index_t start = ${var("left") - tiling.axes[1].before};
    global float *into = own + t * ${plan.pitch} + vector * ${width};
    <%transform:passes name="inputs" first="${across.inputs}" second="${down.inputs}" width="${width}">
      <%def name="load()">
        const index_t y = ${var("top") + var("i") - tiling.axes[0].before};
        % for j in range(tiling.points[1]):
        x[${j}] = 0;
        % endfor
        if (y < ${tiling.axes[0].input}) {
          <%vectors:positions size="${tiling.channels}" width="${width}" args="position, bounds">
            ${load_line(plan, position, bounds)}
          </%vectors:positions>
        }
      </%def>
      <%def name="store()">
        % for j in range(tiling.points[0]):
        *(global ${io.real(width)} *)(into + (size_t)inputs_step * (i + ${j * tiling.points[1]})) = y[${j}];
        % endfor
      </%def>
    </%transform:passes>
  </%self:each>
</%def>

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

## The same, with vectors over runs of 4, 2 or 1 pixels.
<%def name="finish_runs(plan)">
  <% tiling, width = plan.tiling, plan.tile.lanes; size, limit = tiling.sizes[1], tiling.axes[1].output %>
  ${io.define("transpose", capture(transpose, width).strip())}
  % for start in range(0, size, 4):
  {
    ${io.real(width)} runs[] = {${", ".join(f"y[{min(start + j, size - 1)}]" for j in range(4))}};
    transpose(runs);
    for (index_t c = 0, channel = vector * ${width}; c < ${width} && channel < ${tiling.columns}; ++c, ++channel) {
      const real4 run = ((real4 *)runs)[c % 4 * ${width // 4} + c / 4];
      % for test, length in ((f"left + {size} <= {limit}", size), (f"left + {size} > {limit}", limit % size)):
        <% length = max(0, min(4, length - start)) %>
        % for at, part in {4: [(0, 4)], 3: [(0, 2), (2, 1)], 2: [(0, 2)], 1: [(0, 1)], 0: []}[length]:
      <% coordinates = [var("image"), var("channel"), var("row"), var("left") + start + at + lanes(part)] %>
      if (${test}) ${io.finish(plan.epilogue, coordinates, f"run.s{'0123'[at : at + part]}", part)}
        % endfor
      % endfor
    }
  }
  % endfor
</%def>

<%def name="write(plan)">
  <%
    tiling, tile, output = plan.tiling, plan.tile, plan.epilogue.output
    down, across = tiling.matrices
  %>
  const index_t first_vector = panel * ${tile.vectors}, end_vector = first_vector + panels * ${tile.vectors};
  <%self:each plan="${plan}" tensor="${output}" count="count" start="first_vector" end="end_vector" most="${plan.panels * tile.vectors}">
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
        ${(finish_runs if plan.is_planar(output) else finish_pixels)(plan)}
      </%def>
    </%transform:passes>
  </%self:each>
</%def>
