## Each work-item looks a run of elements up in a quantized table. An index outside the table gives 0.
<% elements = {tensor.name: io.load(tensor, offset) for tensor, offset in plan.table.items()} %>
const index_t first_item = get_global_id(0) * ${plan.run};
for (index_t item = first_item; item < min(first_item + ${plan.run}, items); ++item) {
  const long wanted = ${io.read(indices, plan.position)};
  real value = 0;
  if ((ulong)wanted < (ulong)rows) {
    const index_t index = wanted;
    value = ${io.apply("dequantized", plan.formula, **elements)};
  }
  ${io.store(dst, plan.output, "value")}
}
