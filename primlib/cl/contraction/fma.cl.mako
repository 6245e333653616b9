<%namespace name="core" file="/contraction/common.cl.mako"/>
<% a, b = plan.sides %>

## Global memory to registers, for step `next`.
<%def name="fetch()">
  % for side in plan.sides:
    <% loader = side.loader %>
    % for copy in loader.copies:
      <% name, test = f"{side.name}_next{loop.index}", io.condition(copy.bounds) %>
      % if not loader.tensor:
  ${name} = 1.0f;
      % elif test:
  {
    const index_t at = ${copy.offset.at(0) // loader.width};  // outside the test, where the compiler can share its parts
    ${name} = ${io.load(loader.tensor, var("at") * loader.width + lanes(loader.width), loader.width, copy.bounds)};
  }
      % else:
  ${name} = ${io.load(loader.tensor, copy.offset, loader.width)};
      % endif
    % endfor
  % endfor
</%def>

## Those registers to the local buffer `side`.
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

<%def name="ahead(step)">
  % if plan.tile.variant == 1:
  if (${step} < last) {
    const index_t next = ${step};
    ${fetch()}
  }
  % endif
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

<%def name="use_buffer(number)">
  % for side in plan.sides:
  ${side.name}_tile = ${side.name}_tiles + ${number} * ${side.floats};
  % endfor
</%def>

## Local memory to one of the two sets of factors.
<%def name="read(factors, k)">
  % for side in plan.sides:
    % for v in range(side.vectors):
  ${side.name}[${factors}][${v}] = *(local const float4 *)(${side.name}_tile + ${side.name}_first + ${side.place(v * side.spacing, k).operand});
    % endfor
  % endfor
</%def>

<%def name="multiply(factors)">
  ${core.unrolled("i", plan.sides[0].vectors)} {
    ${core.unrolled("j", plan.sides[1].vectors)} {
      % for lane in range(4):
      sums[4 * i + ${lane}][j] = fma((float4)(a[${factors}][i].s${lane}), b[${factors}][j], sums[4 * i + ${lane}][j]);
      % endfor
    }
  }
</%def>

${core.locate([a.loader, b.loader])}
% for side in plan.sides:
local float ${side.name}_tiles[2 * ${side.floats}] __attribute__((aligned(16)));
local float *${side.name}_tile = ${side.name}_tiles;
const index_t ${side.name}_first = ${side.first};
float4 ${side.name}[2][${side.vectors}];
${io.vector("float", side.loader.width)} ${", ".join(f"{side.name}_next{i}" for i in range(len(side.loader.copies)))};
% endfor
float4 sums[4 * ${a.vectors}][${b.vectors}] = {0};
{
  const index_t next = first;
  ${fetch()}
  ${stash()}
}
${ahead("first + 1")}
${read(0, 0)}
// Each load runs one step ahead of its use, and each read of local memory one term ahead.
for (index_t step = first; step < last; ++step) {
  % if plan.tile.variant == 0:
  const index_t next = min(step + 1, last - 1);
  ${fetch()}
  % endif
  ${core.unrolled("k", plan.depth - 1)} {
    ${read("(k + 1) % 2", var("k", plan.depth) + 1)}
    ${multiply("k % 2")}
  }
  ${use_buffer("(step + 1 - first) % 2")}
  ${stash()}
  ${ahead("step + 2")}
  ${read(0, 0)}
  ${multiply(1)}
}
${core.unrolled("i", 4 * a.vectors)} {
  ${core.unrolled("j", b.vectors)} {
    const index_t m = tile_m * ${plan.tile.m} + a_first + i / 4 * ${a.spacing} + i % 4;
    const index_t column = (tile_n * ${plan.tile.n} + b_first + j * ${b.spacing}) / 4;
    ${core.finish("sums[i][j]", 4)}
  }
}
