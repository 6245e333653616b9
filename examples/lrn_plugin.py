"""An LRN kernel from outside the package. Each work-item takes one pixel, and slides the window along its channels.

primlib bench --plugin=examples/lrn_plugin.py --impl=all --lrn --dir=FWD_I mb8ic96ih55
"""

import primlib as pl
from primlib import plugin

BODY = plugin.template(
    "lrn_sliding",
    """
    const index_t pixel = get_global_id(0);
    if (pixel >= pixels) return;
    % for tap in range(plan["size"]):
    real x${tap} = ${plan["load"](io, tap - plan["before"] - 1)};
    % endfor
    for (index_t c = 0; c < ${src.desc.dims[1]}; ++c) {
      % for tap in range(1, plan["size"]):
      x${tap - 1} = x${tap};
      % endfor
      x${plan["size"] - 1} = ${plan["load"](io, var("c") + plan["after"])};
      real squares = x0 * x0;
      % for tap in range(1, plan["size"]):
      squares += x${tap} * x${tap};
      % endfor
      const real root = rsqrt(${io.literal(plan["k"])} + ${io.literal(plan["scale"])} * squares);
      ${io.finish(plan["epilogue"], plan["place"](var("c")), f"x{plan['before']} * root * sqrt(root)")}
    }
    """,
)


@plugin.register(pl.LrnForward)
@plugin.implementation("example:lrn:sliding")
def sliding(op, attr, device):
    plugin.require(op.algorithm == "across_channels", f"algorithm is {op.algorithm}; needs across_channels")
    plugin.require(not op.training, "training is True; needs inference")
    plugin.require(op.beta == 0.75, f"beta is {op.beta}; needs 0.75")
    plugin.require(0 < sum(op.window) < 16, f"window is {op.window}; needs 2 to 16 channels")
    plugin.require(op.src.size, f"src has dims {op.src.dims}; needs at least one element")
    descs = plugin.resolve_layouts(op, attr)
    src = plugin.Tensor("src", descs["src"])
    epilogue = plugin.Epilogue.of(descs, attr, op=op)
    batch, channels, *image = op.src.dims
    n, *position = plugin.unravel(plugin.var("pixel"), [batch, *image])

    def place(channel):
        return [n, channel, *position]

    def load(io, channel):
        inside = plugin.Bound(0 * n + channel, channels)  # `0 * n` makes an index of a channel that is a plain int
        return io.load(src, src.at(place(channel)), 1, [inside])

    before, after = op.window
    plan = {"before": before, "after": after, "size": before + 1 + after, "k": op.k, "scale": op.alpha / op.local_size}
    plan |= {"place": place, "load": load, "epilogue": epilogue}
    pixels, group = op.src.size // channels, min(64, device.max_group)
    launch = plugin.Launch(BODY, plan, (src, *epilogue.tensors), (-(-pixels // group),), (group,), {"pixels": pixels})
    yield plugin.Plan(descs, (launch,))
