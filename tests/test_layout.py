import itertools
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlib as pl
from tests import strategies

M = pl.MemoryDesc


def stored(values, tag):
    """The elements in memory order, from a tag in letters, by padding, splitting and transposing."""
    outer, blocks = re.match("[A-Za-z]+", tag)[0].lower(), re.findall(r"(\d+)([a-z])", tag)
    letters = sorted(outer)
    sizes = [[int(size) for size, owner in blocks if owner == letter] for letter in letters]
    values = np.pad(values, [(0, -size % int(np.prod(own))) for size, own in zip(values.shape, sizes)])
    shape = [part for size, own in zip(values.shape, sizes) for part in (size // int(np.prod(own)), *own)]
    axes = {letter: itertools.count(sum(1 + len(own) for own in sizes[:dim])) for dim, letter in enumerate(letters)}
    return values.reshape(shape).transpose([next(axes[letter]) for letter in [*outer, *(b[1] for b in blocks)]]).ravel()


@given(strategies.shapes(), st.data())
def test_elements_lie_where_the_tag_says(dims, data):
    order = data.draw(st.permutations("abcde"[: len(dims)]))
    blocks = data.draw(st.lists(st.tuples(st.integers(1, 4), st.sampled_from(order)), max_size=3))
    tag = "".join(letter.upper() if letter in dict(map(reversed, blocks)) else letter for letter in order)
    tag += "".join(f"{size}{letter}" for size, letter in blocks)
    desc, values = M(dims, "f32", tag), np.arange(1, 1 + np.prod(dims)).reshape(dims)
    want, memory = stored(values, tag), pl.Memory.from_numpy(values, pl.Engine("cpu"), M(dims, "f32", tag))
    assert desc.nbytes == 4 * want.size
    np.testing.assert_array_equal(memory.view(M(want.shape)).to_numpy(), want)
    np.testing.assert_array_equal(want[desc.offset(np.indices(dims))], values)
    np.testing.assert_array_equal(memory.to_numpy(), values)


def test_a_dim_that_is_blocked_twice():
    desc, (a, b) = M((20, 40, 1, 1), "f32", "ABcd8b16a2b"), (17, 37)
    assert desc.padded_dims == (32, 48, 1, 1)
    assert desc.offset((a, b, 0, 0)) == ((a // 16 * 3 + b // 16) * 8 + b % 16 // 2) * 32 + a % 16 * 2 + b % 2


ALIASES = """
nchw=abcd nhwc=acdb chwn=bcda nwc=acb ndhwc=acdeb nc=ab cn=ba x=a tnc=abc ntc=bac nChw16c=aBcd16b hwio=cdba
ohwi=acdb io=ba hwigo=decab OIhw16i16o=ABcd16b16a gOIhw16i16o=aBCde16c16b Goihw16g=Abcde16a ldgoi=abdec
abx=abcd axb=acdb xba=cdba aBx16b=aBcd16b xcab=decab axb=ab axb=a aBx16b=a
"""


@pytest.mark.parametrize("pair", ALIASES.split())
def test_aliases_and_wildcards(pair):
    alias, letters = pair.split("=")
    dims = (33, 34, 35, 3, 2)[: len(re.match("[A-Za-z]+", letters)[0])]
    assert M(dims, "f32", alias).layout == letters


def test_strides():
    assert M((2, 3, 4)).strides == (12, 4, 1)
    assert M((2, 3, 4, 5), "f32", "nhwc").strides == (60, 1, 15, 3)
    gaps = M((2, 3), "f16", strides=(10, 2))
    assert (gaps.nbytes, gaps.layout, gaps.is_dense, gaps.offset((1, 2))) == (30, None, False, 14)
    assert gaps.like(gaps) == M((2, 3), "f16")
    assert M((2, 3), strides=(1, 2)).layout == "ba"


@given(strategies.shapes(1, 3, 3), st.data())
def test_descriptors_are_equal_when_the_bytes_are(dims, data):
    a, b = (data.draw(strategies.layouts(dims, kinds=strategies.FIXED)) for _ in range(2))
    same = np.array_equal(a.offset(np.indices(dims)), b.offset(np.indices(dims))) and a.padded_dims == b.padded_dims
    if a == b:
        assert same and a.nbytes == b.nbytes and hash(a) == hash(b)
    elif a.padded_dims == dims:
        assert not same


@pytest.mark.parametrize("dims", [(2, 8, 3), (2, 16, 1), (1, 8, 1)])
def test_strides_describe_every_layout_that_is_not_blocked(dims):
    desc = M(dims, layout="aBc8b")
    assert not desc.is_blocked and M(dims, strides=desc.strides) == desc


def test_equality_ignores_the_spelling():
    assert M((2, 16, 1, 1), "f32", "nChw16c") == M((2, 16, 1, 1), "f32", "nhwc") == M([2, 16, 1, 1])
    assert M((1, 3), strides=(99, 1)) == M(np.array([1, 3]))
    assert len({M((2, 3)), M((2, 3), "f16"), M((2, 3), "f32", "any"), M((2, 3), "f32", "ba"), M((3, 2))}) == 5


@given(strategies.shapes(min_size=0).flatmap(lambda dims: strategies.layouts(dims, ("f32", "u8"))))
def test_repr_and_pickle_give_it_back(desc):
    for copy in (eval(repr(desc), {"MemoryDesc": M}), pickle.loads(pickle.dumps(desc))):
        assert (copy, hash(copy), copy.strides) == (desc, hash(desc), desc.strides)


@given(strategies.shapes(1, 3, 4), st.lists(st.integers(0, 9), min_size=3, max_size=3))
def test_no_overlap_is_missed(dims, strides):
    desc = M(dims, strides=strides[: len(dims)])
    assert desc.overlaps_itself or np.unique(desc.offset(np.indices(dims))).size == desc.size


def places(desc, offset=0):
    return offset + desc.offset(np.indices(desc.dims))


@given(strategies.shapes(1, 4, 4), st.data())
def test_views_put_elements_where_numpys_do(dims, data):
    desc = data.draw(strategies.layouts(dims, kinds=strategies.FIXED))
    axes = data.draw(st.permutations(range(len(dims))))
    np.testing.assert_array_equal(places(desc.permute(axes)), places(desc).transpose(axes))

    starts = [data.draw(st.integers(0, size - 1)) for size in dims]
    steps = [data.draw(st.integers(1, 3)) for _ in dims]
    want = places(desc)[tuple(slice(start, None, step) for start, step in zip(starts, steps))]
    sliced = desc.slice(starts, want.shape, steps)
    assert (sliced is None) == desc.is_blocked
    if sliced:
        np.testing.assert_array_equal(places(*sliced), want)


@given(st.lists(st.integers(1, 3), min_size=2, max_size=6), st.data())
def test_a_reshape_is_a_view_exactly_when_strides_can_express_it(factors, data):
    def grouped():
        cuts = sorted(data.draw(st.lists(st.integers(0, len(factors)), max_size=3)))
        return tuple(int(np.prod(part)) for part in np.split(factors, cuts))

    desc, dims = data.draw(strategies.layouts(grouped(), kinds=strategies.FIXED)), grouped()
    want, view = places(desc).reshape(dims), desc.reshape(dims)
    if view is not None:
        np.testing.assert_array_equal(places(view), want)
    elif not desc.is_blocked:
        assert any(np.unique(np.diff(want, axis=axis)).size > 1 for axis in range(len(dims)))


BATCH, LENGTH = pl.Dim("batch"), pl.Dim("length", max=512)


@pytest.mark.parametrize("sizes", [{"batch": 2, "length": 5}, {"batch": 1, "length": 1}])
def test_views_of_symbolic_dims_are_the_views_at_each_size(sizes):
    def heads_of_keys(batch, length):
        keys, offset = M((batch, length, 24)).slice((0, 0, 8), (batch, length, 8))
        return keys.reshape((batch, length, 2, 4)).permute((0, 2, 1, 3)), offset

    (symbolic, offset), (fixed, _) = heads_of_keys(BATCH, LENGTH), heads_of_keys(*sizes.values())
    assert symbolic.strides == (24 * LENGTH, 4, 24, 1) and offset == 8
    assert symbolic.at(sizes).fixed() == fixed
    assert symbolic.reshape((BATCH * 2, LENGTH, 4)) is None
    assert M((BATCH, LENGTH, 8)).slice((0, LENGTH - 1, 0), (BATCH, 1, 8))[1] == 8 * LENGTH - 8


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda desc: desc.permute((0, 0)), "must name each dim"),
        (lambda desc: desc.reshape((LENGTH, 2)), "must hold as many elements"),
        (lambda desc: desc.slice((0, 2), (LENGTH, 2)), "must fit in"),
        (lambda desc: desc.slice((1, 0), (LENGTH, 3)), "must fit in"),
        (lambda desc: desc.slice((0,), (1,)), "need the rank"),
        (lambda desc: desc.at({}), "needs a size for length"),
        (lambda desc: desc.at({"length": 513}), "at most 512"),
        (lambda desc: desc.at([5]), "sizes has type list"),
        (lambda desc: desc.nbytes, "no size until its dims of length are known"),
    ],
)
def test_bad_views_and_sizes(view, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        view(M((LENGTH, 3)))


def test_named_and_varying_dims_are_part_of_the_value():
    desc = M((BATCH, 2 * LENGTH, 3), "f16", "aCb4c")
    sized = desc.at({"batch": 2, "length": 3})
    assert (sized.dims, sized.varying) == ((2, 6, 3), {0: BATCH, 1: 2 * LENGTH})
    assert (str(desc), str(sized)) == ("[batch]x[2*length]x3:f16:aCb4c", "[batch=2]x[2*length=6]x3:f16:aCb4c")
    assert sized.fixed() == M((2, 6, 3), "f16", "aCb4c") and sized.placement == sized.fixed().placement
    assert M((BATCH, LENGTH), strides=(LENGTH, 1)) == M((BATCH, LENGTH)) != M((BATCH, LENGTH), layout="ba")
    descs = [desc, sized, sized.fixed(), sized.with_varying([0, 1]), M((None, None, 3), "f16", "aCb4c")]
    assert len(set(descs)) == 5 and pickle.loads(pickle.dumps(descs)) == descs
    assert eval(repr(descs), {"MemoryDesc": M, "Dim": pl.Dim}) == descs


def test_an_empty_tensor_takes_no_bytes():
    assert M((2, 0, 3), "f32", "Abc16a").nbytes == 0


def test_no_lock_is_held_while_a_property_is_computed():
    """A child forked at that moment would wait for it for ever."""
    meeting = threading.Barrier(2, timeout=20)

    class Slow(M):
        span = property(lambda desc: meeting.wait())

    descs = [M((1,)), M((1,))]
    for desc in descs:
        object.__setattr__(desc, "__class__", Slow)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda desc: desc.nbytes, descs)) == [0, 4]


def test_it_is_frozen():
    with pytest.raises(AttributeError):
        M((2,)).dims = (3,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([5], "dims is 5; it must be a sequence"),
        ([{2, 3}], "it must be a sequence"),
        ([()], "rank 0; it must be 1 to 12"),
        ([(1,) * 13], "rank 13"),
        ([(2, -1)], r"dims\[1\] is -1; it must be at least 0"),
        ([(2.0,)], r"dims\[0\] is 2.0; it must be an integer"),
        ([(2**31, 2**31)], r"limit of 2\^60"),
        ([(2,), "float32"], "dtype is 'float32'; it must be one of f32, "),
        ([(2, 3), "f32", "nhwc"], "'nhwc' has 4 dims; the tensor has 2"),
        ([(2, 3), "f32", "aa"], "'aa' is unknown"),
        ([(2, 3), "f32", "cd"], "'cd' is unknown"),
        ([(2, 3), "f32", "aB"], "exactly the dims in capitals have blocks"),
        ([(2, 3), "f32", "ab4b"], "exactly the dims in capitals have blocks"),
        ([(2, 3), "f32", "aB0b"], "is not a tag"),
        ([(2, 3), "f32", ""], "is not a tag"),
        ([(2, 3), "f32", (3, 1)], "layout has type tuple"),
        ([(2, 3), "f32", "ab", (3, 1)], "give only one"),
        ([(2, 3), "f32", None, (1,)], "one value for each"),
        ([(2, 3), "f32", None, (3, -1)], r"strides\[1\] is -1"),
    ],
)
def test_bad_descriptors(arguments, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        M(*arguments)


@pytest.mark.parametrize("layout", [None, "bca", "aBc4b", "any"])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_descriptor_at_sizes_is_the_one_at_those_dims(layout, rows):
    desc = pl.MemoryDesc((pl.Dim("rows"), 3, pl.Dim("rows") + 1), "f16", layout)
    got, want = desc.at({"rows": rows}), desc.at_dims((rows, 3, rows + 1))
    assert got.__getstate__() == want.__getstate__() and got.spelling == want.spelling
