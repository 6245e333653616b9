## Adds up the threads' slices of a gradient, in a fixed order.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  width = plan.walk.width
  offset = var("slice") * plan.slice_size + var("item") * width + lanes(width)
%>
${walk.begin()}
${io.real(width)} sum = 0;
for (index_t slice = 0; slice < slices; ++slice) {
  sum += ${io.load(plan.slices, offset, width)};
}
${io.finish(plan.epilogue, plan.walk.coordinates, "sum", width, plan.walk.bounds)}
