## How Winograd's CPU kernels go through a block of `count` tiles from `first` on, with vectors of channels.
<%!
  from primlib.cl.codegen.swizzle import interleave
  from primlib.cl.cores.gemm_cpu.blocking import LINE
%>

## The caller's body for each tile `t` below `limit` and each `vector` from `start` to `end`, a sweep at a time.
## Past the block's `count`, its last tile repeats. The body finds the tile's first output at `image`, `top` and `left`,
## and the tile and vector that are worth prefetching at next_image, next_top, next_left and next_vector.
## Reads: first, count, the variables of the arguments.
<%def name="each_tile(tiled, limit, start, end)">
  for (index_t sweep = ${start}; sweep < ${end}; sweep += ${tiled.sweep})
  for (index_t t = 0; t < ${limit}; ++t) {
    const bool is_last_sweep = sweep + ${tiled.sweep} >= ${tiled.vectors};
    const index_t tile = first + min(t, count - 1);
    % if tiled.sweep < tiled.vectors:
    const index_t next_tile = tile + (is_last_sweep ? count : 0);
    % else:
    const index_t next_tile = tile + (is_last_sweep ? 1 : 0);
    % endif
    % for prefix in ("", "next_"):
    <% image, top, left = tiled.tiling.origin(var(f"{prefix}tile")) %>
    const index_t ${prefix}image = ${image}, ${prefix}top = ${top}, ${prefix}left = ${left};
    % endfor
    for (index_t vector = sweep; vector < min(sweep + ${tiled.sweep}, (index_t)(${end})); ++vector) {
      % if tiled.sweep < tiled.vectors:
      const index_t next_vector = is_last_sweep ? vector - sweep : vector + ${tiled.sweep};
      % else:
      const index_t next_vector = vector;
      % endif
      ${caller.body()}
    }
  }
</%def>

## Prefetches row `i` of what `each_tile` comes to later. In a plane, one tile for each cache line does it.
## Reads: i, next_image, next_top, next_left, next_vector.
<%def name="prefetch_row(tiled)">
  % if tiled.is_planar:
  if (next_left % ${LINE} < ${tiled.tiling.sizes[1]})
  % endif
  {
    % for offset in tiled.prefetch_offsets():
    ${io.prefetch(tiled.tensor, offset)}
    % endfor
  }
</%def>

## Transposes each 4x4 square of the four vectors at `vectors`: pixels of a channel become channels of a pixel, or back.
## Reads: the variables of `vectors`.
<%def name="transpose(vectors, width)">
  ${io.define("transpose", transpose_function(io.real(width), width))}
  transpose(${vectors});
</%def>

## The function that `transpose` calls.
## Reads: nothing. Defines: transpose.
<%def name="transpose_function(kind, width)" filter="trim" buffered="True">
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
