## Unpacking weights of f4_e2m1 from their words. Twice such a weight is an integer from -12 to 12, so with an excess
## of 12 it is an unsigned byte, which a dot product takes.
<%!
  from primlib.cl.cores.few_rows.weights import FP4_BYTES

  PSHUFB_FEATURES = {4: "__SSSE3__", 8: "__AVX2__", 16: "__AVX512BW__"}
%>

## The bytes for the low nibbles of `word` if `part` is 0, and else for its high ones. `word` has `width` lanes.
## Reads: nothing.
<%def name="as_bytes(word, part, width)" filter="trim" buffered="True">
  ${io.define("fp4_bytes", bytes_function(width))}
  fp4_bytes(${word} >> ${4 * part} & 0x0f0f0f0fu)
</%def>

## Weight number `term` of `word`. In the low bits of the float 2^22, a byte counts in halves.
## Reads: nothing.
<%def name="as_float(word, term, width)" filter="trim" buffered="True">
  <% floats = io.vector("float", width) %>
  (as_${floats}(${as_bytes(word, term % 2, width)} >> ${term // 2 * 8} & 255 | 0x4a800000) - (0x1p22f + 6))
</%def>

## The function that `as_bytes` calls. Each byte of `codes` holds one weight. x86 looks them up in a table.
## Reads: nothing. Defines: fp4_bytes.
<%def name="bytes_function(width)" filter="trim" buffered="True">
<% words = io.vector("uint", width) %>
static inline ${words} fp4_bytes(${words} codes) {
  % if width in PSHUFB_FEATURES:
  #if defined(${PSHUFB_FEATURES[width]})
  typedef char chars __attribute__((vector_size(${4 * width})));
  const chars table = {${", ".join(map(str, FP4_BYTES * (width // 4)))}};
  return as_${words}(__builtin_ia32_pshufb${32 * width}(table, (chars)codes));
  #endif
  % endif
  // The magnitudes 0 to 7 stand for 0, 1, 2, 3, 4, 6, 8 and 12 halves.
  const uint ones = 0x01010101;
  const ${words} above_4 = codes & (codes >> 2 & ones) * 3;
  const ${words} halves = (codes & 7 * ones) + above_4 + (above_4 & above_4 >> 1 & ones) * 2;
  const ${words} negative_halves = halves & (codes >> 3 & ones) * 15;
  return 12 * ones + halves - 2 * negative_halves;
}
</%def>
