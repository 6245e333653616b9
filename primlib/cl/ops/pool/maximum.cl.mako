## Max pooling. A work-item finds the maximum of one window, and the winner: the number of the tap that has it.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin(plan.walk.bounds)}
% if plan.compares_integers:
int best = 0;
% else:
real best = 0;
% endif
% if plan.workspace:
index_t winner = 0;
% endif
bool is_empty = true;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  % if plan.compares_integers:
  const int value = ${io.read(src, src.at(plan.input))};
  % else:
  const real value = ${io.load(src, src.at(plan.input))};
  % endif
  if (is_empty || !(value <= best || best != best)) {  // the first maximum wins, and the first NaN beats any number
    best = value;
    % if plan.workspace:
    winner = ${plan.tap};
    % endif
    is_empty = false;
  }
</%walk:loops>
% if plan.workspace:
${io.write(plan.workspace, plan.workspace.at(plan.window), f"({io.storage(plan.workspace)})winner")}
% endif
% if plan.stores_integers:
${io.write(dst, dst.at(plan.window), "is_empty ? INT_MIN : best")}
% else:
${io.finish(plan.epilogue, plan.window, f"is_empty ? {io.literal(plan.empty_maximum)} : (real)best")}
% endif
