## LRN. A work-item sums one element's window, and finishes that element.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin(plan.walk.bounds)}
real total = 0;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  total += ${plan.term_at_neighbour(io)};
</%walk:loops>
% for epilogue in plan.epilogues:
${io.finish(epilogue, plan.walk.coordinates, "total")}
% endfor
