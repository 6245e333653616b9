## A tile's two-dimensional transform, as a pass along one axis and then a pass along the other.
<%! from primlib.cl.ops.conv.winograd.transform import statements %>

## Applies the matrix `first` to each line of a tile, and then the matrix `second` across the lines.
## The caller's `load()` fills the array `x` with line `i` of the tile, which runs along the first matrix.
## Its `store()` takes the array `y`, which holds line `i` of the result and runs along the second.
## Reads: nothing. Defines: between, and the functions <name>_first and <name>_second.
<%def name="passes(name, first, second, width, unrolled=False)">
  <%
    kind = io.real(width)
    lines_in, lines_out = second.shape[1], first.shape[0]
  %>
  ${io.define(f"{name}_first", function(f"{name}_first", first, kind))}
  ${io.define(f"{name}_second", function(f"{name}_second", second, kind))}
  ${kind} between[${lines_in}][${lines_out}];
  ${pragma(unrolled)}
  for (index_t i = 0; i < ${lines_in}; ++i) {
    ${kind} x[${first.shape[1]}];
    ${caller.load()}
    ${name}_first(x, between[i]);
  }
  ${pragma(unrolled)}
  for (index_t i = 0; i < ${lines_out}; ++i) {
    const ${kind} x[] = {${", ".join(map("between[{}][i]".format, range(lines_in)))}};
    ${kind} y[${second.shape[0]}];
    ${name}_second(x, y);
    ${caller.store()}
  }
</%def>

## The C function for y = matrix @ x.
## Reads: nothing. Defines: the function `name`.
<%def name="function(name, matrix, kind)" filter="trim" buffered="True">
static inline void ${name}(const ${kind} *x, ${kind} *y) {
  % for statement in statements(matrix, kind):
  ${statement}
  % endfor
}
</%def>

## The pragma for the loop of a pass.
## Reads: nothing.
<%def name="pragma(unrolled)">
  % if unrolled:
  #pragma unroll
  % else:
  #pragma unroll 1
  % endif
</%def>
