## An `Arithmetic` as C. `width` is the number of vector lanes, and `total`, `a` and `b` are C expressions.
<%namespace name="dot_product" file="/cores/dot_product.cl.mako"/>

## The value of an empty sum.
## Reads: nothing.
<%def name="identity(arithmetic)" filter="trim" buffered="True">
  % if arithmetic.semiring:
  ${io.literal(arithmetic.semiring.identity)}
  % else:
  0
  % endif
</%def>

## `total` with the product of `a` and `b` added in.
## Reads: nothing.
<%def name="step(arithmetic, total, a, b, width=1)" filter="trim" buffered="True">
  % if arithmetic.dot:
  ${dot_product.call(arithmetic, total, a, b, width)}
  % elif arithmetic.extremum and width > 1:
  ${merge(arithmetic, total, product(arithmetic, a, b, width), width)}
  % elif arithmetic.semiring:
  ${io.apply("semiring_step", arithmetic.step, width, total=total, a=a, b=b)}
  % elif arithmetic.is_integer:
  ${a} * ${b} + ${total}
  % else:
  fma(${a}, ${b}, ${total})
  % endif
</%def>

## The sums `a` and `b`, added up.
## Reads: nothing.
<%def name="merge(arithmetic, a, b, width=1)" filter="trim" buffered="True">
  % if arithmetic.extremum and width > 1:
  ${extremum(arithmetic, a, b, b, width)}
  % elif arithmetic.semiring:
  ${io.apply("semiring_merge", arithmetic.semiring.merge, width, a=a, b=b)}
  % else:
  ${a} + ${b}
  % endif
</%def>

## The terms that an `Operand` addresses, with its zero points and scales applied.
## They are 0 out of bounds, because the zero points and scales read as 0 there too.
## Reads: the variables of the operand's offset.
<%def name="terms(arithmetic, operand, width=1)" filter="trim" buffered="True">
  % if not operand.tensor:
  (${io.vector(arithmetic.word, width)})(1)
  % elif operand.scales:
  ${shifted(arithmetic, operand, width)} * ${elements(arithmetic, operand.scales, width)}
  % else:
  ${shifted(arithmetic, operand, width)}
  % endif
</%def>

## A statement that takes the finished sums `total` through the epilogue, and stores them at `coordinates`.
## Reads: the variables of the coordinates.
<%def name="finish(arithmetic, epilogue, coordinates, total, width=1, bounds=())" filter="trim" buffered="True">
  % if arithmetic.is_integer:
  ${io.finish_integers(epilogue, coordinates, total, width, bounds)}
  % else:
  ${io.finish(epilogue, coordinates, total, width, bounds)}
  % endif
</%def>

## An operand's elements minus their zero points.
## Reads: the variables of the operand's offset.
<%def name="shifted(arithmetic, operand, width)" filter="trim" buffered="True">
  % if operand.zero_points:
  (${elements(arithmetic, operand, width)} - ${elements(arithmetic, operand.zero_points, width)})
  % else:
  ${elements(arithmetic, operand, width)}
  % endif
</%def>

## An operand's elements in the type of a step's operands. A dot product of bf16 takes their bits, as integers.
## Reads: the variables of the operand's offset.
<%def name="elements(arithmetic, operand, width)" filter="trim" buffered="True">
  % if arithmetic.is_integer or arithmetic.dot:
  convert_${io.vector(arithmetic.word, width)}(${io.read(operand.tensor, operand.offset, width, operand.bounds)})
  % else:
  ${io.load(operand.tensor, operand.offset, width, operand.bounds)}
  % endif
</%def>

## The semiring's product of `a` and `b`.
## Reads: nothing.
<%def name="product(arithmetic, a, b, width)" filter="trim" buffered="True">
  ${io.apply("semiring_product", arithmetic.product, width, a=a, b=b)}
</%def>

## The minimum or maximum of the vectors `total`, `x` and `y`. Two products at once can share their test for NaN.
## Reads: nothing.
<%def name="extremum(arithmetic, total, x, y, width)" filter="trim" buffered="True">
  ${io.define(f"extremum{width}", extremum_function(arithmetic.extremum, width))}
  extremum${width}(${total}, ${x}, ${y})
</%def>

## Each choice is one instruction on x86, and keeps a NaN in `total`. A true comparison is all ones, which is a NaN too.
## Reads: nothing. Defines: extremum<width>.
<%def name="extremum_function(comparison, width)" filter="trim" buffered="True">
<% floats = f"float{width}" %>
static inline ${floats} extremum${width}(${floats} total, ${floats} x, ${floats} y) {
  const ${floats} best = x ${comparison} y ? x : y;
  return as_${floats}(as_int${width}(best ${comparison} total ? best : total) | ((x != x) | (y != y)));
}
</%def>
