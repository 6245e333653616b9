## Fills local memory with each word's own number, and adds them up.
local uint words[${plan}];
for (uint i = get_local_id(0); i < ${plan}; i += 32) words[i] = i;
barrier(CLK_LOCAL_MEM_FENCE);
if (get_local_id(0) == 0) {
  uint total = 0;
  for (uint i = 0; i < ${plan}; ++i) total += words[i];
  *dst = total & 0x7fffffff;
}
