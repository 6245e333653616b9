import pickle

import numpy as np
import pytest

import primlib as pl
from tests.cl.winograd.problems import BOUND, conv, error


@pytest.fixture
def pd(opencl):
    return pl.PrimitiveDesc(opencl, conv(1, 9, 21, 6))


def raw(memory):
    return memory.view(pl.MemoryDesc((memory.desc.nbytes // 4,))).to_numpy()


def test_it_is_opaque_and_has_a_size_of_its_own(pd):
    desc, plain = pd.descs["weights"], pl.MemoryDesc((21, 9, 3, 3))
    assert (desc.dims, desc.dtype, desc.layout) == (plain.dims, "f32", "packed")
    assert desc != plain and desc.nbytes >= plain.nbytes * 16 / 9 and "packed" in str(desc)
    assert pickle.loads(pickle.dumps(desc)) == desc and desc.like(desc) == plain


def test_it_cannot_be_read_back(pd):
    memory = pl.Memory(pd.descs["weights"], pd.engine)
    for read in (memory.to_numpy, lambda: pl.Reorder(memory.desc, pl.MemoryDesc(memory.desc.dims))):
        with pytest.raises(pl.InvalidArgument, match="cannot be read back"):
            read()
    with pytest.raises(pl.Unimplemented, match="cannot be read back"):
        pl.PrimitiveDesc(pd.engine, pl.Reorder(pl.MemoryDesc(memory.desc.dims), memory.desc), pl.Attr([pl.PostSum()]))


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_reorder_and_a_write_fill_it_alike(opencl, dtype):
    desc = pl.PrimitiveDesc(opencl, conv(1, 9, 21, 6, dtype=dtype)).descs["weights"]
    values = np.random.default_rng(0).standard_normal(desc.dims, np.float32)
    src, dst = pl.Memory.from_numpy(values, opencl), pl.Memory(desc, opencl)
    pl.Primitive(pl.PrimitiveDesc(opencl, pl.Reorder(src.desc, desc))).execute(pl.Stream(opencl), src=src, dst=dst)
    want = raw(pl.Memory.from_numpy(values, opencl, desc))
    np.testing.assert_allclose(raw(dst), want, atol=1e-6 * abs(want).max())
    assert not np.signbit(raw(dst)[want == 0]).any()


def test_only_inference_on_any_chooses_it(pd):
    for op in (conv(1, 9, 21, 6, training=True), conv(1, 9, 21, 6, weights="abx")):
        assert pl.PrimitiveDesc(pd.engine, op).descs["weights"].layout != "packed"
    assert pd.backward("data").descs["weights"].layout != "packed"


def test_it_serves_another_size_under_auto_and_every_other_implementation_declines(pd):
    op = conv(3, 9, 21, 11, algorithm="auto").with_descs({"weights": pd.descs["weights"]})
    chosen, *others = sorted(pl.dispatch(pd.engine, op).entries, key=lambda entry: entry.status)
    assert "winograd" in chosen.name and {entry.status for entry in others} == {"declined"}
    assert error(pl.PrimitiveDesc(pd.engine, op)) < BOUND
    with pytest.raises(pl.Unimplemented, match="not packed"):
        pl.PrimitiveDesc(pl.Engine("cpu"), op)
