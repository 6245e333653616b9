<%namespace name="walk" file="/include/walk.cl.mako"/>
<%
  is_s32 = src.desc.dtype == "s32"  # a float cannot hold every one
  kind, fetch = ("int", io.read) if is_s32 else ("real", io.load)
%>
${walk.begin(plan.walk.bounds)}
${kind} best = 0;
int winner = -1;
<%walk:loops counts="${plan.loops}" bounds="${plan.bounds}">
  const ${kind} value = ${fetch(src, src.at(plan.source))};
  if (winner < 0 || !(value <= best || best != best)) {  // the first maximum wins, and the first NaN beats any number
    best = value;
    winner = ${plan.tap};
  }
</%walk:loops>
% if plan.op.workspace:
<% winners = context["workspace"] %>
${io.write(winners, winners.at(plan.window), "max(winner, 0)")}
% endif
% if is_s32 and dst.desc.dtype == "s32" and plan.epilogue.formula.text == "value":
${io.write(dst, dst.at(plan.window), "winner < 0 ? INT_MIN : best")}
% else:
${io.finish(plan.epilogue, plan.window, f"winner < 0 ? {io.literal(plan.lowest)} : (real)best")}
% endif
