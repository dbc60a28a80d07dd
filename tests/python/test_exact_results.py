"""Results that the faster ways of computing must not change: counts, comparisons, integer sums and rounding."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import ferrule
from one_node import OneNode, assert_same, normal, run_on_onnxruntime, uniform_integers
from small_models import parse, run

MASK = np.float32(normal(1, 32, 24, 24) > 2.4)
LEARNED, ONES = normal(32, 32, 3, 3), np.ones((32, 32, 3, 3), np.float32)


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def run_convolution(nodes, weights, x=MASK):
    """The result, and whether Winograd's algorithm ran."""
    text = f"g (float[1, 32, 24, 24] x) => (y) <float zero = {{0}}, int64 two = {{2}}, bool yes = {{1}}> {{ {nodes} }}"
    model = with_weights(text, w=weights)
    session = ferrule.InferenceSession(model.SerializeToString(), ferrule.SessionOptions(enable_profiling=True))
    (y,) = session.run(None, {"x": x})
    kernels = {event.kernel for event in session.engine.take_profile().events}
    return y, run_on_onnxruntime(model, {"x": x})[0], "winograd" in kernels


@pytest.mark.parametrize(
    "weights", [ONES, np.round(LEARNED * 2), np.round(LEARNED * 2) / 16], ids=["ones", "whole", "dyadic"]
)
def test_a_convolution_of_whole_numbers_is_exact(weights):
    y, expected, _ = run_convolution("y = Conv (x, w)", weights)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("factor", [1 / 288, 0.1, 2**-9])
@pytest.mark.parametrize("weights", [ONES, np.round(LEARNED * 2)], ids=["ones", "whole"])
def test_a_count_is_scaled_after_it_is_summed(weights, factor):
    nodes = f"c = Conv (x, w) k = Constant <value_float = {factor}> () y = Mul (c, k)"
    y, expected, _ = run_convolution(nodes, weights, x=1 - MASK)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("y = Conv (x, w)", ONES / 9),
        (
            "m = Greater (x, zero) f = Cast <to = 1> (m) t = Transpose <perm = [0, 1, 3, 2]> (f) y = Conv (t, w)",
            LEARNED,
        ),
        ("c = Conv (x, w) y = Equal (c, zero)", LEARNED),
        ("c = Conv (x, w) r = Relu (c) p = MaxPool <kernel_shape = [1, 2]> (r) y = Less (zero, p)", LEARNED),
        ("c = Conv (x, w) y = Floor (c)", LEARNED),
        ("c = Conv (x, w) y = Sign (c)", LEARNED),
        ("c = Conv (x, w) y = Cast <to = 9> (c)", LEARNED),
        (
            "c = Conv (x, w) y = Loop (two, yes) <body = b (int64 i, bool go) => (bool on, bool[?, ?, ?, ?] z) {"
            " on = Identity (go) z = Equal (c, zero) }>",
            LEARNED,
        ),
    ],
)
def test_a_window_of_zeros_gives_exactly_zero_where_that_shows(nodes, weights):
    y, expected, used_winograd = run_convolution(nodes, weights, MASK * (np.arange(24) < 9))
    assert not used_winograd
    np.testing.assert_array_equal(y == 0, expected == 0)


@pytest.mark.parametrize("nodes", ["c = Conv (x, w) y = Relu (c)", "c = Conv (x, w) d = Conv (c, w) y = Round (d)"])
def test_learned_layers_keep_winograd(nodes):
    assert run_convolution(nodes, LEARNED)[2]


LIMITS = np.int32([2**31 - 1, -(2**31) + 1, 2**31 - 900, 5])
TINY, STEP, MIDDLE = np.float32(2**-28), np.float32(1 / 16), np.uint8(128)
X, W = uniform_integers(0, 256, 1, 6, dtype=np.uint8), np.int8([[90] * 6, [-90] * 6, [90] * 6, [1] * 6])
LEVELS = np.uint8([[192, 64, 192, 128]])


@pytest.mark.parametrize(
    ("product", "axes"),
    [("Conv (a, b, c)", (..., None, None)), ("Gemm <transB = 1> (a, b, c)", ...)],
    ids=["Conv", "Gemm"],
)
def test_a_dequantized_bias_at_the_end_of_its_range_does_not_wrap(product, axes):
    text = f"""g (uint8{list(X[axes].shape)} x) => (y) {{
        a = DequantizeLinear (x, half) b = DequantizeLinear (w, tiny) c = DequantizeLinear (bias, both)
        sum = {product} y = QuantizeLinear (sum, step, middle) }}"""
    scales = {"half": np.float32(0.5), "tiny": TINY, "both": TINY / 2, "step": STEP, "middle": MIDDLE}
    assert_same(run(with_weights(text, w=W[axes], bias=LIMITS, **scales), x=X[axes]), [LEVELS[axes]], 0, 0)


def test_nor_does_that_of_a_quantized_operator():
    x, w = (np.float32(0.5), np.uint8(0)), (TINY, np.int8(0))
    axes = (..., None, None)
    OneNode("QLinearConv", X[axes], *x, W[axes], *w, STEP, MIDDLE, LIMITS).gives(LEVELS[axes])
    OneNode("com.microsoft.QGemm", X, *x, W, *w, LIMITS, STEP, MIDDLE, transB=1).gives(LEVELS)


def test_a_very_deep_dequantized_product_does_not_wrap():
    text = "g (uint8[1, 70000] x) => (y) { a = DequantizeLinear (x, s) b = DequantizeLinear (w, s) y = MatMul (a, b) }"
    model = with_weights(text, w=np.full((70000, 2), 127, np.int8), s=np.float32(1))
    assert_same(
        run(model, x=np.full((1, 70000), 255, np.uint8)), [np.full((1, 2), 70000 * 127 * 255.0, np.float32)], 1e-3, 0
    )


@pytest.mark.parametrize(("counter", "condition"), [("[1]", "[1]"), ("[N]", ""), ("", "[1]"), ("", "")])
def test_a_loop_gives_its_counter_and_its_condition_the_declared_rank(counter, condition, cli, save, tmp_path):
    model = parse(f"""g (int64 trips, bool go) => (counters, conditions) {{
        counters, conditions = Loop (trips, go) <body = b (int64{counter} i, bool{condition} c) => (on, j, d) {{
            on = Identity (c) j = Identity (i) d = Identity (c) }}> }}""")
    expected = [np.arange(3).reshape(3, *[1] * bool(counter)), np.ones((3, *[1] * bool(condition)), bool)]
    cli.run("build", save(model), "-o", "model.engine")
    cli.run("optimize", "model.onnx", "-o", "optimized.onnx")
    for name in ("model.onnx", "model.engine", "optimized.onnx"):
        assert_same(ferrule.InferenceSession(tmp_path / name).run(None, {"trips": 3, "go": True}), expected, 0, 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "casts",
    [
        "y = Cast <to = 1> (p)",
        "f = Cast <to = 1> (h) y = CastLike (p, f)",
        "same = Cast <to = {half}> (p) y = Cast <to = 1> (same)",
        "t = Transpose (p) f = Cast <to = 1> (t) y = Relu (f)",
        "f = Cast <to = 1> (h) s = Mul (f, f) n = Cast <to = {half}> (s) y = Cast <to = 1> (n)",
    ],
)
def test_a_cast_always_gives_a_rounded_value(casts, dtype):
    half = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    text = f"g ({np.dtype(dtype).name}[N] h) => (y) {{ p = Mul (h, h) {casts.format(half=half)} }}"
    h = (normal(99) * 200).astype(dtype)
    with np.errstate(over="ignore"):
        expected = np.float32((np.float32(h) ** 2).astype(dtype))
    assert_same(run(parse(text, opset=22), h=h), [expected], 0, 0)


def test_values_between_16_bit_operators_stay_float():
    model = parse("g (float16[1] x) => (y) { square = Mul (x, x) y = Div (square, x) }")
    assert_same(run(model, x=np.float16([1000])), [np.float16([1000])], 0, 0)
