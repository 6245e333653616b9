<%namespace name="core" file="/contraction/common.cl.mako"/>
<% a, b = plan.sides %>

## Global memory to registers.
<%def name="fetch(step)">
  if (${step} < last) {
    const index_t next = ${step};
  % for side in plan.sides:
    % for copy in side.loader.copies:
    ${fetch_vector(f"{side.name}_next{loop.index}", side.loader.tensor, side.loader.width, copy)}
    % endfor
  % endfor
  }
</%def>

## An offset is computed outside its bounds test, where the compiler can share its parts with the other loads.
<%def name="fetch_vector(name, tensor, width, copy)">
  % if not tensor:
  ${name} = 1.0f;
  % elif io.condition(copy.bounds):
  const index_t ${name}_at = ${copy.offset.at(0) // width};
  ${name} = ${io.load(tensor, var(f"{name}_at") * width + lanes(width), width, copy.bounds)};
  % else:
  ${name} = ${io.load(tensor, copy.offset, width)};
  % endif
</%def>

## Those registers to the current local buffer.
<%def name="stash()">
  % for side in plan.sides:
    <% width, tile = side.loader.width, f"{side.name}_tile" %>
    % for number, copy in enumerate(side.loader.copies):
      % if side.loader.along_k and width > 1:
        % for lane in range(width):
  *(${io.pointer(tile, side.place(copy.row, copy.k + lane))}) = ${side.name}_next${number}.s${lane};
        % endfor
      % else:
  *(local ${io.vector("float", width)} *)(${io.pointer(tile, side.place(copy.row, copy.k))}) = ${side.name}_next${number};
      % endif
    % endfor
  % endfor
</%def>

## Term `k` of the current local buffer to one of the two sets of factors.
<%def name="read(factors, k)">
  % for side in plan.sides:
    % for v in range(side.vectors):
      <% source = f"{side.name}_tile + {side.name}_first + {side.place(v * side.spacing, k).operand}" %>
  vstore4(*(local const float4 *)(${source}), ${v}, ${side.name}[${factors}]);
    % endfor
  % endfor
</%def>

## In a zigzag each product shares a factor with the one before, which NVIDIA's hardware then need not read again.
<%def name="multiply(factors)">
  <% rows, columns = (4 * side.vectors for side in plan.sides) %>
  ${core.unrolled("i", rows)} {
  % if plan.zigzag:
    ${core.unrolled("turn", columns)} {
      const index_t j = i % 2 ? ${columns - 1} - turn : turn;
      sums[i][j] = fma(a[${factors}][i], b[${factors}][j], sums[i][j]);
  % else:
    ${core.unrolled("j", columns // 4)} {
      vstore4(fma((float4)(a[${factors}][i]), vload4(j, b[${factors}]), vload4(j, sums[i])), j, sums[i]);
  % endif
    }
  }
</%def>

${core.locate([a.loader, b.loader])}
% for side in plan.sides:
local float ${side.name}_tiles[2 * ${side.floats}] __attribute__((aligned(16)));
const index_t ${side.name}_first = ${side.first};
float ${side.name}[2][${4 * side.vectors}] = {0};
${io.vector("float", side.loader.width)} ${", ".join(f"{side.name}_next{i}" for i in range(len(side.loader.copies)))};
% endfor
float sums[${4 * a.vectors}][${4 * b.vectors}] = {0};
${fetch("first")}
// A step's loads are a turn of the loop ahead of their use, and its last term waits for the next turn.
// All branches come before the products: compilers otherwise move products past them, and run out of registers.
for (index_t step = first; step < last; ++step) {
  % for side in plan.sides:
  local float *${side.name}_tile = ${side.name}_tiles + step % 2 * ${side.floats};
  % endfor
  ${stash()}
  ${fetch("step + 1")}
  barrier(CLK_LOCAL_MEM_FENCE);
  ${core.unrolled("k", plan.depth)} {
    ${read("k % 2", var("k", plan.depth))}
    ${multiply("(k + 1) % 2")}
  }
}
${multiply(1)}
<%core:finish width="${4}" keep="${lambda result: f'vstore4({result}, j, sums[i]);'}" args="handle">
${core.unrolled("i", 4 * a.vectors)} {
  ${core.unrolled("j", b.vectors)} {
    const index_t m = tile_m * ${plan.tile.m} + a_first + i / 4 * ${a.spacing} + i % 4;
    const index_t column = (tile_n * ${plan.tile.n} + b_first + j * ${b.spacing}) / 4;
    // Without the addition, four sums need adjacent registers, whose banks clash with the factors' in the loop.
    const float4 sum = vload4(j, sums[i]) + 0.0f;
    ${handle()}
  }
}
</%core:finish>
