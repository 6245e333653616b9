## Average pooling. A work-item sums one window.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="divisor" file="/ops/pool/divisor.cl.mako"/>
${walk.begin(plan.walk.bounds)}
real total = 0, lost = 0;  // `lost` gathers the rounding errors, which add up in a window as large as an image
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  const real value = ${io.load(src, src.at(plan.source))}, sum = total + value;
  lost += fabs(total) < fabs(value) ? value - sum + total : total - sum + value;
  total = sum;
</%walk:loops>
if (isfinite(total)) total += lost;
${divisor.declare(plan.op)}
${io.finish(plan.epilogue, plan.window, "total / divisor")}
