## A tile's rows of A on their way from the image into scratch, where they are scaled and get their signs.
## Of the sizes along an axis such as h, ih is the input's, oh the output's and kh the kernel's; sh is the stride,
## dh the dilation and ph the padding.
<%!
  from primlib.cl.codegen.swizzle import swizzle
  from primlib.cl.ops.conv.paired.cpu import MR
  from primlib.cl.packings.paired import LANES, SIGNS
%>

## Puts the summary of a tile's rows ahead of the kernel, with the functions that fill it.
## Reads: nothing. Defines: Rows, root_exponent, lane_sum, is_zero_row, scale_rows.
<%def name="define()">
  ${io.define("Rows", f"typedef struct {{ float surplus[{MR}], scale[{MR}], noise; }} Rows;")}
  ${define_root_exponent()}
  ${io.define("lane_sum", lane_sum())}
  ${io.define("is_zero_row", is_zero_row())}
  ${io.define("scale_rows", scale_rows())}
</%def>

## Packs tile `t` of the block. Rows past the last pixel repeat it.
## Reads: t, first, own_packed, summaries. Defines: tile, to, fourth_powers.
<%def name="pack(kernel)">
  global float16 *tile = (global float16 *)(own_packed + t * ${MR} * terms), *to = tile;
  float16 fourth_powers[${MR}];
  #pragma unroll
  for (int r = 0; r < ${MR}; ++r) fourth_powers[r] = 0;
  index_t starts[${MR}];
  % if kernel.axes:
  ${locate_windows(kernel.axes)}
    % for axis in kernel.axes:
  for (index_t tap_${axis} = 0; tap_${axis} < k${axis} * d${axis}; tap_${axis} += d${axis})
    % endfor
  {
    ${locate_tap(kernel.axes)}
    ${copy_channels("as_float16(as_int16({}) & masks[r])")}
  }
  % else:
  #pragma unroll
  for (index_t r = 0; r < ${MR}; ++r) starts[r] = min((first + t) * ${MR} + r, pixels - 1) * channels;
  ${copy_channels("{}")}
  % endif
  float totals[${MR}];
  #pragma unroll
  for (index_t r = 0; r < ${MR}; ++r) totals[r] = lane_sum(fourth_powers[r]);
  scale_rows(tile, terms / ${LANES}, totals, summaries + t);
</%def>

## Where each row's window begins. In the padding, the positions wrap around.
## Reads: t, first. Defines: images, corners_<axis>.
<%def name="locate_windows(axes)">
  index_t images[${MR}];
  % for axis in axes:
  index_t corners_${axis}[${MR}];
  % endfor
  #pragma unroll 1
  for (index_t r = 0; r < ${MR}; ++r) {
    index_t rest = min((first + t) * ${MR} + r, pixels - 1);
    % for axis in reversed(axes):
    corners_${axis}[r] = rest % o${axis} * s${axis} - p${axis};
    rest /= o${axis};
    % endfor
    images[r] = rest;
  }
</%def>

## Where each row's pixel lies for the current tap. One in the padding is the first pixel, under a mask of zeros.
## Reads: images, corners_<axis>, tap_<axis>. Defines: masks, the elements of starts.
<%def name="locate_tap(axes)">
  int masks[${MR}];
  #pragma unroll 1
  for (index_t r = 0; r < ${MR}; ++r) {
    index_t pixel = images[r];
    bool is_inside = true;
    % for axis in axes:
    pixel = pixel * i${axis} + corners_${axis}[r] + tap_${axis};
    is_inside &= corners_${axis}[r] + tap_${axis} < i${axis};
    % endfor
    masks[r] = -(int)is_inside;
    starts[r] = (pixel & masks[r]) * channels;
  }
</%def>

## Copies the channels of one pixel for each row, and adds up their fourth powers. `form` surrounds each load.
## Reads: starts, to, fourth_powers, the variables of `form`.
<%def name="copy_channels(form)">
  #pragma unroll 1
  for (index_t c = 0; c < channels; c += ${LANES}, to += ${MR})
  #pragma unroll
  for (index_t r = 0; r < ${MR}; ++r) {
    const index_t at = starts[r] + c;
    const float16 x = ${form.format(io.load(src, var("at") + lanes(LANES), LANES))}, square = x * x;
    fourth_powers[r] = fma(square, square, fourth_powers[r]);
    to[r] = x;
  }
</%def>

## The function that scales a packed tile of so many `vectors` of terms in place, and summarizes its rows.
## Reads: Rows, lane_sum, is_zero_row. Defines: scale_rows.
<%def name="scale_rows()" filter="trim" buffered="True">
__attribute__((noinline))
void scale_rows(global float16 *tile, size_t vectors, const float *fourth_powers, Rows *rows) {
  float inverses[${MR}];
  #pragma unroll
  for (int r = 0; r < ${MR}; ++r) {
    const int exponent = root_exponent(fourth_powers[r]);
    rows->scale[r] = as_float((127 + exponent) << 23);
    inverses[r] = as_float((127 - exponent) << 23);
  }
  const float16 signs = (float16)${SIGNS};
  float16 surplus[${MR}];
  #pragma unroll
  for (int r = 0; r < ${MR}; ++r) surplus[r] = 0;
  global float16 *x = tile;
  #pragma unroll 1
  for (size_t triple = 0; triple < vectors / 3; ++triple, x += ${3 * MR})
  #pragma unroll
  for (int r = 0; r < ${MR}; ++r) {
    x[r] *= inverses[r] * signs;
    x[r + ${MR}] *= inverses[r];
    x[r + ${2 * MR}] *= inverses[r];
    surplus[r] = fma(x[r], x[r + ${MR}], surplus[r]);
  }
  #pragma unroll 1
  for (size_t single = 0; single < vectors % 3; ++single, x += ${MR})
  #pragma unroll
  for (int r = 0; r < ${MR}; ++r) x[r] *= inverses[r];
  #pragma unroll
  for (int r = 0; r < ${MR}; ++r) rows->surplus[r] = lane_sum(surplus[r]);
  float noise = 0;
  #pragma unroll 1
  for (int r = 0; r < ${MR}; ++r) {
    if (fourth_powers[r] == 0 && is_zero_row(tile + r, vectors)) rows->scale[r] = 0;
    const float own = fourth_powers[r] < INFINITY ? (2 + fabs(rows->surplus[r])) * rows->scale[r] : INFINITY;
    noise = own > noise ? own : noise;
  }
  rows->noise = noise;
}
</%def>

## The function that tells a row of zeros from one whose fourth powers underflow.
## Reads: nothing. Defines: is_zero_row.
<%def name="is_zero_row()" filter="trim" buffered="True">
static inline bool is_zero_row(global const float16 *row, size_t vectors) {
  float16 total = 0;
  #pragma unroll 1
  for (size_t v = 0; v < vectors; ++v) total += fabs(row[v * ${MR}]);
  return lane_sum(total) == 0;
}
</%def>

## The function that adds up a vector's lanes.
## Reads: nothing. Defines: lane_sum.
<%def name="lane_sum()" filter="trim" buffered="True">
static inline float lane_sum(float16 x) {
  const float8 eight = ${halves("x", 8)};
  const float4 four = ${halves("eight", 4)};
  const float2 two = ${halves("four", 2)};
  return two.x + two.y;
}
</%def>

## The sum of a vector's two halves, each of `width` lanes. Oclgrind takes some `.lo` and `.hi` for uninitialised.
## Reads: the variable that `vector` names.
<%def name="halves(vector, width)" filter="trim">
  <% parts = [swizzle(f"float{width}", [(vector, first + i) for i in range(width)]) for first in (0, width)] %>
  ${" + ".join(parts)}
</%def>

## Puts ahead of the kernel the function for the exponent of a scale: that of the power of 2 nearest to a fourth root.
## Reads: nothing. Defines: root_exponent.
<%def name="define_root_exponent()">
  <% text = "static inline int root_exponent(float x) { return ((as_int(x) >> 23 & 255) - 125) >> 2; }" %>
  ${io.define("root_exponent", text)}
</%def>
