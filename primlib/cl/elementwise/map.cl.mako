<%namespace name="walk" file="/include/walk.cl.mako"/>

<%def name="map_vector(bounds)">
  <% width, coordinates = plan.walk.width, plan.walk.coordinates %>
  % if plan.exact:
  <% source, target = plan.epilogue.tensors %>
  ${io.storage(source, width)} bits = ${io.read(source, source.at(coordinates), width, bounds)};
  % if plan.exact == "relu":
  <% scaled = io.apply("relu", plan.epilogue.formula, width, src=io.to_float(source, "bits", width)) %>
  bits = bits > 0 ? bits : ${io.vector("convert_int", width)}_sat_rte(${scaled});
  % endif
  ${io.write(target, target.at(coordinates), "bits", width, bounds)}
  % else:
  ${io.finish(plan.epilogue, coordinates, width=width, bounds=bounds)}
  % endif
</%def>

${walk.begin()}
% if plan.walk.bounds != plan.walk.whole_bounds:
if (item == items - 1) {
  ${map_vector(plan.walk.bounds)}
  return;
}
% endif
${map_vector(plan.walk.whole_bounds)}
