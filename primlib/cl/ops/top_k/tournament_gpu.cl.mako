## Top-k. A work-group takes a row, and holds a tournament among its work-items' best elements for each rank.
<%namespace name="order" file="/ops/top_k/order.cl.mako"/>
${order.define_beats()}
local ${plan.number} entries[${plan.team}];
local index_t places[${plan.team}];
const index_t row = get_group_id(0), member = get_local_id(0), length = ${plan.length};
const index_t none = length;  // the place of an entry that loses to every other
${plan.number} best = 0, winner = 0;
index_t best_place = none, winner_place = none;
for (index_t rank = 0; rank < k; ++rank) {
  if (best_place == winner_place) {  // at first, and after this work-item has won
    best_place = none;
    for (index_t place = member; place < length; place += ${plan.team}) {
      const ${plan.number} element = ${order.element("place")};
      const bool is_left = winner_place == none || beats(winner, winner_place, element, place);
      if (is_left && (best_place == none || beats(element, place, best, best_place))) {
        best = element;
        best_place = place;
      }
    }
  }
  entries[member] = best;
  places[member] = best_place;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t distance = ${plan.team // 2}; distance > 0; distance /= 2) {
    const index_t rival = member + distance;
    if (member < distance && places[rival] != none) {
      if (places[member] == none || beats(entries[rival], places[rival], entries[member], places[member])) {
        entries[member] = entries[rival];
        places[member] = places[rival];
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  winner = entries[0];
  winner_place = places[0];
  if (member == 0) {
    ${order.write_result("rank", "winner_place")}
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}
