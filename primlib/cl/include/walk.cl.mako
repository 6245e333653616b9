<%def name="begin()">
  const index_t item = get_global_id(0);
  if (item >= items) return;
</%def>
