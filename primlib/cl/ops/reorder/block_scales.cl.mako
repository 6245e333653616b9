## A work-item finds the scale of one block of dst, and stores the block divided by it.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  width = plan.width
  values = io.result(plan.source, plan.coordinates, "", width, ())
%>
${walk.begin()}
${io.real(width)} largest_of_lanes = 0;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  largest_of_lanes = ${io.apply("larger", plan.larger, width, largest="largest_of_lanes", value=values)};
</%walk:loops>
float largest = 0;
% for lane in io.components("largest_of_lanes", width):
largest = ${io.apply("larger", plan.larger, largest="largest", value=lane)};
% endfor
const uchar stored_scale = ${io.from_float(dst_scales, io.apply("block_scale", plan.scale, largest="largest"))};
dst_scales[item] = stored_scale;
const ${io.real(width)} scale = ${io.to_float(dst_scales, "stored_scale")};
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  const ${io.real(width)} element = ${io.apply("block_element", plan.element, width, value=values, scale="scale")};
  ${io.store(plan.target, plan.target.at(plan.coordinates), "element", width)}
</%walk:loops>
