<%namespace name="walk" file="/include/walk.cl.mako"/>
${walk.begin()}
% if plan.walk.bounds:
if (!(${io.condition(plan.walk.bounds)})) return;
% endif
float total = 0.0f;
% for name, count in plan.loops.items():
for (index_t ${name} = 0; ${name} < ${"count" if loop.first else count}; ++${name}) {
  % if loop.first:
  float sum = 0.0f;  // a partial sum for each outer step keeps the rounding error of long sums down
  % endif
% endfor
% if io.condition(plan.bounds):
  if (${io.condition(plan.bounds)})
% endif
  sum += ${" * ".join(io.load(tensor, offset) for tensor, offset in plan.factors)};
% for _ in plan.loops:
  % if loop.last:
  total += sum;
  % endif
}
% endfor
${io.finish(plan.epilogue, plan.walk.coordinates, "total")}
