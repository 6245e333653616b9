<%! from primlib.cl.swizzle import interleave, swizzle %>

## The caller's body for the positions of `vector` along an axis of `size`: once if all of them exist, once if some do.
## With `is_inside`, the vector is known not to start past the end.
<%def name="positions(size, width, is_inside=False)">
  <% whole, rest = divmod(size, width) %>
  % if whole:
  if (${"true" if is_inside and not rest else f"vector < {whole}"}) {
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
  ${kind}8 a, b, pairs[8], quads[8];
  % for i in range(8):
  a = square[${i - i % 2}], b = square[${i - i % 2 + 1}];
  pairs[${i}] = ${interleave(f"{kind}8", "ab", (2, 6) if i % 2 else (0, 4), 1)};
  % endfor
  % for i, source in enumerate((0, 0, 1, 1, 4, 4, 5, 5)):
  a = pairs[${source}], b = pairs[${source + 2}];
  quads[${i}] = ${interleave(f"{kind}8", "ab", (2, 6) if i % 2 else (0, 4), 2)};
  % endfor
  % for i in range(8):
  a = quads[${i % 4}], b = quads[${i % 4 + 4}];
  square[${i}] = ${swizzle(f"{kind}8", ((name, i // 4 * 4 + lane) for name in "ab" for lane in range(4)))};
  % endfor
}
</%def>

## A vector type that may lie wherever its elements can. PoCL's vloadn and vstoren work in pieces.
<%def name="loose(scalar, width)" filter="trim">
  <% kind = io.vector(scalar, width) %>
  ${io.define(f"loose_{kind}", f"typedef {kind} __attribute__((aligned(sizeof({scalar})))) loose_{kind};")}loose_${kind}
</%def>
