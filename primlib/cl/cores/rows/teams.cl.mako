## A team of work-items takes one task. It folds the task's rows in one or more passes, and then writes their outputs.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>
<%namespace name="teams" file="/cores/rows/join_team.cl.mako"/>

## Runs the caller's body for each of this member's vectors. The members take turns.
## Reads: member, team_size, segment_begin, segment_end, column_begin, column_end. Defines: column, segment_<n>.
<%def name="each_own_vector()">
  <%rows:each_segment>
    const index_t first_column = column_begin / ${plan.column_lanes} + member;
    for (index_t column = first_column; column < column_end / ${plan.column_lanes}; column += team_size) {
      ${caller.body()}
    }
  </%rows:each_segment>
</%def>

## Merges the members' results in a tree, and leaves the team's result with every member.
## Reads: local_id, member, member_stride, team_size, shared_<fold>, row_<fold>.
<%def name="merge_team(folds)">
  % for fold in folds:
  shared_${fold.name}[local_id] = row_${fold.name};
  % endfor
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t distance = team_size / 2; distance > 0; distance /= 2) {
    if (member < distance) {
      const index_t partner = local_id + distance * member_stride;
      % for fold in folds:
      ${rows.merge(fold, f"shared_{fold.name}[local_id]", f"shared_{fold.name}[partner]", plan.row_lanes)}
      % endfor
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  % for fold in folds:
  row_${fold.name} = shared_${fold.name}[local_id - member * member_stride];
  % endfor
</%def>

## Makes one pass over the task's rows.
## Reads: what `teams.join` and `locate_task` define. Defines: row_<constant>, row_<fold>.
<%def name="fold_rows(fold_pass)">
  // ${fold_pass.title}
  ${rows.evaluate("row", fold_pass.constants, plan.row_lanes)}
  ${rows.declare_accumulators("lanes", fold_pass.folds)}
  <%self:each_own_vector>
    % for fold in fold_pass.folds:
    ${rows.merge(fold, f"lanes_{fold.name}", plan.term(io, fold), plan.width)}
    % endfor
  </%self:each_own_vector>
  % for fold in fold_pass.folds:
  ${rows.merge_lanes(fold)}
  % endfor
  % if plan.cooperates:
  ${merge_team(fold_pass.folds)}
  % endif
</%def>

<%block filter="io.header">
  % if plan.cooperates:
  Work-groups of ${plan.group}. A vector is ${plan.row_lanes} x ${plan.column_lanes} (rows x columns).
  The variables `row` and `column` count vectors.
  % else:
  Each team is one work-item, which takes one element at a time.
  % endif
</%block>
% if plan.cooperates:
% for fold in plan.work.folds:
local ${io.real(plan.row_lanes)} shared_${fold.name}[${plan.group}];
% endfor
${teams.join(plan.group, interleaved=plan.layout.is_column_major)}
% else:
const index_t team_size = 1, member = 0;
const index_t team = get_global_id(0);
if (team >= tasks) return;
% endif
const index_t task = min(team, tasks - 1);  // a team past the end must still reach the barriers
${rows.locate_task()}
% for fold_pass in plan.schedule.passes:
${fold_rows(fold_pass)}
% endfor
// The outputs.
if (team < tasks) {
  % if plan.work.per_row:
  if (member == 0) {
    ${rows.write(plan.work.per_row, plan.row_lanes)}
  }
  % endif
  % if plan.work.per_element:
  ${rows.evaluate("row", plan.schedule.map_constants, plan.row_lanes)}
  <%self:each_own_vector>
    ${rows.write(plan.schedule.map_outputs, plan.width)}
  </%self:each_own_vector>
  % endif
}
