## Takes each row of src through the prologue and the dynamic scales, and stores it as f32.
<%namespace name="activations" file="/cores/few_rows/activations.cl.mako"/>
<% a = plan.activations %>
${activations.declare(a)}
const index_t member = get_local_id(0);
% if a.team > 1:
const index_t m = get_group_id(0);
% else:
const index_t first_row = get_group_id(0) * share;
for (index_t m = first_row; m < min(first_row + share, m_size); ++m)
% endif
{
  <%activations:as_floats a="${a}">
    ${io.store(dst, plan.output.offset.substitute(k=a.position), "value", a.width, a.bounds)}
  </%activations:as_floats>
}
