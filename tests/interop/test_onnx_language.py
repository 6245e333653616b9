"""The operators of language models, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import primlib as pl
from primlib.interop.onnx import load
from primlib.interop.onnx.operators.quantized_weights import NARROW_FLOATS
from primlib.interop.onnx.operators.table import OPERATORS

CPU = pl.Engine("cpu")
RNG = np.random.default_rng(0)
MICROSOFT = "com.microsoft"


def normal(*dims):
    return RNG.normal(size=dims).astype("f4")


def random_bytes(*dims):
    return RNG.integers(0, 256, dims, np.uint8)


def model_of(nodes, inputs, constants, outputs, output_types=()):
    """`inputs` has an array for each input, or its type and its dims."""
    ports = {name: (x.dtype, x.shape) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims)
        for name, (dtype, dims) in ports.items()
    ]
    types = {name: helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for name, dtype in output_types}
    results = [
        helper.make_tensor_value_info(name, types.get(name, onnx.TensorProto.FLOAT), [None] * rank)
        for name, rank in outputs
    ]
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(nodes, "test", declared, results, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def one_node(kind, arrays, ranks, constants=(), cache_type="f4", **attributes):
    """A model and its inputs. `arrays` are the node's, of which those at the positions `constants` are initializers."""
    domain, _, kind = kind.rpartition(".")
    names = ["" if array is None else f"x{number}" for number, array in enumerate(arrays)]
    outputs = [f"y{number}" if rank else "" for number, rank in enumerate(ranks)]
    fixed = {names[number]: arrays[number] for number in constants if number < len(names) and names[number]}
    inputs = {name: array for name, array in zip(names, arrays) if name and name not in fixed}
    node = helper.make_node(kind, names, outputs, domain=domain, **attributes)
    ports = [(name, rank) for name, rank in zip(outputs, ranks) if name]
    return model_of([node], inputs, fixed, ports, [("y1", cache_type), ("y2", cache_type)]), inputs


def agree(kind, arrays, ranks, constants=(), tolerance=1e-5, engine=CPU, **attributes):
    model, inputs = one_node(kind, arrays, ranks, constants, **attributes)
    got = load(model, engine).run(inputs)
    for name, want in zip(got, session(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(
            got[name], want, 0, tolerance * abs(want[want > -1e38].astype(float)).max(), err_msg=name, strict=True
        )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits_with_a_partial_block(bits, has_zero_points):
    zero_points = random_bytes(5, -(-3 * bits // 8)) if has_zero_points else None
    arrays = [normal(2, 3, 40), random_bytes(5, 3, 2 * bits), normal(5, 3), zero_points, None, normal(5)]
    agree("com.microsoft.MatMulNBits", arrays, [3], [1, 2, 3], K=40, N=5, bits=bits, block_size=16)


@pytest.mark.parametrize("extra", ["float zero points", "g_idx"])
def test_matmul_n_bits_in_its_rare_forms(extra):
    blocks = RNG.permutation(np.arange(64, dtype="i4") // 32)
    rest = [normal(5, 2) + 8] if extra == "float zero points" else [None, blocks]
    arrays = [normal(3, 64), random_bytes(5, 2, 16), normal(5, 2), *rest]
    agree("com.microsoft.MatMulNBits", arrays, [2], [1, 2, 3, 4], K=64, N=5, block_size=32)


def test_matmul_n_bits_rounds_activations_as_onnx_runtime_does():
    """The rounding itself moves the result by about 5e-3."""
    arrays = [normal(3, 64), random_bytes(16, 2, 16), normal(16, 2)]
    agree("com.microsoft.MatMulNBits", arrays, [2], [1, 2], 1e-4, K=64, N=16, block_size=32, accuracy_level=4)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "dims", "gather_axis", "quantize_axis"),
    [
        ("uint8", 4, (7, 24), 0, 1),
        ("uint8", 8, (7, 48), 0, -1),
        ("uint8", 4, (7, 2, 16), 0, 2),
        ("int4", 4, (7, 48), 0, 1),
        ("uint4", 4, (32, 7), 1, 0),
    ],
)
def test_gather_block_quantized(dtype, bits, dims, gather_axis, quantize_axis, has_zero_points):
    per_byte = 8 // bits if dtype == "uint8" else 1
    blocks = list(dims)
    blocks[quantize_axis] = dims[quantize_axis] * per_byte // 16
    zero_points = random_bytes(*blocks[:-1], -(-blocks[-1] // per_byte)).astype(dtype) if has_zero_points else None
    arrays = [random_bytes(*dims).astype(dtype), np.array([[6, 0, -2]]), normal(*blocks), zero_points]
    options = {"bits": bits, "block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    agree("com.microsoft.GatherBlockQuantized", arrays, [len(dims) + 1], [0, 2, 3], **options)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@pytest.mark.parametrize(
    ("dims", "scales", "block", "gather_axis", "quantize_axis"),
    [
        ((7, 40), (7, 3), 16, 0, 1),
        ((7, 40), (1, 1), 0, 0, 1),
        ((40, 2, 7), (3, 1, 7), 16, 2, 0),
        ((3, 40), (3, 3), 16, 1, 1),
        ((7, 2, 32), (7, 2, 2), 16, 0, -1),
    ],
)
def test_gather_block_quantized_of_floats(dtype, dims, scales, block, gather_axis, quantize_axis):
    data = (3 * normal(*dims)).astype(getattr(ml_dtypes, dtype))
    arrays = [data, np.array([[6, 0], [-2, 99]]), normal(*scales)]
    options = {"block_size": block, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    agree("com.microsoft.GatherBlockQuantized", arrays, [len(dims) + 1], [0, 2], **options)


X, ROW = normal(2, 3, 8), normal(8)


@pytest.mark.parametrize(
    ("kind", "arrays", "ranks", "attributes"),
    [
        ("SimplifiedLayerNormalization", [X, normal(3, 8)], [3, 3], {"axis": 1, "epsilon": 0.1}),
        ("com.microsoft.SkipSimplifiedLayerNormalization", [X, normal(3, 8), ROW, -ROW], [3, 0, 0, 3], {}),
        ("com.microsoft.SkipLayerNormalization", [X, X * X, ROW, 2 * ROW, -ROW], [3, 0, 0, 3], {"epsilon": 0.1}),
        ("com.microsoft.Gelu", [X], [3], {}),
        ("com.microsoft.BiasGelu", [X, ROW], [3], {}),
        ("com.microsoft.FastGelu", [X, ROW], [3], {}),
        ("com.microsoft.QuickGelu", [X], [3], {"alpha": 1.5}),
    ],
)
def test_fused_layers(kind, arrays, ranks, attributes):
    agree(kind, arrays, ranks, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("dims", [(2, 3, 5, 8), (2, 5, 24)])
def test_rotary_embedding(interleaved, dims):
    x, tables, positions = normal(*dims), normal(2, 9, 3), RNG.integers(0, 9, (2, 5))
    options = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 6}
    agree("RotaryEmbedding", [x, *tables, positions], [len(dims)], **options)
    agree("RotaryEmbedding", [x, *tables[:, positions]], [len(dims)], **options)
    agree("com.microsoft.RotaryEmbedding", [x, positions, *tables], [len(dims)], **options)
    agree("com.microsoft.RotaryEmbedding", [x, np.array([2]), *normal(2, 9, 4)], [len(dims)], interleaved=interleaved)


@pytest.mark.parametrize("new_keys", [3, 4])
@pytest.mark.parametrize("mask", [None, "floats", "bools"])
def test_attention_with_a_past(new_keys, mask):
    masks = {None: None, "floats": normal(3, 5 + new_keys), "bools": normal(2, 1, 3, 5 + new_keys) > -1}
    arrays = [normal(2, 4, 3, 8), *normal(2, 2, 2, new_keys, 8), masks[mask], *normal(2, 2, 2, 5, 8)]
    agree("Attention", arrays, [4, 4, 4], is_causal=1)


@pytest.mark.parametrize("padding", [None, np.array([8, 6], "i4"), np.array([[1] * 8, [1, 0] * 4], "i4")])
def test_multi_head_attention(padding):
    arrays = [*normal(3, 2, 3, 16), normal(48), padding, normal(1, 2, 3, 8), *normal(2, 2, 2, 5, 8)]
    agree("com.microsoft.MultiHeadAttention", arrays, [3, 4, 4], num_heads=2, unidirectional=1)


# The inputs after total_sequence_length, as functions of the new and the total tokens, and the attributes.
GROUPED = {
    "plain": (lambda new, total: [], {}),
    "window": (lambda new, total: [], {"local_window_size": 3, "scale": 0.5}),
    "soft cap": (lambda new, total: [None, None, None, normal(1, 4, new, total)], {"softcap": 1.5}),
    "smooth": (lambda new, total: [], {"smooth_softmax": 1}),
    "sinks": (lambda new, total: [None, None, None, None, normal(4)], {}),
    "rotary": (lambda new, total: [*normal(2, 12, 8)], {"do_rotary": 1, "rotary_interleaved": 1}),
    "positions": (lambda new, total: [*normal(2, 12, 8), RNG.integers(0, 5, (1, new))], {"do_rotary": 1}),
}


@pytest.mark.parametrize("form", GROUPED)
@pytest.mark.parametrize(("past", "new"), [(0, 5), (6, 1), (4, 3)])
def test_group_query_attention(form, past, new):
    extras, attributes = GROUPED[form]
    total = np.array(past + new, "i4")
    tokens = [normal(1, new, 64), *normal(2, 1, new, 32)]
    arrays = [*tokens, *normal(2, 1, 2, past, 16), total[None] - 1, total, *extras(new, past + new)]
    agree("com.microsoft.GroupQueryAttention", arrays, [3, 4, 4], [6], num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize("form", ["soft cap", "sinks", "rotary", "window"])
@pytest.mark.parametrize("change", [{"causal": 0}, {"qk_output": 1}, {"qk_output": 2}], ids=str)
def test_group_query_attention_that_is_written_out(form, change):
    extras, attributes = GROUPED["plain" if form == "window" and "causal" in change else form]
    total = np.array(7, "i4")
    arrays = [normal(1, 3, 128), None, None, *normal(2, 1, 2, 4, 16), total[None] - 1, total, *extras(3, 7)]
    ranks = [3, 4, 4, 4] if "qk_output" in change else [3, 4, 4]
    agree("com.microsoft.GroupQueryAttention", arrays, ranks, [6], num_heads=4, kv_num_heads=2, **attributes, **change)


def test_group_query_attention_with_room_and_sequences_of_different_lengths():
    pasts = normal(2, 2, 2, 9, 16)
    pasts[:, 0, :, 2:] = pasts[:, 1, :, 6:] = 0  # ONNX Runtime gives zeros for the rows that are not filled
    arrays = [normal(2, 1, 128), None, None, *pasts, np.array([2, 6], "i4"), np.array(7, "i4")]
    agree("com.microsoft.GroupQueryAttention", arrays, [3, 4, 4], [6], num_heads=4, kv_num_heads=2)


def test_group_query_attention_of_padded_chunks_with_norms():
    """The first sequence has 2 past tokens and 3 new ones. Only the second has padding, whose results mean nothing."""
    inputs = {"qkv": normal(2, 3, 128), "past_key": normal(2, 2, 9, 16), "past_value": normal(2, 2, 9, 16)}
    inputs |= {"last": np.array([4, 5], "i4"), "counts": np.array([3, 1], "i4")}
    constants = {"total": np.array(9, "i4"), "query_norm": normal(16), "key_norm": normal(16)}
    names = ["qkv", "", "", "past_key", "past_value", "last", "total", *[""] * 7, "query_norm", "key_norm", "counts"]
    node = helper.make_node(
        "GroupQueryAttention", names, ["y", "k", "v"], None, None, MICROSOFT, num_heads=4, kv_num_heads=2
    )
    got = load(model_of([node], inputs, constants, [("y", 3)]), CPU).run(inputs)["y"]

    node.input[14:16] = "", ""  # ONNX Runtime has the norms only on GPUs
    heads = inputs["qkv"].reshape(2, 3, 8, 16)
    for part, name in (heads[:, :, :4], "query_norm"), (heads[:, :, 4:6], "key_norm"):
        part *= constants[name] / np.sqrt((part**2).mean(-1, keepdims=True) + 1e-6)
    [want] = session(model_of([node], inputs, constants, [("y", 3)])).run(None, inputs)
    np.testing.assert_allclose(got.reshape(6, 64)[:4], want.reshape(6, 64)[:4], atol=1e-5)


def decoder():
    """One layer as onnxruntime-genai's builder writes it, with an embedding that is also the last product's weights."""
    text = """
        <ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
        decoder () => () {
            lengths = ReduceSum<keepdims = 0>(mask, ones)
            last64 = Sub(lengths, ones)
            last = Cast<to = 6>(last64)
            shape = Shape(mask)
            total64 = Gather(shape, one)
            total = Cast<to = 6>(total64)
            rows = Reshape(table, table_dims)
            x = com.microsoft.GatherBlockQuantized<block_size = 32>(rows, ids, table_scales)
            normal = SimplifiedLayerNormalization(x, gain)
            qkv = com.microsoft.MatMulNBits<K = 32, N = 64, block_size = 32>(normal, weights, scales)
            mixed, present_key, present_value = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1, do_rotary = 1>(qkv, , , past_key, past_value, last, total, cos, sin)
            y = com.microsoft.SkipSimplifiedLayerNormalization(x, mixed, gain)
            logits = com.microsoft.MatMulNBits<K = 32, N = 48, block_size = 32>(y, table, table_scales)
        }
    """
    constants = {"ones": np.array([1]), "one": np.array(1), "table_dims": np.array([48, 16]), "gain": normal(32)}
    constants |= {"table": random_bytes(48, 1, 16), "table_scales": normal(48, 1) / 8}
    constants |= {"weights": random_bytes(64, 1, 16), "scales": normal(64, 1) / 32}
    constants |= {"cos": normal(16, 8), "sin": normal(16, 8)}
    inputs = {"ids": ("i8", ["batch", "length"]), "mask": ("i8", ["batch", "total"])}
    inputs |= {name: ("f4", ["batch", 1, "past", "size"]) for name in ("past_key", "past_value")}
    outputs = [("logits", 3), ("present_key", 4), ("present_value", 4)]
    return model_of(onnx.parser.parse_model(text).graph.node, inputs, constants, outputs)


def steps_of(model):
    """The ids, the mask and ONNX Runtime's logits for a prompt and for three more tokens."""
    runtime = session(model)
    key = value = np.zeros((1, 1, 0, 16), "f4")
    for length in 5, 1, 1, 1:
        inputs = {"ids": RNG.integers(0, 48, (1, length)), "mask": np.ones((1, key.shape[2] + length), "i8")}
        logits, key, value = runtime.run(None, inputs | {"past_key": key, "past_value": value})
        yield inputs, logits


def test_a_growing_cache_needs_two_programs_and_can_stay_in_memories():
    proto = decoder()
    model = load(proto, CPU)
    past = dict.fromkeys(["past_key", "past_value"], np.zeros((1, 1, 0, 16), "f4"))
    programs = set()
    for inputs, logits in steps_of(proto):
        programs.add(model.program(inputs | past))
        got = model.run(inputs | past, on_device=["present_key", "present_value"])
        np.testing.assert_allclose(got["logits"], logits, atol=1e-4)
        past = {"past_key": got["present_key"], "past_value": got["present_value"]}
        assert isinstance(past["past_key"], pl.Memory)
    assert len(programs) == 2  # the first has an empty past
    with pytest.raises(pl.InvalidArgument, match="'past_key' is 1x1x8x16:f16"):
        model.run(inputs | past | {"past_key": pl.Memory(pl.MemoryDesc((1, 1, 8, 16), "f16"), CPU)})


def test_a_kept_cache(engine):
    proto = decoder()
    model = load(proto, engine, cache=8, dims={"batch": 1})
    assert (list(model.inputs), list(model.outputs)) == (["ids", "mask"], ["logits"])
    for inputs, logits in steps_of(proto):
        np.testing.assert_allclose(model.run(inputs)["logits"], logits, atol=1e-4)
    with pytest.raises(pl.InvalidArgument, match="there are 9 tokens in all; the cache has room for 8"):
        model.run(inputs | {"mask": np.ones((1, 9), "i8")})
    with pytest.raises(pl.InvalidArgument, match=f"cache is {2**70}; it must be"):
        load(proto, engine, cache=2**70)


def test_a_program_with_packed_weights_is_saved_whole(tmp_path):
    proto = decoder()
    inputs, logits = next(steps_of(proto))
    load(proto, CPU, cache=8).program(inputs).save(tmp_path / "decoder")
    np.testing.assert_allclose(
        pl.graph.load(tmp_path / "decoder").compile(CPU).run(inputs)["logits"], logits, atol=1e-4
    )


def test_with_a_kept_cache_external_weights_stay_in_their_file(tmp_path, monkeypatch):
    monkeypatch.setattr("primlib.interop.onnx.reading.SMALL_TENSOR", 100)
    proto = decoder()
    inputs, logits = next(steps_of(proto))
    path, data = tmp_path / "model.onnx", tmp_path / "data"
    onnx.save(proto, path, save_as_external_data=True, location="data", size_threshold=0)
    model = load(path, CPU, cache=8)
    np.testing.assert_allclose(model.run(inputs)["logits"], logits, atol=1e-4)

    data.write_bytes(data.read_bytes()[:200])
    with pytest.raises(pl.InvalidArgument, match="data has been written to since the model was loaded"):
        model.run(inputs)
    with pytest.raises(pl.InvalidArgument, match="of data, which has 200; it needs 768 inside the file"):
        load(path, CPU, cache=8)


def test_a_model_without_a_cache_cannot_keep_one():
    model = model_of([helper.make_node("Relu", ["x"], ["y"])], {"x": X}, {}, [("y", 3)])
    with pytest.raises(pl.InvalidArgument, match="cache is 8; only a model with GroupQueryAttention"):
        load(model, CPU, cache=8)


def test_each_omitted_input_is_optional_or_refused():
    inputs, _ = next(steps_of(decoder()))
    inputs |= dict.fromkeys(["past_key", "past_value"], np.zeros((1, 1, 0, 16), "f4"))
    refusals = []
    for number, node in enumerate(decoder().graph.node):
        for position in range(len(node.input)) if node.domain == MICROSOFT else ():
            proto = decoder()
            proto.graph.node[number].input[position] = ""
            try:
                load(proto, CPU).run(inputs)
            except pl.Error as error:
                refusals.append(str(error))
    assert any("MatMulNBits" in text and "input 1 has no name; the operator needs it" in text for text in refusals)


def test_what_onnx_runtime_lets_a_node_omit_is_not_refused():
    schemas = onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    known = [(OPERATORS.get(f"{MICROSOFT}.{each.name}"), each) for each in schemas if each.domain == MICROSOFT]
    supported = [(operator, schema) for operator, schema in known if operator]
    assert len(supported) > 20
    for operator, schema in supported:
        operator.check_none_omitted([None if each.option.name == "Optional" else X for each in schema.inputs])
