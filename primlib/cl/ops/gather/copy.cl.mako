## The copy of src with which a scatter starts. In place, there is nothing to copy.
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
if ((size_t)src == (size_t)dst) return;
<%sweep:each sweeps="${plan}" args="part, step">
  ${sweep.finish(part, step)}
</%sweep:each>
