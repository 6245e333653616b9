## What the attention kernels on matrix units share. `plan.rows` is an `AttentionRows`.

## How many keys a row sees.
## Reads: keys.
<%def name="visible(row)" filter="trim" buffered="True">
  % if plan.op.causal:
  (index_t)clamp((long)((${row}) / ${plan.rows.sharing}) + ${plan.rows.problem.first_visible}, 0L, (long)keys)
  % else:
  keys
  % endif
</%def>

## Finds the work-group's head, its block of rows, and its keys from `start` to `end`.
## Reads: blocks, keys, splits, split_keys. Defines: group, split, heads, head, block, first_row, start, end.
<%def name="locate(tile_rows)">
  const index_t group = get_group_id(0), split = group % splits;
  % if plan.op.causal:
  // Later rows see more keys, so the last block of every head starts first.
  const index_t heads = get_num_groups(0) / splits / blocks;
  const index_t head = group / splits % heads, block = blocks - 1 - group / splits / heads;
  % else:
  const index_t head = group / splits / blocks, block = group / splits % blocks;
  % endif
  const index_t first_row = block * ${tile_rows};
  const index_t start = split * split_keys, end = min(start + split_keys, ${visible(f"first_row + {tile_rows - 1}")});
</%def>
