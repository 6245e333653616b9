## A reorder to 4 bits. A work-item fills one byte, and keeps a half that is a gap in the layout.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% epilogue, halves = plan %>
${walk.begin()}
int bits[2] = {0, 0}, kept = 0xff;
% for half in halves:
if (${io.condition(half.placed) or "true"}) {
  kept &= ${"0x0f" if loop.index else "0xf0"};
  if (${io.condition(half.inside) or "true"}) bits[${loop.index}] = ${io.from_float(dst, io.result(epilogue, half.coordinates, "", 1, ()))} & 15;
}
% endfor
dst[item] = (kept ? dst[item] & kept : 0) | bits[0] | bits[1] << 4;
