## The register tile, as the function `multiply`: `depth` steps along a row from each left pointer, times a panel.
## It is not inlined, and its loops are unrolled here alone, because compilers otherwise spill the sums or the pointers.
<%! from primlib.cl.cores.gemm_cpu.steps import Steps %>
<%namespace name="arithmetic" file="/cores/gemm_cpu/arithmetic.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

<%def name="panel(tile, steps, space, offset)" filter="trim">
  *(${space} const ${vectors.loose(steps.arithmetic.word, tile.lanes)} *)(right + ${offset})
</%def>

## One step for each of the offsets from `at` in the rows.
<%def name="unrolled(tile, steps, space, at, offsets)">
  <% how, pitch = steps.arithmetic, steps.right_pitch or tile.width %>
  % for i, offset in enumerate(offsets):
    % for v in range(tile.vectors):
  right${v} = ${panel(tile, steps, space, i * pitch + v * tile.lanes)};
    % endfor
    % for r in range(tile.rows):
      % if steps.flags:
  if (as_int(${steps.element(r, at, offset + steps.flags)}))
      % endif
  {
    const ${io.vector(how.word, tile.lanes)} a = ${steps.element(r, at, offset)};
      % for v in range(tile.vectors):
    sum${r}_${v} = ${arithmetic.step(how, tile.lanes, f"sum{r}_{v}", "a", f"right{v}")};
      % endfor
  }
    % endfor
  % endfor
  right += ${len(offsets) * pitch};
</%def>

<%def name="in_pairs(tile, steps, space, at, offsets)">
  <% pitch = steps.right_pitch or tile.width %>
  % for pair in zip(offsets[::2], offsets[1::2]):
  {
    % for v in range(tile.vectors):
    right${v} = ${panel(tile, steps, space, v * tile.lanes)};
    const ${tile.type} second${v} = ${panel(tile, steps, space, pitch + v * tile.lanes)};
    % endfor
    % for r in range(tile.rows):
      <% elements = [f"({tile.type}){steps.element(r, at, offset)}" for offset in pair] %>
      % for v in range(tile.vectors):
    sum${r}_${v} = ${arithmetic.two_steps(steps.arithmetic, tile.lanes, f"sum{r}_{v}", zip(elements, (f"right{v}", f"second{v}")))};
      % endfor
    % endfor
    right += ${2 * pitch};
  }
  % endfor
</%def>

<%def name="nest(tile, steps, space, level, start, fetches)">
  <% (size, stride), k = steps.loops[level], f"k{level}"; at = f"{start}{k} * {stride}" %>
  ptrdiff_t ${k} = 0;
  % if level == len(steps.loops) - 1 and len(steps.offsets) == 1:
  #pragma unroll 1
  for (; ${k} + 4 <= ${size}; ${k} += 4) {
    % for _ in range(fetches):
    fetch(ahead);
    ahead += stride;
    % endfor
    % for i in range(steps.next_rows):
    fetch(next${i} + ${k});
    % endfor
    ${(in_pairs if steps.arithmetic.extremum and tile.lanes > 1 and not steps.flags else unrolled)(tile, steps, space, at, [i * stride for i in range(4)])}
  }
  % endif
  #pragma unroll 1
  for (; ${k} < ${size}; ++${k}) {
    ${nest(tile, steps, space, level + 1, at + " + ", fetches) if level < len(steps.loops) - 1 else unrolled(tile, steps, space, at, steps.offsets)}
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
  % for i in range(steps.next_rows):
  global const float *next${i},
  % endfor
  ${", ".join(f"{left_space} const {'word' if how.dot else 'float'} *{left}" for left in steps.pointers(tile.rows))}
) {
  ${io.vector(how.word, tile.lanes)} ${", ".join(f"right{v}" for v in range(tile.vectors))};
  % for total in sums:
  ${io.vector(how.total, tile.lanes)} ${total} = ${arithmetic.identity(how)};
  % endfor
  ${nest(tile, steps, right_space, 0, "", fetches)}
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
