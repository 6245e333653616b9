## A team of work-items takes one unit of rows. It folds them, in as many passes as the folds need, and then maps them.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>

<%def name="each_step()">
  <%rows:each_run>
    for (index_t step = step_begin / ${plan.step_width} + member; step < step_end / ${plan.step_width}; step += team) {
      ${caller.body()}
    }
  </%rows:each_run>
</%def>

## Every member ends up with the team's value of each fold.
<%def name="tree(folds)">
  % for fold in folds:
  shared_${fold.name}[own] = row_${fold.name};
  % endfor
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t reach = team / 2; reach > 0; reach /= 2) {
    if (member < reach) {
      % for fold in folds:
      ${rows.merge(fold, f"shared_{fold.name}[own]", f"shared_{fold.name}[own + reach * gap]", plan.row_width)}
      % endfor
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  % for fold in folds:
  row_${fold.name} = shared_${fold.name}[own - member * gap];
  % endfor
</%def>

% if plan.cooperates:
% for fold in plan.schedule.folds:
local ${io.real(plan.row_width)} shared_${fold.name}[${plan.group}];
% endfor
const index_t own = get_local_id(0), teams = ${plan.group} / team;
% if plan.space.across:
const index_t gap = teams, member = own / teams, item = get_group_id(0) * teams + own % teams;
% else:
const index_t gap = 1, member = own % team, item = get_group_id(0) * teams + own / team;
% endif
% else:
const index_t team = 1, member = 0, item = get_global_id(0);
if (item >= units) return;
% endif
const index_t unit = min(item, units - 1);  // a team past the end still meets the barriers
${rows.locate("column", "columns")}
% for each in plan.schedule.passes:
// The ${' and '.join(fold.name for fold in each.folds)} of each row.
${rows.compute(each.values, plan.row_width, "row")}
% for fold in each.folds:
${io.real(plan.width)} lanes_${fold.name} = ${rows.identity(fold, plan.width)};
% endfor
<%self:each_step>
  % for fold in each.folds:
  ${rows.merge(fold, f"lanes_{fold.name}", plan.value(io, fold.term, plan.width), plan.width)}
  % endfor
</%self:each_step>
% for fold in each.folds:
${rows.merge_lanes(fold)}
% endfor
% if plan.cooperates:
${tree(each.folds)}
% endif
% endfor
// The outputs.
if (item < units) {
  % if plan.work.per_row:
  if (member == 0) {
    ${rows.write(plan.work.per_row, plan.row_width)}
  }
  % endif
  % if plan.work.per_element:
  ${rows.compute(plan.schedule.values, plan.row_width, "row")}
  <%self:each_step>
    ${rows.write(plan.schedule.per_element, plan.width)}
  </%self:each_step>
  % endif
}
