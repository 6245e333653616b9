## Fills local memory with each word's own number, and adds them up.
<% word_count = plan %>
local uint words[${word_count}];
for (uint i = get_local_id(0); i < ${word_count}; i += 32) words[i] = i;
barrier(CLK_LOCAL_MEM_FENCE);
if (get_local_id(0) == 0) {
  uint total = 0;
  for (uint i = 0; i < ${word_count}; ++i) total += words[i];
  *dst = total & 0x7fffffff;
}
