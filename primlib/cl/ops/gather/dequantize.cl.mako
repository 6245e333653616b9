## Each work-item looks one element up in a quantized table. An index outside the table gives 0.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% elements = {tensor.name: io.load(tensor, offset) for tensor, offset in plan.table.items()} %>
${walk.begin()}
const long wanted = ${io.read(indices, plan.position)};
real value = 0;
if (wanted >= 0 && wanted < rows) {
  const index_t index = wanted;
  value = ${io.apply("dequantized", plan.formula, **elements)};
}
${io.store(dst, plan.output, "value")}
