## Adds up the threads' slices of a gradient, in a fixed order.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% width, coordinates = plan.walk.width, plan.walk.coordinates %>
${walk.begin()}
${io.real(width)} sum = 0;
for (index_t slice = 0; slice < slices; ++slice) {
  sum += ${io.load(plan.slices, var("slice") * plan.walk.items * width + var("item") * width + lanes(width), width)};
}
${io.finish(plan.epilogue, coordinates, "sum", width, plan.walk.bounds)}
