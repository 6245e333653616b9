## Swapping values within a sub-group. `sub_group` is a SubGroup.

## The C function that gives the `value` of the work-item whose local id differs from this one's by the bit `distance`.
## Reads: nothing. Defines: the function sub_group_swap.
<%def name="swap_function(kind)">
  % if kind == "portable":
static inline float sub_group_swap(float value, uint distance, local float *room) {
  room[get_local_id(0)] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  const float other = room[get_local_id(0) ^ distance];
  barrier(CLK_LOCAL_MEM_FENCE);
  % else:
static inline float sub_group_swap(float value, uint distance) {
    % if kind == "nvidia":
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(value), "r"(distance));
    % elif kind == "amd":
  const int partner = get_local_id(0) ^ distance;  // the instruction takes it modulo the size of a wave
  const float other = as_float(__builtin_amdgcn_ds_bpermute(4 * partner, as_int(value)));
    % else:
  const float other = intel_sub_group_shuffle_xor(value, distance);
    % endif
  % endif
  return other;
}
</%def>

## Prepares a kernel with work-groups of `group` for `swapped`. It must stand in the kernel's outermost scope.
## Reads: nothing. Defines: swap_room, for the portable twin.
<%def name="prepare(sub_group, group)">
  ${io.define("sub_group_swap", capture(swap_function, sub_group.kind).strip())}
  % if sub_group.kind == "portable":
  local float swap_room[${group}];
  % endif
</%def>

## Prints the partner's `value`, a float. Every work-item of the work-group must evaluate it.
## Reads: swap_room.
<%def name="swapped(sub_group, value, distance)" filter="trim">
  % if sub_group.kind == "portable":
  sub_group_swap(${value}, ${distance}, swap_room)
  % else:
  sub_group_swap(${value}, ${distance})
  % endif
</%def>
