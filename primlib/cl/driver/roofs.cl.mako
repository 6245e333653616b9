## Independent chains of multiply-adds, enough to hide their latency. They converge, so no value becomes special.
const ${plan.type} factor = 0.5f + 1.0f / (get_global_id(0) + 4), term = 1.0f / rounds;
% for chain in range(plan.chains):
${plan.type} x${chain} = ${plan.start} + ${chain};
% endfor
for (index_t round = 0; round < rounds; ++round) {
  % for _ in range(plan.unroll):
    % for chain in range(plan.chains):
  x${chain} = fma(x${chain}, factor, term);
    % endfor
  % endfor
}
${io.store(dst, dst.at([var("get_global_id(0)"), lanes(plan.width)]), plan.total, plan.width)}
