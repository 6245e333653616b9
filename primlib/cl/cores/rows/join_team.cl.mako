## Places a work-item in its team, in work-groups of `group`. Neighbouring work-items should read neighbouring memory,
## so they are members of one team or, if the teams are `interleaved`, of neighbouring teams.
## Reads: team_size. Defines: local_id, team, member, member_stride (between a team's members in the work-group).
<%def name="join(group, interleaved)">
  const index_t local_id = get_local_id(0);
  const index_t teams_per_group = ${group} / team_size;
  % if interleaved:
  const index_t member_stride = teams_per_group;
  const index_t member = local_id / teams_per_group;
  const index_t team = get_group_id(0) * teams_per_group + local_id % teams_per_group;
  % else:
  const index_t member_stride = 1;
  const index_t member = local_id % team_size;
  const index_t team = get_group_id(0) * teams_per_group + local_id / team_size;
  % endif
</%def>
