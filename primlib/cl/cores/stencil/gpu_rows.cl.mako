## A work-item applies a stencil to one tile of outputs, a row of the window at a time.
## Only the inputs of that row are in registers at once.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="scalar" file="/cores/stencil/scalar_code.cl.mako"/>
<%
  code, stores = plan.unroll()
  floats = io.vector("float", plan.tile.width)
%>
${walk.begin()}
${scalar.locate_tile(plan.tile)}
% for number in range(len(stores)):
${floats} total_${number} = ${io.literal(plan.merge.identity)};
% endfor
#pragma unroll 1
for (index_t window_row = 0; window_row < ${plan.window_rows}; ++window_row) {
  ${scalar.compute(code)}
  % for number, store in enumerate(stores):
  <% row = io.vector_of(floats, store.values) %>
  total_${number} = ${io.apply("merge_row", plan.merge.formula, plan.tile.width, total=f"total_{number}", row=row)};
  % endfor
}
// The stores.
% for number, store in enumerate(stores):
${io.finish(store.epilogue, store.coordinates, f"total_{number}", plan.tile.width, store.bounds)}
% endfor
