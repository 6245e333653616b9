"""The rarer forms of ONNX Runtime's attentions and their caches, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import primlib as pl
from primlib.interop.onnx import load
from tests.interop.test_onnx_language import CPU, agree, model_of, one_node, session

MULTI_HEAD, GROUPED = "com.microsoft.MultiHeadAttention", "com.microsoft.GroupQueryAttention"
HEADS = {"num_heads": 4, "kv_num_heads": 2}


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *dims: rng.normal(size=dims).astype("f4")


def s32(values):
    return np.array(values, "i4")


def theirs(*node, **attributes):
    model, inputs = one_node(*node, **attributes)
    return session(model).run(None, inputs)


def ours(*node, engine=CPU, **attributes):
    model, inputs = one_node(*node, **attributes)
    return list(load(model, engine).run(inputs).values())


@pytest.mark.parametrize("count", [2, 3])
def test_packed_inputs_give_what_separate_ones_do(normal, count):
    """ONNX Runtime takes packed ones only on GPUs."""
    parts, bias = normal(3, 2, 5, 16), normal(48)
    packed = np.stack(parts[-count:].reshape(count, 2, 5, 2, 8), 3)
    arrays = [packed, None] if count == 3 else [parts[0], packed]
    [got] = ours(MULTI_HEAD, [*arrays, None, bias], [3], num_heads=2)
    np.testing.assert_allclose(got, theirs(MULTI_HEAD, [*parts, bias], [3], num_heads=2)[0], atol=1e-5)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("padding", [None, s32([7, 6, 0, 3, 6, 0, 7, 14])])
def test_the_output_qk(normal, unidirectional, padding):
    arrays = [*normal(3, 2, 3, 16), None, padding, normal(1, 2, 3, 7), *normal(2, 2, 2, 4, 8)]
    agree(MULTI_HEAD, arrays, [3, 4, 4, 4], tolerance=1e-6, num_heads=2, unidirectional=unidirectional)


@pytest.mark.parametrize(("tokens", "unidirectional"), [(1, 0), (3, 0), (3, 1)])
@pytest.mark.parametrize("length_from", ["a constant", "a bias", "a mask", "nowhere"])
def test_a_buffer_with_past_sequence_length(normal, tokens, unidirectional, length_from):
    padding = s32(normal(2, 4 + tokens) > -1) if length_from == "a mask" else None
    bias = normal(2, 2, tokens, 4 + tokens) if length_from == "a bias" else None
    arrays = [*normal(3, 2, tokens, 16), None, padding, bias, *normal(2, 2, 2, 9, 8), s32([4])]
    ranks = [3, 4, 4] if length_from == "nowhere" else [3, 4, 4, 4]
    constants = [8] if length_from == "a constant" else []
    agree(MULTI_HEAD, arrays, ranks, constants, 1e-6, num_heads=2, unidirectional=unidirectional)


def test_beams_read_each_past_row_from_the_beam_that_wrote_it(normal):
    beams = np.random.default_rng(1).integers(0, 3, (2, 3, 9), "i4")
    arrays = [*normal(3, 6, 1, 16), None, None, None, *normal(2, 6, 2, 9, 8), s32([5]), beams]
    agree(MULTI_HEAD, arrays, [3, 4, 4, 4], [8], num_heads=2)


def test_one_program_serves_a_buffer_at_every_length_and_ignores_its_unfilled_rows(normal):
    pasts = normal(2, 1, 2, 9, 8)
    proto, inputs = one_node(MULTI_HEAD, [*normal(3, 1, 1, 16), *[None] * 3, *pasts, s32([6])], [3, 4, 4], num_heads=2)
    model, runtime, program = load(proto, CPU), session(proto), None
    for length in 6, 3:
        inputs["x8"][0] = length
        want = runtime.run(None, inputs)[0]
        pasts[..., length:, :] = np.nan
        np.testing.assert_allclose(model.run(inputs)["y0"], want, atol=1e-5)
        program = program or model.program(inputs)
        assert model.program(inputs) is program


def quantized(normal, bits, kind, past, new):
    """The inputs and the attributes of a GroupQueryAttention with a rotary embedding and a quantized cache."""
    cache_type = "i1" if bits == 8 else "u1"
    pasts = np.random.default_rng(1).integers(0, 256, (2, 1, 2, past, 2 * bits)).astype(cache_type)
    scales = (1 + abs(normal(2, *([1] if kind == "PER_TENSOR" else [1, 2, 1, 16])))) / 2 ** (bits - 1)
    total = s32(past + new)
    arrays = [normal(1, new, 128), None, None, *pasts, total[None] - 1, total, *normal(2, 12, 8), *[None] * 3, *scales]
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits, "cache_type": cache_type}
    return arrays, options | HEADS | {"do_rotary": 1}


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("past", "new"), [(0, 5), (6, 1), (4, 3)])
def test_a_quantized_cache(normal, bits, kind, past, new):
    arrays, options = quantized(normal, bits, kind, past, new)
    agree(GROUPED, arrays, [3, 4, 4], [6], **options)


def test_a_quantized_cache_on_a_device_and_with_its_scores(normal, cpu_family):
    arrays, options = quantized(normal, 4, "PER_CHANNEL", 6, 1)
    agree(GROUPED, arrays, [3, 4, 4], [6], engine=cpu_family, **options)
    agree(GROUPED, arrays, [3, 4, 4, 4], [6], qk_output=2, **options)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_kept_cache_holds_the_levels_in_bytes(normal, bits):
    arrays, options = quantized(normal, bits, "PER_CHANNEL", 0, 5)
    proto, inputs = one_node(GROUPED, arrays, [3, 4, 4], [6], **options)
    model = load(proto, CPU, cache=8)
    new = {name: inputs[name] for name in model.inputs}
    np.testing.assert_allclose(model.run(new)["y0"], session(proto).run(None, inputs)[0], atol=1e-5)
    assert {memory.desc.dtype for memory in model.program(new).state.values()} == {"s8"}


def test_a_cache_of_fp8_gives_what_the_same_values_do_in_f32(normal):
    """ONNX Runtime takes fp8 only on GPUs."""
    fp8, scale = ml_dtypes.float8_e4m3fn, np.array([2**-8], "f4")
    query, new, pasts = normal(1, 2, 64), normal(2, 1, 2, 32).astype("f2").astype("f4"), (99 * normal(2, 1, 2, 4, 16))
    pasts, lengths = pasts.astype(fp8), [s32([5]), s32(6)]
    options = HEADS | {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    arrays = [query, *new, *pasts, *lengths, *[None] * 5, scale, scale]
    got = ours(GROUPED, arrays, [3, 4, 4], [6], cache_type=fp8, **options)
    rounded = (new / scale).clip(-448, 448).astype(fp8).astype("f4") * scale
    want = theirs(GROUPED, [query, *rounded, *(pasts.astype("f4") * scale), *lengths], [3, 4, 4], [6], **HEADS)
    np.testing.assert_allclose(got[0], want[0], atol=1e-5)
    np.testing.assert_array_equal(np.array(got[1:]).astype("f4") * scale, want[1:])


@pytest.mark.parametrize("capacity", [3, 5])
@pytest.mark.parametrize("form", ["plain", "bias", "quantized", "ragged"])
def test_a_sliding_cache_follows_onnx_runtime_through_its_evictions(normal, capacity, form):
    batch = 2 if form == "ragged" else 1
    options = HEADS | {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1}
    tables, scales = normal(2, 32, 8), [None, None]
    if form == "quantized":
        options |= {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
        options["cache_type"], scales = "i1", np.full((2, 1), 0.03, "f4")
    pasts = np.zeros((2, batch, 2, capacity, 16), options.get("cache_type", "f4"))
    totals = np.zeros(batch, "i4")
    for tokens in 2, 1, 1, 7, 1, 2:
        counts = s32([tokens, tokens // 2][:batch])
        totals = totals + counts
        bias = normal(1, 4, tokens, totals.max()) if form == "bias" else None
        arrays = [normal(batch, tokens, 128), None, None, *pasts, totals - 1, totals.max(keepdims=True), *tables]
        arrays += [None, bias, None, *scales, None, None, counts if form == "ragged" else None]
        got = ours(GROUPED, arrays, [3, 4, 4], [6], **options)
        want, *pasts = theirs(GROUPED, arrays, [3, 4, 4], [6], **options)
        for sequence, (count, total) in enumerate(zip(counts, totals)):
            held = total
            while held > capacity:
                held -= capacity - 2
            np.testing.assert_allclose(got[0][sequence, :count], want[sequence, :count], atol=1e-5)
            for present, past in zip(got[1:], pasts):
                np.testing.assert_allclose(present[sequence, :, :held], past[sequence, :, :held], atol=1e-5)


def test_a_kept_cache_gives_what_a_sliding_one_does(normal):
    options = HEADS | {"sliding_window_cache": 1, "local_window_size": 3}
    arrays = [normal(1, 7, 128), None, None, *np.zeros((2, 1, 2, 3, 16), "f4"), s32([6]), s32(7)]
    proto, inputs = one_node(GROUPED, arrays, [3, 4, 4], [6], **options)
    model = load(proto, CPU, cache=8)
    got = model.run({name: inputs[name] for name in model.inputs})["y0"]
    np.testing.assert_allclose(got, session(proto).run(None, inputs)[0], atol=1e-5)


@pytest.mark.parametrize("kind", [GROUPED, MULTI_HEAD, "TensorScatter"])
def test_a_buffer_takes_its_last_token_and_refuses_the_next(normal, kind):
    def node(held):
        pasts = normal(2, 1, 2, 4, 16)
        if kind == GROUPED:
            return [normal(1, 1, 128), None, None, *pasts, s32([held]), s32(4)], [3, 4, 4], HEADS
        if kind == MULTI_HEAD:
            return [*normal(3, 1, 1, 32), None, None, None, *pasts, s32([held])], [3, 4, 4], {"num_heads": 2}
        return [pasts[0], normal(1, 2, 1, 16), np.array([held])], [4], {}

    def model_and_inputs(held):
        arrays, ranks, attributes = node(held)
        proto, inputs = one_node(kind, arrays, ranks, **attributes)
        proto.opset_import[0].version = 24
        return proto, inputs

    proto, inputs = model_and_inputs(held=3)
    model = load(proto, CPU)
    np.testing.assert_allclose(model.run(inputs)["y0"], session(proto).run(None, inputs)[0], atol=1e-5)
    with pytest.raises(pl.InvalidArgument, match="has values from 4 to 4; it indexes 4 elements"):
        model.run(model_and_inputs(held=4)[1])


def test_multi_head_attention_says_what_it_lacks(normal):
    with pytest.raises(pl.InvalidArgument, match=r"without key it must be \(batch, tokens, 2, 3, size\)"):
        ours(MULTI_HEAD, [normal(1, 3, 16)], [3], num_heads=2)
    arrays = [*normal(3, 1, 1, 16), None, None, None, *normal(2, 1, 2, 9, 8), s32([4])]
    with pytest.raises(pl.Unimplemented, match="qk is an output, and past_sequence_length is computed at run time"):
        ours(MULTI_HEAD, arrays, [3, 4, 4, 4], num_heads=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kv_cache_bit_width": 4}, "past_key is s8 and kv_cache_bit_width is 4"),
        ({"v_quant_type": "NONE"}, "it needs v_scale, and a v_quant_type"),
        ({"k_quant_type": "NONE", "v_quant_type": "NONE"}, "such a cache needs a k_quant_type"),
        ({"k_quant_type": "PER_CHANNEL"}, r"k_scale has dims \(1,\); PER_CHANNEL needs 32 elements"),
        ({"sliding_window_cache": 1, "local_window_size": 7}, "local_window_size is 7; .* the past's 6 rows"),
    ],
)
def test_errors(normal, changes, message):
    arrays, options = quantized(normal, 8, "PER_TENSOR", 6, 1)
    with pytest.raises(pl.InvalidArgument, match=message):
        ours(GROUPED, arrays, [3, 4, 4], [6], **options | changes)


def exported(positions="position_ids", extra=""):
    """A layer as PyTorch exports it, whose tokens see a window of 4. Its lengths come from the dims of its past."""
    text = f"""
        <ir_version: 10, opset_import: ["" : 23]>
        exported () => () {{
            past_dims = Shape(past_key)
            past = Gather(past_dims, two)
            mask_dims = Shape(attention_mask)
            total = Gather(mask_dims, one)
            counted = Range(past, total, one)
            embedded = Gather(table, input_ids)
            placed = Gather(table, {positions})
            sum = Add(embedded, placed)
            x = Unsqueeze(sum, ones)
            value = Tanh(x)
            copied = Concat<axis = -2>(past_key)
            present_value = Concat<axis = 2>(past_value, value)
            values = Neg(present_value)
            present_key = Concat<axis = -2>(copied, x)
            {extra}
            columns = Range(zero, total, one)
            rows = Unsqueeze(counted, ones)
            ages = Sub(rows, columns)
            is_earlier = GreaterOrEqual(ages, zero)
            is_near = Less(ages, four)
            in_window = And(is_earlier, is_near)
            flags = Cast<to = 9>(attention_mask)
            is_token = Unsqueeze(flags, one_two)
            visible = And(in_window, is_token)
            y = Attention(x, present_key, values, visible)
        }}
    """
    numbers = {"zero": 0, "one": 1, "two": 2, "four": 4, "ones": [1], "one_two": [1, 2]}
    constants = {name: np.array(number) for name, number in numbers.items()}
    constants["table"] = np.random.default_rng(0).normal(size=(16, 8)).astype("f4")
    inputs = {name: ("i8", ["batch", "length"]) for name in {"input_ids", positions} - {"counted"}}
    inputs |= {"attention_mask": ("i8", ["batch", "total"])}
    inputs |= dict.fromkeys(["past_key", "past_value"], ("f4", ["batch", 1, "past", 8]))
    outputs = [("y", 4), ("present_key", 4), ("present_value", 4)]
    return model_of(onnx.parser.parse_model(text).graph.node, inputs, constants, outputs)


@pytest.mark.parametrize(("positions", "width"), [("position_ids", 12), ("position_ids", 0), ("counted", 0)])
def test_a_model_from_pytorch_keeps_its_cache(positions, width):
    """The mask is padded to `width`. The second sequence starts with padding, and the conversation starts twice."""
    proto = exported(positions)
    model, runtime, rng = load(proto, CPU, cache=12), session(proto), np.random.default_rng(0)
    assert list(model.outputs) == ["y"]
    for lengths in (3, 1, 1, 2, 1), (2, 1):
        key = value = np.zeros((2, 1, 0, 8), "f4")
        for length in lengths:
            total = key.shape[2] + length
            mask = np.ones((2, total), "i8")
            mask[1, 0] = 0
            inputs = {"input_ids": rng.integers(0, 16, (2, length)), "attention_mask": mask}
            if positions == "position_ids":
                inputs[positions] = mask.cumsum(1)[:, -length:]
            want, key, value = runtime.run(None, inputs | {"past_key": key, "past_value": value})
            got = model.run(inputs | {"attention_mask": np.pad(mask, [(0, 0), (0, max(0, width - total))])})["y"]
            is_token = mask[:, -length:] == 1
            np.testing.assert_allclose(got[:, 0][is_token], want[:, 0][is_token], atol=1e-5)
    with pytest.raises(pl.InvalidArgument, match="there are 13 tokens in all; the cache has room for 12"):
        model.run(inputs | {"attention_mask": np.ones((2, 13), "i8")})


def test_a_model_that_would_count_padding_as_tokens_refuses_it():
    model = load(exported("counted"), CPU, cache=12)
    with pytest.raises(pl.InvalidArgument, match="the last of the 3 columns of 'attention_mask' has only zeros"):
        model.run({"input_ids": [[5, 6]], "attention_mask": [[1, 1, 0]]})


def test_a_past_that_another_node_reads_cannot_be_kept():
    with pytest.raises(pl.InvalidArgument, match="cache is 8; 'unused' reads 'past_key'; only the Concat"):
        load(exported(extra="unused = Relu(copied)"), CPU, cache=8)
