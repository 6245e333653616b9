## The digits of `number`, innermost first. `sizes` maps each digit's name to its size.
<%def name="digits(number, sizes)">
  <% quotient = number %>
  % for name, size in sizes.items():
  const index_t ${name} = ${quotient if loop.last else f"{quotient} % {size}"};
  <% quotient += f" / {size}" %>
  % endfor
</%def>

## One piece of a Cut.
<%def name="piece(name)">
  const index_t ${name}_begin = ${name}_piece * ${name}_share;
  const index_t ${name}_end = ${name}_piece + 1 == ${name}_pieces ? ${name}s : ${name}_begin + ${name}_share;
</%def>

## The rows and the part of them that `unit` stands for. Its innermost digit is `first`, below `size`.
<%def name="locate(first, size)">
  <% sizes = {first: size} | {name: f"{name}_size" for name in plan.outer_kept} %>
  % if plan.parts:
  ${digits("unit", sizes | {"part": ""})}
  ${digits("part", {"step_piece": "step_pieces", "run_piece": ""})}
  ${piece("run")}
  ${piece("step")}
  % else:
  ${digits("unit", sizes)}
  const index_t run_begin = 0, run_end = runs, step_begin = 0, step_end = steps;
  % endif
</%def>

<%def name="each_run()">
  % if plan.outer_reduced:
  for (index_t run = run_begin; run < run_end; ++run)
  % endif
  {
    ${digits("run", {name: f"{name}_size" for name in plan.outer_reduced})}
    ${caller.body()}
  }
</%def>

<%def name="identity(fold, width)">(${io.real(width)})(${io.literal(fold.identity)})</%def>

<%def name="merge(fold, into, value, width)">
  ${into} = ${io.apply(f"merge_{fold.kind}", fold.merge, width, a=into, b=value)};
</%def>

## Lane by lane, since Oclgrind takes the `.lo` and `.hi` of some vectors for uninitialised.
<%def name="half(vector, start, width)">(${io.real(width)})(${", ".join(f"{vector}.s{start + i:x}" for i in range(width))})</%def>

## The row's value of a fold, from the lanes of `lanes_<name>`.
<%def name="merge_lanes(fold)">
  <% whole, width = f"lanes_{fold.name}", plan.width %>
  % while width > plan.row_width:
  <% width //= 2 %>
  ${io.real(width)} lanes${width}_${fold.name} = ${half(whole, 0, width)};
  ${merge(fold, f"lanes{width}_{fold.name}", capture(half, whole, width, width), width)}
  <% whole = f"lanes{width}_{fold.name}" %>
  % endwhile
  ${io.real(width)} row_${fold.name} = ${whole};
</%def>

## Every output is computed before any is stored, since one may be an input.
<%def name="compute(outputs, width, prefix='new')">
  % for name, formula in outputs.items():
  const ${io.real(width)} ${prefix}_${name} = ${plan.value(io, formula, width)};
  % endfor
</%def>

<%def name="store(outputs, width, prefix='new')">
  % for name in outputs:
  ${plan.store(io, name, f"{prefix}_{name}", width)}
  % endfor
</%def>

<%def name="write(outputs, width)">
  ${compute(outputs, width)}
  ${store(outputs, width)}
</%def>
