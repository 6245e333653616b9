## The frame around every template. Each tensor arrives as a buffer and a byte offset.
typedef ${launch.index_type} index_t;
% for function in io.functions.values():

${function}
% endfor

kernel __attribute__((reqd_work_group_size(${group})))
void ${name}(
${",\n".join(parameters)}
) {
% for tensor, pointer in pointers:
  ${pointer}${restrict[tensor]}${tensor} = (${pointer})(${tensor}_buffer + ${tensor}_offset);
% endfor
${body}
}
