## A reorder that transposes. A work-group reads a tile along src into local memory, and writes it along dst.
<%
  reads, (read_width, write_width) = list(plan.moves(0)), plan.widths
  cell = "float" if src.desc.dtype == "f32" else "int"  # one bank wide, whatever it holds
%>
local ${cell} tile[${plan.pitch * plan.sides[1]}];
const index_t own = get_local_id(0), number = get_group_id(0), outer = number / ${plan.counts[0] * plan.counts[1]};
const index_t tile0 = number / ${plan.counts[1]} % ${plan.counts[0]}, tile1 = number % ${plan.counts[1]};
% for move in reads:
const ${io.storage(src, read_width)} in${loop.index} = ${io.read(src, src.at(move.coordinates), read_width, move.bounds)};
% endfor
% for number, move in enumerate(reads):
% for lane, offset in enumerate(move.cells):
tile[${offset}] = in${number}${f".s{lane:x}" if read_width > 1 else ""};
% endfor
% endfor
barrier(CLK_LOCAL_MEM_FENCE);
% for coordinates, bounds, cells in [move for move in plan.moves(1) if io.condition(move.bounds) != "false"]:
<% out = f"out{loop.index}" %>
const ${io.storage(src, write_width)} ${out} = (${io.storage(src, write_width)})(${", ".join(f"tile[{offset}]" for offset in cells)});
% if plan.is_copy:
${io.write(dst, dst.at(coordinates), out, write_width, bounds)}
% else:
${io.finish(plan.epilogue, coordinates, io.to_float(src, out, write_width), write_width, bounds)}
% endif
% endfor
