## Linear resampling. Each output blends the nearest inputs on both sides of it.
<%! from primlib.cl.cores.elementwise.part import at_coordinates %>
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>
<%sweep:each sweeps="${plan}" args="part, step">
  <%
    blend = part.template_args
    real = io.real(step.width)
  %>
  % for name, (numerator, denominator) in blend.weights.items():
  const ${real} ${name} = (real)(${at_coordinates(numerator, step.coordinates)}) * ${io.literal(1 / denominator)};
  % endfor
  % for tap in part.inputs:
  const ${real} tap_${loop.index} = ${io.load(tap, tap.at(step.coordinates), step.width, step.bounds)};
  % endfor
  ${sweep.finish(part, step, io.apply("blend", blend.formula, step.width, **blend.arguments))}
</%sweep:each>
