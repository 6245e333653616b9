## The copies that int8.cl.mako makes in private memory: of the pixels of A, and of a panel of B in 16 bits.
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## Stages the pixels that the work-item's rows read, a line of the image at a time.
## Reads: first_row, end_row, zero_point, batch. Defines: staged, first_pixel, end_pixel.
<%def name="stage_a(gemm)">
  <% image, term = gemm.image, gemm.arithmetic.term %>
  // Stage A.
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
        % if gemm.widens:
        for (index_t i = 0; i < ${gemm.pixel_words}; ++i) words[i] = 0;
        % else:
        for (index_t i = 0; i < ${gemm.pixel_words}; ++i) words[i] = zero_point * 0x01010101u;
        % endif
        continue;
      }
      % endif
      ${copy_pixel(gemm)}
    }
  }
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
  % if channels % gemm.arithmetic.terms_per_step:
  words[${gemm.pixel_words - 1}] = 0;
  % endif
  for (index_t next = 0; next < ${channels}; next += ${width}) {
    const index_t channel = min(next, (index_t)${last});  // the last vector may overlap the one before
    ${aliased(term, width)} *terms = (${aliased(term, width)} *)((${term} *)words + channel);
    % if gemm.widens:
    *terms = convert_${kind}(${elements}) - (short)zero_point;
    % else:
    *terms = as_${kind}(${elements}) ^ (char)${-gemm.shift};
    % endif
  }
</%def>

## Widens the panel to pairs of 16 bits, less their zero points.
## Reads: b_bytes, panel, batch. Defines: b_panel, b_zero_points.
<%def name="widen_b(gemm)">
  <%
    b, nr = gemm.contraction.b, gemm.tile.nr
    width = min(16, 2 * gemm.tile.lanes)
    stored = vectors.unaligned(io.storage(b.tensor), width)
  %>
  // Widen B.
  int b_panel[${gemm.steps * nr}] __attribute__((aligned(64)));
  % if b.zero_points:
  short b_zero_points[${2 * nr}] __attribute__((aligned(64)));
  for (index_t i = 0; i < ${2 * nr}; ++i) {
    const index_t n = min(panel * ${nr} + i / 2, (index_t)${gemm.contraction.n - 1});
    b_zero_points[i] = ${io.read(b.zero_points.tensor, b.zero_points.offset)};
  }
  % endif
  for (size_t start = 0; start < ${2 * gemm.steps * nr}; start += ${2 * nr})
  #pragma unroll
  for (size_t i = 0; i < ${2 * nr}; i += ${width}) {
    short${width} terms = convert_short${width}(*(global const ${stored} *)(b_bytes + start + i));
    % if b.zero_points:
    terms -= *(${aliased("short", width)} *)(b_zero_points + i);
    % endif
    *(${aliased("short", width)} *)((short *)b_panel + start + i) = terms;
  }
</%def>

## A vector type that may lie anywhere among words.
## Reads: nothing.
<%def name="aliased(scalar, width)" filter="trim" buffered="True">
  <% kind = io.vector(scalar, width) %>
  ${io.define(f"aliased_{kind}", f"typedef {kind} __attribute__((aligned(1), may_alias)) aliased_{kind};")}
  aliased_${kind}
</%def>
