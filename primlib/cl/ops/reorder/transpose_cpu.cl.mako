## A reorder that transposes. x runs along the elements that lie together in src, and y along those of dst.
<%!
  from primlib.cl.codegen.swizzle import concatenated, declare_shuffle
  from primlib.cl.ops.reorder.transpose_cpu import HEIGHT, QUAD
%>
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>
<%block filter="io.header">
  A thread turns tiles of ${QUAD} along x by ${HEIGHT} along y in its registers.
  It crosses a block of ${plan.block} tiles along x, and then takes a step along y.
</%block>

## Loads rows of a tile end to end into one vector, two at a time. A literal of whole vectors would crash Oclgrind.
## Reads: matrix, tile, step. Defines: `name`, and `name` with the letters a and b appended for its halves.
<%def name="join(name, rows)">
  <%
    kind = io.storage(src, QUAD * len(rows))
    half = len(rows) // 2
  %>
  % if len(rows) == 1:
  const ${kind} ${name} = ${io.read(src, src.at(rows[0].coordinates), QUAD, rows[0].bounds)};
  % else:
  ${join(f"{name}a", rows[:half])}
  ${join(f"{name}b", rows[half:])}
  ${declare_shuffle(kind, name, QUAD * half, concatenated((f"{name}a", f"{name}b"), QUAD * half))}
  % endif
</%def>

## Stores `bits`, which has the storage type of src.
## Reads: the variables in the vector's coordinates.
<%def name="store(bits, width, vector)">
  % if plan.transposition.is_copy:
  ${io.write(dst, dst.at(vector.coordinates), bits, width, vector.bounds)}
  % else:
  ${io.finish(plan.transposition.epilogue, vector.coordinates, io.to_float(src, bits, width), width, vector.bounds)}
  % endif
</%def>

## Loads a tile's rows, shuffles them into columns, and stores those.
## Reads: matrix, tile, step. Defines: in0 to in3, lower0, lower1, upper0, upper1, out0 to out3.
<%def name="turn(tile, checks_padding)">
  <%
    kind = io.storage(src, tile.width)
    rows = plan.rows(tile, checks_padding)
  %>
  % for i in range(QUAD):
  ${join(f"in{i}", rows[i::QUAD])}
  % endfor
  % for name, picks in tile.first_round.items():
  ${declare_shuffle(kind, name, tile.width, picks)}
  % endfor
  % for i, column in enumerate(plan.columns(tile, checks_padding)):
  ${declare_shuffle(kind, f"out{i}", tile.width, tile.second_round(i))}
  ${store(f"out{i}", tile.width, column)}
  % endfor
</%def>

## Asks the cache for the lines that later tiles need. Those of src are requested once for the tiles that share them.
## Reads: matrix, tile, step.
<%def name="prefetch(tile)">
  <% src_lines = plan.src_lines_to_prefetch(tile) %>
  % if src_lines:
  if (tile % ${plan.tiles_per_line} == 0) {
    % for offset in src_lines:
    ${io.prefetch(src, offset)}
    % endfor
  }
  % endif
  % for offset in plan.dst_lines_to_prefetch(tile):
  ${io.prefetch(dst, offset)}
  % endfor
</%def>

## Moves the current tile element by element, up to the ends of the runs.
## Reads: matrix, tile, step. Defines: end_x, end_y.
<%def name="ragged_tile()">
  <% element = plan.element %>
  const index_t end_x = min((tile + 1) * ${QUAD}, (index_t)(${plan.transposition.x_length}));
  const index_t end_y = min((step + 1) * ${HEIGHT}, (index_t)(${plan.transposition.y_length}));
  for (index_t x = tile * ${QUAD}; x < end_x; ++x) {
    for (index_t y = step * ${HEIGHT}; y < end_y; ++y) {
      ${store(io.read(src, src.at(element.coordinates), 1, element.bounds), 1, element)}
    }
  }
</%def>

const index_t tiles = ${plan.tiles_across};
const index_t blocks = ${plan.blocks};
const index_t steps = ${plan.steps};
<%threads:share steps="steps">
  const index_t matrix = row / blocks;
  const index_t first_tile = row % blocks * ${plan.block};
  for (index_t tile = first_tile; tile < min(first_tile + ${plan.block}, tiles); ++tile) {
    % for tile in plan.tiles():
    <% has_no_padding = io.condition(plan.has_no_padding(tile)) %>
    if (${tile.test}) {
      ${prefetch(tile)}
      % if has_no_padding:
      if (!(${has_no_padding})) {
        ${io.guard(plan.has_elements(tile))}{
          ${turn(tile, checks_padding=True)}
        }
        continue;
      }
      % endif
      ${turn(tile, checks_padding=False)}
    }
    % endfor
    % if plan.ragged_test:
    if (${plan.ragged_test}) {
      ${ragged_tile()}
    }
    % endif
  }
</%threads:share>
