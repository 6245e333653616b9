## Each work-item goes through the elements behind one element of dst, and merges them in 64-bit integers.
<%!
  from primlib.cl.codegen import integers
%>
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  <%
    fold = part.template_args
    values = dict(total="total", term=integers.load(io, src, src.at(step.coordinates)))
  %>
  long total = as_long(${fold.identity_bits}UL);
  % for axis in fold.axes:
  for (index_t along${axis} = 0; along${axis} < length${axis}; ++along${axis}) {
  % endfor
    total = ${integers.apply(io, fold.merge, 1, values)};
  % for axis in fold.axes:
  }
  % endfor
  ${sweep.write(part, step, "total")}
</%sweep:each>
