## Pooling's gradient. A work-item gathers one input's share from each window that holds it.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="divisor" file="/ops/pool/divisor.cl.mako"/>
${walk.begin(plan.walk.bounds)}
real total = 0;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  const real gradient = ${io.load(diff_dst, diff_dst.at(plan.window))};
  % if plan.workspace:
  const index_t winner = (index_t)${io.read(plan.workspace, plan.workspace.at(plan.window))};
  if (winner == ${plan.tap}) total += gradient;
  % else:
  ${divisor.declare()}
  total += gradient / divisor;
  % endif
</%walk:loops>
${io.finish(plan.epilogue, plan.input, "total")}
