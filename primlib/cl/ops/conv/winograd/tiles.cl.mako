## What the CPU's kernels share. A thread works on a block of `count` tiles from `first`, with vectors of channels.
<%!
  from primlib.cl.cores.gemm_cpu.blocking import LINE, MicroTile
  from primlib.cl.codegen.swizzle import interleave
  from primlib.cl.ops.conv.winograd.reader import is_planar, sweep
  from primlib.cl.ops.conv.winograd.schedule import SHORTER
%>
<%namespace name="transform" file="/ops/conv/winograd/transform.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="prefetch" file="/cores/gemm_cpu/prefetch.cl.mako"/>
<%namespace name="registers" file="/cores/gemm_cpu/tile.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## This thread's panels and tiles, and its number.
<%def name="thread(panels)">
  ${shares.of("panel", panels)}
  ${shares.of("tile", "tiles", 1)}
  const size_t thread = get_group_id(1) * get_num_groups(0) + get_group_id(0);
</%def>

## Divides `wanted` rows evenly among register tiles. If those would be too short, `rows` is more than was wanted.
<%def name="divide(tile, wanted)">
  const index_t groups = (${wanted} + ${tile.rows - 1}) / ${tile.rows}, rows = max(${wanted}, groups * ${tile.rows - SHORTER});
  const index_t shortest = rows / groups, taller = rows % groups;
</%def>

## Runs each of those register tiles. The caller's body defines `into`, `left` and `ahead` for `group`, from `row` on.
<%def name="multiply(tile, pitch, arguments, fetches, steps=None)">
  ${io.define("fetch", capture(prefetch.function).strip())}
  for (index_t group = 0, row = 0; group < groups; ++group) {
    const index_t height = shortest + (group < taller);
    ${caller.body()}
    % for height in range(tile.rows - SHORTER, tile.rows + 1):
    <% name, shape = f"multiply{height}", MicroTile(height, tile.vectors, tile.lanes) %>
    ${io.define(name, capture(registers.function, shape, "global", "global", name, fetches, steps).strip())}
    if (height == ${height}) ${name}(into, ${arguments}, ahead, stride, ${", ".join(f"left + {r * pitch}" for r in range(height))});
    % endfor
    row += height;
  }
</%def>

## The caller's body for each tile `t` below `limit` and each `vector` from `start` to `end`, in the order of `tensor`.
## Past the block's `count`, its last tile repeats.
<%def name="each(plan, tensor, limit, start, end)">
  <% step, total = sweep(tensor, plan.tile.lanes), -(-tensor.desc.dims[1] // plan.tile.lanes) %>
  for (index_t from = ${start}; from < ${end}; from += ${step}) for (index_t t = 0; t < ${limit}; ++t) {
    const bool is_last = from + ${step} >= ${total};
    const index_t tile = first + min(t, count - 1), next_tile = tile + (is_last ? ${"count" if step < total else 1} : 0);
    % for prefix in ("", "next_"):
    <% image, top, left = plan.tiling.origin(var(f"{prefix}tile")) %>
    const index_t ${prefix}image = ${image}, ${prefix}top = ${top}, ${prefix}left = ${left};
    % endfor
    for (index_t vector = from; vector < min(from + ${step}, (index_t)(${end})); ++vector) {
      const index_t next_vector = ${f'is_last ? vector - from : vector + {step}' if step < total else 'vector'};
      ${caller.body()}
    }
  }
</%def>

## Asks for line `i` of what `each` comes to later: the next tile, the next sweep's channels, or the next block.
<%def name="fetch_ahead(plan, tensor)">
  <%
    width, size = plan.tile.lanes, plan.tiling.sizes[1]
    at = lambda channel, pixel: tensor.at([var("next_image"), var("next_vector") * width + channel, var("next_top") + var("i"), var("next_left") + pixel])
  %>
  ${f"if (next_left % {LINE} < {size})" if is_planar(tensor) else ""} {
    % for offset in [at(c, size) for c in range(width)] if is_planar(tensor) else [at(0, j) for j in range(size)]:
    ${io.prefetch(tensor, offset)}
    % endfor
  }
</%def>

## Turns each 4x4 square of the four vectors at `v`: four pixels of each channel become channels of each pixel, or back.
<%def name="transpose(v, width)">
  ${io.define("transpose", capture(transpose_function, io.real(width), width).strip())}transpose(${v});
</%def>

<%def name="transpose_function(kind, width)">
static inline void transpose(${kind} *v) {
  % for half in (0, 1):
    % for i in (0, 2):
  const ${kind} pairs${half}${i} = ${interleave(kind, (f"v[{i}]", f"v[{i + 1}]"), range(2 * half, width, 4), 1)};
    % endfor
  % endfor
  % for i in range(4):
  v[${i}] = ${interleave(kind, (f"pairs{i // 2}0", f"pairs{i // 2}2"), range(i % 2 * 2, width, 4), 2)};
  % endfor
}
</%def>

## Loads `count` pixels into `x`, from column `nearest` of the tensor's row `y` on.
<%def name="load_pixels(tensor, count, width, channel, bounds)">
  <% at = lambda channel, pixel: tensor.at([var("image"), channel, var("y"), var("nearest") + pixel]) %>
  % if is_planar(tensor) and count >= 4:
    % for j in sorted({0, count - 4}, reverse=True):
      % for lane in range(width):
  <% own = [bound.at(lane) for bound in bounds] %>
  ((real4 *)(x + ${j + lane % 4}))[${lane // 4}] = ${io.load(tensor, at(channel.at(lane), j + lanes(4)), 4, own)};
      % endfor
  ${transpose(f"x + {j}", width)}
    % endfor
  % else:
    % for j in range(count):
  x[${j}] = ${io.load(tensor, at(channel, j), width, bounds)};
    % endfor
  % endif
</%def>

## Fills `x` with line `i` of a tile. One that crosses an edge loads the nearest pixels inside, and shifts them.
<%def name="load_line(plan, reader)">
  <%
    tensor, width, (above, before), size = reader.tensor, plan.tile.lanes, reader.before, reader.matrices[1].shape[1]
    _, channels, rows, columns = tensor.desc.dims
    count = min(size, columns)
  %>
  const index_t y = ${var("top") + var("i") - above}, start = ${var("left") - before};
  const index_t nearest = left < ${max(0, before)} ? 0 : min(start, (index_t)${columns - count});
  % for j in range(size):
  x[${j}] = 0;
  % endfor
  if (y < ${rows}) {
    ${fetch_ahead(plan, tensor)}
    <%vectors:positions size="${channels}" width="${width}" args="position, bounds">
      ${load_pixels(tensor, count, width, position, bounds)}
    </%vectors:positions>
    if (start != nearest) {
      const ${io.real(width)} inside[] = {${", ".join(f"x[{j}]" for j in range(count))}, 0};
      % for j in range(size):
      x[${j}] = inside[min(start + ${j} - nearest, (index_t)${count})];
      % endfor
    }
  }
</%def>

## Transforms `limit` tiles, for the vectors from `start` to `end`. Positions lie `<name>_step` floats apart.
## With `total`, it also adds the pixels to that vector.
<%def name="read(plan, reader, limit, start, end, total='')">
  <%
    width, (down, across), step = plan.tile.lanes, reader.matrices, f"(size_t){reader.name}_step"
    spans, within = var("v") // (reader.span // width), var("v") % (reader.span // width)
  %>
  <%self:each plan="${plan}" tensor="${reader.tensor}" limit="${limit}" start="${start}" end="${end}">
    const index_t v = vector - ${start};
    global float *into = own_${reader.name} + ${step} * (${spans * plan.tiling.positions}) + t * ${reader.span} + ${within * width};
    <%transform:passes name="${reader.name}" first="${across}" second="${down}" width="${width}">
      <%def name="load()">
        ${load_line(plan, reader)}
        % if total:
        ${total} += ${" + ".join(f"x[{j}]" for j in range(across.shape[1]))};
        % endif
      </%def>
      <%def name="store()">
        % for j in range(len(down)):
        *(global ${io.real(width)} *)(into + ${step} * (i + ${j * len(across)})) = y[${j}];
        % endfor
      </%def>
    </%transform:passes>
  </%self:each>
</%def>
