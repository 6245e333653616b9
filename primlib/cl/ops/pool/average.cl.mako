## Average pooling. A work-item sums one window, with Neumaier's compensation, since it can be as large as an image.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="divisor" file="/ops/pool/divisor.cl.mako"/>
${walk.begin(plan.walk.bounds)}
real total = 0;
real rounding_error = 0;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  const real value = ${io.load(src, src.at(plan.input))};
  const real sum = total + value;
  rounding_error += fabs(total) < fabs(value) ? value - sum + total : total - sum + value;
  total = sum;
</%walk:loops>
if (isfinite(total)) total += rounding_error;
${divisor.declare()}
${io.finish(plan.epilogue, plan.window, "total / divisor")}
