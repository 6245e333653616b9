## Linear resampling. Each output blends the nearest inputs on both sides of it.
<%! from primlib.cl.cores.elementwise.part import bind %>
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  <% real, formula = io.real(step.width), part.details.formula %>
  % for name, (numerator, denominator) in part.details.shares.items():
  const ${real} ${name} = (real)(${bind(numerator, step.coordinates)}) * ${io.literal(1 / denominator)};
  % endfor
  % for i, tap in enumerate(part.inputs):
  const ${real} tap_${i} = ${io.load(tap, tap.at(step.coordinates), step.width, step.bounds)};
  % endfor
  ${sweep.finish(part, step, io.apply("blend", formula, step.width, **{name: name for name in formula.variables()}))}
</%sweep:each>
