## The copies that int8.cl.mako makes in private memory: of the pixels of A, and of a panel of B in 16 bits.
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Stages the pixels that the work-item's rows read, a line of the image at a time.
## Reads: first_row, end_row, zero_point, batch. Defines: staged, first_pixel, end_pixel, and perhaps a_bits.
<%def name="stage_a(gemm)">
  <% image = gemm.image %>
  // Stage A.
  % if gemm.in_pairs:
  ${io.vector("char", gemm.copy_width)} a_bits = (char)zero_point;  // the bits that any staged byte has
  % endif
  aliased_word staged[${gemm.staged_pixels}][${gemm.pixel_words}] __attribute__((aligned(64)));
  const index_t first_pixel = ${image.first_pixel.substitute(m=var("first_row"))};
  const index_t last_row = end_row - 1;
  const index_t end_pixel = ${image.first_pixel.substitute(m=var("last_row")) + image.reach};
  for (index_t line = first_pixel / ${image.width}; line * ${image.width} < end_pixel; ++line) {
    const index_t line_start = line * ${image.width};
    const index_t end_x = min(end_pixel - line_start, (index_t)${image.width});
    for (index_t x = max(first_pixel, line_start) - line_start; x < end_x; ++x) {
      aliased_word *words = staged[line_start + x - first_pixel];
      % if io.condition(image.source.bounds):
      if (!(${io.condition(image.source.bounds)})) {
        ${fill_pixel(gemm)}
        continue;
      }
      % endif
      ${copy_pixel(gemm)}
    }
  }
</%def>

## Writes a pixel of the padding. Zeros fill up its last word, as they do for any other pixel.
## Reads: words, zero_point.
<%def name="fill_pixel(gemm)">
  <% missing = -gemm.image.channels % 4 %>
  % if gemm.widens:
  for (index_t i = 0; i < ${gemm.pixel_words}; ++i) words[i] = 0;
  % else:
  for (index_t i = 0; i < ${gemm.pixel_words}; ++i) words[i] = zero_point * 0x01010101u;
    % if missing:
  words[${gemm.pixel_words - 1}] = zero_point * ${hex(0x01010101 >> 8 * missing)}u;
    % endif
  % endif
</%def>

## Copies the channels of one pixel. Zeros fill up the last word.
## Reads: words, line, x, zero_point, batch. Defines: terms.
<%def name="copy_pixel(gemm)">
  <%
    source, channels, width, term = gemm.image.source, gemm.image.channels, gemm.copy_width, gemm.arithmetic.term
    kind = io.vector(term, width)
    last = channels - width
    elements = io.read(source.tensor, source.offset.substitute(channel=var("channel", last + 1) + lanes(width)), width)
  %>
  % for word in range(channels // gemm.arithmetic.terms_per_step, gemm.pixel_words):
  words[${word}] = 0;
  % endfor
  for (index_t next = 0; next < ${channels}; next += ${width}) {
    const index_t channel = min(next, (index_t)${last});  // the last vector may overlap the one before
    ${aliased(term, width)} *terms = (${aliased(term, width)} *)((${term} *)words + channel);
    % if gemm.widens:
    *terms = convert_${kind}(${elements}) - (short)zero_point;
    % else:
    *terms = as_${kind}(${elements}) ^ (char)${-gemm.shift};
    % endif
    % if gemm.in_pairs:
    a_bits |= *terms;
    % endif
  }
</%def>

## Whether no pair of products can pass 16 bits: A's bytes are below 128, or B's are at most 64 in magnitude.
## Reads: a_bits, first_panel, end_panel, batch. Defines: has_small_factor.
<%def name="test_for_small_factors(gemm)">
  <%
    b, nr = gemm.contraction.b, gemm.tile.nr
    start = io.pointer(b.tensor.name, b.offset.substitute(n=var("panel") * nr, k=0))
    unaligned = vectors.unaligned("uchar", 16)
  %>
  bool has_small_factor = true;
  if (any(a_bits))
  for (index_t panel = first_panel; has_small_factor && panel < end_panel; ++panel) {
    global const ${unaligned} *bytes = (global const ${unaligned} *)(${start});
    uchar16 largest = 0;
    for (size_t i = 0; i < ${gemm.steps * nr // 4}; ++i) largest = max(largest, bytes[i] + (uchar)64);
    has_small_factor = !any(largest > (uchar)128);
  }
</%def>

## Widens the panel to pairs of 16 bits, less their zero points. Each word of a column becomes two steps.
## Reads: b_bytes, panel, batch. Defines: b_panel, b_zero_points.
<%def name="widen_b(gemm)">
  <% b, nr = gemm.contraction.b, gemm.tile.nr %>
  // Widen B.
  int b_panel[${gemm.steps * nr}] __attribute__((aligned(64)));
  % if b.zero_points:
  short b_zero_points[${4 * nr}] __attribute__((aligned(64)));
  for (index_t i = 0; i < ${4 * nr}; ++i) {
    const index_t n = min(panel * ${nr} + i / 4, (index_t)${gemm.contraction.n - 1});
    b_zero_points[i] = ${io.read(b.zero_points.tensor, b.zero_points.offset)};
  }
  % endif
  for (size_t step = 0; step < ${gemm.steps}; step += 2)
  #pragma unroll
  for (size_t column = 0; column < ${nr}; column += 4) {
    global const ${io.storage(b.tensor)} *bytes = b_bytes + step * ${2 * nr} + column * 4;
    short16 terms = convert_short16(*(global const ${vectors.unaligned(io.storage(b.tensor), 16)} *)bytes);
    % if b.zero_points:
    terms -= *(${aliased("short", 16)} *)(b_zero_points + column * 4);
    % endif
    const int8 pairs = as_int8(terms);
    ${aliased("int", 4)} *to = (${aliased("int", 4)} *)(b_panel + step * ${nr} + column);
    to[0] = (int4)(pairs.s0, pairs.s2, pairs.s4, pairs.s6);
    to[${nr // 4}] = (int4)(pairs.s1, pairs.s3, pairs.s5, pairs.s7);
  }
</%def>

## A vector type that may lie anywhere among words.
## Reads: nothing.
<%def name="aliased(scalar, width)" filter="trim" buffered="True">
  <% kind = io.vector(scalar, width) %>
  ${io.define(f"aliased_{kind}", f"typedef {kind} __attribute__((aligned(1), may_alias)) aliased_{kind};")}
  aliased_${kind}
</%def>
