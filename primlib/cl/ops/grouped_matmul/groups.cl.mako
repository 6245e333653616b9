## The ranges before the first group: the divided one is empty, and the other is whole.
## Reads: m_size, k_size. Defines: first_m, end_m, first_k, end_k.
<%def name="begin(product)">
  % if product.op.divides_rows:
  index_t first_m = 0, end_m = 0;
  const index_t first_k = 0, end_k = k_size;
  % else:
  const index_t first_m = 0, end_m = m_size;
  index_t first_k = 0, end_k = 0;
  % endif
</%def>

## Moves the divided range on to `group` from the group before. It stays inside its dim, whatever the sizes are.
## Reads: group, group_count, m_size, k_size, first_m, end_m, first_k, end_k. Defines: size.
<%def name="advance(product)">
  <% axis = "m" if product.op.divides_rows else "k" %>
  const index_t size = max(${io.read(sizes, sizes.at([var("group")]))}, 0);
  first_${axis} = end_${axis};
  end_${axis} = group + 1 == group_count ? ${axis}_size : min(first_${axis} + size, ${axis}_size);
</%def>
