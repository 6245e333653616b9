## The micro-kernel of Winograd's inner product.
<%!
  from dataclasses import replace

  from primlib.cl.ops.conv.paired.cpu import MR
  from primlib.cl.packings.paired import LANES, NR, SCALE, SURPLUS
%>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Puts the functions ahead of the kernel.
## Reads: Rows, prefetch_l2. Defines: micro_kernel, largest_finite.
<%def name="define()">
  ${io.define("micro_kernel", function())}
  ${io.define("largest_finite", largest_finite())}
</%def>

## The function itself. In A, the tile's rows follow each other for each vector of terms.
## Reads: Rows, prefetch_l2. Defines: micro_kernel.
<%def name="function()" filter="trim" buffered="True">
// Multiplies `triples` times three vectors of terms in pairs, and then `singles` vectors term by term.
// With `resume` it adds to the sums, and with `finishes` it takes their scales off, and their surplus if there is one.
__attribute__((noinline)) void micro_kernel(
  float16 *sums, bool resume, ptrdiff_t triples, ptrdiff_t singles, global const float *a, global const float *b,
  bool finishes, bool has_surplus, const Rows *rows, global const float *b_summary,
  global const char *a_next, size_t a_next_stride, global const char *b_next, size_t b_next_stride
) {
  % for row in range(MR):
  float16 c${row}_0 = 0, c${row}_1 = 0;
  % endfor
  #pragma unroll 1
  for (; triples > 0; --triples, a += ${3 * MR * LANES}, b += ${2 * LANES * NR})
  #pragma unroll 1
  for (ptrdiff_t lane = 0; lane < ${LANES}; ++lane, b += ${NR}) {
    ${prefetches()}
    ${triple_step()}
  }
  #pragma unroll 1
  for (; singles > 0; --singles, a += ${MR * LANES})
  #pragma unroll 2
  for (ptrdiff_t lane = 0; lane < ${LANES}; ++lane, b += ${NR}) {
    ${load_b(0)}
    % for row in range(MR):
    ${single_step(row, 0)}
    % endfor
  }
  if (resume) {
    % for row in range(MR):
    c${row}_0 += sums[${2 * row}], c${row}_1 += sums[${2 * row + 1}];
    % endfor
  }
  if (finishes) {
    ${finish()}
  }
  % for row in range(MR):
  sums[${2 * row}] = c${row}_0, sums[${2 * row + 1}] = c${row}_1;
  % endfor
}
</%def>

## The prefetches of one turn: of the next triple of A into the first cache level, and of the caller's into the second.
## Reads: a, lane, a_next, a_next_stride, b_next, b_next_stride.
<%def name="prefetches()">
  % for line in range(2):
  ${io.prefetch(replace(packed, name="a"), (var("lane") * 2 + line + 3 * MR) * LANES)}
  % endfor
  prefetch_l2(a_next);
  a_next += a_next_stride;
  % for _ in range(2):
  prefetch_l2(b_next);
  b_next += b_next_stride;
  % endfor
</%def>

## One lane of a triple.
## Reads: a, b, lane, the accumulators. Defines: b<term>_<vector>.
<%def name="triple_step()">
  % for term in range(3):
  ${load_b(term)}
  % endfor
  % for row in range(MR):
  {
    const float16 a0 = ${a_element(row, 0)}, a1 = ${a_element(row, 1)};
    % for v in range(2):
    c${row}_${v} = fma(a0 + b1_${v}, a1 + b0_${v}, c${row}_${v});
    % endfor
  }
  ${single_step(row, 2)}
  % endfor
</%def>

## Adds one term to a row's sums.
## Reads: a, lane, b<term>_<vector>, the accumulators.
<%def name="single_step(row, term)">
  % for v in range(2):
  c${row}_${v} = fma((float16)${a_element(row, term)}, b${term}_${v}, c${row}_${v});
  % endfor
</%def>

## Takes the surplus and the scales off the sums.
## Reads: has_surplus, rows, b_summary, the accumulators.
<%def name="finish()">
  if (has_surplus) {
    % for row in range(MR):
      % for v in range(2):
    c${row}_${v} -= rows->surplus[${row}] + ${vector_at("b_summary", SURPLUS * NR + v * LANES)};
      % endfor
    % endfor
  }
  % for row in range(MR):
    % for v in range(2):
  c${row}_${v} *= rows->scale[${row}] * ${vector_at("b_summary", SCALE * NR + v * LANES)};
    % endfor
  % endfor
</%def>

## Loads the panel's row for the current lane of a triple's first, second or third vector.
## Reads: b. Defines: b<term>_<vector>.
<%def name="load_b(term)">
  % for v in range(2):
  const float16 b${term}_${v} = ${vector_at("b", term * LANES * NR + v * LANES)};
  % endfor
</%def>

## A row's element of A for the same term.
## Reads: a, lane.
<%def name="a_element(row, term)" filter="trim">
  a[lane + ${(term * MR + row) * LANES}]
</%def>

## The vector at an offset from a pointer into the weights.
## Reads: the variable that `pointer` names.
<%def name="vector_at(pointer, offset)" filter="trim">
  *(global const ${vectors.unaligned("float", LANES)} *)(${pointer} + ${offset})
</%def>

## The largest magnitude among a tile's finite sums.
## Reads: nothing. Defines: largest_finite.
<%def name="largest_finite()" filter="trim" buffered="True">
__attribute__((noinline)) float largest_finite(const float16 *sums) {
  float16 largest = 0;
  #pragma unroll 1
  for (int i = 0; i < ${2 * MR}; ++i) {
    const float16 magnitude = fabs(sums[i]);
    largest = (magnitude > largest) & (magnitude < INFINITY) ? magnitude : largest;
  }
  float result = 0;
  for (int lane = 0; lane < ${LANES}; ++lane) result = max(result, ((float *)&largest)[lane]);
  return result;
}
</%def>
