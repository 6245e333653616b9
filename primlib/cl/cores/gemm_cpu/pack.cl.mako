## Copying the current chunk of a factor into private memory, in the type and the order that the tile reads.
<%! from primlib.cl.cores.gemm_cpu.blocking import SQUARE %>
<%namespace name="arithmetic" file="/cores/gemm_cpu/arithmetic.cl.mako"/>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## The operand of step `step + i`, as `word`. Floats past the chunk repeat the last; a dot product's terms there are 0.
<%def name="word(how, operand, n)">
  % if how.dot:
  ${io.vector("int", n)} word = 0;
  <% bits = 32 // how.group %>
  #pragma unroll
  for (index_t part = 0; part < ${how.group}; ++part) {
    const index_t k = first_k + (step + i) * ${how.group} + part;
    if (k < first_k + depth) word |= (${arithmetic.terms(how, operand, n)} & ${2**bits - 1}) << (int)(part * ${bits});
  }
  % else:
  const index_t k = first_k + min(step + i, depth - 1);
  const ${io.vector("float", n)} word = ${arithmetic.terms(how, operand, n)};
  % endif
</%def>

## `count` vectors of `width` rows or columns from `first` on, a square at a time in the order of the operand in memory.
## Step i of vector v goes to `target` + i * `pitch`. Positions from `size` on repeat the last.
<%def name="squares(plan, operand, axis, size, first, count, width, target, pitch)">
  <%
    how, across = plan.problem.arithmetic, plan.run(operand, axis, width) if width > 1 else None
    along = plan.run(operand, "k") if not across and not how.dot and width == SQUARE else None
    alternate = plan.alternate_rows if axis == "m" else None
    is_inside = f"start + {width} <= {size}"
    if axis == "n" and plan.may_overhang:
        is_inside = f"({is_inside} || (start < {size} && first_k + (step + {SQUARE}) * {how.group} < all_terms))"
    loops = [f"for (index_t step = 0; step < steps; step += {SQUARE})", f"for (index_t v = 0; v < {count}; ++v)"]
  %>
  ${"\n".join(loops if across or alternate else reversed(loops))} {
    const index_t start = ${first} + v * ${width};
    ${how.word} *to = ${target} + step * ${pitch};
    % if across:
    <%vectors:within run="${across}" start="start" test="${is_inside}">
      #pragma unroll ${SQUARE if not how.dot else 1}
      for (index_t i = 0; i < ${SQUARE}; ++i) {
        ${word(how, operand.substitute(**{axis: across.position}), width)}
        *(${io.vector(how.word, width)} *)(to + i * ${pitch}) = word;
      }
    </%vectors:within>
    % elif alternate:
    <%vectors:within run="${alternate}" start="start" test="${is_inside}">
      <% offset = operand.offset.substitute(m=alternate.position.at(0)) + lanes(SQUARE) %>
      #pragma unroll
      for (index_t i = 0; i < ${SQUARE}; ++i) {
        const index_t k = first_k + min(step + i, depth - 1);
        const float8 low = ${io.load(operand.tensor, offset, SQUARE)}, high = ${io.load(operand.tensor, offset + 7, SQUARE)};
        *(float8 *)(to + i * ${pitch}) = (float8)(low.s0, low.s2, low.s4, low.s6, high.s1, high.s3, high.s5, high.s7);
      }
    </%vectors:within>
    % elif along:
    <%vectors:within run="${along}" start="(first_k + step)" test="first_k + step + ${str(SQUARE)} <= all_terms">
      float8 square[8];
      #pragma unroll
      for (index_t i = 0; i < 8; ++i) {
        const index_t ${axis} = min(start + i, (index_t)(${size} - 1));
        square[i] = ${arithmetic.terms(how, operand.substitute(k=along.position), SQUARE)};
      }
      ${vectors.transpose("float")}
      #pragma unroll
      for (index_t i = 0; i < 8; ++i) *(float8 *)(to + i * ${pitch}) = square[i];
    </%vectors:within>
    % endif
    #pragma unroll 1
    for (index_t lane = 0; lane < ${width}; ++lane) {
      const index_t ${axis} = min(start + lane, (index_t)(${size} - 1));
      #pragma unroll ${SQUARE if not how.dot else 1}
      for (index_t i = 0; i < ${SQUARE}; ++i) {
        ${word(how, operand, 1)}
        to[i * ${pitch} + lane] = word;
      }
    }
  }
</%def>

<%def name="right(plan)">
  <% tile, width = plan.tile, min(SQUARE, plan.tile.lanes); each = tile.width // width %>
  ${squares(plan, plan.sums.b, "n", plan.sums.n, f"first_panel * {tile.width}", f"panels * {each}", width,
            f"right_block[v / {each}] + v % {each} * {width}", tile.width)}
</%def>

<%def name="left_by_squares(plan)">
  const index_t first_vector = first_row / ${SQUARE}, count = (end_row - 1) / ${SQUARE} + 1 - first_vector;
  ${squares(plan, plan.sums.a, "m", "rows", f"first_vector * {SQUARE}", "count", SQUARE, "left_block[v]", SQUARE)}
</%def>

## Vectors from `term` on, to `copy + t`. A flag tells whether each is in bounds.
<%def name="terms(plan, width)">
  <%
    how, size = plan.problem.arithmetic, plan.segment
    a = plan.sums.a.substitute(k=var("segment") * size + var("term", size - width + 1) + lanes(width))
    kind = io.vector(how.element, width)
  %>
  const index_t term = first_term + t;
  *(${vectors.loose(how.element, width)} *)(copy + t) = convert_${kind}(${arithmetic.terms(how, a, width)});
  % if plan.skips:
  *(${vectors.loose(how.element, width)} *)(copy + t + ${plan.words}) = (${io.condition(a.bounds) or "true"}) ? 1.0f : 0.0f;
  % endif
</%def>

## Each row is whole segments, or a part of one. The last vector of a segment may overlap the one before.
<%def name="left_by_rows(plan)">
  <% how, size, width, is_part = plan.problem.arithmetic, plan.segment, plan.copy_width, plan.block.level == 0 %>
  % if is_part and plan.block.period:
  const index_t first_segment = first_k / ${size}, first_term = first_k % ${size}, segments = 1, length = depth;
  % elif is_part:
  const index_t first_segment = 0, first_term = first_k, segments = 1, length = depth;
  % else:
  const index_t first_segment = first_k / ${size}, first_term = 0, segments = depth / ${size}, length = ${size};
  % endif
  for (index_t m = first_row; m < end_row; ++m) {
    % if how.dot:
    for (index_t t = depth; t < steps * ${how.group}; ++t) ((${how.element} *)left_block[m - first_row])[t] = 0;
    % endif
    for (index_t s = 0, segment = first_segment; s < segments; ++s, ++segment) {
      ${how.element} *copy = (${how.element} *)left_block[m - first_row] + s * length;
      % if is_part and width > 1:
      if (length < ${width}) for (index_t t = 0; t < length; ++t) {
        ${terms(plan, 1)}
      } else
      % endif
      for (index_t next = 0; next < length; next += ${width}) {
        const index_t t = min(next, length - ${width});
        ${terms(plan, width)}
      }
    }
  }
</%def>
