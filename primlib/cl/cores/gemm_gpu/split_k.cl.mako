## The second half of split-K: merge the partial sums in a fixed order, so that results never vary between runs.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="arithmetic" file="/cores/gemm_gpu/arithmetic.cl.mako"/>
<%
  problem = plan.problem
  width = plan.width
%>
${walk.begin()}
${io.vector(problem.number, width)} sum = ${arithmetic.identity(problem)};
#pragma unroll 16
for (index_t split = 0; split < ${plan.splits}; ++split) {
  sum = ${arithmetic.merge(problem, "sum", io.read(partial, plan.offset, width), width)};
}
% if problem.is_integer:
${io.finish_integers(problem.epilogue, plan.coordinates, "sum", width)}
% else:
${io.finish(problem.epilogue, plan.coordinates, "sum", width)}
% endif
