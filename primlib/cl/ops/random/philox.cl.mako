## Random numbers. Uniform element i in row-major order is word i % 4 of the Philox4x32 block number i / 4.
<%! from primlib.primitives.random import KEY_STEPS, MULTIPLIERS, ROUNDS, box_muller %>
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>

## The function that gives each element's word. `n` is the vector width, or empty for a scalar.
## Reads: nothing. Defines: philox<n>.
<%def name="philox(n)">
static inline uint${n} philox${n}(ulong${n} element, uint seed, uint sequence, ulong step) {
  // The counter is (a, b, c, d), and the key is (seed, sequence).
  uint${n} a = convert_uint${n}(element >> 2), b = convert_uint${n}(element >> 34);
  uint${n} c = (uint)step, d = (uint)(step >> 32);
  #pragma unroll
  for (uint i = 0; i < ${ROUNDS}; ++i) {
    const ulong${n} p = convert_ulong${n}(a) * ${hex(MULTIPLIERS[0])}ul;
    const ulong${n} q = convert_ulong${n}(c) * ${hex(MULTIPLIERS[1])}ul;
    a = convert_uint${n}(q >> 32) ^ b ^ (seed + i * ${hex(KEY_STEPS[0])}u);
    c = convert_uint${n}(p >> 32) ^ d ^ (sequence + i * ${hex(KEY_STEPS[1])}u);
    b = convert_uint${n}(q);
    d = convert_uint${n}(p);
  }
  const uint${n} word = convert_uint${n}(element) & 3;
  return word < 2 ? (word == 0 ? a : b) : (word == 2 ? c : d);
}
</%def>

## The function that gives the words of whole blocks, for `width` neighbouring elements that start a block.
## A block is two ulong lanes, (a, b) and (c, d), with a and c in the low halves. So one product serves a whole round.
## Reads: nothing. Defines: philox_blocks<width>.
<%def name="philox_blocks(width)">
  <%
    pairs = f"ulong{width // 2}"
    counters = [half for block in range(width // 4) for half in (f"first_block + {block}", "step")]
    multipliers = io.vector_of(pairs, MULTIPLIERS * (width // 4), "{:#x}ul")
    keys = io.vector_of(pairs, ("first_key", "second_key") * (width // 4), "(ulong){}")
    reversed_words = "".join(f"{lane ^ 3:x}" for lane in range(width))
  %>
static inline uint${width} philox_blocks${width}(ulong first_block, uint first_key, uint second_key, ulong step) {
  ${pairs} state = ${io.vector_of(pairs, counters)};
  #pragma unroll
  for (uint i = 0; i < ${ROUNDS}; ++i) {
    const uint${width} products = as_uint${width}((state & 0xfffffffful) * ${multipliers});
    state = as_${pairs}(products.s${reversed_words}) ^ (state >> 32) ^ ${keys};
    first_key += ${hex(KEY_STEPS[0])}u;
    second_key += ${hex(KEY_STEPS[1])}u;
  }
  return as_uint${width}(state);
}
</%def>

## The word of each lane's element. For normal numbers, it is the words of the two elements of each lane's pair.
## Reads: seed, second_key, step, the variables in the sweep step's coordinates.
## Defines: words; or first_words, second_words and is_second.
<%def name="draw_words(draw, visit)">
  <%
    width = visit.width
    n = io.vector("", width)
  %>
  % if draw.takes_whole_blocks(visit):
  ${io.define(f"philox_blocks{width}", capture(philox_blocks, width))}
  const uint${n} words = philox_blocks${n}((ulong)(${draw.numbers(visit)[0]}) >> 2, (uint)seed, second_key, step);
    % if draw.is_normal:
  const uint${n} first_words = words.s${draw.partners(width, 0)}, second_words = words.s${draw.partners(width, 1)};
  const int${n} is_second = ${io.vector_of(f"int{n}", draw.sides(width))};
    % endif
  % else:
  ${io.define(f"philox{n}", capture(philox, n))}
  const ulong${n} elements = ${io.vector_of(f"ulong{n}", draw.numbers(visit), "(ulong)({})")};
    % if draw.is_normal:
  const uint${n} first_words = philox${n}(elements & ~1ul, (uint)seed, second_key, step);
  const uint${n} second_words = philox${n}(elements | 1ul, (uint)seed, second_key, step);
  const int${n} is_second = convert_int${n}(elements & 1ul);
    % else:
  const uint${n} words = philox${n}(elements, (uint)seed, second_key, step);
    % endif
  % endif
</%def>

## The fraction that the top bits of the variable `words` make.
## Reads: the variable that `words` names.
<%def name="fraction(words, draw, width)" filter="trim">
  convert_${io.real(width)}(${words} >> ${32 - draw.bits}) * ${io.literal(2.0**-draw.bits)}
</%def>

<% unsigned = "u" + io.storage(state) %>
const ulong seed = (${unsigned})state[0], step = (${unsigned})state[${state.desc.offset([1])}];
const uint second_key = (uint)(seed >> 32) + (uint)sequence;
<%sweep:each sweeps="${plan}" args="part, step">
  <%
    draw = part.template_args
    real = io.real(step.width)
  %>
  ${draw_words(draw, step)}
  % if draw.is_normal:
  const ${real} u = ${fraction("first_words", draw, step.width)};
  const ${real} v = ${fraction("second_words", draw, step.width)};
  const ${real} side = convert_${real}(is_second);
  const ${real} value = ${io.apply("box_muller", box_muller, step.width, u="u", v="v", is_second="side")};
  % else:
  const ${real} value = ${fraction("words", draw, step.width)};
  % endif
  ${sweep.finish(part, step, "value")}
</%sweep:each>
