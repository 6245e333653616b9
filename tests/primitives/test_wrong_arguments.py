"""Whatever a descriptor is given, it refuses it in so many words, or it is a value that computes."""

import dataclasses
import pickle
import random

import numpy as np
import pytest

import primlib as pl
from tests.primitives.catalog import WRONG, D, assert_explains, forward_ops, with_gradients
from tests.support import run, small_integers

CPU = pl.Engine("cpu")
OPS = {type(op).__name__: op for op in with_gradients(forward_ops())}
WRONG_DESCS = [D((4,)), D((2, 4)), D((2, 4, 3, 5), "s8"), D((1, 1, 1, 1)), D((0, 0, 0, 0)), D([1] * 12), D((None, 4))]


def arguments_of(op):
    return {field.name: getattr(op, field.name) for field in dataclasses.fields(op) if field.init}


def test_the_catalog_has_every_op():
    exported = [getattr(pl, name) for name in pl.__all__ if name[0].isupper()]
    assert set(OPS) == {kind.__name__ for kind in exported if issubclass(kind, pl.op.Op)}


def refusal(valid, changes):
    try:
        op = type(valid)(**arguments_of(valid) | changes)
    except (pl.InvalidArgument, pl.Unimplemented) as error:
        return error
    assert str(pickle.loads(pickle.dumps(op))) == str(op) and hash(op) == hash(dataclasses.replace(op))
    if op != valid and not op.is_symbolic and all(desc.size < 10**5 for desc in op.descs.values()):
        pd = pl.PrimitiveDesc(CPU, op)
        run(pd, **small_integers(pd))
    return None


@pytest.mark.parametrize("valid", OPS.values(), ids=OPS)
def test_wrong_arguments(valid):
    rng, names = random.Random(type(valid).__name__), list(arguments_of(valid))
    for name in valid.parameters:
        for value in WRONG:
            if error := refusal(valid, {name: value}):
                assert_explains(error, name, value, [f"{other} {verb}" for other in names for verb in ("is", "has")])
    for _ in range(40):
        changes = {name: rng.choice(rng.choice([WRONG, WRONG_DESCS])) for name in rng.sample(names, rng.randint(1, 2))}
        if error := refusal(valid, changes):
            assert any(name in str(error) for name in [*names, *valid.descs]), error


def in_numpy(value):
    return value if isinstance(value, str) or callable(value) else np.array(value)[()]


@pytest.mark.parametrize("valid", OPS.values(), ids=OPS)
def test_numpys_scalars_and_arrays_are_stored_as_pythons(valid):
    given = {name: in_numpy(value) for name, value in valid.parameters.items() if name not in ("semiring", "formula")}
    op = dataclasses.replace(valid, **given)
    assert op == valid and repr(op) == repr(valid)
