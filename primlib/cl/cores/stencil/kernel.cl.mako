## A window's rule on one box of outputs: every load, then the arithmetic, then the stores.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="box" file="/cores/stencil/registers.cl.mako"/>
<% registers, stores = plan.unroll() %>
${walk.begin()}
${box.place(plan.box)}
${box.compute(registers)}
% for epilogue, coordinates, values, bounds in stores:
${io.finish(epilogue, coordinates, f"({io.vector('float', len(values))})({', '.join(values)})", len(values), bounds)}
% endfor
