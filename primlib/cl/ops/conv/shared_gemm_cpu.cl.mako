## A convolution of any size as a GEMM, with the channels last. Each work-item takes an equal share of the parts.
## A part is a chunk of pixels by the channels of one tile. Of the sizes along h and w, i is the input's, o the output's
## and k the kernel's; s is the stride, d the dilation and p the padding.
<%! from primlib.cl.ops.conv.shared_cpu import CHUNK, ROWS, VECTORS %>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
const index_t k_size = kh * kw * inputs;
const index_t vectors = (outputs + ${plan.lanes - 1}) / ${plan.lanes};
const index_t parts_in_chunk = (vectors + ${VECTORS - 1}) / ${VECTORS};

// A tap in the padding reads this pixel.
global float *zero_pixel = zeros + get_group_id(0) * inputs;
for (index_t c = 0; c < inputs; ++c) zero_pixel[c] = 0;

// Where the window of each of the chunk's pixels begins. In the padding, these wrap around.
index_t tops[${CHUNK}], lefts[${CHUNK}], corners[${CHUNK}];
${shares.of("part", "parts")}
for (index_t part = first_part; part < end_part; ++part) {
  const index_t first_pixel = part / parts_in_chunk * ${CHUNK}, first_vector = part % parts_in_chunk * ${VECTORS};
  if (part == first_part || first_vector == 0) {
    ${locate_windows()}
  }
  % for v in range(VECTORS):
  const index_t n${v} = min(first_vector + ${v}, vectors - 1) * ${plan.lanes};
  const index_t column${v} = n${v} / nr * nr * k_size + n${v} % nr;
  % endfor
  for (index_t tile = 0; tile < ${CHUNK} && first_pixel + tile < pixels; tile += ${ROWS}) {
    ${sum_tile()}
    ${store_tile()}
  }
}

## Fills in the windows of a chunk. Pixels past the end repeat the last one, and are not stored.
## Reads: first_pixel. Defines: the elements of tops, lefts and corners.
<%def name="locate_windows()">
  #pragma unroll 1
  for (index_t i = 0; i < ${CHUNK}; ++i) {
    const index_t pixel = min(first_pixel + i, pixels - 1), line = pixel / ow;
    tops[i] = line % oh * sh - ph;
    lefts[i] = pixel % ow * sw - pw;
    corners[i] = ((line / oh * ih + tops[i]) * iw + lefts[i]) * inputs;
  }
</%def>

## Sums each block of K from zero, and adds it to the totals. A run is the terms that a block has of one tap.
## Reads: tile, the windows, column<vector>. Defines: totals.
<%def name="sum_tile()">
  <% floats = io.real(plan.lanes) %>
  ${floats} totals[${ROWS}][${VECTORS}];
  index_t y = 0, x = 0, channel = 0, end_period = k_period;
  for (index_t k = 0; k < k_size; ) {
    if (k == end_period) end_period += k_period;
    const bool is_first = k == 0;
    const index_t end_block = min(k + kc, min(end_period, k_size));
    % for row in range(ROWS):
      % for v in range(VECTORS):
    ${floats} c${row}_${v} = 0;
      % endfor
    % endfor
    while (k < end_block) {
      const index_t run = min(inputs - channel, end_block - k);
      ${add_run()}
      k += run;
      channel += run;
      if (channel == inputs) {
        channel = 0;
        x += dw;
        if (x == kw * dw) x = 0, y += dh;
      }
    }
    if (!is_first) {
      % for row in range(ROWS):
        % for v in range(VECTORS):
      c${row}_${v} = totals[${row}][${v}] + c${row}_${v};
        % endfor
      % endfor
    }
    % for row in range(ROWS):
      % for v in range(VECTORS):
    totals[${row}][${v}] = c${row}_${v};
      % endfor
    % endfor
  }
</%def>

## The micro-kernel: `run` terms from k on, at the tap that lies y and x from the window's corner.
## Reads: tile, the windows, column<vector>, k, run, y, x, channel, c<row>_<vector>. Defines: a_row<row>.
<%def name="add_run()">
  const index_t tap = (y * iw + x) * inputs + channel;
  % for row in range(ROWS):
  const bool is_inside${row} = (tops[tile + ${row}] + y < ih) & (lefts[tile + ${row}] + x < iw);
  global const float *a_row${row} = is_inside${row} ? src + (corners[tile + ${row}] + tap) : zero_pixel;
  % endfor
  #pragma unroll 1
  for (index_t i = 0, b_row = k * nr; i < run; ++i, b_row += nr) {
    % for v in range(VECTORS):
    <% offset = var("b_row") + var(f"column{v}") + lanes(plan.lanes) %>
    const ${io.real(plan.lanes)} b${v} = ${io.load(weights, offset, plan.lanes)};
    % endfor
    % for row in range(ROWS):
      % for v in range(VECTORS):
    c${row}_${v} = fma((${io.real(plan.lanes)})(a_row${row}[i]), b${v}, c${row}_${v});
      % endfor
    % endfor
  }
</%def>

## Takes the totals through the epilogue, and stores them.
## Reads: totals, first_pixel, tile, first_vector.
<%def name="store_tile()">
  <% channels = var("n") + lanes(plan.lanes) %>
  #pragma unroll 1
  for (index_t r = 0, m = first_pixel + tile; r < ${ROWS} && m < pixels; ++r, ++m) {
    #pragma unroll 1
    for (index_t v = 0, n = first_vector * ${plan.lanes}; v < ${VECTORS} && n < outputs; ++v, n += ${plan.lanes}) {
      if (n + ${plan.lanes} <= outputs) {
        ${io.finish(plan.epilogue, (var("m"), channels), "totals[r][v]", plan.lanes)}
      } else {
        ${io.finish(plan.epilogue, (var("m"), channels), "totals[r][v]", plan.lanes, [Bound(channels, "outputs")])}
      }
    }
  }
</%def>
