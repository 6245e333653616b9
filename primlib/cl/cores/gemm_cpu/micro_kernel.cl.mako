## A `MicroKernel` as a C function: sums = (MR rows of A) @ (a panel of B), over `steps` steps along K.
## With `resume`, the product is added to what `sums` holds.
## It is not inlined, and its loops are unrolled here alone, because compilers otherwise spill the sums or the pointers.
<%! from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL %>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="prefetch" file="/cores/gemm_cpu/prefetch.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Puts the function ahead of the kernel.
## Reads: nothing. Defines: the function `kernel.name`.
<%def name="define(kernel)">
  % if kernel.a_prefetches or kernel.b_prefetches:
  ${prefetch.define()}
  % endif
  ${io.define(kernel.name, function(kernel))}
</%def>

## The function itself.
## Reads: nothing. Defines: the function `kernel.name`.
<%def name="function(kernel)" filter="trim" buffered="True">
<% arithmetic, tile = kernel.arithmetic, kernel.tile %>
// The micro-kernel: ${tile.mr} rows of A times ${tile.nr} columns of B, into the accumulators c<row>_<vector>.
__attribute__((noinline)) void ${kernel.name}(
  ${parameters(kernel)}
) {
  % for v in range(tile.vectors):
  ${io.vector(arithmetic.word, tile.lanes)} b${v};
  % endfor
  % for accumulator in kernel.accumulators:
  ${io.vector(arithmetic.accumulator, tile.lanes)} ${accumulator} = ${compute.identity(arithmetic)};
  % endfor
  % for outer in kernel.loops[:-1]:
  #pragma unroll 1
  for (ptrdiff_t ${outer.name} = 0; ${outer.name} < ${outer.size}; ++${outer.name}) {
  % endfor
  ${innermost_loop(kernel, kernel.loops[-1])}
  % for outer in kernel.loops[:-1]:
  }
  % endfor
  if (resume) {
    % for accumulator, i in kernel.accumulators.items():
    ${accumulator} = ${compute.merge(arithmetic, f"sums[{i}]", accumulator, tile.lanes)};
    % endfor
  }
  % for accumulator, i in kernel.accumulators.items():
  sums[${i}] = ${accumulator};
  % endfor
}
</%def>

## The innermost loop along K. If its body is a single step, it takes UNROLL of them at a time while they last.
## Reads: the parameters, the accumulators, b<vector>, the variables of the outer loops. Defines: its own variable.
<%def name="innermost_loop(kernel, inner)">
  <% k = inner.name %>
  ptrdiff_t ${k} = 0;
  % if len(kernel.unrolled_offsets) == 1:
  #pragma unroll 1
  for (; ${k} + ${UNROLL} <= ${inner.size}; ${k} += ${UNROLL}) {
    ${prefetch.within_micro_kernel(kernel, k)}
    % if kernel.merges_in_pairs:
      % for i in range(0, UNROLL, 2):
    ${two_steps(kernel, i * inner.stride, (i + 1) * inner.stride)}
      % endfor
    % else:
      % for i in range(UNROLL):
    ${step(kernel, i * inner.stride, i * kernel.b_step)}
      % endfor
    b_panel += ${UNROLL * kernel.b_step};
    % endif
  }
  % endif
  #pragma unroll 1
  for (; ${k} < ${inner.size}; ++${k}) {
    % for i, a_offset in enumerate(kernel.unrolled_offsets):
    ${step(kernel, a_offset, i * kernel.b_step)}
    % endfor
    b_panel += ${len(kernel.unrolled_offsets) * kernel.b_step};
  }
</%def>

## One step: load a row of the panel, and for each row of the tile, multiply it by that row's element of A.
## Reads: a_row<row>, b_panel, the accumulators, b<vector>, the variables of the loops.
<%def name="step(kernel, a_offset, b_offset)">
  <% arithmetic, tile = kernel.arithmetic, kernel.tile %>
  % for v in range(tile.vectors):
  b${v} = ${b_vector(kernel, b_offset + v * tile.lanes)};
  % endfor
  % for row in range(tile.mr):
    % if kernel.flag_offset:
  if (as_int(${kernel.a_element(row, a_offset + kernel.flag_offset)}))
    % endif
  {
    const ${io.vector(arithmetic.word, tile.lanes)} a = ${kernel.a_element(row, a_offset)};
    % for v in range(tile.vectors):
    c${row}_${v} = ${compute.step(arithmetic, f"c{row}_{v}", "a", f"b{v}", tile.lanes)};
    % endfor
  }
  % endfor
</%def>

## Two steps of a minimum or a maximum, after which the panel moves on.
## Reads: a_row<row>, b_panel, the accumulators, b<vector>, the variables of the loops.
<%def name="two_steps(kernel, first_offset, second_offset)">
  <% arithmetic, tile = kernel.arithmetic, kernel.tile %>
  {
    % for v in range(tile.vectors):
    b${v} = ${b_vector(kernel, v * tile.lanes)};
    const ${tile.type} second_b${v} = ${b_vector(kernel, kernel.b_step + v * tile.lanes)};
    % endfor
    % for row in range(tile.mr):
    {
      const ${tile.type} a = ${kernel.a_element(row, first_offset)};
      const ${tile.type} second_a = ${kernel.a_element(row, second_offset)};
      % for v in range(tile.vectors):
      <%
        first = compute.product(arithmetic, "a", f"b{v}", tile.lanes)
        second = compute.product(arithmetic, "second_a", f"second_b{v}", tile.lanes)
      %>
      c${row}_${v} = ${compute.extremum(arithmetic, f"c{row}_{v}", first, second, tile.lanes)};
      % endfor
    }
    % endfor
    b_panel += ${2 * kernel.b_step};
  }
</%def>

## The vector at `offset` in the panel.
## Reads: b_panel.
<%def name="b_vector(kernel, offset)" filter="trim">
  *(${kernel.b_space} const ${vectors.unaligned(kernel.arithmetic.word, kernel.tile.lanes)} *)(b_panel + ${offset})
</%def>

## The function's parameters, in the order of `kernel.arguments`.
## Reads: nothing. Defines: sums, resume, steps, b_panel, b_next, b_next_stride, a_next<row>, a_row<row>.
<%def name="parameters(kernel)">
  <% arithmetic = kernel.arithmetic %>
  ${io.vector(arithmetic.accumulator, kernel.tile.lanes)} *sums, bool resume, ptrdiff_t steps,
  ${kernel.b_space} const ${arithmetic.word} *b_panel,
  % if kernel.b_prefetches:
  global const char *b_next, size_t b_next_stride,
  % endif
  % for row in range(kernel.a_prefetches):
  global const ${arithmetic.word} *a_next${row},
  % endfor
  <% pointer = f"{kernel.a_space} const {a_type(arithmetic)} *" %>
  ${pointer}${f", {pointer}".join(kernel.a_pointers)}
</%def>

## The type of A's elements. A dot product reads as words what packing wrote a term at a time.
## Reads: nothing.
<%def name="a_type(arithmetic)" filter="trim" buffered="True">
  % if arithmetic.dot:
  ${io.define("aliased_word", "typedef int __attribute__((may_alias)) aliased_word;")}
  aliased_word
  % else:
  ${arithmetic.word}
  % endif
</%def>
