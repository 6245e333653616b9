## An `Arithmetic` as expressions on vectors of `n` lanes.
<%namespace name="dots" file="dot.cl.mako"/>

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

<%def name="merge(how, n, a, b)" filter="trim" buffered="True">
  % if how.extremum and n > 1:
  ${io.define("extremum", capture(extremum, how.extremum, n).strip())}extremum(${a}, ${b})
  % elif how.semiring:
  ${io.apply("merge", how.semiring.merge, n, a=a, b=b)}
  % else:
  ${a} + ${b}
  % endif
</%def>

## The choice is one instruction on x86, and keeps a NaN in `total`. A true comparison is all ones, which is a NaN too.
<%def name="extremum(test, n)">
static inline float${n} extremum(float${n} total, float${n} value) {
  return as_float${n}(as_int${n}(value ${test} total ? value : total) | (value != value));
}
</%def>

## The terms that an operand's offset addresses: floats or, for a dot product, integers. They are 0 out of bounds.
<%def name="terms(how, operand, n, integer='int')" filter="trim">
  <% tensor, parameters, kind = operand.tensor, getattr(operand, "parameters", ()), io.vector(integer, n) %>
  % if not tensor:
  (${io.vector("float", n)})1.0f
  % elif how.dot:
  (convert_${kind}(${io.read(tensor, operand.offset, n, operand.bounds)})\
    % for zero in parameters:
 - convert_${kind}(${io.read(zero.tensor, zero.offset, n, operand.bounds)})\
    % endfor
)
  % elif parameters:
  <% values = {own.tensor.name: io.load(own.tensor, own.offset, n, operand.bounds) for own in (operand, *parameters)} %>
  ${io.apply("dequantize", operand.formula, n, **values)}
  % else:
  ${io.load(tensor, operand.offset, n, operand.bounds)}
  % endif
</%def>
