## A depthwise convolution's weight gradient, first half. A work-item sums each tap over its box in a share of the images.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="box" file="/cores/stencil/registers.cl.mako"/>
<% registers, sums = plan.unroll() %>
${walk.begin()}
${box.place(plan.box)}
% for name, _ in sums.values():
float ${name} = 0.0f;
% endfor
for (index_t image = box0; image < images; image += shares) {
  ${box.compute(registers)}
  % for name, value in sums.values():
  ${name} = ${value};
  % endfor
}
% for (channel, tap), (name, _) in sums.items():
<% offset, bounds = plan.slot(channel, tap) %>
${io.write(partial, offset, name, bounds=bounds)}
% endfor
