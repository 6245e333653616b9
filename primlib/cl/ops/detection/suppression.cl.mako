## Non-maximum suppression. A work-item takes one class of one image, and lists the boxes that it keeps in dst.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin()}
% for name, formula in plan.coordinates.items():
const index_t ${name} = ${formula};
% endfor
const index_t count = ${order.size(2)};
const real most_overlap = ${io.load(threshold, plan.at(threshold, 0))};
const index_t most_kept = max(${io.read(limit, plan.at(limit, 0))}, 0);
index_t kept = 0;
for (index_t rank = 0; rank < count && kept < most_kept; ++rank) {
  const index_t box = ${io.read(order, plan.at(order, "image", "category", "rank"))};
  if (box >= count) break;
  ${sides_of("box")}
  bool is_dropped = false;
  for (index_t slot = 0; slot < kept && !is_dropped; ++slot) {
    const index_t other = ${io.read(dst, plan.at(dst, "image", "category", "slot"))};
    ${sides_of("other")}
    const real height = fmax(fmin(box_high0, other_high0) - fmax(box_low0, other_low0), (real)0);
    const real width = fmax(fmin(box_high1, other_high1) - fmax(box_low1, other_low1), (real)0);
    const real shared = height * width;
    is_dropped = shared > 0 && shared / (box_area + other_area - shared) > most_overlap;
  }
  if (is_dropped) continue;
  ${io.write(dst, plan.at(dst, "image", "category", "kept"), "(int)box")}
  ++kept;
}
for (index_t slot = kept; slot < count; ++slot) {
  ${io.write(dst, plan.at(dst, "image", "category", "slot"), "-1")}
}

## Loads the box whose index is in the C variable `name`.
## Reads: image, the variable `name`. Defines: after that name, _low0, _high0, _low1, _high1 and _area.
<%def name="sides_of(name)">
  % for axis in range(2):
  const real ${name}_first${axis} = ${io.load(boxes, plan.at(boxes, "image", name, axis))};
  const real ${name}_second${axis} = ${io.load(boxes, plan.at(boxes, "image", name, axis + 2))};
  const real ${name}_low${axis} = fmin(${name}_first${axis}, ${name}_second${axis});
  const real ${name}_high${axis} = fmax(${name}_first${axis}, ${name}_second${axis});
  % endfor
  const real ${name}_area = (${name}_high0 - ${name}_low0) * (${name}_high1 - ${name}_low1);
</%def>
