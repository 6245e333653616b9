"""3x3 convolutions, and a check of them to Winograd's bound."""

import numpy as np

import primlib as pl
from tests.support import run

BOUND = 2e-5  # of the largest magnitude


def conv(batch, channels, columns, image, src="any", weights="any", dst="any", dtype="f32", bias=True, **options):
    image = (image, image) if isinstance(image, int) else image
    options = {"padding": 1, "algorithm": "winograd"} | options
    tensors = (
        pl.MemoryDesc((batch, channels, *image), dtype, src),
        pl.MemoryDesc((columns, channels, 3, 3), dtype, weights),
        pl.MemoryDesc((columns,)) if bias else None,
    )
    return pl.ConvForward(*tensors, pl.MemoryDesc(pl.ConvForward(*tensors, **options).dst.dims, "f32", dst), **options)


def error(pd, misalign=0, **arrays):
    """The largest, over the largest magnitude of its output. Inputs that are not given are normally distributed."""
    rng, outputs = np.random.default_rng(0), [output.name for output in pd.op.outputs]
    sums = any(isinstance(post_op, pl.PostSum) for post_op in pd.attr.post_ops)
    arrays = {name: rng.standard_normal(d.dims) for name, d in pd.descs.items() if sums or name not in outputs} | arrays
    assert pd.algorithm == "winograd"
    got = run(pd, misalign=misalign, **arrays)
    op = pd.op.with_any(*(name for name, desc in pd.op.descs.items() if desc.packing))
    want = run(pl.PrimitiveDesc(pl.Engine("cpu"), op, pd.attr), **arrays)
    return np.max([abs(got[name] - want[name]).max() / abs(want[name]).max() for name in outputs])
