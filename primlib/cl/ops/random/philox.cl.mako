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

## The uniform numbers of the elements whose numbers are the C expression `numbers`.
## Reads: seed, second_key, step. Defines: <name>_words, <name>.
<%def name="uniform(name, numbers, draw, width)">
  <% n = io.vector("", width) %>
  ${io.define(f"philox{n}", capture(philox, n))}
  const uint${n} ${name}_words = philox${n}(${numbers}, (uint)seed, second_key, step) >> ${32 - draw.bits};
  const real${n} ${name} = convert_${io.real(width)}(${name}_words) * ${io.literal(2.0**-draw.bits)};
</%def>

<% unsigned = "u" + io.storage(state) %>
const ulong seed = (${unsigned})state[0], step = (${unsigned})state[${state.desc.offset([1])}];
const uint second_key = (uint)(seed >> 32) + (uint)sequence;
<%sweep:each sweeps="${plan}" args="part, step">
  <%
    draw = part.template_args
    n = io.vector("", step.width)
  %>
  const ulong${n} elements = ${io.vector_of(f"ulong{n}", draw.numbers(step), "(ulong)({})")};
  % if draw.is_normal:
  ${uniform("u", "elements & ~1ul", draw, step.width)}
  ${uniform("v", "elements | 1ul", draw, step.width)}
  const real${n} is_second = convert_${io.real(step.width)}(convert_int${n}(elements & 1ul));
  const real${n} value = ${io.apply("box_muller", box_muller, step.width, u="u", v="v", is_second="is_second")};
  % else:
  ${uniform("value", "elements", draw, step.width)}
  % endif
  ${sweep.finish(part, step, "value")}
</%sweep:each>
