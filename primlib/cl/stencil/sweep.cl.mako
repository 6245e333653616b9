<%namespace name="threads" file="/include/threads.cl.mako"/>
<%threads:share steps="${plan.steps}">
  % for dim, coordinate in plan.place.items():
  const index_t box${dim} = ${coordinate};
  % endfor
  % for test, statements in plan.variants(io):
  ${f"if ({test}) " if test else ""}{
    ${"\n".join(statements)}
  }
  % endfor
</%threads:share>
