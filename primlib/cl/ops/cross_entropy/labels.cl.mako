## A work-item takes one sample. It touches the element at the label only if the label is a class.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<% src, diff_src, weights = map(context.get, ("src", "diff_src", "weights")) %>
${walk.begin()}
const long given = ${io.read(labels, labels.at(plan.sample))};
const bool is_counted = given != ${plan.ignore_index}L;
const bool is_class = is_counted && (ulong)given < (ulong)${plan.classes};
const index_t label = (index_t)given;
% if plan.stores_gradient:
if (is_class) ${io.store(diff_src, diff_src.at(plan.logit), "label_result[item]")}
% else:
counted[item] = is_counted;
label_logit[item] = is_class ? ${io.load(src, src.at(plan.logit))} : 0;
  % if weights:
const real class_weight = is_class ? ${io.load(weights, weights.at([var("label")]))} : 0;
  % else:
const real class_weight = is_class;
  % endif
label_weight[item] = is_counted && !is_class ? NAN : class_weight;
% endif
