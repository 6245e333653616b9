## Frees every share of the next launch, whose threads then claim one each.

## Numbers this work-group's share. If the launch has `claims`, that is the first free share from the core's number on.
## Reads: claims. Defines: thread.
<%def name="thread()">
  uint thread = (uint)get_group_id(0);
  % if "claims" in context.keys():
  #if defined(__AVX2__)
  __builtin_ia32_rdtscp(&thread);  // Linux puts the core's number in the low 12 bits
  #endif
  thread = (thread & 0xfff) % (uint)get_num_groups(0);
  while (atomic_xchg(claims + thread, 1)) thread = (thread + 1) % (uint)get_num_groups(0);
  % endif
</%def>

for (index_t i = 0; i < ${claims.desc.size}; ++i) claims[i] = 0;
