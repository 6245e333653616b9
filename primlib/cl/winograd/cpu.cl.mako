## A work-item is a thread. For each block of its tiles, it transforms the image into its part of `inputs`. Then, for
## each block of its panels, it computes every position's product into `sums`, and transforms those into the output.
<%! from primlib.cl.winograd.schedule import SUMS %>
<%namespace name="registers" file="/register_tile/tile.cl.mako"/>
<%namespace name="prefetch" file="/register_tile/prefetch.cl.mako"/>
<%namespace name="tiles" file="cpu_tiles.cl.mako"/>
<% tiling, tile, channels = plan.tiling, plan.tile, plan.tiling.channels %>

<%def name="share(name, total, dim)">
  const index_t first_${name} = (ulong)get_group_id(${dim}) * ${total} / get_num_groups(${dim});
  const index_t end_${name} = ((ulong)get_group_id(${dim}) + 1) * ${total} / get_num_groups(${dim});
</%def>

## One chunk of a panel, times all the block's rows. Meanwhile, each register tile fetches its part of the next chunk.
<%def name="product(tile)">
  for (index_t group = 0, row = 0; group < groups; ++group) {
    const index_t height = shortest + (group < taller);
    global const float *left = own + position * inputs_step + row * ${plan.pitch} + term;
    ${tile.type} *into = sums + position * sums_step + (p * rows + row) * ${tile.vectors};
    global const char *ahead = (global const char *)next + group * stride * ${plan.chunk // 4 * plan.fetches};
    % for height in plan.heights:
    <% lefts = ", ".join(f"left + {r * plan.pitch}" for r in range(height)) %>
    if (height == ${height}) multiply${height}(into, term, terms, right, ahead, stride, ${lefts});
    % endfor
    row += height;
  }
</%def>

${io.define("fetch", capture(prefetch.function).strip())}
% for height in plan.heights:
<% name, shape = f"multiply{height}", type(tile)(height, tile.vectors, tile.lanes) %>
${io.define(name, capture(registers.function, shape, "global", "global", name, plan.fetches).strip())}
% endfor
${share("panel", plan.panels, 0)}
${share("tile", "tiles", 1)}
global float *own = inputs + (get_group_id(1) * get_num_groups(0) + get_group_id(0)) * ${tiling.positions} * inputs_step;
${tile.type} sums[${SUMS // tile.lanes}] __attribute__((aligned(64)));
for (index_t first = first_tile, count; first < end_tile; first += count) {
  count = min(block_tiles, end_tile - first);
  const index_t groups = (count + ${tile.rows - 1}) / ${tile.rows}, rows = max(count, groups * ${plan.heights[0]});
  const index_t shortest = rows / groups, taller = rows % groups;
  const index_t stride = min((index_t)64, (${16 * tile.width // plan.fetches - 1} + groups) / groups);
  ${tiles.read(plan)}
  for (index_t panel = first_panel; panel < end_panel; panel += block_panels) {
    const index_t panels = min(block_panels, end_panel - panel);
    const index_t next_panel = panel + panels < end_panel ? panel + panels : first_panel;
    for (index_t position = 0; position < ${tiling.positions}; ++position) {
      const index_t following = position < ${tiling.positions - 1} ? (position + 1) * ${plan.panels} + panel : next_panel;
      global const float *right = ${plan.weights.name} + (position * ${plan.panels} + panel) * ${channels * tile.width};
      for (index_t p = 0; p < panels; ++p) for (index_t term = 0; term < ${channels}; term += ${plan.chunk}) {
        const index_t terms = min((index_t)${plan.chunk}, ${channels} - term);
        const bool is_last = p + 1 == panels && term + terms == ${channels};
        global const float *next = is_last ? ${plan.weights.name} + following * ${channels * tile.width} : right + terms * ${tile.width};
        ${product(tile)}
        right = next;
      }
    }
    ${tiles.write(plan)}
  }
}
