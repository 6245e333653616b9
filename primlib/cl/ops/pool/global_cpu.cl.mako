## Pooling of whole images. `value` is a sum or a maximum, and `extra` its rounding error or the number of its pixel.
<%namespace name="threads" file="/cores/threads/threads.cl.mako"/>
<% kind, identity = io.vector("float", plan.width), io.literal(plan.identity) %>

<%def name="merge(width, value, extra, other, other_extra, is_later=True)">
  <% state = {"value": value, "extra": extra, "other": "other", "other_extra": other_extra} %>
  const ${io.vector("float", width)} other = ${other};
  <% first, second = (io.apply("merged", formula, width, **state) for formula in plan.merged(is_later)) %>
  const ${io.vector("float", width)} next_value = ${first}, next_extra = ${second};
  ${value} = next_value;
  ${extra} = next_extra;
</%def>

<%def name="finish(channel, width, bounds, **state)">
  % for epilogue, formula in zip(plan.epilogues, plan.results):
  ${io.finish(epilogue, plan.target(channel), io.apply("result", formula, width, **state), width, bounds)}
  % endfor
</%def>

<%def name="each_vector()">
  for (index_t i = 0, vector = step * ${plan.vectors}; i < ${plan.vectors}; ++i, ++vector) {
    % for test, channel, bounds in plan.positions(src.desc.dims[1]):
    if (${test}) {
      ${caller.body(channel=channel, bounds=bounds)}
    }
    % endfor
  }
</%def>

<%def name="along_channels()">
  ${kind} values[${plan.vectors}], extras[${plan.vectors}];
  for (index_t i = 0; i < ${plan.vectors}; ++i) values[i] = ${identity}, extras[i] = 0.0f;
  for (index_t first = 0; first < ${plan.op.taps}; first += ${plan.burst})
  <%self:each_vector args="channel, bounds">
    <% other = io.load(src, plan.source(channel, var("pixel")), plan.width, bounds) %>
    #pragma unroll
    for (index_t turn = 0; turn < ${plan.burst}; ++turn) {
      const index_t pixel = first + turn;
      % if plan.op.taps % plan.burst:
      if (pixel >= ${plan.op.taps}) break;
      % endif
      ${merge(plan.width, "values[i]", "extras[i]", other, f"({kind})(pixel)")}
    }
  </%self:each_vector>
  <%self:each_vector args="channel, bounds">
    ${finish(channel, plan.width, bounds, value="values[i]", extra="extras[i]")}
  </%self:each_vector>
</%def>

<%def name="along_pixels()">
  const ${kind} lane = (${kind})(${", ".join(map(str, range(plan.width)))});
  ${kind} value${plan.width} = ${identity}, extra${plan.width} = ${"lane" if plan.is_max else "0.0f"};
  index_t vector = 0;
  % for test, pixel, bounds in plan.positions(plan.op.taps):
  for (; ${test}; ++vector) {
    <%
      offset = plan.source(var("step"), pixel)
      other = io.load(src, offset, plan.width, bounds)
      other = f"lane < {bounds[0].limit} ? {other} : {identity}" if bounds else other
    %>
    ${io.prefetch(src, offset.at(0) + 1024)}
    ${merge(plan.width, f"value{plan.width}", f"extra{plan.width}", other, f"lane + vector * {plan.width}")}
  }
  % endfor
  % for half in [half for half in (8, 4, 2, 1) if half < plan.width]:
  ${io.vector("float", half)} value${half} = value${2 * half}.lo, extra${half} = extra${2 * half}.lo;
  {
    ${merge(half, f"value{half}", f"extra{half}", f"value{2 * half}.hi", f"extra{2 * half}.hi", is_later=False)}
  }
  % endfor
  ${finish(var("step"), 1, [], value="value1", extra="extra1")}
</%def>

<%threads:share steps="${plan.steps}">
  ${along_channels() if plan.along_channels else along_pixels()}
</%threads:share>
