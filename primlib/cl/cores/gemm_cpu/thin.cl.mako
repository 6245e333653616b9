## Sums of products that are too thin for a register tile, in vectors along one loop.
## A work-item is a thread with an equal share of the lines.
<%namespace name="arithmetic" file="/cores/gemm_cpu/arithmetic.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>

<%def name="declare(digit, number)">
  const index_t ${digit.name} = ${number};
  % if digit.overlap:
  const index_t ${digit.name}_start = min(${digit.name} * ${digit.step}, (index_t)${digit.size - digit.step});
  % endif
</%def>

## `mask` has the lanes that count, if not all do.
<%def name="steps(a, bounds, uses, mask)">
  <% how, width = plan.problem.arithmetic, plan.vector.step %>
  const ${io.real(width)} a = ${arithmetic.terms(how, a, width, bounds=bounds)};
  % for total, b in uses:
  <% step = arithmetic.step(how, width, f"sum{total}", "a", f"b{b}") %>
  sum${total} = ${f"{mask} ? {step} : sum{total}" if mask else step};
  % endfor
</%def>

## A term out of bounds is skipped. The first `repeated` lanes were summed with the vector before.
<%def name="terms(repeated)">
  <%
    width, (all_uses, others), shared = plan.vector.step, plan.loads, plan.shared_bounds
    mask = lambda tests: f"({io.vector('int', width)})({', '.join(f'-(int)({test})' for test in tests)})"
  %>
  % for b in others:
  const ${io.real(width)} b${loop.index} = ${arithmetic.terms(plan.problem.arithmetic, b, width)};
  % endfor
  % for a, uses in all_uses.items():
  <%
    bounds = [bound for bound in a.bounds if bound not in shared]
    by_lane = [[bound.at(lane) for bound in bounds] for lane in range(width)]
    tests = [io.condition(own) or "true" if lane >= repeated else "false" for lane, own in enumerate(by_lane)]
  %>
  if (${io.condition(by_lane[0] + by_lane[-1]) or "true"}) {
    ${steps(a, (), uses, repeated and mask(int(lane >= repeated) for lane in range(width)))}
    % if by_lane[0] != by_lane[-1]:
  } else {
    ${steps(a, bounds, uses, mask(tests))}
    % endif
  }
  % endfor
</%def>

## Positions that an earlier step has stored are left alone.
<%def name="finish(number, cell)">
  <%
    at, vector, how, width = plan.at(cell), plan.vector, plan.problem.arithmetic, plan.vector.step
    new = [f"{digit.name} < {digit.count - 1}" for digit, offset in zip(plan.strips, cell) if offset < digit.overlap]
  %>
  if (${" && ".join(new) or "true"}) {
    % if plan.is_dot:
    ${io.real(width)} part${width} = sum${number};
      % for half in (half for half in (8, 4, 2, 1) if half < width):
    ${io.real(half)} part${half} = ${arithmetic.merge(how, half, f"part{2 * half}.lo", f"part{2 * half}.hi")};
      % endfor
    ${io.finish(at.epilogue, at.coordinates, "part1")}
    % else:
      % if vector.overlap and (at.epilogue.reads_output or not plan.inner):
    if (${vector.name} == ${vector.count - 1}) {
      ${io.finish(at.epilogue, at.coordinates, f"sum{number}", width, [Bound(width - 1 - lanes(width), width - vector.overlap)])}
    } else
      % endif
    ${io.finish(at.epilogue, at.coordinates, f"sum{number}", width)}
    % endif
  }
</%def>

<%
  term, is_open = plan.term, plan.problem.grows == "k"
  outer, *line = plan.numbered("line", plan.line, plan.is_sliced or plan.problem.grows == "m")
  image, *segment = plan.numbered("segment", plan.segment, is_open)
%>
${shares.of("line", "lines")}
for (index_t line = first_line; line < end_line; ++line) {
  % if plan.is_sliced:
  const index_t slice = ${outer}, begin = (ulong)slice * segments / slices, end = (slice + 1ul) * segments / slices;
  % else:
  const index_t image = ${outer}, begin = 0, end = ${"segments" if is_open else plan.segments};
  % endif
  % for digit, number in zip(plan.line, line):
  ${declare(digit, number)}
  % endfor
  for (index_t i = 0; i < ${plan.vector.count if plan.inner else 1}; ++i) {
    % for digit in plan.inner:
    ${declare(digit, "i")}
    % endfor
    % for _ in range(len(plan.cells) * plan.chains):
    ${io.real(plan.vector.step)} sum${loop.index} = ${arithmetic.identity(plan.problem.arithmetic)};
    % endfor
    #pragma unroll 1
    for (index_t segment = begin; segment < end; ++segment) {
      % if is_open:
      const index_t image = ${image};
      % endif
      % for digit, number in zip(plan.segment, segment):
      ${declare(digit, number)}
      % endfor
      if (!(${io.condition(plan.shared_bounds) or "true"})) continue;
      #pragma unroll 1
      for (index_t j = 0; j < ${term.size // term.step}; ++j) {
        ${declare(term, "j")}
        ${terms(0)}
      }
      % if term.overlap:
      ${declare(term, term.count - 1)}
      ${terms(term.overlap)}
      % endif
    }
    % for chain in range(1, plan.chains):
    sum0 = ${arithmetic.merge(plan.problem.arithmetic, plan.vector.step, "sum0", f"sum{chain}")};
    % endfor
    % for cell in plan.cells:
    ${finish(loop.index, cell)}
    % endfor
  }
}
