## Puts the new tokens' keys and values into the next caches. The work-items of a head take its tokens in turn.
<%namespace name="steps" file="/ops/cached_attention/steps.cl.mako"/>
<% problem, parts = plan %>
${steps.find_head(problem, f"get_global_id(0) / {parts}")}
const index_t first = get_global_id(0) % ${parts};
for (index_t token = first; token < ${problem.tokens}; token += ${parts}) {
  ${steps.place_token(problem)}
  if (!fits) continue;
  ${steps.append_token(problem)}
}
if (${steps.needs_copy()}) {
  for (index_t k = first; k < capacity; k += ${parts}) {
    if ((long)k >= filled && (long)k < filled + (long)${problem.tokens}) continue;
    ${steps.copy_row(problem)}
  }
}
