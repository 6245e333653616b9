## A work-group sums one tile of a product. Both factors pass through two buffers in local memory, a step at a time.
<%namespace name="core" file="/cores/gemm_gpu/common.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="arithmetic" file="/cores/gemm_gpu/arithmetic.cl.mako"/>
<%! from dataclasses import replace %>
<% (a, b), number = plan.sides, plan.problem.number %>

## Global memory to registers.
<%def name="fetch(step)">
  if (${step} < last) {
    const index_t next = ${step};
  % for side in plan.sides:
    % for copy in side.loader.copies:
    ${fetch_vector(f"{side.name}_next{loop.index}", side, copy.source)}
    % endfor
  % endfor
  }
</%def>

## An offset is computed outside its bounds test, where the compiler can share its parts with the other loads.
<%def name="fetch_vector(name, side, source)">
  <% width = side.loader.width %>
  % if not source.tensor:
  ${name} = 1.0f;
  % elif io.condition(source.bounds):
  const index_t ${name}_at = ${source.offset.at(0) // width};
  ${name} = ${arithmetic.terms(plan.problem, replace(source, offset=var(f"{name}_at") * width + lanes(width)), width)};
  % else:
  ${name} = ${arithmetic.terms(plan.problem, source, width)};
  % endif
  % if side.name == plan.marked:
  ${arithmetic.mark(name, width, source.bounds)}
  % endif
</%def>

## Those registers to the current local buffer.
<%def name="stash()">
  % for side in plan.sides:
    <% width, tile = side.loader.width, f"{side.name}_tile" %>
    % for number, copy in enumerate(side.loader.copies):
      % if side.loader.along_k and width > 1:
        % for lane in range(width):
  ${io.element(tile, side.place(copy.row, copy.k + lane))} = ${side.name}_next${number}.s${lane};
        % endfor
      % else:
  *(local ${io.vector(plan.problem.number, width)} *)(${io.pointer(tile, side.place(copy.row, copy.k))}) = ${side.name}_next${number};
      % endif
    % endfor
  % endfor
</%def>

## Term `k` of the current local buffer to one of the two sets of factors.
<%def name="read(factors, k)">
  % for side in plan.sides:
    % for v in range(side.vectors):
      <% source = f"{side.name}_tile + {side.name}_first + {side.place(v * side.spacing, k).operand}" %>
  vstore4(*(local const ${plan.problem.number}4 *)(${source}), ${v}, ${side.name}[${factors}]);
    % endfor
  % endfor
</%def>

## In a zigzag each product shares a factor with the one before, which NVIDIA's hardware then need not read again.
<%def name="multiply(factors)">
  <%
    problem, counts = plan.problem, {index: 4 * side.vectors for index, side in zip("ij", plan.sides)}
    a, b = f"a[{factors}][i]", f"b[{factors}][j]"
    outer, inner = "ji" if plan.marked == "b" else "ij"
  %>
  ${walk.unrolled(outer, counts[outer])} {
  % if plan.marked:
    if (as_int(${b if plan.marked == "b" else a}) == ${arithmetic.absent()}) continue;
  % endif
  % if plan.zigzag or plan.marked:
    ${walk.unrolled("turn", counts[inner])} {
      const index_t ${inner} = ${outer} % 2 ? ${counts[inner] - 1} - turn : turn;
      sums[i][j] = ${arithmetic.step(problem, "sums[i][j]", a, b)};
  % else:
    ${walk.unrolled("j", counts["j"] // 4)} {
      <% parts = "vload4(j, sums[i])", f"({problem.number}4)({a})", f"vload4(j, b[{factors}])" %>
      vstore4(${arithmetic.step(problem, *parts, 4)}, j, sums[i]);
  % endif
    }
  }
</%def>

${core.locate([a.loader, b.loader])}
% for side in plan.sides:
local ${number} ${side.name}_tiles[2 * ${side.floats}] __attribute__((aligned(16)));
const index_t ${side.name}_first = ${side.first};
${number} ${side.name}[2][${4 * side.vectors}] = {0};
${io.vector(number, side.loader.width)} ${", ".join(f"{side.name}_next{i}" for i in range(len(side.loader.copies)))};
% endfor
${number} sums[${4 * a.vectors}][${4 * b.vectors}] = {0};
% if plan.marked:
${walk.unrolled("i", 4 * a.vectors)}
${walk.unrolled("j", 4 * b.vectors)} {
  sums[i][j] = ${arithmetic.identity(plan.problem)};
  ${"a[1][i]" if plan.marked == "a" else "b[1][j]"} = as_float(${arithmetic.absent()});
}
% endif
${fetch("first")}
// A step's loads are a turn of the loop ahead of their use, and its last term waits for the next turn.
// All branches come before the products: compilers otherwise move products past them, and run out of registers.
for (index_t step = first; step < last; ++step) {
  % for side in plan.sides:
  local ${number} *${side.name}_tile = ${side.name}_tiles + step % 2 * ${side.floats};
  % endfor
  ${stash()}
  ${fetch("step + 1")}
  barrier(CLK_LOCAL_MEM_FENCE);
  ${walk.unrolled("k", plan.depth)} {
    ${read("k % 2", var("k", plan.depth))}
    ${multiply("(k + 1) % 2")}
  }
}
${multiply(1)}
// The sums go through the epilogue, four columns at a time.
<%core:finish width="${4}" keep="${lambda result: f'vstore4({result}, j, sums[i]);'}" args="handle">
${walk.unrolled("i", 4 * a.vectors)} {
  ${walk.unrolled("j", b.vectors)} {
    const index_t m = tile_m * ${plan.tile.m} + a_first + i / 4 * ${a.spacing} + i % 4;
    const index_t column = (tile_n * ${plan.tile.n} + b_first + j * ${b.spacing}) / 4;
    // Without the addition, four sums need adjacent registers, whose banks clash with the factors' in the loop.
    const ${number}4 sum = vload4(j, sums[i])${"" if plan.marked or plan.problem.is_integer else " + 0.0f"};
    ${handle()}
  }
}
</%core:finish>
