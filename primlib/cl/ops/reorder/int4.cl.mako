## A reorder to 4 bits. A work-item fills one byte, and keeps a nibble that is a gap in the layout.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>

## Computes one nibble into the variable `name`, unless it is a gap. `other_bits` masks the byte's other nibble.
## Reads: item, kept, `name`.
<%def name="fill(name, nibble, other_bits)">
  <% value = io.result(plan.epilogue, nibble.coordinates, "", 1, ()) %>
  ${io.guard(nibble.is_not_gap)}{
    kept &= ${other_bits};
    ${io.guard(nibble.is_not_padding)}${name} = ${io.from_float(dst, value)} & 15;
  }
</%def>

${walk.begin()}
int low = 0, high = 0;
int kept = 0xff;  // the bits of the byte that stay as they are
${fill("low", plan.low, "0xf0")}
${fill("high", plan.high, "0x0f")}
dst[item] = (kept ? dst[item] & kept : 0) | low | high << 4;
