## A reorder that transposes. x runs along the elements that lie together in src, and y along those of dst.
<%block filter="io.header">
  A work-group of ${plan.group} moves a tile of ${plan.tile_x} along x by ${plan.tile_y} along y through local memory.
  It reads vectors of ${plan.read_width} and writes vectors of ${plan.write_width}.
</%block>

## Reads the work-item's vectors along x, and then puts their lanes in the tile.
## Reads: tile, own, matrix, across, down. Defines: in0, in1...
<%def name="fill_tile(moves, width)">
  % for number, move in enumerate(moves):
  const ${io.storage(src, width)} in${number} = ${io.read(src, src.at(move.coordinates), width, move.bounds)};
  % endfor
  % for number, move in enumerate(moves):
    % for lane, cell in enumerate(move.cells):
  tile[${cell}] = ${io.component(f"in{number}", lane, width)};
    % endfor
  % endfor
</%def>

## Collects the work-item's vectors along y from the tile, and stores them.
## Reads: tile, own, matrix, across, down. Defines: out0, out1...
<%def name="empty_tile(moves, width)">
  <% kind = io.storage(src, width) %>
  % for number, move in enumerate(moves):
  <% out = f"out{number}" %>
  const ${kind} ${out} = ${io.vector_of(kind, move.cells, "tile[{}]")};
    % if plan.transposition.is_copy:
  ${io.write(dst, dst.at(move.coordinates), out, width, move.bounds)}
    % else:
  ${io.finish(plan.transposition.epilogue, move.coordinates, io.to_float(src, out, width), width, move.bounds)}
    % endif
  % endfor
</%def>

local ${plan.cell_type} tile[${plan.cells}];
const index_t tiles_across = ${plan.tiles_across};
const index_t tiles_down = ${plan.tiles_down};
const index_t own = get_local_id(0);
const index_t number = get_group_id(0);
const index_t matrix = number / (tiles_across * tiles_down);
const index_t across = number / tiles_down % tiles_across;
const index_t down = number % tiles_down;
${fill_tile(plan.reads(), plan.read_width)}
barrier(CLK_LOCAL_MEM_FENCE);
${empty_tile(plan.writes(), plan.write_width)}
