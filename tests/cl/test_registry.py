"""Finding the implementations of an op by its family."""

from dataclasses import dataclass

import pytest

import primlib as pl
from primlib.cl import registry
from primlib.cl.profiles import profile_engine
from primlib.op import Op
from primlib.primitives.composed import Composed
from primlib.primitives.restate import Restatable
from tests.processes import python

OPS = [getattr(pl, name) for name in pl.__all__ if name[0].isupper() and issubclass(getattr(pl, name), Op)]


@pytest.mark.parametrize("kind", [kind for kind in OPS if not issubclass(kind, (Restatable, Composed))])
def test_a_list_ends_in_its_only_generic_implementation(kind):
    listed = registry.built_in(kind)
    *fast, last = (each for each in listed if each.name != "cl:reorder:runtime")  # an old name for the others
    assert last.is_generic and not any(each.is_generic for each in fast)
    assert all(each.name.endswith(":ref") == each.is_generic for each in listed)
    assert len({each.name for each in listed}) == len(listed)


def test_only_the_families_in_use_are_loaded():
    code = """
        desc = pl.MemoryDesc((4, 4))
        for op in pl.SoftmaxForward(desc), pl.Reorder(desc, desc):
            pl.dispatch(pl.Engine("opencl"), op)
        print(sorted({name.split(".")[3] for name in sys.modules if name.startswith("primlib.cl.ops.")}))
    """
    assert python(code) == "['reorder', 'softmax']"


def test_a_restated_family_can_be_skipped_before_it_is_loaded():
    code = 'print(pl.PrimitiveDesc(pl.Engine("opencl"), pl.SoftmaxForward(pl.MemoryDesc((4,)))).is_generic)'
    assert python(code, PRIMLIB_SKIP_IMPL="deconv,inner_product") == "False"  # and there is no warning


@pytest.mark.parametrize("name", ["", "unheard_of", "reorder"])
def test_an_op_of_the_users_has_only_its_plug_ins(name):
    @dataclass(frozen=True)
    class Mine(pl.Reorder):
        family = name

    with pytest.raises(pl.Unimplemented, match="no implementation takes Mine"):
        pl.PrimitiveDesc(profile_engine("h100"), Mine(pl.MemoryDesc((4,)), pl.MemoryDesc((4,))))
