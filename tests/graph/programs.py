"""Seeded random programs, and the plain way to run one: a primitive at a time, each into memory of its own."""

import numpy as np

import primlib as pl
from primlib import graph
from primlib.graph.views import Reshape, Slice, Transpose, Update

CPU = pl.Engine("cpu")


def compute(function, *arrays, engine=CPU, **options):
    """`function` of these inputs, as a program."""
    g, arrays = graph.Graph(), [np.asarray(array) for array in arrays]
    types = {"float32": "f32", "float64": "f64", "float16": "f16", "int32": "s32", "int8": "s8", "uint8": "u8"}
    g.output("y", function(*(g.input(f"x{i}", a.shape, types[a.dtype.name]) for i, a in enumerate(arrays))))
    return g.compile(engine, **options).run({f"x{i}": array for i, array in enumerate(arrays)})["y"]


def operations(program):
    """The kind of each step, with its post-ops."""
    return [line.split(" = ")[1].split("(")[0] for line in str(program).splitlines()[:-1]]


def interpret(g, arrays):
    """The outputs and the next state, from the inputs and the state in `arrays`. No pass of the compiler runs."""
    known = g.constants | {value: arrays[name] for name, value in (g.inputs | g.states).items()}
    for node in g.nodes:
        given = {name: np.reshape(known[value], value.desc.dims) for name, value in node.inputs.items()}
        for name, result in _plain(node, given).items():
            known[node.outputs[name]] = result.reshape(node.outputs[name].dims)
    return ({name: known[value] for name, value in named.items()} for named in (g.outputs, g.states | g.updates))


def _plain(node, given):
    op = node.op
    if isinstance(op, Transpose):
        return {"dst": given["src"].transpose(op.order)}
    if isinstance(op, Reshape):
        return {"dst": given["src"]}
    if isinstance(op, (Slice, Update)):
        dims = op.dst.dims if isinstance(op, Slice) else op.patch.dims
        index = np.ix_(*(start + step * np.arange(count) for start, step, count in zip(op.starts, op.steps, dims)))
        result = given["src"].copy()
        if isinstance(op, Update):
            result[index] = given["patch"]
        return {"dst": result[index] if isinstance(op, Slice) else result}
    pd = pl.PrimitiveDesc(CPU, op, node.attr)
    memories = {name: pl.Memory(desc, CPU) for name, desc in pd.descs.items()}
    for name, array in given.items():
        memories[name].write(array)
    pl.Primitive(pd).execute(pl.Stream(CPU), **memories)
    return {name: memories[name].to_numpy() for name in node.outputs}


def random_program(seed, length=25, types=("f32", "f16", "bf16", "s8", "u8")):
    """A graph, and arrays for its inputs and state. Its values are small integers, so that any order of sums agrees."""
    rng, g = np.random.default_rng(seed), graph.Graph()
    dims = tuple(int(size) for size in rng.choice([1, 2, 3, 3, 4], 4))

    def numbers(shape):
        return rng.integers(-3, 4, shape).astype("f4")

    def pick(items):
        return items[rng.integers(len(items))]

    def other(x):
        """Something that broadcasts to x."""
        fitting = [y for y in pool if y.ndim <= x.ndim and all(a in (1, b) for a, b in zip(y.dims[::-1], x.dims[::-1]))]
        return pick([*fitting[-6:], 2, numbers(x.dims[-1:])])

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
        lambda x: graph.gather(x, rng.integers(0, x.dims[0], x.dims[0])) if x.ndim else x,
        lambda x: conv(image(x)),
        lambda x: norm(pick([conv, graph.copy])(image(x))),
        lambda x: gradient(image(x)),
    ]
    arrays = {name: numbers(dims) for name in ("a", "b", "s", "t")}
    pool = [g.constant(numbers(dims)), *(g.input(name, dims) for name in "ab")]
    pool += [g.state(name, dims, initial=arrays[name]) for name in "st"]
    for _ in range(length):
        made = pick(makers)(pick(pool[-2:] if rng.random() < 0.6 else pool))
        pool.append(made if made.dtype != "f32" or rng.random() < 0.5 else graph.eltwise(made, "clip", -9, 9))
    for number, value in enumerate([pool[-1], pick(pool), pick(pool)]):
        g.output(f"y{number}", value)
    for name in "st":
        g.assign(name, pick([x for x in pool if (x.dims, x.dtype) == (dims, "f32")]))
    return g, arrays


def check_against_plain(g, arrays, program, runs=2):
    for _ in range(runs):
        outputs, state = interpret(g, arrays)
        got = program.run({name: arrays[name] for name in g.inputs}) | {name: program.read(name) for name in state}
        for name, want in (outputs | state).items():
            assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got[name].astype("f8"), want.astype("f8"), 1e-6, err_msg=f"{name} of\n{program}")
        arrays = arrays | state
