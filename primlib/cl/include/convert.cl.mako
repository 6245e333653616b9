## Storage types to and from float. None of this needs cl_khr_fp16. `n` is the vector width, or empty for a scalar.

<%def name="to_float(dtype, storage, n)">
static inline float${n} ${dtype}_to_float${n}(${storage}${n} stored) {
  % if dtype == "f16":
  return vload_half${n}(0, (const half *)&stored);
  % elif dtype == "bf16":
  return as_float${n}(convert_uint${n}(stored) << 16);
  % else:
  return convert_float${n}(stored);
  % endif
}
</%def>

<%def name="from_float(dtype, storage, n)">
static inline ${storage}${n} ${dtype}_from_float${n}(float${n} value) {
  % if dtype == "f16":
  ushort${n} stored;
  vstore_half${n}_rte(value, 0, (half *)&stored);
  return stored;
  % elif dtype == "bf16":
  const uint${n} bits = as_uint${n}(value), nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  return convert_ushort${n}((isnan(value) ? bits | 0x400000 : nearest_even) >> 16);
  % else:
  return convert_${storage}${n}_sat_rte(isnan(value) ? (float${n})(0.0f) : value);
  % endif
}
</%def>

## Vectors of 16-bit elements travel as 32-bit words, low half first. As ushort8, compilers split the access in two.
<%def name="unpack(dtype, storage, n)">
  <% words = ["words"] if n == 2 else [f"words.s{i}" for i in range(n // 2)] %>
static inline ushort${n} u16_unpack${n}(uint${n // 2 if n > 2 else ""} words) {
  return (ushort${n})(${", ".join(f"(ushort){word}, (ushort)({word} >> 16)" for word in words)});
}
</%def>

<%def name="pack(dtype, storage, n)">
  <% words = f"uint{n // 2}" if n > 2 else "uint" %>
static inline ${words} u16_pack${n}(ushort${n} halves) {
  return convert_${words}(halves.even) | convert_${words}(halves.odd) << 16;
}
</%def>
