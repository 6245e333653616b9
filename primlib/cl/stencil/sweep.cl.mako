<%namespace name="threads" file="/include/threads.cl.mako"/>
<%namespace name="walk" file="/include/walk.cl.mako"/>
<%threads:share steps="${plan.steps}">
  % for dim, coordinate in plan.place.items():
  const index_t box${dim} = ${coordinate};
  % endfor
  <%walk:loops counts="${plan.inner}">
  % for test, statements in plan.variants(io):
  ${"else " * (loop.index > 0)}if (${test}) {
    ${"\n".join(statements)}
  }
  % endfor
  </%walk:loops>
</%threads:share>
