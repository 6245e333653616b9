## Max pooling. A work-item finds the winner of one window.
<%! from primlib.cl.codegen.epilogue import VALUE %>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  is_s32 = src.desc.dtype == "s32"  # a float cannot hold every one
  kind, fetch = ("int", io.read) if is_s32 else ("real", io.load)
%>
${walk.begin(plan.walk.bounds)}
${kind} best = 0;
index_t winner = 0;
bool is_empty = true;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  const ${kind} value = ${fetch(src, src.at(plan.source))};
  if (is_empty || !(value <= best || best != best)) {  // the first maximum wins, and the first NaN beats any number
    best = value;
    winner = ${plan.tap};
    is_empty = false;
  }
</%walk:loops>
% if plan.op.workspace:
<% winners = context["workspace"] %>
${io.write(winners, winners.at(plan.window), f"({io.storage(winners)})winner")}
% endif
% if is_s32 and dst.desc.dtype == "s32" and plan.epilogue.formula is VALUE:
${io.write(dst, dst.at(plan.window), "is_empty ? INT_MIN : best")}
% else:
${io.finish(plan.epilogue, plan.window, f"is_empty ? {io.literal(plan.lowest)} : (real)best")}
% endif
