## Each element of the output is one formula of the inputs' elements, in 64-bit integers.
<%!
  from primlib.cl.codegen import integers
%>
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  <%
    values = {}
    for tensor in part.epilogue.operands:
        values[tensor.name] = integers.load(io, tensor, tensor.at(step.coordinates), step.width, step.bounds)
    result = integers.apply(io, part.epilogue.formula, step.width, values)
  %>
  ${sweep.write(part, step, integers.low_bits(part.output, result, step.width))}
</%sweep:each>
