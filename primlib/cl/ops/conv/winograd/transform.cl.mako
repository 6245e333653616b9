## A tile's two-dimensional transform, as a pass along one axis and then a pass along the other.
<%! from primlib.cl.ops.conv.winograd.arithmetic import statements %>

<%def name="function(name, matrix, kind)">
static inline void ${name}(const ${kind} *x, ${kind} *y) {
  ${"\n".join(statements(matrix, kind))}
}
</%def>

## The caller's `load()` fills the array `x` with line `i` of the tile, which runs along the first matrix.
## Its `store()` takes the array `y`, which holds line `i` of the result and runs along the second.
<%def name="passes(name, first, second, width, unrolled=False)">
  <% kind, pragma = io.real(width), "#pragma unroll" + ("" if unrolled else " 1") %>
  % for suffix, matrix in (("first", first), ("second", second)):
  ${io.define(f"{name}_{suffix}", capture(function, f"{name}_{suffix}", matrix, kind).strip())}
  % endfor
  ${kind} between[${second.shape[1]}][${len(first)}];
  ${pragma}
  for (index_t i = 0; i < ${second.shape[1]}; ++i) {
    ${kind} x[${first.shape[1]}];
    ${caller.load()}
    ${name}_first(x, between[i]);
  }
  ${pragma}
  for (index_t i = 0; i < ${len(first)}; ++i) {
    const ${kind} x[] = {${", ".join(f"between[{j}][i]" for j in range(second.shape[1]))}};
    ${kind} y[${len(second)}];
    ${name}_second(x, y);
    ${caller.store()}
  }
</%def>
