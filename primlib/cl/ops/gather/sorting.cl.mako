## One phase of one pass of a radix sort of the terms by their index.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% number = io.storage(counts) %>
${walk.begin()}
if (phase == 1) {
  const index_t line = item / ${plan.digits}, digit = item % ${plan.digits};
  index_t total = 0;
  for (index_t part = line * parts; part < (line + 1) * parts; ++part) {
    const index_t count = counts[part * ${plan.digits} + digit];
    counts[part * ${plan.digits} + digit] = (${number})total;
    total += count;
  }
  totals[item] = (${number})total;
  return;
}
const index_t line = item / parts, first = item % parts * ${plan.part};
global ${number} *next_slots = counts + item * ${plan.digits};
for (index_t digit = 0, before = 0; digit < ${plan.digits}; ++digit) {
  next_slots[digit] = phase == 0 ? 0 : next_slots[digit] + (${number})before;
  if (phase == 2) before += totals[line * ${plan.digits} + digit];
}
for (index_t slot = first; slot < min(first + ${plan.part}, terms); ++slot) {
  const index_t term = shift == 0 ? slot : orders[source + line * terms + slot];
  const index_t row = min((ulong)${io.read(indices, indices.at(plan.place))}, (ulong)rows);
  const index_t new_slot = next_slots[(row >> shift) % ${plan.digits}]++;
  if (phase == 2) orders[target + line * terms + new_slot] = (${number})term;
}
