## The self-check of a sub-group's swap: each work-item stores the local id of each of its partners.
<%namespace name="sub_groups" file="/cores/sub_group.cl.mako"/>
${sub_groups.prepare(plan, dst.desc.dims[1])}
const float own_id = get_local_id(0);
% for step, distance in enumerate(plan.distances):
dst[${step} * get_local_size(0) + get_local_id(0)] = ${sub_groups.swapped(plan, "own_id", distance)};
% endfor
