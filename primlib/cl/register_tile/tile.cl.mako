## The register tile, as the function `multiply`: `depth` terms of a row from each left pointer, times a panel.
## It is not inlined, and its loops are unrolled here alone, because compilers otherwise spill the sums or the pointers.

<%def name="identity()">0.0f</%def>
<%def name="step(total, a, b)">fma(${a}, ${b}, ${total})</%def>
<%def name="merge(a, b)">${a} + ${b}</%def>

<%def name="terms(tile, count, fetches=0)">
  #pragma unroll 1
  for (; k + ${count} <= depth; k += ${count}, right += ${count * tile.width}) {
    % for _ in range(fetches):
    fetch(ahead);
    ahead += stride;
    % endfor
    % for i in range(count):
      % for v in range(tile.vectors):
    <% at = i * tile.vectors + v %>
    right${v} = ${f"vload{tile.lanes}({at}, right)" if tile.lanes > 1 else f"right[{at}]"};
      % endfor
      % for r in range(tile.rows):
        % for v in range(tile.vectors):
    sum${r}_${v} = ${step(f"sum{r}_{v}", f"({tile.type})left{r}[k + {i}]", f"right{v}")};
        % endfor
      % endfor
    % endfor
  }
</%def>

## With `fetches`, every 4 terms prefetch that many addresses, `stride` bytes apart from `ahead` on. A burst would stall.
<%def name="function(tile, left_space, right_space, name='multiply', fetches=0)">
<% sums = [f"sum{r}_{v}" for r in range(tile.rows) for v in range(tile.vectors)] %>
__attribute__((noinline)) void ${name}(
  ${tile.type} *sums, bool resume, size_t depth, ${right_space} const float *right,
  % if fetches:
  global const char *ahead, size_t stride,
  % endif
  ${", ".join(f"{left_space} const float *left{r}" for r in range(tile.rows))}
) {
  ${tile.type} ${", ".join(f"right{v}" for v in range(tile.vectors))};
  % for total in sums:
  ${tile.type} ${total} = ${identity()};
  % endfor
  size_t k = 0;
  ${terms(tile, 4, fetches)}
  ${terms(tile, 1)}
  if (resume) {
    % for i, total in enumerate(sums):
    ${total} = ${merge(f"sums[{i}]", total)};
    % endfor
  }
  % for i, total in enumerate(sums):
  sums[${i}] = ${total};
  % endfor
}
</%def>
