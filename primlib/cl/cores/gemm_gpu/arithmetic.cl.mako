## The numbers that a problem is summed in: floats, exact integers, or floats under a semiring.

<%def name="identity(problem)">\
${"0" if problem.is_integer else io.literal(problem.semiring.identity if problem.semiring else 0)}\
</%def>

## `total` with the product of `a` and `b` merged in.
<%def name="step(problem, total, a, b, width=1)">\
% if problem.semiring:
<% src, weights = (b, a) if problem.is_swapped else (a, b) %>\
${io.apply("semiring_step", problem.semiring.step, width, total=total, a=src, b=weights)}\
% else:
${f"{a} * {b} + {total}" if problem.is_integer else f"fma({a}, {b}, {total})"}\
% endif
</%def>

<%def name="merge(problem, a, b, width)">\
${io.apply("semiring_merge", problem.semiring.merge, width, a=a, b=b) if problem.semiring else f"{a} + {b}"}\
</%def>

<%def name="number(problem, operand, width)">\
<% place = operand.tensor, operand.offset, width, operand.bounds %>\
${f"convert_{io.vector('int', width)}({io.read(*place)})" if problem.is_integer else io.load(*place)}\
</%def>

## An operand's elements, dequantized. Out of bounds they are 0, because the zero points and scales are 0 there too.
<%def name="terms(problem, operand, width)">\
% if operand.zero_points:
(${number(problem, operand, width)} - ${number(problem, operand.zero_points, width)})\
% else:
${number(problem, operand, width)}\
% endif
% if operand.scales:
 * ${number(problem, operand.scales, width)}\
% endif
</%def>

## Under a semiring no value is neutral, so a term that is not there travels as a NaN that no data may keep.
<%def name="absent()">0x7fc0dead</%def>

<%def name="mark(name, width, bounds)">
  <% floats = io.vector("float", width) %>
  ${name} = as_${io.vector("int", width)}(${name}) == ${absent()} ? (${floats})(as_float(0x7fc00000)) : ${name};
  % if io.condition(bounds):
  if (!(${io.condition(bounds)})) ${name} = as_float(${absent()});
  % endif
</%def>
