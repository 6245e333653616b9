## The second half of split-K: merge the partial sums in a fixed order, so that results never vary between runs.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="arithmetic" file="/cores/arithmetic.cl.mako"/>
<%
  problem = plan.problem
  width = plan.width
%>
${walk.begin()}
${io.vector(problem.arithmetic.accumulator, width)} sum = ${arithmetic.identity(problem.arithmetic)};
#pragma unroll 16
for (index_t split = 0; split < ${plan.splits}; ++split) {
  sum = ${arithmetic.merge(problem.arithmetic, "sum", io.read(partial, plan.offset, width), width)};
}
${arithmetic.finish(problem.arithmetic, problem.epilogue, plan.coordinates, "sum", width)}
