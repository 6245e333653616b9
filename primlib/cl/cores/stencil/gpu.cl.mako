## A work-item applies a stencil to one tile of outputs: every load, then the arithmetic, then the stores.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="scalar" file="/cores/stencil/scalar_code.cl.mako"/>
<% code, stores = plan.unroll() %>
${walk.begin()}
${scalar.locate_tile(plan.tile)}
${scalar.compute(code)}
// The stores.
% for store in stores:
<% value = io.vector_of(io.vector("float", plan.tile.width), store.values) %>
${io.finish(store.epilogue, store.coordinates, value, plan.tile.width, store.bounds)}
% endfor
