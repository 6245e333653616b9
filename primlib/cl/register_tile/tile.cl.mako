## The register tile, as the function `multiply`: `depth` steps along a row from each left pointer, times a panel.
## It is not inlined, and its loops are unrolled here alone, because compilers otherwise spill the sums or the pointers.
<%! from primlib.cl.register_tile.steps import Steps %>
<%namespace name="arithmetic" file="arithmetic.cl.mako"/>

## One step for each of the offsets from `at` in the rows.
<%def name="unrolled(tile, steps, at, offsets)">
  <% how, pitch = steps.arithmetic, steps.right_pitch or tile.width %>
  % for i, offset in enumerate(offsets):
    % for v in range(tile.vectors):
  <% place = i * pitch + v * tile.lanes %>
  right${v} = ${f"vload{tile.lanes}(0, right + {place})" if tile.lanes > 1 else f"right[{place}]"};
    % endfor
    % for r in range(tile.rows):
      % if steps.flags:
  if (as_int(left${r}[${at} + ${offset + steps.flags}]))
      % endif
  {
    const ${io.vector(how.word, tile.lanes)} a = left${r}[${at} + ${offset}];
      % for v in range(tile.vectors):
    sum${r}_${v} = ${arithmetic.step(how, tile.lanes, f"sum{r}_{v}", "a", f"right{v}")};
      % endfor
  }
    % endfor
  % endfor
  right += ${len(offsets) * pitch};
</%def>

<%def name="nest(tile, steps, level, start, fetches)">
  <% (size, stride), k = steps.loops[level], f"k{level}"; at = f"{start}{k} * {stride}" %>
  ptrdiff_t ${k} = 0;
  % if level == len(steps.loops) - 1 and len(steps.offsets) == 1:
  #pragma unroll 1
  for (; ${k} + 4 <= ${size}; ${k} += 4) {
    % for _ in range(fetches):
    fetch(ahead);
    ahead += stride;
    % endfor
    ${unrolled(tile, steps, at, [i * stride for i in range(4)])}
  }
  % endif
  #pragma unroll 1
  for (; ${k} < ${size}; ++${k}) {
    ${nest(tile, steps, level + 1, at + " + ", fetches) if level < len(steps.loops) - 1 else unrolled(tile, steps, at, steps.offsets)}
  }
</%def>

## With `fetches`, every 4 terms prefetch that many addresses, `stride` bytes apart from `ahead` on. A burst would stall.
<%def name="function(tile, left_space, right_space, name='multiply', fetches=0, steps=None)">
<%
  steps = steps or Steps()
  how, sums = steps.arithmetic, [f"sum{r}_{v}" for r in range(tile.rows) for v in range(tile.vectors)]
%>
% if how.dot:
typedef int __attribute__((may_alias)) word;  // rows are written an element at a time
% endif
__attribute__((noinline)) void ${name}(
  ${io.vector(how.total, tile.lanes)} *sums, bool resume, ptrdiff_t depth, ${right_space} const ${how.word} *right,
  % if fetches:
  global const char *ahead, size_t stride,
  % endif
  ${", ".join(f"{left_space} const {'word' if how.dot else 'float'} *left{r}" for r in range(tile.rows))}
) {
  ${io.vector(how.word, tile.lanes)} ${", ".join(f"right{v}" for v in range(tile.vectors))};
  % for total in sums:
  ${io.vector(how.total, tile.lanes)} ${total} = ${arithmetic.identity(how)};
  % endfor
  ${nest(tile, steps, 0, "", fetches)}
  if (resume) {
    % for i, total in enumerate(sums):
    ${total} = ${arithmetic.merge(how, tile.lanes, f"sums[{i}]", total)};
    % endfor
  }
  % for i, total in enumerate(sums):
  sums[${i}] = ${total};
  % endfor
}
</%def>
