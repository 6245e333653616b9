## Uniform random numbers. Each element is one word of Philox, counted by its row-major position.
<%! from primlib.primitives.random import BITS, KEY_STEPS, MULTIPLIERS, ROUNDS %>
<%namespace name="sweep" file="/cores/elementwise/each.cl.mako"/>

## The word of each element. `n` is the vector width, or empty for a scalar.
<%def name="philox(n)">
static inline uint${n} philox${n}(ulong${n} element, uint seed, uint sequence, uint step) {
  uint${n} a = convert_uint${n}(element >> 2), b = convert_uint${n}(element >> 34), c = step, d = 0;
  #pragma unroll
  for (uint i = 0; i < ${ROUNDS}; ++i) {
    const ulong${n} p = convert_ulong${n}(a) * ${hex(MULTIPLIERS[0])}ul, q = convert_ulong${n}(c) * ${hex(MULTIPLIERS[1])}ul;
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
    n, bits, element = io.vector("", step.width), BITS[dst.desc.dtype], part.details.offset(step.coordinates)
    io.define(f"philox{n}", capture(philox, n))
  %>
  const ulong${n} elements = (ulong${n})(${", ".join(f"(ulong)({element.at(i)})" for i in range(step.width))});
  const uint${n} words = philox${n}(elements, seed, (uint)sequence, step) >> ${32 - bits};
  const real${n} value = (real${n})(${", ".join(f"(real)words{f'.s{i:x}' if n else ''}" for i in range(step.width))});
  ${sweep.finish(part, step, f"value * {io.literal(2.0**-bits)}")}
</%sweep:each>
