## Functions that CPU drivers compute slowly or wrongly. Other devices get the driver's own.
## In each def, `n` is the vector width, or empty for a scalar.

## The C function `name`, which computes the operation in f32.
## Reads: nothing. Defines: the function.
<%def name="function(name, operation, n)">
  % if operation == "pow":
static inline float${n} ${name}(float${n} x, float${n} y) {
  #if (defined(__x86_64__) || defined(__aarch64__)) && defined(cl_khr_fp64)
  ${return_pow(n)}
  #else
  return pow(x, y);
  #endif
}
  % else:
static inline float${n} ${name}(float${n} x) {
  #if defined(__x86_64__) || defined(__aarch64__)
    % if operation in ("exp", "exp_of_negative"):
  ${return_exp(n, may_overflow=operation == "exp")}
    % elif operation == "expm1":
  ${return_expm1(n)}
    % elif operation == "tanh":
  ${return_tanh(n)}
    % elif operation == "rint":
  ${return_rint(n)}
    % else:
  ${return_periodic(operation, n)}
    % endif
  #else
  return ${operation.removesuffix("_of_negative")}(x);
  #endif
}
  % endif
</%def>

## The C function `name`, which computes an operation of two vectors of doubles.
## In PoCL 3.1's own pow and fmod, a lane's result can be spoiled by the values in the other lanes.
## Reads: nothing. Defines: the function.
<%def name="function_by_lane(name, operation, n)">
static inline double${n} ${name}(double${n} x, double${n} y) {
  #if defined(__x86_64__) || defined(__aarch64__)
    % for lane in range(int(n)):
  x.s${f"{lane:x}"} = ${operation}(x.s${f"{lane:x}"}, y.s${f"{lane:x}"});
    % endfor
  return x;
  #else
  return ${operation}(x, y);
  #endif
}
</%def>

## Splits exp(x) into (1 + rise) * scale * 2^(second - 127), after clamping x from below at `lowest`.
## There are two powers of two because a single one could neither overflow nor be subnormal.
## `correction` is C text that adds the bits of x that a float cannot hold.
## Reads: x. Defines: rise, scale, second, and on the way shifted, k, r, square, low, high, first.
<%def name="split_exp(n, lowest, correction='', may_overflow=True)">
  x = x < ${lowest} ? ${lowest} : x;
  % if may_overflow:
  x = x > 89.0f ? 89.0f : x;
  % endif
  // x = k log(2) + r, with an integer k and |r| <= log(2) / 2. The low bits of `shifted` hold k + 254.
  const float${n} shifted = fma(x, (float${n})(1.44269502f), (float${n})(0x1.8p23f + 254));
  const float${n} k = shifted - (0x1.8p23f + 254);
  const float${n} r = fma(k, (float${n})(2.12194440e-4f), fma(k, (float${n})(-0.693359375f), x))${correction};
  // rise = exp(r) - 1, by a minimax polynomial.
  const float${n} square = r * r;
  const float${n} low = fma(r, (float${n})(0.166665433f), (float${n})(0.499999981f));
  const float${n} high = fma(r, (float${n})(0.00836655756f), (float${n})(0.041667201f));
  const float${n} rise = fma(fma(fma(square, (float${n})(0.00138825146f), high), square, low), square, r);
  // 2^k is the product of two floats, whose biased exponents are `first` and `second`.
  const uint${n} first = as_uint${n}(shifted) >> 1;
  const uint${n} second = as_uint${n}(shifted) - first;
  const float${n} scale = as_float${n}(first << 23);
</%def>

## Returns exp(x).
## Reads: x. Defines: the names of `split_exp`.
<%def name="return_exp(n, correction='', may_overflow=True)">
  ${split_exp(n, "-105.0f", correction, may_overflow)}
  % if n == "16":
  #if defined(__AVX512F__)
  // One instruction multiplies by 2^k, and gives the same bits.
  return __builtin_ia32_scalefps512_mask(1.0f + rise, k, k, -1, 4);
  #endif
  % endif
  return fma(rise, scale, scale) * as_float${n}(second << 23);
</%def>

## Prints exp(x) - 1. The 1 is subtracted before `rise` is added, so that small results keep their digits.
## Reads: rise, scale, second.
<%def name="exp_less_one(n)" filter="trim">
  fma(rise, scale, scale - as_float${n}((254 - second) << 23)) * as_float${n}(second << 23)
</%def>

## Returns exp(x) - 1, with the sign of a zero.
## Reads: x. Defines: the names of `split_exp`.
<%def name="return_expm1(n)">
  ${split_exp(n, "-20.0f")}
  return x == 0 ? x : ${exp_less_one(n)};
</%def>

## Returns tanh(x) as g / (g + 2), with g = exp(2 |x|) - 1. It reaches 1, which PoCL's own tanh never does.
## Reads: x. Defines: given, growth, and the names of `split_exp`.
<%def name="return_tanh(n)">
  const float${n} given = x;
  x = fabs(x) > 10.0f ? 20.0f : 2.0f * fabs(x);
  ${split_exp(n, "0.0f")}
  const float${n} growth = ${exp_less_one(n)};
  return copysign(growth / (growth + 2.0f), given);
</%def>

## Returns x^y as exp(y log(x)), with the exponent in double. The driver's pow takes the unusual arguments.
## Reads: x, y. Defines: e, m, s, s2, series, exponent, rest, and the names of `split_exp`.
<%def name="return_pow(n)">
  % if n:
  if (!all((x >= FLT_MIN) & (x <= FLT_MAX) & (fabs(y) <= 1024.0f))) return pow(x, y);
  % else:
  if (!((x >= FLT_MIN) & (x <= FLT_MAX) & (fabs(y) <= 1024.0f))) return pow(x, y);
  % endif
  // x = 2^e m, and log(m) is the series of 2 atanh(s) for s = (m - 1) / (m + 1).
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
  ${return_exp(n, " + rest")}
</%def>

## Returns x rounded to an integer, with ties to even. Adding 2^23 leaves a float no bits for a fraction.
## Reads: x.
<%def name="return_rint(n)">
  return fabs(x) < 0x1p23f ? copysign(fabs(x) + 0x1p23f - 0x1p23f, x) : x;
</%def>

## Returns the driver's sin, cos or tan of a vector.
## PoCL 3.1 gets small angles wrong if a huge one is among them, so they go apart.
## Reads: x. Defines: is_huge.
<%def name="return_periodic(operation, n)">
  const int${n} is_huge = !(fabs(x) < 0x1p23f);
  if (!any(is_huge)) return ${operation}(x);
  return is_huge ? ${operation}(x) : ${operation}(is_huge ? 0.0f : x);
</%def>
