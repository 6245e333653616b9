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
    <% floats = load.name if load.tensor.desc.dtype == "f32" else f"{load.name}_floats" %>
    % if floats != load.name:
  const ${io.vector("float", load.width)} ${floats} = ${io.to_float(load.tensor, load.name, load.width)};
    % endif
  const float ${", ".join(f"{name} = {floats}{f'.s{lane:x}' * (load.width > 1)}" for name, lane in load.elements.items())};
  % endfor
  % for statement in registers.statements:
  ${statement}
  % endfor
</%def>
