## Packs weights for Winograd's inner product. A work-item takes one panel, a column at a time.
<%! from primlib.cl.packings.paired import LANES, NOISE, NR, SCALE, SIGNS, SUMMARY, SURPLUS, TRIPLE %>
<%namespace name="rows" file="/ops/conv/paired/rows.cl.mako"/>
<% terms = plan.packing.terms %>
${io.header(f"A column has {terms} terms.")}
${rows.define_root_exponent()}
const float signs[] = {${", ".join(map(str, SIGNS))}};
const index_t panel = get_global_id(0);
global float *columns = dst + panel * ${(terms + len(SUMMARY)) * NR};
float noise = 0;
for (index_t n = panel * ${NR}; n < (panel + 1) * ${NR}; ++n) {
  global float *column = columns + n % ${NR};
  float fourth_powers = 0, surplus = 0;
  bool is_zero = true;
  for (index_t k = 0; k < ${terms}; ++k) {
    const float x = ${io.result(plan.source, plan.weight, "", 1, ())};
    fourth_powers += (x * x) * (x * x);
    is_zero &= x == 0;
    column[k * ${NR}] = x;
  }
  const int exponent = root_exponent(fourth_powers);
  for (index_t k = 0; k < ${terms}; ++k) column[k * ${NR}] *= as_float((127 - exponent) << 23);
  for (index_t triple = 0; triple + ${TRIPLE} <= ${terms}; triple += ${TRIPLE})
  for (index_t lane = 0, k = triple; lane < ${LANES}; ++lane, ++k) {
    column[k * ${NR}] *= signs[lane];
    surplus = fma(column[k * ${NR}], column[(k + ${LANES}) * ${NR}], surplus);
  }
  const float scale = is_zero ? 0 : as_float((127 + exponent) << 23);
  column[${(terms + SURPLUS) * NR}] = surplus;
  column[${(terms + SCALE) * NR}] = scale;
  noise = max(noise, fourth_powers < INFINITY ? (2 + fabs(surplus)) * scale : INFINITY);
}
for (index_t i = 0; i < ${NR}; ++i) columns[${(terms + NOISE) * NR} + i] = noise;
