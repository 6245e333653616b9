## Storage types to and from float. None of this needs cl_khr_fp16. `n` is the vector width, or empty for a scalar.
<%! from primlib.dtypes import DTYPES %>

<%def name="to_float(dtype, storage, n, real)">
static inline float${n} ${dtype}_to_float${n}(${storage}${n} stored) {
  % if dtype == "f16":
  const float${n} value = vload_half${n}(0, (const half *)&stored);
  #if defined(__x86_64__)
  return as_float${n}(as_uint${n}(value) & ~1u);  // changes nothing, but stops LLVM from comparing halves one by one
  #else
  return value;
  #endif
  % elif dtype == "bf16":
  return as_float${n}(convert_uint${n}(stored) << 16);
  % elif dtype == "f8_e5m2":
  const ushort${n} wide = convert_ushort${n}(stored) << 8;
  return vload_half${n}(0, (const half *)&wide);
  % else:
  const uint${n} bits = convert_uint${n}(stored), size = bits & 0x7f;
  const float${n} finite = size < 8 ? convert_float${n}(size) * 0x1p-9f : as_float${n}((size << 20) + (120 << 23));
  return as_float${n}(as_uint${n}(size == 0x7f ? (float${n})(NAN) : finite) | bits >> 7 << 31);
  % endif
}
</%def>

## 8-bit floats round twice, first to f16, as oneDNN's do.
<%def name="from_float(dtype, storage, n, real)">
static inline ${storage}${n} ${dtype}_from_float${n}(float${n} value) {
  % if dtype == "bf16":
  const uint${n} bits = as_uint${n}(value), nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  return convert_ushort${n}((isnan(value) ? bits | 0x400000 : nearest_even) >> 16);
  % else:
  ushort${n} stored;
  vstore_half${n}_rte(value, 0, (half *)&stored);
    % if dtype == "f16":
  return stored;
    % elif dtype == "f8_e5m2":
  const uint${n} bits = convert_uint${n}(stored), nearest_even = bits + 0x7f + (bits >> 8 & 1);
  return convert_uchar${n}((isnan(value) ? bits | 0x200 : nearest_even) >> 8);
    % else:
  const float${n} size = fabs(vload_half${n}(0, (const half *)&stored));
  const uint${n} bits = convert_uint${n}(stored), normal = (((bits & 0x7fff) + 0x3f + (bits >> 7 & 1)) >> 7) - 64;
  const uint${n} finite = size < 0x1p-6f ? convert_uint${n}_sat_rte(size * 0x1p9f) : normal;
  return convert_uchar${n}((size <= 464.0f ? finite : (uint${n})(0x7f)) | bits >> 15 << 7);
    % endif
  % endif
}
</%def>

## Adding 1.5 * 2^23 rounds a small float to an integer, in a tenth of the instructions of PoCL's conversion.
<%def name="rounded(dtype, storage, n, real)">
static inline ${storage}${n} ${dtype}_rounded${n}(${real}${n} value) {
  value = value != value ? (${real}${n})(0.0f) : value;
  % if DTYPES[dtype].bits < 32:
  const ${real}${n} low = ${DTYPES[dtype].lowest}, high = ${DTYPES[dtype].highest};
  value = value > low ? value : low;
  value = value < high ? value : high;
  % endif
  % if DTYPES[dtype].bits < 32 and real == "float":
  return convert_${storage}${n}(as_int${n}(value + 0x1.8p23f) - as_int(0x1.8p23f));
  % else:
  return convert_${storage}${n}_sat_rte(value);
  % endif
}
</%def>

## Elements of 4 bits, low half first, each widened to a byte. A vector starts on a byte.
<%def name="halves(dtype, storage, n, real)">
static inline ${storage}${n} ${dtype}_halves${n}(global const ${storage} *bytes, index_t offset) {
  % if n:
  <% half = n // 2 if n > 2 else "" %>
  const int${half} pairs = convert_int${half}(${f"vload{half}(0, bytes + offset / 2)" if half else "bytes[offset / 2]"});
  int${n} bits;
  bits.even = pairs & 15;
  bits.odd = pairs >> 4 & 15;
  % else:
  const int bits = bytes[offset / 2] >> offset % 2 * 4 & 15;
  % endif
  return convert_${storage}${n}(${"(bits ^ 8) - 8" if dtype == "s4" else "bits"});
}
</%def>

## Vectors of 16-bit elements travel as 32-bit words, low half first. As ushort8, compilers split the access in two.
<%def name="unpack(dtype, storage, n, real)">
  <% words = ["words"] if n == 2 else [f"words.s{i}" for i in range(n // 2)] %>
static inline ushort${n} u16_unpack${n}(uint${n // 2 if n > 2 else ""} words) {
  return (ushort${n})(${", ".join(f"(ushort){word}, (ushort)({word} >> 16)" for word in words)});
}
</%def>

<%def name="pack(dtype, storage, n, real)">
  <% words = f"uint{n // 2}" if n > 2 else "uint" %>
static inline ${words} u16_pack${n}(ushort${n} halves) {
  return convert_${words}(halves.even) | convert_${words}(halves.odd) << 16;
}
</%def>

## Unaligned vectors. PoCL's vloadn and vstoren work in pieces, which its compiler often fails to join.
<%def name="get(dtype, storage, n, real)">
static inline ${storage}${n} ${dtype}_get${n}(global const ${storage} *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  typedef ${storage}${n} unaligned __attribute__((aligned(1)));
  return *(global const unaligned *)address;
  #else
  return vload${n}(0, address);
  #endif
}
</%def>

<%def name="put(dtype, storage, n, real)">
static inline void ${dtype}_put${n}(${storage}${n} value, global ${storage} *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  typedef ${storage}${n} unaligned __attribute__((aligned(1)));
  *(global unaligned *)address = value;
  #else
  vstore${n}(value, 0, address);
  #endif
}
</%def>

## PoCL's any() branches on each lane.
<%def name="any(dtype, storage, n, real)">
static inline bool ${dtype}_any${n}(${storage}${n} tests) {
  #if defined(__x86_64__) && __clang_major__ >= 14
  return __builtin_reduce_or(tests) < 0;
  #else
  return any(tests);
  #endif
}
</%def>

## Hints for a CPU's caches. OpenCL's own prefetch() does nothing on PoCL.
<%def name="prefetch(dtype, storage, n, real)">
static inline void ${dtype}_prefetch(global const ${storage} *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  __builtin_prefetch(address);
  #endif
}
</%def>

## The locked instruction with which a thread reports its end also drains these stores.
<%def name="stream(dtype, storage, n, real)">
static inline void ${dtype}_stream${n}(${storage}${n} value, global ${storage} *tensor, global ${storage} *address) {
  #if defined(__x86_64__)
  typedef ${storage}${n} unaligned __attribute__((aligned(1)));
  const bool is_aligned = (size_t)tensor % sizeof(value) == 0;
  if (__builtin_expect(is_aligned, true)) __builtin_nontemporal_store(value, (global ${storage}${n} *)address);
  else *(volatile global unaligned *)address = value;  // or LLVM may merge the two into a plain store
  #else
  vstore${n}(value, 0, address);
  #endif
}
</%def>

<%namespace name="arithmetic" file="/codegen/fast_math.cl.mako"/>
<%def name="fast(op, storage, n, real)">${arithmetic.function(op, n)}</%def>
