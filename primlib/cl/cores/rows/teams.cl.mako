## A team of work-items takes one task. It folds the task's rows in one or more passes, and then writes their outputs.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>
<%namespace name="teams" file="/cores/rows/join_team.cl.mako"/>
<%namespace name="sub_groups" file="/cores/sub_group.cl.mako"/>

## Runs the caller's body for each of this member's vectors. The members take turns.
## Reads: member, team_size, segment_begin, segment_end, column_begin, column_end. Defines: column, slot, segment_<n>.
<%def name="each_own_vector()">
  % for slot in range(plan.slots):
  if (member + ${slot} * team_size < row_vectors) {
    const index_t slot = ${slot}, column = member + slot * team_size;
    ${caller.body()}
  }
  % endfor
  % if not plan.slots:
  <%rows:each_segment>
    const index_t first_column = column_begin / ${plan.column_lanes} + member;
    for (index_t column = first_column; column < column_end / ${plan.column_lanes}; column += team_size) {
      ${caller.body()}
    }
  </%rows:each_segment>
  % endif
</%def>

## Loads this member's part of the row, with all loads in flight at once. A slot past the end repeats the last vector.
## Reads: member, team_size, column_end. Defines: row_vectors, kept_<input>, saved_terms.
<%def name="keep_row()">
  const index_t row_vectors = column_end / ${plan.column_lanes};
  % for name in plan.kept_inputs:
  ${io.real(plan.width)} kept_${name}[${plan.slots}];
  % endfor
  % if plan.schedule.saved_fold:
  ${io.real(plan.width)} saved_terms[${plan.slots}];
  % endif
  % for slot in range(plan.slots):
  {
    const index_t column = min(member + ${slot} * team_size, row_vectors - 1);
    % for name in plan.kept_inputs:
    kept_${name}[${slot}] = ${plan.load(io, name)};
    % endfor
  }
  % endfor
</%def>

## Merges the results of each `size` neighbouring work-items, a power of two, and leaves the result with all of them.
## Reads: row_<fold>.
<%def name="merge_by_swapping(folds, size)">
  for (uint distance = 1; distance < ${size}; distance *= 2) {
    % for fold in folds:
    const float other_${fold.name} = ${sub_groups.swapped(plan.sub_group, f"row_{fold.name}", "distance")};
    ${rows.merge(fold, f"row_{fold.name}", f"other_{fold.name}", 1)}
    % endfor
  }
</%def>

## Merges the members' results within each sub-group. A team of several sub-groups then meets at a single barrier.
## Reads: local_id, member, team_size, shared_<fold>, row_<fold>.
<%def name="merge_sub_groups(folds, size)">
  ${merge_by_swapping(folds, f"min(team_size, (index_t){size})")}
  if (team_size > ${size}) {
    % for fold in folds:
    if (member % ${size} == 0) shared_${fold.name}[local_id / ${size}] = row_${fold.name};
    row_${fold.name} = ${io.literal(fold.identity)};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    const index_t first_sub_group = (local_id - member) / ${size};
    for (index_t other = member % ${size}; other < team_size / ${size}; other += ${size}) {
      % for fold in folds:
      ${rows.merge(fold, f"row_{fold.name}", f"shared_{fold.name}[first_sub_group + other]", 1)}
      % endfor
    }
    ${merge_by_swapping(folds, size)}
  }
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
    % if fold.name == plan.schedule.saved_fold:
    ${plan.saved_term} = ${plan.term(io, fold)};
    ${rows.merge(fold, f"lanes_{fold.name}", plan.saved_term, plan.width)}
    % else:
    ${rows.merge(fold, f"lanes_{fold.name}", plan.term(io, fold), plan.width)}
    % endif
    % endfor
  </%self:each_own_vector>
  % for fold in fold_pass.folds:
  ${rows.merge_lanes(fold)}
  % endfor
  % if plan.sub_group:
  ${merge_sub_groups(fold_pass.folds, plan.sub_group.size)}
  % elif plan.cooperates:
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
% if plan.sub_group:
${sub_groups.prepare(plan.sub_group, plan.group)}
% endif
${teams.join(plan.group, interleaved=plan.layout.is_column_major)}
% else:
const index_t team_size = 1, member = 0;
const index_t team = get_global_id(0);
if (team >= tasks) return;
% endif
const index_t task = min(team, tasks - 1);  // a team past the end must still reach the barriers
${rows.locate_task()}
% if plan.slots:
${keep_row()}
% endif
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
