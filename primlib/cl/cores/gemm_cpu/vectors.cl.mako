## Small pieces of vector code that the CPU kernels share.
<%! from primlib.cl.cores.gemm_cpu.transpose import transpose_statements %>

## The caller's body for vector number `vector` along an axis of `size`, with the lanes' `position` and their `bounds`.
## It is printed once for whole vectors and once for a last, partial one. With `is_inside`, all vectors are whole.
## Reads: vector.
<%def name="positions(size, width, is_inside=False)">
  <% whole, rest = divmod(size, width) %>
  % if is_inside:
  ${caller.body(position=var("vector", whole) * width + lanes(width), bounds=[])}
  % elif whole:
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

## The end of a C test: that the vector at the variable `start` does not cross into the next `ContiguousRun`.
## Reads: the variable that `start` names.
<%def name="and_in_one_run(run, start)">\
% if run.may_cross and run.period == run.width:
 && ${start} % ${run.period} == 0\
% elif run.may_cross:
 && ${start} % ${run.period} <= ${run.period - run.width}\
% endif
</%def>

## The variables of `run.position`, for the vector at the variable `start`.
## Reads: the variable that `start` names. Defines: run, in_run.
<%def name="locate(run, start)">
  % if run.period:
  const index_t run = ${start} / ${run.period}, in_run = ${start} % ${run.period};
  % else:
  const index_t in_run = ${start};
  % endif
</%def>

## Transposes an array of 8 vectors with 8 lanes of the C type `scalar`.
## Reads: square.
<%def name="transpose(scalar)">
  ${io.define(f"transpose_{scalar}", transpose_function(scalar))}
  transpose_${scalar}(square);
</%def>

## The function that `transpose` calls.
## Reads: nothing. Defines: transpose_<scalar>.
<%def name="transpose_function(scalar)" filter="trim" buffered="True">
static inline __attribute__((always_inline)) void transpose_${scalar}(${scalar}8 *square) {
  % for statement in transpose_statements(f"{scalar}8"):
  ${statement}
  % endfor
}
</%def>

## A vector type that may lie wherever its elements can. PoCL's vloadn and vstoren work in pieces, and are slower.
## Reads: nothing.
<%def name="unaligned(scalar, width)" filter="trim" buffered="True">
  <% name = f"unaligned_{io.vector(scalar, width)}" %>
  ${io.define(name, f"typedef {io.vector(scalar, width)} __attribute__((aligned(sizeof({scalar})))) {name};")}
  ${name}
</%def>
