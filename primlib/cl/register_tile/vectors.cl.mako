## The caller's body for the positions of `vector` along an axis of `size`: once if all of them exist, once if some do.
<%def name="positions(size, width)">
  <% whole, rest = divmod(size, width) %>
  % if whole:
  if (vector < ${whole}) {
    ${caller.body(position=var("vector", whole) * width + lanes(width), bounds=[])}
  }
  % endif
  % if rest:
  if (vector == ${whole}) {
    ${caller.body(position=lanes(width) + whole * width, bounds=[Bound(lanes(width), rest)])}
  }
  % endif
</%def>

## The caller's body, for the lanes at `run.position`, and the loop's next turn, if `test` holds and they are one run.
<%def name="within(run, start, test)">
  % if run.period:
  if (${test} && ${start} % ${run.period} <= ${run.period - run.width}) {
    const index_t run = ${start} / ${run.period}, in_run = ${start} % ${run.period};
  % else:
  if (${test}) {
    const index_t in_run = ${start};
  % endif
    ${caller.body()}
    continue;
  }
</%def>

## Transposes the array `square` of 8 vectors of 8 lanes, in the shuffles that x86 has.
<%def name="transpose(kind)">
  ${io.define(f"transpose_{kind}", capture(transpose_function, kind).strip())}transpose_${kind}(square);
</%def>

<%def name="transpose_function(kind)">
static inline __attribute__((always_inline)) void transpose_${kind}(${kind}8 *square) {
  ${kind}8 pairs[8], quads[8];
  % for i in (0, 2, 4, 6):
  pairs[${i}] = (${kind}8)(square[${i}].s0145, square[${i + 1}].s0145).s04152637;
  pairs[${i + 1}] = (${kind}8)(square[${i}].s2367, square[${i + 1}].s2367).s04152637;
  % endfor
  % for i, source in (0, 0), (2, 1), (4, 4), (6, 5):
  quads[${i}] = (${kind}8)(pairs[${source}].s0145, pairs[${source + 2}].s0145).s01452367;
  quads[${i + 1}] = (${kind}8)(pairs[${source}].s2367, pairs[${source + 2}].s2367).s01452367;
  % endfor
  % for i in range(4):
  square[${i}] = (${kind}8)(quads[${i}].lo, quads[${i + 4}].lo);
  square[${i + 4}] = (${kind}8)(quads[${i}].hi, quads[${i + 4}].hi);
  % endfor
}
</%def>
