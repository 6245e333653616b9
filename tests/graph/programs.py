"""Seeded random programs, and the plain way to run one: a primitive at a time, each into memory of its own."""

import contextlib

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from primlib.dims import dims_of, evaluate, solve
from primlib.graph.views import ReshapeView, SizeNumber, SliceView, TransposeView, Update

CPU = pl.Engine("cpu")


def compute(function, *arrays, engine=CPU, **options):
    """`function` of these inputs, as a program."""
    g, arrays = graph.Graph(), [np.asarray(array) for array in arrays]
    types = {"float32": "f32", "float64": "f64", "float16": "f16", "int32": "s32", "int8": "s8", "uint8": "u8"}
    g.output("y", function(*(g.input(f"x{i}", a.shape, types[a.dtype.name]) for i, a in enumerate(arrays))))
    return g.compile(engine, **options).run({f"x{i}": array for i, array in enumerate(arrays)})["y"]


def operations(program):
    """The kind of each step, with its post-ops."""
    return [line.split(" = ")[1].split("(")[0] for line in str(program).splitlines() if "  # " in line]


@contextlib.contextmanager
def allocations(engine):
    """Yields a list that gets the bytes of each buffer that the engine makes."""
    sizes, backend = [], type(engine.backend)
    allocate, share = backend.allocate, backend.share
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "allocate", lambda self, nbytes: sizes.append(nbytes) or allocate(self, nbytes))
        patch.setattr(backend, "share", lambda self, data: sizes.append(data.nbytes) or share(self, data))
        yield sizes


def interpret(g, arrays):
    """The outputs and the next state, from the inputs and the state in `arrays`. No pass of the compiler runs."""
    known = g.constants | {value: arrays[name] for name, value in (g.inputs | g.states).items()}
    sizes = solve({name: x.dims for name, x in g.inputs.items()}, {name: np.shape(arrays[name]) for name in g.inputs})
    for node in g.nodes:
        given = {name: np.reshape(known[x], at(x.desc.dims, sizes)) for name, x in node.inputs.items()}
        for name, result in _plain(node, given, sizes).items():
            known[node.outputs[name]] = result.reshape(at(node.outputs[name].dims, sizes))
    return ({name: known[value] for name, value in named.items()} for named in (g.outputs, g.states | g.updates))


def at(dims, sizes):
    return tuple(evaluate(size, sizes) for size in dims)


def _plain(node, given, sizes):
    op = node.op
    if isinstance(op, TransposeView):
        return {"dst": given["src"].transpose(op.order)}
    if isinstance(op, ReshapeView):
        return {"dst": given["src"]}
    if isinstance(op, SizeNumber):
        return {"dst": np.array([evaluate(op.size, sizes)], {"f32": "f4", "f64": "f8", "s32": "i4"}[op.dst.dtype])}
    if isinstance(op, (SliceView, Update)):
        dims = at(op.dst.dims if isinstance(op, SliceView) else op.patch.dims, sizes)
        axes = zip(at(op.starts, sizes), op.steps, dims)
        index = np.ix_(*(start + step * np.arange(count) for start, step, count in axes))
        result = given["src"].copy()
        if isinstance(op, Update):
            result[index] = given["patch"]
        return {"dst": result[index] if isinstance(op, SliceView) else result}
    pd = pl.PrimitiveDesc(CPU, op.at(sizes).fixed(), node.attr)
    memories = {name: pl.Memory(desc, CPU) for name, desc in pd.descs.items()}
    for name, array in given.items():
        memories[name].write(array)
    pl.Primitive(pd).execute(pl.Stream(CPU), **memories)
    return {name: memories[name].to_numpy() for name in node.outputs}


def random_program(seed, length=25, types=("f32", "f16", "bf16", "s8", "u8"), named=False):
    """A graph, and arrays for its inputs and state. Its values are small integers, so that any order of sums agrees.

    With `named`, some dims of the inputs are Dims, and `random_inputs` gives arrays of other sizes.
    """
    rng, g = np.random.default_rng(seed), graph.Graph()
    fixed = dims = tuple(int(size) for size in rng.choice([1, 2, 3, 3, 4], 4))
    if named:
        chosen = rng.choice(4, 2)
        dims = tuple(pl.Dim(f"n{axis}", max=9) if axis in chosen else size for axis, size in enumerate(fixed))

    def numbers(shape):
        if dims_of(*np.ravel(np.array(shape, object))):
            raise NoSuchConstant
        return rng.integers(-3, 4, shape).astype("f4")

    def pick(items):
        return items[rng.integers(len(items))]

    def other(x):
        """Something that broadcasts to x."""
        fitting = [y for y in pool if y.ndim <= x.ndim and all(a in (1, b) for a, b in zip(y.dims[::-1], x.dims[::-1]))]
        return pick([*fitting[-6:], 2, x.dims[-1] if dims_of(*x.dims[-1:]) else numbers(x.dims[-1:])])

    def index(x):
        return tuple(
            pick([slice(None), slice(None, None, -1), slice(n // 2, None), slice(None, None, 2)]) for n in x.dims
        )

    def image(x):
        return x.astype("f32") if x.ndim == 4 else x.astype("f32").reshape([1, -1, *(1, 1, *x.dims)[-2:]])

    def conv(x):
        weights = numbers((pick([1, 3, x.dims[1]]), x.dims[1], *[pick([1, 3])] * 2))
        return graph.conv(x, weights, pick([None, numbers(len(weights))]), padding=weights.shape[-1] // 2)

    def norm(x):
        mean, scale, shift = numbers((3, x.dims[1]))
        return graph.batch_norm(x, mean, np.ones_like(mean), scale, shift, epsilon=0, relu=pick([False, True]))

    def gather(x):
        if x.ndim and dims_of(x.dims[0]):
            return graph.gather(x, rng.integers(0, 3, 2))
        return graph.gather(x, rng.integers(0, x.dims[0], x.dims[0])) if x.ndim else x

    def gradient(x):
        y = graph.pool(graph.relu(conv(x)), "max", 2, padding=((0, 1), (0, 1)))
        return graph.gradients((y * y[:, :1]).sum(), [x])[0]

    makers = [
        *[lambda x: pick([graph.add, graph.sub, graph.mul, graph.minimum, graph.maximum])(x.astype("f32"), other(x))]
        * 6,
        lambda x: pick([graph.less, graph.greater_equal, graph.equal, graph.logical_or])(x, other(x)),
        lambda x: graph.where(other(x), x, other(x)),
        lambda x: pick([graph.relu, graph.copy, graph.abs, graph.logical_not])(x),
        lambda x: x.astype(pick(types)),
        lambda x: (x.astype("f32") * 1037 + 0.25).astype(pick(types)).astype("f32") / 1024 > 1.01,
        lambda x: x.transpose(rng.permutation(x.ndim)),
        lambda x: x.reshape(pick([[-1], x.dims[::-1], [*x.dims[:1], -1]])),
        lambda x: x[index(x)],
        lambda x: graph.update(x, (chosen := index(x)), pick([1, x[chosen], -x[chosen]])),
        lambda x: graph.update(x.astype("f32"), ..., other(x)),
        lambda x: pick([graph.sum, graph.max, graph.min])(x, [a for a in range(x.ndim) if rng.random() < 0.4], True),
        lambda x: x.astype("f32") @ numbers(x.dims[-1:] * 2) if x.ndim else graph.fill(g, dims, 2),
        lambda x: graph.concat([x, graph.flip(x)], -1) if x.ndim else graph.broadcast(x, dims),
        gather,
        lambda x: conv(image(x)),
        lambda x: norm(pick([conv, graph.copy])(image(x))),
        lambda x: gradient(image(x)),
    ]
    arrays = {name: numbers(fixed) for name in ("a", "b", "s", "t")}
    constant, inputs = g.constant(numbers(fixed)), [g.input(name, dims) for name in "ab"]
    states = [g.state(name, fixed, initial=arrays[name]) for name in "st"]
    pool = [constant, *states, *inputs] if named else [constant, *inputs, *states]
    while len(pool) < 5 + length:
        try:
            made = pick(makers)(pick(pool[-2:] if rng.random() < 0.6 else pool))
        except NoSuchConstant:
            continue
        pool.append(made if made.dtype != "f32" or rng.random() < 0.5 else graph.eltwise(made, "clip", -9, 9))
    for number, value in enumerate([pool[-1], pick(pool), pick(pool)]):
        g.output(f"y{number}", value)
    for name in "st":
        g.assign(name, pick([x for x in pool if (x.dims, x.dtype) == (fixed, "f32")]))
    return g, arrays


class NoSuchConstant(Exception):
    """An operation would need a constant with a symbolic dim."""


def random_inputs(g, seed):
    """Small integers for the inputs of `g`, with each Dim at a size from 1 to 5."""
    rng = np.random.default_rng(seed)
    sizes = {dim.name: int(rng.integers(1, 6)) for dim in g.input_dims}
    return {name: rng.integers(-3, 4, at(x.dims, sizes)).astype("f4") for name, x in g.inputs.items()}


def check_against_plain(g, arrays, program, runs=2):
    for _ in range(runs):
        outputs, state = interpret(g, arrays)
        got = program.run({name: arrays[name] for name in g.inputs}) | {name: program.read(name) for name in state}
        for name, want in (outputs | state).items():
            assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got[name].astype("f8"), want.astype("f8"), 1e-6, err_msg=f"{name} of\n{program}")
        arrays = arrays | state
    return arrays
