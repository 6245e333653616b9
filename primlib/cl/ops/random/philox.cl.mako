## Uniform random numbers. Element i in row-major order is word i % 4 of the Philox4x32 block number i / 4.
<%! from primlib.primitives.random import KEY_STEPS, MULTIPLIERS, ROUNDS %>
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>

## The function that gives each element's word. `n` is the vector width, or empty for a scalar.
## Reads: nothing. Defines: philox<n>.
<%def name="philox(n)">
static inline uint${n} philox${n}(ulong${n} element, uint seed, uint sequence, uint step) {
  // The counter is (a, b, c, d), and the key is (seed, sequence).
  uint${n} a = convert_uint${n}(element >> 2), b = convert_uint${n}(element >> 34), c = step, d = 0;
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

const uint seed = state[0], step = state[${state.desc.offset([1])}];
<%sweep:each sweeps="${plan}" args="part, step">
  <%
    draw = part.template_args
    n = io.vector("", step.width)
  %>
  ${io.define(f"philox{n}", capture(philox, n))}
  const ulong${n} elements = ${io.vector_of(f"ulong{n}", draw.numbers(step), "(ulong)({})")};
  const uint${n} words = philox${n}(elements, seed, (uint)sequence, step) >> ${32 - draw.bits};
  const real${n} value = ${io.vector_of(f"real{n}", io.components("words", step.width), "(real){}")};
  ${sweep.finish(part, step, f"value * {io.literal(2.0**-draw.bits)}")}
</%sweep:each>
