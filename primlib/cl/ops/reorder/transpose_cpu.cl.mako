## A reorder that transposes. A thread turns tiles in its registers.
<%! from primlib.cl.codegen.swizzle import declare_shuffle, interleaved %>
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>

## Declares `name` as the quads end to end, two at a time. A literal of whole vectors would crash Oclgrind.
<%def name="join(name, quads)">
  <% kind, half = io.storage(src, 4 * len(quads)), len(quads) // 2 %>
  % if half:
  ${join(f"{name}a", quads[:half])}
  ${join(f"{name}b", quads[half:])}
  ${declare_shuffle(kind, name, 4 * half, [(name + part, lane) for part in "ab" for lane in range(4 * half)])}
  % else:
  const ${kind} ${name} = ${quads[0]};
  % endif
</%def>

## Vector `in<i>` holds rows i, i + 4, i + 8... Two rounds of shuffles then turn each square of 4 by 4.
<%def name="turn(tile, padding)">
  <%
    kind, lower, upper = io.storage(src, tile.width), range(0, tile.width, 4), range(2, tile.width, 4)
    quads = [io.read(src, src.at(place), 4, bounds + padding(place)) for place, bounds in plan.rows(tile)]
    quads += quads[-1:] * (tile.width - tile.height)
  %>
  % for i in range(4):
  ${join(f"in{i}", quads[i::4])}
  % endfor
  % for name, starts in (("lower", lower), ("upper", upper))[: 1 + (tile.length > 2)]:
  ${declare_shuffle(kind, f"{name}0", tile.width, interleaved(("in0", "in1"), starts, 1))}
  ${declare_shuffle(kind, f"{name}1", tile.width, interleaved(("in2", "in3"), starts, 1))}
  % endfor
  % for i, (place, bounds) in enumerate(plan.columns(tile)):
  <% pair = ("lower0", "lower1") if i < 2 else ("upper0", "upper1") %>
  ${declare_shuffle(kind, f"out{i}", tile.width, interleaved(pair, upper if i % 2 else lower, 2))}
  % if plan.is_copy:
  ${io.write(dst, dst.at(place), f"out{i}", tile.width, bounds + padding(place))}
  % else:
  ${io.finish(plan.epilogue, place, io.to_float(src, f"out{i}", tile.width), tile.width, bounds + padding(place))}
  % endif
  % endfor
</%def>

<%threads:share steps="${plan.steps}">
  const index_t matrix = row / ${plan.blocks}, first_tile = row % ${plan.blocks} * ${plan.block};
  for (index_t tile = first_tile; tile < min(first_tile + ${plan.block}, (index_t)${plan.across}); ++tile) {
    % for tile in plan.tiles():
    if (${tile.test}) {
      if (tile % ${plan.tiles_per_line} == 0) {
        % for offset in plan.ahead(tile):
        ${io.prefetch(src, offset)}
        % endfor
      }
      % for offset in plan.next_lines(tile):
      ${io.prefetch(dst, offset)}
      % endfor
      % if io.condition(plan.corner(tile)):
      if (!(${io.condition(plan.corner(tile))})) {
        ${turn(tile, plan.runs.outside_padding)}
        continue;
      }
      % endif
      ${turn(tile, lambda place: [])}
    }
    % endfor
  }
</%threads:share>
