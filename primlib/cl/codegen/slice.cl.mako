## Lets a kernel that is launched on a slice of its grid see the whole grid. See cl/watchdog.py.
  // This launch is a slice of the grid, but the kernel sees the whole.
  #define get_group_id(dim) (get_group_id(dim) + ((dim) == ${launch.sliced_dim} ? slice_start : 0))
  #define get_num_groups(dim) ((dim) == ${launch.sliced_dim} ? whole_grid : get_num_groups(dim))
  #define get_global_id(dim) (get_group_id(dim) * get_local_size(dim) + get_local_id(dim))
  #define get_global_size(dim) (get_num_groups(dim) * get_local_size(dim))
