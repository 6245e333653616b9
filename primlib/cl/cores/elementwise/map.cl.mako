## Each element of the output is one formula of the inputs' elements.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  ${sweep.finish(part, step)}
</%sweep:each>
