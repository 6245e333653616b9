## Packing: copying the current block of A or B into private memory, in the type and order that the micro-kernel reads.
<%!
  from primlib.cl.cores.gemm_cpu.blocking import SQUARE
  from primlib.cl.cores.gemm_cpu.packing import SquareLoad
%>
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Packs this work-item's panels of B.
## Reads: packed_b, first_panel, panels, first_k, kc, steps, n_size, k_size, batch.
<%def name="pack_b(gemm)">
  <%
    copy = gemm.b_copy
    per_panel = gemm.tile.nr // copy.width
  %>
  <%self:squares gemm="${gemm}" copy="${copy}" count="panels * ${str(per_panel)}">
    const index_t start = first_panel * ${gemm.tile.nr} + v * ${copy.width};
    ${gemm.arithmetic.word} *to = packed_b[v / ${per_panel}] + v % ${per_panel} * ${copy.width} + step * ${copy.pitch};
  </%self:squares>
</%def>

## Packs the strip's rows of A, by squares.
## Reads: packed_a, first_m, end_m, first_k, kc, steps, m_size, k_size, batch. Defines: first_square, squares.
<%def name="pack_a_by_squares(gemm)">
  const index_t first_square = first_m / ${SQUARE};
  const index_t squares = (end_m - 1) / ${SQUARE} + 1 - first_square;
  <%self:squares gemm="${gemm}" copy="${gemm.a_copy}" count="squares">
    const index_t start = first_square * ${SQUARE} + v * ${SQUARE};
    ${gemm.arithmetic.word} *to = packed_a[v] + step * ${SQUARE};
  </%self:squares>
</%def>

## Copies `count` vectors of rows or columns, SQUARE steps at a time, in the order in which the operand lies in memory.
## The caller's body defines, for vector `v` and `step`, its first row or column `start` and its packed place `to`.
## Reads: first_k, kc, steps, m_size or n_size, k_size, batch.
<%def name="squares(gemm, copy, count)">
  % if copy.load in (SquareLoad.ACROSS, SquareLoad.EVERY_OTHER):
  for (index_t step = 0; step < steps; step += ${SQUARE})
  for (index_t v = 0; v < ${count}; ++v) {
  % else:
  for (index_t v = 0; v < ${count}; ++v)
  for (index_t step = 0; step < steps; step += ${SQUARE}) {
  % endif
    ${caller.body()}
    % if copy.load is SquareLoad.ALONG_K:
    const index_t start_k = first_k + step;
    if (start_k + ${SQUARE} <= k_size${vectors.and_in_one_run(copy.run, "start_k")}) {
      ${square_along_k(gemm.arithmetic, copy)}
      continue;
    }
    % elif copy.load is SquareLoad.WORDS_ALONG_K:
    if ((step + ${SQUARE}) * ${gemm.arithmetic.terms_per_step} <= kc) {
      ${square_of_words(gemm.arithmetic, copy)}
      continue;
    }
    % elif copy.load is not SquareLoad.SCALARS:
    if (${is_inside(gemm.arithmetic, copy)}${vectors.and_in_one_run(copy.run, "start")}) {
      % if copy.load is SquareLoad.ACROSS:
      ${square_across(gemm.arithmetic, copy)}
      % else:
      ${square_of_every_other(copy)}
      % endif
      continue;
    }
    % endif
    ${square_by_scalars(gemm.arithmetic, copy)}
  }
</%def>

## Whether the vectors of a square can be loaded whole.
## Reads: start, step, first_k, m_size or n_size, k_size.
<%def name="is_inside(arithmetic, copy)" filter="trim">
  <% is_whole = f"start + {copy.width} <= {copy.axis}_size" %>
  % if copy.may_overhang:
  (${is_whole} || (start < n_size && first_k + (step + ${SQUARE}) * ${arithmetic.terms_per_step} < k_size))
  % else:
  ${is_whole}
  % endif
</%def>

## Copies a square with one vector load for each step.
## Reads: start, to, step, first_k, kc, batch.
<%def name="square_across(arithmetic, copy)">
  ${vectors.locate(copy.run, "start")}
  <%self:each_step arithmetic="${arithmetic}">
    ${load_word(arithmetic, copy.operand.substitute(**{copy.axis: copy.run.position}), copy.width)}
    *(${io.vector(arithmetic.word, copy.width)} *)(to + i * ${copy.pitch}) = word;
  </%self:each_step>
</%def>

## Copies a square whose rows are every other element. The two loads overlap, so that neither passes the last row.
## Reads: start, to, step, first_k, kc, batch.
<%def name="square_of_every_other(copy)">
  <% offset = copy.operand.offset.substitute(m=copy.run.position.at(0)) + lanes(8) %>
  ${vectors.locate(copy.run, "start")}
  #pragma unroll
  for (index_t i = 0; i < 8; ++i) {
    const index_t k = first_k + min(step + i, kc - 1);
    const float8 low = ${io.load(copy.operand.tensor, offset, 8)};
    const float8 high = ${io.load(copy.operand.tensor, offset + 7, 8)};
    *(float8 *)(to + i * 8) = (float8)(low.s0, low.s2, low.s4, low.s6, high.s1, high.s3, high.s5, high.s7);
  }
</%def>

## Copies a square with one vector load for each row or column, and a transpose. Those past the end repeat the last.
## Reads: start, start_k, to, m_size or n_size, batch. Defines: square.
<%def name="square_along_k(arithmetic, copy)">
  ${vectors.locate(copy.run, "start_k")}
  ${arithmetic.word}8 square[8];
  #pragma unroll
  for (index_t i = 0; i < 8; ++i) {
    const index_t ${copy.axis} = min(start + i, ${copy.axis}_size - 1);
    square[i] = ${compute.terms(arithmetic, copy.operand.substitute(k=copy.run.position), 8)};
  }
  ${vectors.transpose(arithmetic.word)}
  #pragma unroll
  for (index_t i = 0; i < 8; ++i) *(${arithmetic.word}8 *)(to + i * ${copy.pitch}) = square[i];
</%def>

## The same for a dot product. Eight words of a row or column are two vectors of its narrow elements.
## Reads: start, step, first_k, to, m_size or n_size, batch. Defines: k, square.
<%def name="square_of_words(arithmetic, copy)">
  <% tensor, offset, half = copy.operand.tensor, copy.operand.offset, 4 * arithmetic.terms_per_step %>
  const index_t k = first_k + step * ${arithmetic.terms_per_step};
  int8 square[8];
  #pragma unroll
  for (index_t i = 0; i < 8; ++i) {
    const index_t ${copy.axis} = min(start + i, ${copy.axis}_size - 1);
    const int4 low = as_int4(${io.read(tensor, offset + lanes(half), half)});
    const int4 high = as_int4(${io.read(tensor, offset + half + lanes(half), half)});
    square[i] = (int8)(low.s0, low.s1, low.s2, low.s3, high.s0, high.s1, high.s2, high.s3);
  }
  ${vectors.transpose("int")}
  #pragma unroll
  for (index_t i = 0; i < 8; ++i) *(int8 *)(to + i * ${copy.pitch}) = square[i];
</%def>

## Copies any square, an element at a time. Rows or columns past the end repeat the last.
## Reads: start, to, step, first_k, kc, m_size or n_size, batch.
<%def name="square_by_scalars(arithmetic, copy)">
  #pragma unroll 1
  for (index_t lane = 0; lane < ${copy.width}; ++lane) {
    const index_t ${copy.axis} = min(start + lane, ${copy.axis}_size - 1);
    <%self:each_step arithmetic="${arithmetic}">
      ${load_word(arithmetic, copy.operand, 1)}
      to[i * ${copy.pitch} + lane] = word;
    </%self:each_step>
  }
</%def>

## The caller's body for each step `i` of a square. A dot product's body is too long to be worth unrolling.
## Reads: nothing.
<%def name="each_step(arithmetic)">
  % if arithmetic.dot:
  #pragma unroll 1
  % else:
  #pragma unroll ${SQUARE}
  % endif
  for (index_t i = 0; i < ${SQUARE}; ++i) {
    ${caller.body()}
  }
</%def>

## Loads the micro-kernel's operand for step `step + i`.
## Past the end of the block, floats repeat the last term, and the terms in a dot product's word are 0.
## Reads: step, i, first_k, kc, the variables of the operand's offset other than k. Defines: word, k.
<%def name="load_word(arithmetic, operand, width)">
  % if arithmetic.dot:
  <% bits = arithmetic.dot.bits %>
  ${io.vector("int", width)} word = 0;
  #pragma unroll
  for (index_t part = 0; part < ${arithmetic.terms_per_step}; ++part) {
    const index_t k = first_k + (step + i) * ${arithmetic.terms_per_step} + part;
    if (k < first_k + kc)
    word |= (${compute.terms(arithmetic, operand, width)} & ${hex(2**bits - 1)}) << (int)(part * ${bits});
  }
  % else:
  const index_t k = first_k + min(step + i, kc - 1);
  const ${io.vector(arithmetic.word, width)} word = ${compute.terms(arithmetic, operand, width)};
  % endif
</%def>

## Packs the strip's rows of A, a row at a time. A block of K is whole segments, or a part of one.
## Reads: packed_a, first_m, end_m, first_k, kc, steps, batch. Defines: first_segment, first_term, segments, length.
<%def name="pack_a_by_rows(gemm)">
  <% arithmetic, block, copy = gemm.arithmetic, gemm.block, gemm.a_copy %>
  % if block.k_level > 0:
  const index_t first_segment = first_k / ${copy.segment}, first_term = 0;
  const index_t segments = kc / ${copy.segment}, length = ${copy.segment};
  % elif block.k_period:
  const index_t first_segment = first_k / ${copy.segment}, first_term = first_k % ${copy.segment};
  const index_t segments = 1, length = kc;
  % else:
  const index_t first_segment = 0, first_term = first_k;
  const index_t segments = 1, length = kc;
  % endif
  for (index_t m = first_m; m < end_m; ++m) {
    % if arithmetic.dot:
    // Zeros fill up the last word.
    for (index_t t = kc; t < steps * ${arithmetic.terms_per_step}; ++t)
    ((${arithmetic.term} *)packed_a[m - first_m])[t] = 0;
    % endif
    for (index_t s = 0, segment = first_segment; s < segments; ++s, ++segment) {
      ${arithmetic.term} *to = (${arithmetic.term} *)packed_a[m - first_m] + s * length;
      % if block.k_level == 0 and copy.width > 1:
      if (length < ${copy.width}) {
        for (index_t t = 0; t < length; ++t) {
          ${copy_terms(gemm, 1)}
        }
        continue;
      }
      % endif
      for (index_t next = 0; next < length; next += ${copy.width}) {
        const index_t t = min(next, length - ${copy.width});  // the last vector may overlap the one before
        ${copy_terms(gemm, copy.width)}
      }
    }
  }
</%def>

## Copies `width` terms from place `t` of a segment, and their flags if the micro-kernel tests them.
## Reads: to, t, first_term, segment, m, batch. Defines: term.
<%def name="copy_terms(gemm, width)">
  <%
    arithmetic = gemm.arithmetic
    a = gemm.contraction.a.substitute(k=gemm.a_copy.terms(width))
    unaligned = vectors.unaligned(arithmetic.term, width)
  %>
  const index_t term = first_term + t;
  *(${unaligned} *)(to + t) = convert_${io.vector(arithmetic.term, width)}(${compute.terms(arithmetic, a, width)});
  % if gemm.a_copy.writes_flags:
  *(${unaligned} *)(to + t + ${gemm.micro_kernel.flag_offset}) = (${io.test(a.bounds)}) ? 1.0f : 0.0f;
  % endif
</%def>
