## The elements of a strided backward pass that no tap reaches. Their sums are 0, and the epilogue still applies.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% width = plan.walk.width %>
${walk.begin()}
if (${plan.is_reached}) return;
${io.finish(plan.epilogue, plan.walk.coordinates, f"({io.real(width)})(0)", width, plan.walk.bounds)}
