## The helper functions that `io` calls: conversions to and from float, and accesses that a driver does slowly.
## Each def prints one C function for a `HelperSpec` (see render.py). None of them needs cl_khr_fp16.
<%!
  from primlib.cl.codegen.printer import vector
  from primlib.dtypes import DTYPES
%>
<%namespace name="fast_math" file="/codegen/fast_math.cl.mako"/>

## Widens a float of 4, 8 or 16 bits to f32.
## Reads: nothing. Defines: the function, such as f16_to_float8.
<%def name="to_float(spec)">
  <% n = spec.suffix %>
static inline float${n} ${spec.name}(${spec.storage}${n} stored) {
  % if spec.dtype == "f16":
    % if n == "16":
  #if defined(__AVX512F__)
  // One instruction, where PoCL's vload_half16 takes three.
  const float16 value = __builtin_ia32_vcvtph2ps512_mask(as_short16(stored), (float16)(0), -1, 4);
  #else
  const float16 value = vload_half16(0, (const half *)&stored);
  #endif
    % else:
  const float${n} value = vload_half${n}(0, (const half *)&stored);
    % endif
  #if defined(__x86_64__)
  return as_float${n}(as_uint${n}(value) & ~1u);  // changes nothing, but stops LLVM from comparing halves one by one
  #else
  return value;
  #endif
  % elif spec.dtype == "bf16":
  return as_float${n}(convert_uint${n}(stored) << 16);
  % elif spec.dtype == "f8_e5m2":
  const ushort${n} wide = convert_ushort${n}(stored) << 8;  // e5m2 is the upper byte of an f16
  return vload_half${n}(0, (const half *)&wide);
  % elif spec.dtype == "e8m0":
  const uint${n} exponent = convert_uint${n}(stored);
  // The top bit of the mantissa makes the subnormal 2^-127 of exponent 0, and NaN of exponent 255.
  return as_float${n}(exponent - 1 < 254 ? exponent << 23 : exponent << 23 | 0x400000);
  % elif spec.dtype == "f4_e2m1":
  const uint${n} bits = convert_uint${n}(stored);
  const uint${n} size = bits & 7;  // without the sign: 0 and 1 stand for 0 and 0.5
  return as_float${n}((size < 2 ? -size & 126 << 23 : (size << 22) + (126 << 23)) | bits >> 3 << 31);
  % else:
  const uint${n} bits = convert_uint${n}(stored);
  const uint${n} size = bits & 0x7f;  // without the sign: below 8 is subnormal, and 0x7f is NaN
  const float${n} finite = size < 8 ? convert_float${n}(size) * 0x1p-9f : as_float${n}((size << 20) + (120 << 23));
  return as_float${n}(as_uint${n}(size == 0x7f ? (float${n})(NAN) : finite) | bits >> 7 << 31);
  % endif
}
</%def>

## Rounds an f32 to a float of 4, 8 or 16 bits, as `dtypes.convert` does. Those of fp8 round twice, first to f16.
## Reads: nothing. Defines: the function, such as f16_from_float8.
<%def name="from_float(spec)">
  <% n = spec.suffix %>
static inline ${spec.storage}${n} ${spec.name}(float${n} value) {
  % if spec.dtype == "bf16":
  const uint${n} bits = as_uint${n}(value);
  const uint${n} nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  return convert_ushort${n}((isnan(value) ? bits | 0x400000 : nearest_even) >> 16);
  % elif spec.dtype == "e8m0":
  return convert_uchar${n}(as_uint${n}(value) >> 23 & 255);
  % elif spec.dtype == "f4_e2m1":
  const float${n} size = fabs(value) < 6.0f ? fabs(value) : (float${n})(6.0f);
  const uint${n} bits = as_uint${n}(size);
  const uint${n} normal = ((bits + 0x1fffff + (bits >> 22 & 1)) >> 22) - 252;  // the bias is 1, not 127
  const uint${n} subnormal = as_uint${n}(size + 0x1p22f) & 3;  // the sum rounds to a multiple of 0.5
  const uint${n} sign = isnan(value) ? (uint${n})(0) : as_uint${n}(value) >> 31 << 3;
  return convert_uchar${n}((size < 1.0f ? subnormal : normal) | sign);
  % else:
  ushort${n} stored;
  vstore_half${n}_rte(value, 0, (half *)&stored);
    % if spec.dtype == "f16":
  return stored;
    % elif spec.dtype == "f8_e5m2":
  const uint${n} bits = convert_uint${n}(stored);
  const uint${n} nearest_even = bits + 0x7f + (bits >> 8 & 1);
  return convert_uchar${n}((isnan(value) ? bits | 0x200 : nearest_even) >> 8);
    % else:
  const float${n} size = fabs(vload_half${n}(0, (const half *)&stored));
  const uint${n} bits = convert_uint${n}(stored);
  const uint${n} normal = (((bits & 0x7fff) + 0x3f + (bits >> 7 & 1)) >> 7) - 64;  // the bias is 7, not 15
  const uint${n} finite = size < 0x1p-6f ? convert_uint${n}_sat_rte(size * 0x1p9f) : normal;
  return convert_uchar${n}((size <= 464.0f ? finite : (uint${n})(0x7f)) | bits >> 15 << 7);
    % endif
  % endif
}
</%def>

## Rounds a float to an integer type, with saturation. NaN becomes 0.
## Reads: nothing. Defines: the function, such as s8_rounded8.
<%def name="rounded(spec)">
  <%
    n = spec.suffix
    dtype = DTYPES[spec.dtype]
  %>
static inline ${spec.storage}${n} ${spec.name}(${spec.real}${n} value) {
  % if dtype.lowest < 0:  # otherwise the lower limit takes the place of NaN
  value = value != value ? (${spec.real}${n})(0.0f) : value;
  % endif
  % if dtype.bits < 32:
  const ${spec.real}${n} low = ${dtype.lowest}, high = ${dtype.highest};
  #if defined(__x86_64__) || defined(__aarch64__)
  value = value > low ? value : low;
  value = value < high ? value : high;
  #else
  value = fmin(fmax(value, low), high);  // llvmpipe's LLVM 15 crashes on the comparisons if the value was an s8
  #endif
  % endif
  % if dtype.bits < 32 and spec.real == "float":
  // Adding 1.5 * 2^23 rounds a small float to an integer, in a tenth of the instructions of PoCL's conversion.
  return convert_${spec.storage}${n}(as_int${n}(value + 0x1.8p23f) - as_int(0x1.8p23f));
  % else:
  return convert_${spec.storage}${n}_sat_rte(value);
  % endif
}
</%def>

## Reads elements of 4 bits, the low nibble first, and widens each to a byte. A vector starts on a byte.
## Reads: nothing. Defines: the function, such as s4_nibbles8.
<%def name="nibbles(spec)">
  <%
    n = spec.suffix
    pairs = vector("int", spec.width // 2)
  %>
static inline ${spec.storage}${n} ${spec.name}(global const ${spec.storage} *bytes, index_t offset) {
  % if spec.width == 1:
  const int bits = bytes[offset / 2] >> offset % 2 * 4 & 15;
  % else:
    % if spec.width == 2:
  const int pairs = convert_int(bytes[offset / 2]);
    % else:
  const ${pairs} pairs = convert_${pairs}(vload${spec.width // 2}(0, bytes + offset / 2));
    % endif
  int${n} bits;
  bits.even = pairs & 15;
  bits.odd = pairs >> 4 & 15;
  % endif
  % if spec.dtype == "s4":
  return convert_char${n}((bits ^ 8) - 8);  // extends the sign
  % else:
  return convert_uchar${n}(bits);
  % endif
}
</%def>

## Splits 32-bit words into 16-bit elements, the low half first. Such vectors are loaded as words, because compilers
## split an access to a ushort8 in two.
## Reads: nothing. Defines: the function, such as u16_unpack8.
<%def name="unpack(spec)">
static inline ushort${spec.width} ${spec.name}(${vector("uint", spec.width // 2)} words) {
  % if spec.width == 2:
  return (ushort2)((ushort)words, (ushort)(words >> 16));
  % else:
  return (ushort${spec.width})(
    % for word in range(spec.width // 2 - 1):
    (ushort)words.s${word}, (ushort)(words.s${word} >> 16),
    % endfor
    (ushort)words.s${spec.width // 2 - 1}, (ushort)(words.s${spec.width // 2 - 1} >> 16)
  );
  % endif
}
</%def>

## Joins 16-bit elements into 32-bit words, which undoes `unpack`.
## Reads: nothing. Defines: the function, such as u16_pack8.
<%def name="pack(spec)">
  <% words = vector("uint", spec.width // 2) %>
static inline ${words} ${spec.name}(ushort${spec.width} halves) {
  % if spec.width == 16:
  ## Oclgrind takes the even and odd lanes of so wide a vector to be uninitialised.
  return as_${words}(halves);
  % else:
  return convert_${words}(halves.even) | convert_${words}(halves.odd) << 16;
  % endif
}
</%def>

## Loads an unaligned vector. PoCL's vloadn works in pieces, which its compiler often fails to join.
## Reads: nothing. Defines: the function, such as f32_load8.
<%def name="load(spec)">
static inline ${spec.storage}${spec.width} ${spec.name}(global const ${spec.storage} *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  typedef ${spec.storage}${spec.width} unaligned __attribute__((aligned(1)));
  return *(global const unaligned *)address;
  #else
  return vload${spec.width}(0, address);
  #endif
}
</%def>

## Stores an unaligned vector, in one piece too.
## Reads: nothing. Defines: the function, such as f32_store8.
<%def name="store(spec)">
static inline void ${spec.name}(${spec.storage}${spec.width} value, global ${spec.storage} *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  typedef ${spec.storage}${spec.width} unaligned __attribute__((aligned(1)));
  *(global unaligned *)address = value;
  #else
  vstore${spec.width}(value, 0, address);
  #endif
}
</%def>

## Stores a vector past a CPU's caches, if its tensor is aligned. The stores need no fence: the locked instruction with
## which a thread reports its end also drains them.
## Reads: nothing. Defines: the function, such as f32_stream8.
<%def name="stream(spec)">
  <% kind = vector(spec.storage, spec.width) %>
static inline void ${spec.name}(${kind} value, global ${spec.storage} *tensor, global ${spec.storage} *address) {
  #if defined(__x86_64__)
  typedef ${kind} unaligned __attribute__((aligned(1)));
  const bool is_aligned = (size_t)tensor % sizeof(value) == 0;
  if (__builtin_expect(is_aligned, true)) __builtin_nontemporal_store(value, (global ${kind} *)address);
  else *(volatile global unaligned *)address = value;  // or LLVM may merge the two into a plain store
  #else
  vstore${spec.width}(value, 0, address);
  #endif
}
</%def>

## Asks a CPU for a cache line. OpenCL's own prefetch() does nothing on PoCL.
## Reads: nothing. Defines: the function, such as f32_prefetch.
<%def name="prefetch(spec)">
static inline void ${spec.name}(global const ${spec.storage} *address) {
  #if defined(__x86_64__) || defined(__aarch64__)
  __builtin_prefetch(address);
  #endif
}
</%def>

## Tells whether a comparison holds in some lane. PoCL's any() branches on each lane.
## Reads: nothing. Defines: the function, such as s32_any8.
<%def name="any(spec)">
static inline bool ${spec.name}(${spec.storage}${spec.suffix} tests) {
  #if defined(__x86_64__) && __clang_major__ >= 14
  return __builtin_reduce_or(tests) < 0;
  #else
  return any(tests);
  #endif
}
</%def>

## Computes one operation of a formula faster than a CPU's driver does.
## Reads: nothing. Defines: the function, such as exp_fast8.
<%def name="fast(spec)">
  ${fast_math.function(spec.name, operation=spec.dtype, n=spec.suffix)}
</%def>

## Computes one operation of a formula on vectors of doubles, lane by lane.
## Reads: nothing. Defines: the function, such as pow_by_lane4.
<%def name="by_lane(spec)">
  ${fast_math.function_by_lane(spec.name, operation=spec.dtype, n=spec.suffix)}
</%def>
