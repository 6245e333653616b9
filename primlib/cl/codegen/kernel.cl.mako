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
<%include file="/codegen/slice.cl.mako"/>
% endif
${body}
}
