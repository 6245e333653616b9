## f32 functions that CPU drivers compute slowly. `n` is the vector width, or empty for a scalar.

<%def name="function(op, n)">
  <%
    is_cpu = "defined(__x86_64__) || defined(__aarch64__)"
    names, is_own = (["x", "y"], f"({is_cpu}) && defined(cl_khr_fp64)") if op == "pow" else (["x"], is_cpu)
  %>
static inline float${n} ${op}_fast${n}(${", ".join(f"float{n} {name}" for name in names)}) {
  #if ${is_own}
  ${getattr(local, op)(n)}
  #else
  return ${op}(${", ".join(names)});
  #endif
}
</%def>

## exp(x) as (1 + rise) * scale * 2^(second - 127), with a minimax polynomial for |r| <= log(2) / 2.
## One power of two in place of these two could neither overflow nor be subnormal.
<%def name="reduce(n, lowest, rest='')">
  x = x < ${lowest} ? ${lowest} : x;
  x = x > 89.0f ? 89.0f : x;
  const float${n} shifted = fma(x, (float${n})(1.44269502f), (float${n})(0x1.8p23f + 254));
  const float${n} k = shifted - (0x1.8p23f + 254);
  const float${n} r = fma(k, (float${n})(2.12194440e-4f), fma(k, (float${n})(-0.693359375f), x))${rest};
  const float${n} square = r * r;
  const float${n} low = fma(r, (float${n})(0.166665433f), (float${n})(0.499999981f));
  const float${n} high = fma(r, (float${n})(0.00836655756f), (float${n})(0.041667201f));
  const float${n} rise = fma(fma(fma(square, (float${n})(0.00138825146f), high), square, low), square, r);
  const uint${n} first = as_uint${n}(shifted) >> 1, second = as_uint${n}(shifted) - first;
  const float${n} scale = as_float${n}(first << 23);
</%def>

<%def name="exp(n, rest='')">
  ${reduce(n, "-105.0f", rest)}
  return fma(rise, scale, scale) * as_float${n}(second << 23);
</%def>

<%def name="expm1(n)">
  ${reduce(n, "-20.0f")}
  return x == 0 ? x : fma(rise, scale, scale - as_float${n}((254 - second) << 23)) * as_float${n}(second << 23);
</%def>

## exp(y log(x)), with the exponent in double. For x = 2^e m, log(m) is the series of 2 atanh((m - 1) / (m + 1)).
<%def name="pow(n)">
  if (!${"all" * bool(n)}((x >= FLT_MIN) & (x <= FLT_MAX) & (fabs(y) <= 1024.0f))) return pow(x, y);
  const int${n} e = (as_int${n}(x) - as_int(M_SQRT1_2_F)) >> 23;
  const double${n} m = convert_double${n}(as_float${n}(as_int${n}(x) - e * (1 << 23)));
  const double${n} s = (m - 1) / (m + 1), s2 = s * s;
  double${n} series = 2.0 / 11;
  % for odd in (9, 7, 5, 3, 1):
  series = fma(series, s2, (double${n})(2.0 / ${odd}));
  % endfor
  const double${n} exponent = convert_double${n}(y) * fma(series, s, convert_double${n}(e) * M_LN2);
  x = convert_float${n}(exponent);
  const float${n} rest = convert_float${n}(exponent - convert_double${n}(x));
  ${exp(n, " + rest")}
</%def>

<%def name="rint(n)">
  return fabs(x) < 0x1p23f ? copysign(fabs(x) + 0x1p23f - 0x1p23f, x) : x;
</%def>
