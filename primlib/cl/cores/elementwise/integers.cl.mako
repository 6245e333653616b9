## Each element of the output is one formula of the inputs' elements, in 64-bit integers.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  ${sweep.finish_in_integers(part, step)}
</%sweep:each>
