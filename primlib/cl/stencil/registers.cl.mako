<%def name="place(box)">
  % for dim, coordinate in enumerate(box.walk.coordinates):
  const index_t box${dim} = ${coordinate};
  % endfor
</%def>

## Every load comes before the first conversion, so that all of them are in flight at once.
<%def name="compute(registers)">
  <% loads = list(registers.loads()) %>
  % for load in loads:
  const ${io.storage(load.tensor, load.width)} ${load.name} = ${io.read(load.tensor, load.offset, load.width, load.bounds, load.fill)};
  % endfor
  % for load in loads:
  const ${io.vector("float", load.width)} ${load.name}f = ${io.to_float(load.tensor, load.name, load.width)};
  % for name, lane in load.elements.items():
  const float ${name} = ${load.name}f${f".s{lane:x}" if load.width > 1 else ""};
  % endfor
  % endfor
  % for statement in registers.statements:
  ${statement}
  % endfor
</%def>
