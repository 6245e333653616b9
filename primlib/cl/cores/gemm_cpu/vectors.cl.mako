<%! from primlib.cl.codegen.swizzle import declare_shuffle, interleaved %>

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
  <% starts = (0, 4), (2, 6) %>
  const ${kind}8 ${", ".join(f"row{i} = square[{i}]" for i in range(8))};
  % for i, source in enumerate((0, 0, 2, 2, 4, 4, 6, 6)):
  ${declare_shuffle(f"{kind}8", f"pairs{i}", 8, interleaved((f"row{source}", f"row{source + 1}"), starts[i % 2], 1))}
  % endfor
  % for i, source in enumerate((0, 0, 1, 1, 4, 4, 5, 5)):
  ${declare_shuffle(f"{kind}8", f"quads{i}", 8, interleaved((f"pairs{source}", f"pairs{source + 2}"), starts[i % 2], 2))}
  % endfor
  % for i in range(8):
  <% halves = [(f"quads{i % 4 + half}", i // 4 * 4 + lane) for half in (0, 4) for lane in range(4)] %>
  ${declare_shuffle(f"{kind}8", f"column{i}", 8, halves)}
  square[${i}] = column${i};
  % endfor
}
</%def>

## A vector type that may lie wherever its elements can. PoCL's vloadn and vstoren work in pieces.
<%def name="loose(scalar, width)" filter="trim">
  <% kind = io.vector(scalar, width) %>
  ${io.define(f"loose_{kind}", f"typedef {kind} __attribute__((aligned(sizeof({scalar})))) loose_{kind};")}loose_${kind}
</%def>
