"""Softmax, the norms and reductions whose sizes vary: a few sources serve all the sizes, and they are right."""

import dataclasses

import pytest

import primlib as pl
from primlib.bench.run.verify import verify
from primlib.cl.profiles import PROFILES, ProfileBackend

D = pl.MemoryDesc
BATCH, LENGTH = pl.Dim("batch"), pl.Dim("length")
GPU = PROFILES["h100"]
CPU = dataclasses.replace(GPU, family="cpu", is_cpu=True, lanes=8, compute_units=2, cache=2**25)
LENGTHS = [*range(1, 64, 3), *range(64, 600, 25)]
SIZES = [{"batch": (1, 2, 5, 16, 33)[number % 5], "length": length} for number, length in enumerate(LENGTHS)]


def norm(kind, dims, layout=None, **options):
    channels = dims[-1] if kind is pl.LayerNormForward else dims[1]
    return kind(D(dims, "f32", layout), scale=D((channels,)), shift=D((channels,)), training=True, **options)


SOFTMAX = pl.SoftmaxForward(D((BATCH, 12, LENGTH, LENGTH)))
LAYER_NORM = norm(pl.LayerNormForward, (BATCH, LENGTH, 384))
BATCH_NORM = norm(pl.BatchNormForward, (BATCH, 32, LENGTH))
GROUP_NORM = norm(pl.GroupNormForward, (BATCH, 48, LENGTH), "axb", groups=4)
VARYING_GROUPS = norm(pl.GroupNormForward, (BATCH, 4 * LENGTH, 9), "axb", groups=4)
# Groups of 12 channels do not nest with blocks of 8, so it takes the generic kernel.
BLOCKED_GROUP_NORM = norm(pl.GroupNormForward, (BATCH, 24, LENGTH), "aBx8b", groups=2)

# Each op with the most sources, of all its launches together, that the 43 SIZES may need on a CPU and on a GPU.
TABLE = {
    "softmax": (SOFTMAX, 4, 4),
    "softmax backward": (SOFTMAX.backward("data"), 4, 4),
    "softmax over an outer dim": (pl.SoftmaxForward(D((BATCH, 10, LENGTH)), axis=1), 4, 7),
    "layer norm": (LAYER_NORM, 3, 2),
    "layer norm backward": (LAYER_NORM.backward("weights"), 5, 6),
    "RMS norm of a varying row": (pl.LayerNormForward(D((BATCH, LENGTH)), scale=D((LENGTH,)), rms=True), 4, 7),
    "batch norm": (BATCH_NORM, 4, 14),
    "batch norm backward": (BATCH_NORM.backward("weights"), 4, 14),
    "group norm": (GROUP_NORM, 7, 11),
    "group norm backward": (GROUP_NORM.backward("weights"), 13, 16),
    "group norm of varying groups": (VARYING_GROUPS, 4, 19),
    "generic group norm": (BLOCKED_GROUP_NORM, 6, 6),
    "mean over the length": (pl.Reduction(D((BATCH, LENGTH, 384)), axes=1, algorithm="mean"), 7, 7),
    "maximum of each channel": (pl.Reduction(D((BATCH, 8, LENGTH)), axes=(0, 2), algorithm="max"), 6, 11),
}


def planned(op, device):
    return pl.PrimitiveDesc(pl.Engine.from_backend(ProfileBackend(device)), op)


@pytest.mark.parametrize("device", [CPU, GPU], ids=lambda device: device.family)
@pytest.mark.parametrize("name", TABLE)
def test_few_sources_serve_every_size(name, device):
    op, most_on_cpu, most_on_gpu = TABLE[name]
    distinct = {source for sizes in SIZES for source in planned(op.at(sizes), device).sources}
    assert len(distinct) <= (most_on_cpu if device is CPU else most_on_gpu)


@pytest.mark.parametrize("device", [CPU, GPU], ids=lambda device: device.family)
def test_short_segments_become_subrows_unless_their_length_varies(device):
    def has_subrows(op):
        return planned(op, device).chosen_plan.launches[0].plan.layout.subrows == 7

    assert has_subrows(norm(pl.BatchNormForward, (BATCH, 32, 7)).at({"batch": 33}))
    assert not has_subrows(BATCH_NORM.at({"batch": 33, "length": 7}))


@pytest.mark.parametrize(
    "op", [BATCH_NORM, VARYING_GROUPS.backward("weights"), BLOCKED_GROUP_NORM, BLOCKED_GROUP_NORM.backward("data")]
)
def test_shared_sources_are_right(opencl, op):
    for sizes in {"batch": 17, "length": 5}, {"batch": 18, "length": 7}:
        pd = pl.PrimitiveDesc(opencl, op.at(sizes))
        assert pd.is_generic == pd.descs["src"].is_blocked
        assert verify(pd).faults == []
