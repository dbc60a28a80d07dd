"""The operators outside the standard, against ONNX Runtime, which defines them."""

import itertools

import numpy as np
import pytest

import ferrule
from one_node import OneNode, floats, normal, uniform_integers, words


def microsoft(op, *inputs, **settings):
    return OneNode(f"com.microsoft.{op}", *inputs, **settings)


def test_gelus():
    x, bias = normal(2, 3, 8) * 2, normal(8)
    for node in [
        microsoft("Gelu", x),
        microsoft("BiasGelu", x, bias),
        microsoft("FastGelu", x),
        microsoft("FastGelu", x, bias),
        microsoft("QuickGelu", x),
        microsoft("QuickGelu", x, alpha=0.7),
    ]:
        node.matches_onnxruntime()


def test_fused_matmul():
    for flags in itertools.product([0, 1], repeat=4):
        settings = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        microsoft(
            "FusedMatMul", normal(3, 3, 3, 3), normal(3, 3, 3, 3) ** 2, alpha=0.5, **settings
        ).matches_onnxruntime()
    microsoft("FusedMatMul", normal(3), normal(2, 4, 3), transA=1, transB=1).matches_onnxruntime()


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.1]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(activation, parameters):
    for addend in (None, normal(1, 4, 3, 3)):
        inputs = normal(1, 2, 5, 5), normal(4, 2, 3, 3), normal(4), addend
        microsoft("FusedConv", *inputs, activation=activation, activation_params=parameters).matches_onnxruntime()


def masks(keys):
    visible = uniform_integers(0, 2, 2, 3, keys, dtype=np.int32)
    visible[..., 0] = 1
    return [None, np.int32([keys, 2]), visible[:, 0], visible]


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("past", [0, 2])
def test_attention(causal, past):
    for mask in masks(3 + past):
        cache, bias = (normal(2, 2, 2, past, 4), None) if past else (None, normal(1, 2, 3, 3))
        inputs = normal(2, 3, 6), normal(6, 24) / 2, normal(24), mask, cache, bias
        microsoft("Attention", *inputs, num_heads=2, unidirectional=causal, outputs=2).matches_onnxruntime()


def test_attention_with_starts_and_uneven_sizes():
    inputs = normal(2, 4, 6), normal(6, 14), normal(14), np.int32([4, 3, 1, 0])
    microsoft("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.3).matches_onnxruntime()


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("past", [0, 2])
def test_multi_head_attention(causal, past):
    for mask in masks(3 + past):
        cache = [normal(2, 2, past, 4), -normal(2, 2, past, 4)] if past else []
        inputs = *normal(3, 2, 3, 8), normal(24), mask, normal(2, 2, 3, 3 + past), *cache
        microsoft("MultiHeadAttention", *inputs, num_heads=2, unidirectional=causal, outputs=3).matches_onnxruntime()


def test_cross_attention():
    microsoft(
        "MultiHeadAttention", normal(2, 3, 8), normal(2, 5, 8), normal(2, 5, 6), normal(22), num_heads=2
    ).matches_onnxruntime()
    microsoft(
        "MultiHeadAttention", normal(2, 3, 8), *normal(2, 2, 2, 5, 4), normal(24), num_heads=2
    ).matches_onnxruntime()


def test_attention_takes_packed_inputs():
    """ONNX Runtime has these forms on a GPU alone, so each is compared with its plain form."""
    packed, bias = normal(2, 5, 3, 3, 4), normal(36)
    parts = [packed[:, :, :, part].reshape(2, 5, 12) for part in range(3)]
    expected = microsoft("MultiHeadAttention", *parts, bias, num_heads=3).on_onnxruntime()
    microsoft("MultiHeadAttention", packed, None, None, bias, num_heads=3).gives(*expected)
    microsoft("MultiHeadAttention", parts[0], packed[:, :, :, 1:], None, bias, num_heads=3).gives(*expected)


def test_attention_takes_a_mask_of_all_positions_and_a_shared_buffer():
    x, weights, bias, buffer = normal(2, 2, 8), normal(8, 24), normal(24), normal(2, 2, 2, 7, 4)
    mask = uniform_integers(0, 2, 2, 1, 7, 7, dtype=np.int32)
    mask[..., 0] = 1
    past, settings = buffer[:, :, :, :3], {"num_heads": 2, "outputs": 2, "unidirectional": 1}
    y, present = microsoft("Attention", x, weights, bias, mask[:, 0, 3:5, :5], past, **settings).on_onnxruntime()
    microsoft("Attention", x, weights, bias, mask, past, **settings).gives(y, present)
    filled = np.concatenate([present, buffer[:, :, :, 5:]], 3)
    shared = microsoft(
        "Attention", x, weights, bias, mask, buffer, None, np.int32(3), past_present_share_buffer=1, **settings
    )
    shared.gives(y, filled)

    inputs = [x, x * x, -x, None, None, None]
    y, *present = microsoft("MultiHeadAttention", *inputs, *past, num_heads=2, outputs=3).on_onnxruntime()
    shared = microsoft("MultiHeadAttention", *inputs, *buffer, np.int32([3]), num_heads=2, outputs=3)
    shared.gives(y, *np.concatenate([present, buffer[:, :, :, 5:]], 3))


def test_what_is_not_implemented_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match="rotary"):
        microsoft("Attention", normal(1, 2, 4), normal(4, 12), normal(12), num_heads=2, do_rotary=1).run()


def test_normalizations():
    x, (scale, shift, bias) = normal(2, 3, 8), normal(3, 8)
    OneNode("SimplifiedLayerNormalization", x, scale, epsilon=0.1, axis=-1).matches_onnxruntime()
    microsoft("SkipLayerNormalization", x, normal(1, 3, 8), scale).matches_onnxruntime()
    microsoft("SkipSimplifiedLayerNormalization", x, x * x, scale, bias).matches_onnxruntime()
    node = microsoft("SkipLayerNormalization", x, x * x, scale, shift, bias, epsilon=0.1)
    node.matches_onnxruntime()
    node = microsoft("SkipLayerNormalization", x, x * x, scale, shift, bias, outputs=4)
    np.testing.assert_allclose(node.run()[3], x + x * x + bias, atol=1e-6)


def test_embed_layer_normalization():
    ids, segments = uniform_integers(0, 9, 2, 3, dtype=np.int32), np.int32([[0, 0, 1], [0, 1, 1]])
    tables, (scale, shift) = (normal(9, 8), normal(5, 8)), normal(2, 8)
    full = ids, segments, *tables, normal(2, 8), scale, shift, np.int32([[1, 1, 0], [1, 0, 0]]), ids % 5
    microsoft("EmbedLayerNormalization", *full, outputs=3).matches_onnxruntime()
    microsoft("EmbedLayerNormalization", ids, None, *tables, None, scale, shift, outputs=2).matches_onnxruntime()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_operators(dtype):
    def operand(scale, *shape):
        return uniform_integers(0, 100, *shape, dtype=dtype), np.float32(scale), dtype(40)

    x, other, output = operand(0.0513, 2, 3, 4, 5), operand(0.0271, 1, 3, 4, 5), (np.float32(0.04373), dtype(30))
    pool = {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "count_include_pad": 1}
    for node in [
        microsoft("QLinearAdd", *x, *operand(0.0271, 5), *output),
        microsoft("QLinearMul", *x, *other, *output),
        microsoft("QLinearLeakyRelu", *x, *output, alpha=0.3),
        microsoft("QLinearSigmoid", *x, *output),
        microsoft("QLinearConcat", *output, *x, *operand(0.0271, 2, 1, 4, 5), axis=1),
        microsoft("QLinearWhere", normal(5) > 0, *x, *operand(0.0271, 4, 1), *output),
        *(microsoft("QLinearAveragePool", *x, *output, channels_last=last, **pool) for last in (0, 1)),
        *(microsoft("QLinearGlobalAveragePool", *x, *output, channels_last=last) for last in (0, 1)),
    ]:
        print(node.node.op_type)
        node.matches_onnxruntime()


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(opset):
    inputs = (
        uniform_integers(0, 100, 2, 3, 4, dtype=np.uint8),
        np.float32(0.05),
        np.uint8(9),
        np.float32(1 / 256),
        np.uint8(0),
    )
    node = microsoft("QLinearSoftmax", *inputs, axis=1)
    node.node.attribute.add(name="opset", type="INT", i=opset)
    node.matches_onnxruntime()


def test_quantized_products():
    a, b = uniform_integers(0, 100, 4, 4, dtype=np.uint8), uniform_integers(-50, 50, 4, 4, dtype=np.int8)
    scales, zeros = floats(0.011, 0.023, 0.037, 0.041), np.int8([0, 1, -2, 3])
    for trans_a, trans_b, output in itertools.product([0, 1], [0, 1], [(), (np.float32(0.31), np.uint8(100))]):
        inputs = a, np.float32(0.13), np.uint8(7), b, scales, zeros, np.int32([5, -60, 700, 0]), *output
        microsoft("QGemm", *inputs, transA=trans_a, transB=trans_b, alpha=0.5).matches_onnxruntime()
    microsoft("MatMulIntegerToFloat", a, b, floats(0.13), scales, np.uint8([7]), zeros, normal(4)).matches_onnxruntime()
    microsoft("DynamicQuantizeMatMul", normal(3, 4) / 9, b, scales, zeros, normal(4)).matches_onnxruntime()
    microsoft("DequantizeLinear", b, scales, zeros, axis=0).matches_onnxruntime()
    microsoft("QuantizeLinear", normal(4, 4), scales, zeros, axis=0).matches_onnxruntime()


@pytest.mark.parametrize(
    "rule",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": "a|an|and|[^ ]"},
        {"tokenexp": "."},
        {"separators": [" ", "[.]", r"\?", ",+"]},
        {"separators": [""]},
    ],
    ids=str,
)
@pytest.mark.parametrize("mark", [0, 1])
def test_tokenizer(rule, mark):
    texts = words("a cat, and  a dog.", "", "¿qué tal? año\n2", " x ")
    by_character = rule in ({"tokenexp": "."}, {"separators": [""]})
    for x in (texts, texts.reshape(2, 2), texts[1:2], texts[:0]):
        for least in [1] if by_character else [1, 2]:
            node = OneNode("com.microsoft.Tokenizer", x, mark=mark, mincharnum=least, pad_value="#", **rule)
            node.matches_onnxruntime()


@pytest.mark.parametrize("rule", [{}, {"tokenexp": "a", "separators": [" "]}, {"tokenexp": "("}], ids=str)
def test_tokenizer_needs_one_valid_rule(rule):
    with pytest.raises(ferrule.InvalidModelError, match=r"exactly one|not valid"):
        OneNode("com.microsoft.Tokenizer", words("a"), mark=0, mincharnum=1, pad_value="#", **rule).run()


@pytest.mark.parametrize("by_column", [False, True])
def test_a_quantized_lstm_is_the_lstm_of_its_weights(by_column):
    x, bias = normal(4, 2, 6), normal(2, 40)
    quants = [uniform_integers(-60, 60, 2, depth, 20, dtype=np.int8) for depth in (6, 5)]
    shape = (2, 20) if by_column else (2,)
    scale, zero = abs(normal(*shape)) / 200, np.zeros(shape, np.int8)
    settings = {"outputs": 3, "hidden_size": 5, "direction": "bidirectional"}
    weights = [(each * scale.reshape(2, 1, -1)).swapaxes(1, 2) for each in quants]
    node = OneNode("com.microsoft.DynamicQuantizeLSTM", x, *quants, bias, *[None] * 4, *[scale, zero] * 2, **settings)
    node.gives(*OneNode("LSTM", x, *weights, bias, **settings).on_onnxruntime())
    node.matches_onnxruntime(atol=0.02)  # It rounds the activations to bytes.


def test_a_model_with_blocked_channels_points_to_its_original():
    with pytest.raises(ferrule.UnsupportedError, match="load the original file"):
        OneNode("com.microsoft.nchwc.ReorderInput", normal(1, 8, 2, 2), opset=1).run()


def test_bitsandbytes_weights_need_not_be_transposed():
    stored = uniform_integers(0, 256, 40, dtype=np.uint8), abs(normal(5))
    settings = {"K": 16, "N": 5, "block_size": 16, "quant_type": 1}
    (weights,) = OneNode("com.microsoft.MatMulBnb4", np.eye(16, dtype=np.float32), *stored, **settings).on_onnxruntime()
    OneNode("com.microsoft.MatMulBnb4", normal(3, 5), *stored, transB=0, **settings).gives(normal(3, 5) @ weights.T)


@pytest.mark.parametrize(("window", "capacity"), [(1, 1), (4, 4), (4, 7)])
def test_a_sliding_window_cache_evicts_as_onnxruntimes_does(window, capacity):
    random = np.random.default_rng(0)

    def draw(*shape):
        return random.standard_normal(shape, np.float32)

    tables, total, at_once = draw(2, 40, 8), 0, capacity - window + 1
    ours = theirs = list(np.zeros((2, 1, 2, capacity, 16), np.float32))
    for new in [3, 1, 1, 1, 1, 1, 9, 2, 1, 1, 1, 5]:
        total += new
        tokens = [draw(1, new, heads * 16) for heads in (4, 2, 2)]
        settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": window, "outputs": 3}
        nodes = [
            OneNode(
                "com.microsoft.GroupQueryAttention",
                *tokens,
                *past,
                np.int32([total - 1]),
                np.int32(total),
                *tables,
                None,
                normal(1, 4, new, total),
                sliding_window_cache=1,
                **settings,
            )
            for past in (ours, theirs)
        ]
        (result, *ours), (expected, *theirs) = nodes[0].run(["x7", "x8"]), nodes[1].on_onnxruntime()
        held = total - max(total - window, 0) // at_once * at_once
        np.testing.assert_allclose(result, expected, atol=1e-5)
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.array(ours)[..., :held, :], np.array(theirs)[..., :held, :], atol=1e-5)


@pytest.mark.parametrize("tokens", [1, 7, 200])
def test_quantized_experts_stay_quantized(cli, tmp_path, tokens):
    def layer(outputs):
        return (
            uniform_integers(0, 256, 8, outputs, 32, dtype=np.uint8),
            abs(normal(8, outputs, 2)) / 50,
            normal(8, outputs),
        )

    router = normal(tokens, 8) + floats(9, 0, 0, 0, 0, 0, 0, 0)  # Every token chooses the first.
    settings = {"k": 2, "block_size": 32, "activation_type": "swiglu", "swiglu_fusion": 1}
    node = microsoft("QMoE", normal(tokens, 64), router, *layer(128), *layer(64), **settings)
    weights, expected = list(node.feed)[2:], node.on_onnxruntime()[0]
    np.testing.assert_allclose(node.run(weights)[0], expected, rtol=1e-4, atol=1e-4)

    (tmp_path / "in.onnx").write_bytes(node.model(weights, static=True).SerializeToString())
    cli.run("optimize", "in.onnx", "-o", "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 1.1 * (tmp_path / "in.onnx").stat().st_size
    portable = ferrule.InferenceSession(tmp_path / "out.onnx").run(None, {"x0": node.feed["x0"], "x1": router})
    np.testing.assert_allclose(portable[0], expected, rtol=1e-4, atol=1e-4)
