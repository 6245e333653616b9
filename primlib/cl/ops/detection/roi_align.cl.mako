## The pooling of regions. A work-item takes one bin of one channel, and goes through its samples.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin()}
% for name, formula in plan.coordinates.items():
const index_t ${name} = ${formula};
% endfor
const index_t image = ${io.read(images, plan.at(images, "region"))};
${measure("y", 1, plan.op.bins[0], src.size(2))}
${measure("x", 0, plan.op.bins[1], src.size(3))}
real result = 0;
if (image < ${src.size(0)} && min(samples_y, samples_x) > 0 && min(size_y, size_x) > 0) {
  % if plan.op.algorithm == "max":
  result = -INFINITY;
  % endif
  for (index_t sample_y = 0; sample_y < samples_y; ++sample_y) {
    ${locate("y")}
    for (index_t sample_x = 0; sample_x < samples_x; ++sample_x) {
      ${locate("x")}
      % for row in "before_y", "after_y":
      % for column in "before_x", "after_x":
      {
        const real pixel = ${io.load(src, plan.at(src, "image", "channel", row, column))};
        const real term = is_inside_y && is_inside_x ? ${row}_weight * ${column}_weight * pixel : 0;
        % if plan.op.algorithm == "max":
        result = term > result || term != term ? term : result;
        % else:
        result += term;
        % endif
      }
      % endfor
      % endfor
    }
  }
  % if plan.op.algorithm == "avg":
  result /= samples_y * samples_x;
  % endif
}
${io.store(dst, plan.at(dst, "region", "channel", "bin_y", "bin_x"), "result")}

## Divides the region along the axis "y" or "x". Its start is element `first` of its row of `regions`.
## Reads: region. Defines: before the axis's name, size_, start_, bin_size_ and samples_.
<%def name="measure(axis, first, bins, size)">
  const index_t size_${axis} = ${size};
  real start_${axis} = ${io.load(regions, plan.at(regions, "region", first))} * ${io.literal(plan.op.scale)};
  real end_${axis} = ${io.load(regions, plan.at(regions, "region", first + 2))} * ${io.literal(plan.op.scale)};
  % if plan.op.half_pixel:
  start_${axis} -= 0.5f;
  end_${axis} -= 0.5f;
  const real bin_size_${axis} = (end_${axis} - start_${axis}) / ${bins};
  % else:
  const real bin_size_${axis} = fmax(end_${axis} - start_${axis}, (real)1) / ${bins};
  % endif
  % if plan.op.samples:
  const index_t samples_${axis} = ${plan.op.samples};
  % else:
  const index_t samples_${axis} = fmin(fmax(ceil(bin_size_${axis}), (real)0), (real)${plan.max_samples});
  % endif
</%def>

## Finds the two pixels beside a sample along the axis "y" or "x".
## Reads: before the axis's name, sample_ and bin_. Defines: is_inside_, before_, after_, and the weights of those two.
<%def name="locate(axis)">
  const real within_${axis} = (sample_${axis} + 0.5f) * bin_size_${axis} / samples_${axis};
  const real place_${axis} = start_${axis} + bin_${axis} * bin_size_${axis} + within_${axis};
  const bool is_inside_${axis} = place_${axis} >= -1 && place_${axis} <= size_${axis};
  const real clamped_${axis} = fmin(fmax(place_${axis}, (real)0), (real)(size_${axis} - 1));
  const index_t before_${axis} = min((index_t)clamped_${axis}, size_${axis} - 1);
  const index_t after_${axis} = min(before_${axis} + 1, size_${axis} - 1);
  const real after_${axis}_weight = clamped_${axis} - before_${axis};
  const real before_${axis}_weight = 1 - after_${axis}_weight;
</%def>
