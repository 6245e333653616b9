## LRN. A work-item sums one element's window, and finishes that element.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin(plan.walk.bounds)}
real total = 0;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  total += ${io.apply("term", plan.term, **{input.name: io.load(input, input.at(plan.neighbour)) for input in plan.inputs})};
</%walk:loops>
% for epilogue in plan.epilogues:
${io.finish(epilogue, plan.walk.coordinates, "total")}
% endfor
