## The defs with which a GPU's work-item computes one tile.
<%! from primlib.cl.cores.stencil.scalar_code import MOST_BRANCHES %>

## Finds the work-item's tile.
## Reads: item. Defines: tile_n, tile_c, and tile_d, tile_h or tile_w for each spatial dim.
<%def name="locate_tile(tile)">
  ${io.header(tile.summary)}
  % for name, position in zip(tile.variables, tile.walk.coordinates):
  const index_t ${name} = ${position};
  % endfor
</%def>

## Makes a load that is out of bounds read the tensor's first vector, and then replaces that by the fill.
## Reads: the variables in the load's offset. Defines: the load's name, and others that start with it.
<%def name="load_without_branch(load)">
  <% kind = io.storage(load.tensor, load.width) %>
  const bool ${load.name}_is_inside = ${io.test(load.bounds)};
  const index_t ${load.name}_vector = (index_t)(${load.offset.at(0)}) / ${load.width} * ${load.name}_is_inside;
  const ${kind} ${load.name}_read = ${io.read(load.tensor, load.clamped_offset, load.width)};
  const ${kind} ${load.name} = ${load.name}_is_inside ? ${load.name}_read : (${kind})(${load.fill});
</%def>

## Prints a ScalarCode. Every load comes before the first conversion, so that all of them are in flight at once.
## Reads: the variables in the coordinates that the rule read. Defines: the names that `code.emit` returned.
<%def name="compute(code)">
  <%
    loads = code.loads()
    has_too_many_branches = sum(bool(load.bounds) for load in loads) > MOST_BRANCHES
  %>
  // The loads.
  % for load in loads:
  % if load.bounds and has_too_many_branches:
  ${load_without_branch(load)}
  % else:
  <% stored = io.read(load.tensor, load.offset, load.width, load.bounds, load.fill) %>
  const ${io.storage(load.tensor, load.width)} ${load.name} = ${stored};
  % endif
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
