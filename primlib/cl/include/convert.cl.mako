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
