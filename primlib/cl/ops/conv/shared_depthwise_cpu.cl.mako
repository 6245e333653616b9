## A depthwise convolution of any size, with the channels last. Each work-item takes an equal share of the pixels.
## Of the sizes along h and w, i is the input's, o the output's and k the kernel's; s is the stride, d the dilation and
## p the padding.
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<% channels = var("n") + lanes(plan.lanes) %>
${shares.of("pixel", "pixels")}
for (index_t m = first_pixel; m < end_pixel; ++m) {
  const index_t line = m / ow, first_line = line / oh * ih;
  const index_t top = line % oh * sh - ph, left = m % ow * sw - pw;  // in the padding, these wrap around
  for (index_t next = 0; next < outputs; next += ${plan.lanes}) {
    const index_t n = min(next, outputs - ${plan.lanes});  // the last vector may overlap the one before
    ${io.real(plan.lanes)} sum = 0;
    #pragma unroll 1
    for (index_t row = 0, y = top; row < kh; ++row, y += dh) {
      if (y >= ih) continue;
      #pragma unroll 1
      for (index_t column = 0, x = left; column < kw; ++column, x += dw) {
        if (x >= iw) continue;
        const index_t pixel = ((first_line + y) * iw + x) * inputs, tap = (row * kw + column) * inputs;
        const ${io.real(plan.lanes)} a = ${io.load(src, var("pixel") + channels, plan.lanes)};
        sum = fma(a, ${io.load(weights, var("tap") + channels, plan.lanes)}, sum);
      }
    }
    ${io.finish(plan.epilogue, (var("m"), channels), "sum", plan.lanes)}
  }
}
