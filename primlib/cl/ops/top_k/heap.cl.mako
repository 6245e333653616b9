## Top-k. A work-item takes a row, and keeps the places of its best k elements in a heap whose root is the worst.
<%namespace name="order" file="/ops/top_k/order.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% width = plan.width %>
${order.define_beats()}
${walk.begin()}
const index_t row = item, length = ${plan.length}, root = 0;
for (index_t node = k; node-- > 0;) {
  ${sink("node", "node", "k")}
}
index_t worst_place = ${place_at("root")};
${plan.number} worst = ${order.element("worst_place")};
for (index_t first = k; first < length; first += ${width}) {
  % if width > 1:
  if (first + ${width} <= length) {
    const ${io.real(width)} elements = ${io.load(src, plan.at(src, "first", width), width)};
    // A NaN on either side fails the comparison, and so goes on to `beats`.
    % if plan.op.largest:
    if (!${io.any("~(elements <= worst)", width)}) continue;
    % else:
    if (!${io.any("~(elements >= worst)", width)}) continue;
    % endif
  }
  % endif
  for (index_t place = first; place < min(first + ${width}, length); ++place) {
    if (!beats(${order.element("place")}, place, worst, worst_place)) continue;
    ${sink("place", "root", "k")}
    worst_place = ${place_at("root")};
    worst = ${order.element("worst_place")};
  }
}
// The root is the worst that is left, so it takes the last rank that is free.
for (index_t rank = k; rank-- > 0;) {
  const index_t ranked = ${place_at("root")}, last = ${place_at("rank")};
  ${sink("last", "root", "rank")}
  ${order.write_result("rank", "ranked")}
}

## The place that the heap holds at the node in a C variable.
## Reads: row, the variable `node`.
<%def name="place_at(node)" filter="trim" buffered="True">
  ${io.read(indices, plan.at(indices, node))}
</%def>

## Puts a place into a heap of `size` nodes, at the node `start` or below it. Children that it beats move up.
## Reads: row, the variables `place`, `start` and `size`.
<%def name="sink(place, start, size)">
  {
    const ${plan.number} sinking = ${order.element(place)};
    index_t hole = ${start};
    for (index_t child = 2 * hole + 1; child < ${size}; child = 2 * hole + 1) {
      const index_t sibling = min(child + 1, ${size} - 1);
      const index_t left = ${place_at("child")}, right = ${place_at("sibling")};
      const bool goes_right = beats(${order.element("left")}, left, ${order.element("right")}, right);
      const index_t worse = goes_right ? right : left;
      if (!beats(sinking, ${place}, ${order.element("worse")}, worse)) break;
      ${io.write(indices, plan.at(indices, "hole"), "(int)worse")}
      hole = goes_right ? sibling : child;
    }
    ${io.write(indices, plan.at(indices, "hole"), f"(int){place}")}
  }
</%def>
