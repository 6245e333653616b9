<%! from primlib.cl.swizzle import interleave %>
<%namespace name="threads" file="/include/threads.cl.mako"/>

## Vector `in<i>` holds rows i, i + 4, i + 8... Two rounds of shuffles then turn each square of 4 by 4.
<%def name="turn(tile, padding)">
  <%
    kind, lower, upper = io.storage(src, tile.width), range(0, tile.width, 4), range(2, tile.width, 4)
    quads = [io.read(src, src.at(place), 4, bounds + padding(place)) for place, bounds in plan.rows(tile)]
    quads += quads[-1:] * (tile.width - tile.height)
  %>
  % for i in range(4):
  const ${kind} in${i} = (${kind})(${", ".join(quads[i::4])});
  % endfor
  % for name, starts in (("lower", lower), ("upper", upper)):
  const ${kind} ${name}0 = ${interleave(kind, ("in0", "in1"), starts, 1)};
  const ${kind} ${name}1 = ${interleave(kind, ("in2", "in3"), starts, 1)};
  % endfor
  % for i, (place, bounds) in enumerate(plan.columns(tile)):
  const ${kind} out${i} = ${interleave(kind, ("lower0", "lower1") if i < 2 else ("upper0", "upper1"), upper if i % 2 else lower, 2)};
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
