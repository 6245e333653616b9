## A thread applies a stencil to its share of the output, a tile at a time. Tiles at the edges have code of their own.
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>

## Computes the tile if a CodePath applies to it, and goes on to the next tile if that has succeeded.
## Reads: tile_n, tile_c, tile_d, tile_h, tile_w.
<%def name="try_path(path)">
  // ${path.title}
  % if path.applies:
  if (${path.applies})
  % endif
  {
    % for statement in path.statements:
    ${statement}
    % endfor
    % if path.succeeded:
    if (${path.succeeded}) continue;
    % else:
    continue;
    % endif
  }
</%def>

${io.header(plan.tile.summary)}
<%threads:share steps="${plan.steps}">
  % for name, position in plan.outer_positions.items():
  const index_t ${name} = ${position};
  % endfor
  <%walk:loops counts="${plan.inner_loop}">
    % for path in plan.code_paths(io):
    ${try_path(path)}
    % endfor
  </%walk:loops>
</%threads:share>
