## The order of a row's elements. planner.py explains the terms.

## Defines the function `beats(a, a_place, b, b_place)`.
## Reads: nothing. Defines: the function.
<%def name="define_beats()">
  <%call expr="define('beats')">
static inline bool beats(${plan.number} a, index_t a_place, ${plan.number} b, index_t b_place) {
  % if plan.has_floats:
  const bool is_larger = a > b || (a != a && b == b), is_smaller = a < b || (a == a && b != b);  // a NaN is largest
  % else:
  const bool is_larger = a > b, is_smaller = a < b;
  % endif
  % if plan.op.largest:
  return is_larger || (!is_smaller && a_place < b_place);
  % else:
  return is_smaller || (!is_larger && a_place < b_place);
  % endif
}
  </%call>
</%def>

## Puts the caller's body ahead of the kernel.
## Reads: nothing.
<%def name="define(name)">
  ${io.define(name, capture(caller.body).strip())}
</%def>

## The element at the place that a C variable holds, in the type that `beats` takes.
## Reads: row, the variable `place`.
<%def name="element(place)" filter="trim" buffered="True">
  % if plan.has_floats:
  ${io.load(src, plan.at(src, place))}
  % else:
  ${io.read(src, plan.at(src, place))}
  % endif
</%def>

## Writes the element at the place in the C variable `place` to the rank in the C variable `rank`.
## Reads: row, the variables `rank` and `place`.
<%def name="write_result(rank, place)">
  ${io.write(dst, plan.at(dst, rank), io.read(src, plan.at(src, place)))}
  ${io.write(indices, plan.at(indices, rank), f"(int){place}")}
</%def>
