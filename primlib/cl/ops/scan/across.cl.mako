## A cumulative sum. A work-item takes one step after another, in one row or in a vector of neighbouring rows.
<%namespace name="scan" file="/ops/scan/common.cl.mako"/>
const index_t task = get_global_id(0);
if (task >= tasks) return;
${scan.locate_task()}
% if plan.width > 1:
// The last vector of neighbouring rows ends with them, and may overlap the one before it.
const index_t first_lane = min(row % vectors * ${plan.width}, inner - ${plan.width});
% endif
<%scan:each_tile counter="step">
  const ${plan.sums(io, plan.width)} term = ${plan.load(io, src, plan.src_offset, plan.width)};
  % if plan.stores_totals:
  running += term;
  % elif plan.exclusive:
  ${plan.store(io, plan.dst, plan.dst_offset, "carry + running", plan.width)}
  running += term;
  % else:
  running += term;
  ${plan.store(io, plan.dst, plan.dst_offset, "carry + running", plan.width)}
  % endif
</%scan:each_tile>
% if plan.stores_totals:
${scan.store_total()}
% endif
