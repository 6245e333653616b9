<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>

## The caller's body for each of this thread's items, which are rows of `steps`. What depends on `row` alone is hoisted.
<%def name="share(steps)">
  ${affinity.thread()}
  const index_t first_item = (ulong)thread * items / get_num_groups(0);
  const index_t end_item = (ulong)(thread + 1) * items / get_num_groups(0);
  for (index_t row = first_item / ${steps}; row * ${steps} < end_item; ++row) {
    const index_t end_step = min(end_item - row * ${steps}, (index_t)${steps});
    for (index_t step = sub_sat(first_item, row * ${steps}); step < end_step; ++step) {
      ${caller.body()}
    }
  }
</%def>
