## The defs with which a GPU's work-item computes one tile.

## Finds the work-item's tile.
## Reads: item. Defines: tile_n, tile_c, and tile_d, tile_h or tile_w for each spatial dim.
<%def name="locate_tile(tile)">
  ${io.header(tile.summary)}
  % for name, position in zip(tile.variables, tile.walk.coordinates):
  const index_t ${name} = ${position};
  % endfor
</%def>

## Prints a ScalarCode. Every load comes before the first conversion, so that all of them are in flight at once.
## Reads: the variables in the coordinates that the rule read. Defines: the names that `code.emit` returned.
<%def name="compute(code)">
  <% loads = code.loads() %>
  // The loads.
  % for load in loads:
  <% stored = io.read(load.tensor, load.offset, load.width, load.bounds, load.fill) %>
  const ${io.storage(load.tensor, load.width)} ${load.name} = ${stored};
  % endfor
  // Their elements, as floats.
  % for load in loads:
  % if load.floats != load.name:
  const ${io.vector("float", load.width)} ${load.floats} = ${io.to_float(load.tensor, load.name, load.width)};
  % endif
  % for element, lane in load.elements.items():
  const float ${element} = ${io.component(load.floats, lane, load.width)};
  % endfor
  % endfor
  % for statement in code.statements:
  ${statement}
  % endfor
</%def>
