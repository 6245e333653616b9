<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>

## Runs the caller's body for each item of this thread's share. The items form rows of `steps`, and there is a loop
## for each level, so that the compiler hoists what depends on the row alone.
## Reads: items. Defines: thread, first_item, end_item, and for the body row, step.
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
