## The second half of split-K: add the partial sums in a fixed order, so that results never vary between runs.
<%namespace name="walk" file="/include/walk.cl.mako"/>
${walk.begin()}
${io.vector("float", plan.width)} sum = 0.0f;
#pragma unroll 16
for (index_t split = 0; split < ${plan.splits}; ++split) {
  sum += ${io.load(partial, plan.offset, plan.width)};
}
${io.finish(plan.epilogue, plan.coordinates, "sum", plan.width)}
