## GEMM on multiply-adds. A work-group sums one tile of the output, a step along k at a time.
## Both factors pass through two buffers in local memory.
<%namespace name="core" file="/cores/gemm_gpu/common.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%namespace name="arithmetic" file="/cores/arithmetic.cl.mako"/>
<%! from dataclasses import replace %>
<%
  a, b = plan.operands
  tile = plan.tile
  summing = plan.problem.arithmetic
  number = summing.accumulator
%>
<%block filter="io.header">
  Tile: ${plan.tile.m} x ${plan.tile.n} outputs, ${plan.depth} terms a step.
  A warp owns ${plan.tile.warp_m} x ${plan.tile.warp_n} of them.
</%block>

## Declares an operand's two local buffers, its two sets of factors, and the vectors that are on their way.
## Reads: warp, member. Defines: a_tiles, a_first, a, a_next0 and so on, or the same for b.
<%def name="declare(operand)">
  local ${number} ${operand.name}_tiles[2 * ${operand.size}] __attribute__((aligned(16)));
  const index_t ${operand.name}_first = ${operand.first_row};
  ${number} ${operand.name}[2][${operand.factors}] = {0};
  % for copy in operand.loader.copies:
  ${io.vector(number, operand.loader.width)} ${operand.name}_next${loop.index};
  % endfor
</%def>

## Loads a step's vectors from global memory into registers.
## Reads: last, thread, tile_m, tile_n, batch, a_next0 and so on.
<%def name="fetch(step)">
  if (${step} < last) {
    const index_t next = ${step};
  % for operand in plan.operands:
    % for copy in operand.loader.copies:
    ${fetch_vector(f"{operand.name}_next{loop.index}", operand, copy.source)}
    % endfor
  % endfor
  }
</%def>

## Loads one vector. Its offset is computed outside its bounds test, where the compiler can share the parts of it with
## the other loads.
## Reads: next, thread, tile_m, tile_n, batch. Defines: NAME_at.
<%def name="fetch_vector(name, operand, source)">
  <% width = operand.loader.width %>
  % if source.tensor and io.condition(source.bounds):
    <% located = replace(source, offset=var(f"{name}_at") * width + lanes(width)) %>
  const index_t ${name}_at = ${source.offset.at(0) // width};
  ${name} = ${arithmetic.terms(summing, located, width)};
  % else:
  ${name} = ${arithmetic.terms(summing, source, width)};
  % endif
  % if operand.name == plan.marked:
  ${mark_absent(name, width, source.bounds)}
  % endif
</%def>

## Gives the terms that are out of bounds the bits of an absent one. Data with those bits becomes an ordinary NaN.
## Reads: the variables of `bounds`.
<%def name="mark_absent(name, width, bounds)">
  <% floats = io.vector("float", width) %>
  ${name} = as_${io.vector("int", width)}(${name}) == ${plan.absent} ? (${floats})(as_float(0x7fc00000)) : ${name};
  % if io.condition(bounds):
  if (!(${io.condition(bounds)})) ${name} = as_float(${plan.absent});
  % endif
</%def>

## Stores an operand's fetched vectors in the current local buffer. Those that run along k are transposed.
## Reads: thread, a_tile and a_next0 and so on, or the same for b.
<%def name="store_fetched(operand)">
  <%
    width = operand.loader.width
    buffer = f"{operand.name}_tile"
  %>
  % for copy in operand.loader.copies:
    <% fetched = f"{operand.name}_next{loop.index}" %>
    % if operand.loader.along_k and width > 1:
      % for lane in range(width):
  ${io.element(buffer, operand.place(copy.row, copy.k + lane))} = ${fetched}.s${lane};
      % endfor
    % else:
  *(local ${io.vector(number, width)} *)(${io.pointer(buffer, operand.place(copy.row, copy.k))}) = ${fetched};
    % endif
  % endfor
</%def>

## Reads term `k` of the current local buffer into the set of factors number `k % 2`.
## The lanes are assigned one by one: with vstore4, AMD's compiler keeps the factors in memory.
## Reads: k, slice, a_tile, a_first and a, or the same for b. Defines: a_four0 and so on.
<%def name="read_factors(operand)">
  % for vector in range(operand.vectors):
    <%
      offset = operand.place(vector * operand.spacing, plan.term)
      four = f"{operand.name}_four{vector}"
      address = f"{operand.name}_tile + {operand.name}_first + {offset.operand}"
    %>
  const ${number}4 ${four} = *(local const ${number}4 *)(${address});
    % for lane in range(4):
  ${operand.name}[k % 2][${4 * vector + lane}] = ${four}.s${lane};
    % endfor
  % endfor
</%def>

## The micro-kernel: adds the outer product of one set of factors to the accumulators.
## In a zigzag each product shares a factor with the one before, which NVIDIA's hardware then need not read again.
## Reads: a, b, sums.
<%def name="multiply(which)">
  <%
    (outer, outer_count), (inner, inner_count) = plan.product_loops
    a_factor, b_factor = f"a[{which}][i]", f"b[{which}][j]"
  %>
  ${walk.unrolled(outer, outer_count)} {
  % if plan.marked:
    if (as_int(${plan.marked}[${which}][${outer}]) == ${plan.absent}) continue;
  % endif
  % if plan.zigzag or plan.marked:
    ${walk.unrolled("turn", inner_count)} {
      const index_t ${inner} = ${outer} % 2 ? ${inner_count - 1} - turn : turn;
      sums[i][j] = ${arithmetic.step(summing, "sums[i][j]", a_factor, b_factor)};
    }
  % else:
    ${walk.unrolled("j", b.vectors)} {
      const ${number}4 left = ${a_factor}, right = vload4(j, b[${which}]);
      vstore4(${arithmetic.step(summing, "vload4(j, sums[i])", "left", "right", 4)}, j, sums[i]);
    }
  % endif
  }
</%def>

## Under a semiring the accumulators start as its identity, and the factors of the loop's first turn are absent.
## Reads: a, b, sums.
<%def name="start_semiring()">
  <% outer, outer_count = plan.product_loops[0] %>
  ${walk.unrolled("i", a.factors)}
  ${walk.unrolled("j", b.factors)} {
    sums[i][j] = ${arithmetic.identity(summing)};
  }
  ${walk.unrolled(outer, outer_count)} {
    ${plan.marked}[1][${outer}] = as_float(${plan.absent});
  }
</%def>

## Adds the other slices' sums to those of slice 0, in a fixed order. Only that slice goes on.
## Reads: sums, thread, slice. Defines: slice_sums, own.
<%def name="merge_slices()">
  <%
    threads = tile.threads // tile.slices
    cell = f"[i * {b.factors} + j][own]"
  %>
  local ${number} slice_sums[${tile.slices - 1}][${a.factors * b.factors}][${threads}];
  const index_t own = thread % ${threads};
  if (slice > 0) {
    ${walk.unrolled("i", a.factors)}
    ${walk.unrolled("j", b.factors)} slice_sums[slice - 1]${cell} = sums[i][j];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (slice > 0) return;
  for (index_t other = 0; other < ${tile.slices - 1}; ++other) {
    ${walk.unrolled("i", a.factors)}
    ${walk.unrolled("j", b.factors)} {
      sums[i][j] = ${arithmetic.merge(summing, "sums[i][j]", f"slice_sums[other]{cell}")};
    }
  }
</%def>

${core.locate([a.loader, b.loader])}
% if tile.slices > 1:
// Each slice of the warps multiplies its own ${plan.slice_depth} terms of every step.
const index_t slice = thread / ${tile.threads // tile.slices};
% endif
${declare(a)}
${declare(b)}
${number} sums[${a.factors}][${b.factors}] = {0};
% if plan.marked:
${start_semiring()}
% endif
${fetch("first")}
// A step's loads are a turn of the loop ahead of their use, and its last term waits for the next turn.
// All branches come before the products: compilers otherwise move products past them, and run out of registers.
for (index_t step = first; step < last; ++step) {
  local ${number} *a_tile = a_tiles + step % 2 * ${a.size};
  local ${number} *b_tile = b_tiles + step % 2 * ${b.size};
  ${store_fetched(a)}
  ${store_fetched(b)}
  ${fetch("step + 1")}
  barrier(CLK_LOCAL_MEM_FENCE);
  // Each turn reads the factors of term k while it multiplies those of the term before.
  ${walk.unrolled("k", plan.slice_depth)} {
    ${read_factors(a)}
    ${read_factors(b)}
    ${multiply("(k + 1) % 2")}
  }
}
${multiply(1)}
% if tile.slices > 1:
${merge_slices()}
% endif
// The sums go through the epilogue to the output.
<%core:finish_sums rows="${a.factors}" vectors="${b.vectors}">
  const index_t m = tile_m * ${tile.m} + a_first + i / 4 * ${a.spacing} + i % 4;
  const index_t column = (tile_n * ${tile.n} + b_first + j * ${b.spacing}) / 4;
</%core:finish_sums>
