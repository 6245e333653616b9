import primlib as pl
from tests.support import check, opencl_engine


def test_plain_depthwise_weights_are_copied_for_a_large_channels_last_image():
    src = pl.MemoryDesc((2, 32, 32, 32), layout="axb")
    op = pl.ConvForward(src, pl.MemoryDesc((32, 1, 3, 3)), bias=pl.MemoryDesc((32,)), groups=32, padding=1)
    pd = pl.PrimitiveDesc(opencl_engine("cpu"), op)
    assert pd.impl_name == "cl:conv:repacked_cpu"
    check(pd)
