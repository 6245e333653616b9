## The frame around every template. Each tensor arrives as a buffer and a byte offset.
% for line in header:
// ${line}
% endfor

% if launch.real == "double":
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
% endif
typedef ${launch.index_type} index_t;
% for width in real_widths:
typedef ${launch.real}${width} real${width};
% endfor
% for function in functions:

${function}
% endfor

kernel __attribute__((reqd_work_group_size(${group})))
% for attribute in attributes:
__attribute__((${attribute}))
% endfor
void ${name}(
${",\n".join(parameters)}
) {
% for tensor, pointer_type in pointer_types.items():
  ${pointer_type}${tensor} = (${pointer_type})(${tensor}_buffer + ${tensor}_offset);
% endfor
% if launch.sliced_dim is not None:
  // This launch is a slice of the grid, but the kernel sees the whole.
  #define get_group_id(dim) (get_group_id(dim) + ((dim) == ${launch.sliced_dim} ? slice_start : 0))
  #define get_num_groups(dim) ((dim) == ${launch.sliced_dim} ? whole_grid : get_num_groups(dim))
  #define get_global_id(dim) (get_group_id(dim) * get_local_size(dim) + get_local_id(dim))
  #define get_global_size(dim) (get_num_groups(dim) * get_local_size(dim))
% endif
${body}
}
