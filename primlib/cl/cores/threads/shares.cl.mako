## Finds this work-group's equal share of `total` things, among the groups along `dim` of the grid.
## Reads: nothing. Defines: first_<name>, end_<name>.
<%def name="of(name, total, dim=0)">
  const index_t first_${name} = (ulong)get_group_id(${dim}) * ${total} / get_num_groups(${dim});
  const index_t end_${name} = ((ulong)get_group_id(${dim}) + 1) * ${total} / get_num_groups(${dim});
</%def>
