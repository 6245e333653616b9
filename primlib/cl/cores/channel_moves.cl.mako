## A thread takes one pixel after another, and makes each vector of its channels from the lanes of the sources' vectors.
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>
<%
  kind = io.storage(plan.target, plan.width)
  zero = f"({io.storage(plan.target)})0"
%>
${io.header(f"Vectors of {plan.width} channels.")}
<%threads:share steps="${plan.steps}">
  % for tensor, offset in plan.prefetches:
  ${io.prefetch(tensor, offset)}
  % endfor
  % for move in plan.moves(zero):
  % for name, (source, offset) in move.loads.items():
  const ${kind} ${name} = ${io.read(source, offset, plan.width)};
  % endfor
  ${io.write(plan.target, move.offset, move.value(kind), plan.width)}
  % endfor
</%threads:share>
