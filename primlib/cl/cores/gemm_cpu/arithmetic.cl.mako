## An `Arithmetic` as expressions on vectors of `n` lanes.
<%namespace name="dots" file="/cores/gemm_cpu/dot.cl.mako"/>

<%def name="identity(how)" filter="trim">
  ${io.literal(how.semiring.identity) if how.semiring else "0"}
</%def>

<%def name="step(how, n, total, a, b)" filter="trim" buffered="True">
  % if how.dot:
  ${io.define("dot_words", capture(dots.function, how, n).strip())}dot_words(${total}, ${a}, ${b})
  % elif how.extremum:
  ${merge(how, n, total, io.apply("product", how.semiring.product, n, a=a, b=b))}
  % elif how.semiring:
  ${io.apply("semiring_step", how.semiring.step, n, total=total, a=a, b=b)}
  % else:
  fma(${a}, ${b}, ${total})
  % endif
</%def>

## Two steps of a minimum or a maximum, which share their test for NaN.
<%def name="two_steps(how, n, total, pairs)" filter="trim">
  ${extremum(how, n, total, [io.apply("product", how.semiring.product, n, a=a, b=b) for a, b in pairs])}
</%def>

<%def name="extremum(how, n, total, values)" filter="trim">
  ${io.define(f"extremum{n}", capture(extremum_function, how.extremum, n).strip())}extremum${n}(${total}, ${values[0]}, ${values[-1]})
</%def>

<%def name="merge(how, n, a, b)" filter="trim" buffered="True">
  % if how.extremum and n > 1:
  ${extremum(how, n, a, [b])}
  % elif how.semiring:
  ${io.apply("merge", how.semiring.merge, n, a=a, b=b)}
  % else:
  ${a} + ${b}
  % endif
</%def>

## Each choice is one instruction on x86, and keeps a NaN in `total`. A true comparison is all ones, which is a NaN too.
<%def name="extremum_function(test, n)">
static inline float${n} extremum${n}(float${n} total, float${n} x, float${n} y) {
  const float${n} best = x ${test} y ? x : y;
  return as_float${n}(as_int${n}(best ${test} total ? best : total) | ((x != x) | (y != y)));
}
</%def>

## The terms that an operand's offset addresses: floats or, for a dot product, integers. They are 0 out of bounds.
<%def name="terms(how, operand, n, integer='int', bounds=None)" filter="trim">
  % if not operand.tensor:
  (${io.vector("float", n)})1.0f
  % else:
  <%
    bounds = operand.bounds if bounds is None else bounds
    read = lambda own: f"convert_{io.vector(integer, n)}({io.read(own.tensor, own.offset, n, bounds)})"
    load = read if how.dot else lambda own: io.load(own.tensor, own.offset, n, bounds)
  %>
  (${" - ".join(load(own) for own in (operand, operand.zero_points) if own)})${f" * {load(operand.scales)}" if operand.scales else ""}
  % endif
</%def>
