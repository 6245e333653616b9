## A window's rule on a thread's share of the output, a box at a time. Boxes at the edges have code of their own.
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%threads:share steps="${plan.steps}">
  % for dim, coordinate in plan.place.items():
  const index_t box${dim} = ${coordinate};
  % endfor
  <%walk:loops counts="${plan.inner}">
  % for test, statements, is_done in plan.variants(io):
  if (${test}) {
    ${"\n".join(statements)}
    if (${is_done}) continue;
  }
  % endfor
  </%walk:loops>
</%threads:share>
