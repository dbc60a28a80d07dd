"""Kernels that work otherwise on large operands, in blocks, vectors or threads, than on those of ONNX's cases."""

import numpy as np
import onnx
import pytest

import ferrule
from one_node import OneNode, assert_same, ints, normal, uniform_integers


@pytest.mark.parametrize(
    "shapes", [((70001,), (70001,)), ((301, 1), (1, 333)), ((7, 1, 5000), (3, 1)), ((), (9, 9001))]
)
def test_broadcast_integers_and_bools(shapes):
    a, b = (uniform_integers(-9, 9, *shape, 1).reshape(shape) + i for i, shape in enumerate(shapes))
    for op, expected in [("Sub", a - b), ("Less", a < b), ("Max", np.maximum(a, b))]:
        assert_same(OneNode(op, a, b).run(threads=3), [expected], 0, 0)
    assert_same(OneNode("Xor", a > 0, b > 0).run(threads=3), [(a > 0) ^ (b > 0)], 0, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int32, np.uint64])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 16, 17, 150, 500])
def test_top_k_is_a_stable_sort(dtype, largest, k):
    x = uniform_integers(0 if dtype == np.uint64 else -40, 40, 3, 500, 2, dtype=dtype)
    keys = np.float64(x)
    if x.dtype.kind == "f":
        x[0, 7::50], x[1, ::9] = np.nan, -0.0
        keys = np.nan_to_num(np.float64(x), nan=99)
    order = np.argsort(-keys if largest else keys, 1, kind="stable")[:, :k]
    OneNode("TopK", x, ints(k), outputs=2, axis=1, largest=largest).gives(np.take_along_axis(x, order, 1), order)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize(("axis", "block"), [(1, 0), (-1, 0), (1, 4), (2, 32), (2, 1000)])
def test_quantizing_by_channel_and_by_block(dtype, axis, block):
    x = normal(3, 37, 700) * 40
    x.flat[:5] = [np.inf, -np.inf, 1e30, -1.2e7, 2.5e7]
    shape = [-(-size // block) if i == axis else size for i, size in enumerate(x.shape)] if block else [x.shape[axis]]
    scale, zero = abs(normal(*shape)) + np.float32(0.01), uniform_integers(0, 99, *shape, dtype=dtype)
    spread = [
        np.repeat(each, block, axis).take(range(x.shape[axis]), axis)
        if block
        else each.reshape(-1, *[1] * (2 - axis % 3))
        for each in (scale, np.float32(zero))
    ]
    quants = np.clip(np.rint(x / spread[0]) + spread[1], np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    OneNode("QuantizeLinear", x, scale, zero, axis=axis, block_size=block).gives(quants)
    restored = (quants - spread[1]) * spread[0]
    OneNode("DequantizeLinear", quants, scale, zero, axis=axis, block_size=block).gives(restored, rtol=0, atol=0)


@pytest.mark.parametrize(("a", "b"), [((1, 5), (5, 1)), ((401, 530), (530, 37)), ((2, 1, 9, 7), (3, 7, 18))])
def test_matmul_of_doubles(a, b):
    a, b = normal(*a, dtype=np.float64), normal(*b, dtype=np.float64)
    OneNode("MatMul", a, b).gives(a @ b, rtol=0, atol=1e-12)
    if a.ndim == 2:
        c = normal(len(a), 1, dtype=np.float64)
        OneNode("Gemm", a.T, b.T, c, transA=1, transB=1, alpha=2.0, beta=0.5).gives(
            2 * a @ b + c / 2, rtol=0, atol=1e-12
        )


@pytest.mark.parametrize(
    "equation", ["bij,jk,bkl->bil", "ij,jk,kl,lm", "...i,ij,...j->...", "ii,ij,k->kj", "ab,cd,bc->"]
)
def test_einsum_of_many_operands(equation):
    terms = equation.partition("->")[0].replace("...", "z").split(",")
    operands = [normal(*(2 + ord(label) % 7 for label in term)) for term in terms]
    OneNode("Einsum", *operands, equation=equation).gives(np.einsum(equation, *operands), atol=1e-4)


@pytest.mark.parametrize("length", [1, 2, 6])
def test_many_short_rows(length):
    x = normal(30, 21, length)
    x[0, 0], x[0, 1, 0], x[0, 2, 0] = -np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        OneNode("Softmax", x).gives(np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    OneNode("ReduceMean", x, ints(-1), keepdims=0).gives(x.mean(-1))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("regions", [1, 40])
def test_roi_align(mode, regions):
    boxes = np.sort(normal(regions, 2, 2) * 15 + 15, 1).reshape(-1, 4)
    images = uniform_integers(0, 2, regions)
    OneNode(
        "RoiAlign", normal(2, 11, 30, 31), boxes, images, mode=mode, output_height=3, output_width=2
    ).matches_reference()


@pytest.mark.parametrize("groups", [1, 2])
def test_deformable_convolution(groups):
    offsets, mask = normal(2, groups * 12, 9, 6) * 3, normal(2, groups * 6, 9, 6)
    settings = {"pads": [1, 1, 1, 1], "strides": [1, 2], "dilations": [2, 1], "offset_group": groups}
    node = OneNode("DeformConv", normal(2, 18, 9, 11), normal(5, 18, 2, 3), offsets, normal(5), mask, **settings)
    node.matches_onnxruntime(atol=1e-4)


@pytest.mark.parametrize("activation", ["Tanh", "Relu"])
def test_rnn(activation):
    weights = normal(2, 20, 7) / 4, normal(2, 20, 20) / 6, normal(2, 40), np.int32([5, 2, 4])
    settings = {"hidden_size": 20, "direction": "bidirectional", "activations": [activation, "Tanh"]}
    OneNode("RNN", normal(5, 3, 7), *weights, outputs=2, **settings).matches_onnxruntime()


@pytest.mark.parametrize(("op", "mean", "deviation"), [("RandomUniform", 0.5, 12**-0.5), ("RandomNormal", 0, 1)])
def test_random_floats_have_their_moments_on_any_number_of_threads(op, mean, deviation):
    node = OneNode(op, shape=[200001], seed=3.0)
    (x,), (again,) = node.run(threads=1), node.run(threads=3)
    assert x.tobytes() == again.tobytes()
    assert (x.mean(), x.std()) == pytest.approx((mean, deviation), abs=0.01)
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize("depth", [258, 259, 40000])
def test_integer_matmul_of_two_activations_is_exact_and_wraps(depth):
    a, b = np.full((2, 3, depth), 255, np.uint8), uniform_integers(-128, -126, depth, 5, dtype=np.int8)
    model = OneNode("MatMulInteger", a, b, None, np.int8(127)).model(["x3"], static=True)
    results = ferrule.InferenceSession(model.SerializeToString()).run(None, {"x0": a, "x1": b})
    assert_same(results, [np.int32(np.int64(a) @ (np.int64(b) - 127))], 0, 0)


def test_integer_weights_that_a_branch_captures_stay_exact():
    a, w = uniform_integers(0, 255, 64, 200, dtype=np.uint8), uniform_integers(-128, 127, 200, 96, dtype=np.int8)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]> g (uint8[64, 200] a, bool c) => (y) {
        y = If(c) <then_branch = t () => (p) { p = MatMulInteger(a, w) },
                   else_branch = e () => (q) { q = Cast<to = 6>(a) }> }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    session = ferrule.InferenceSession(model.SerializeToString(), ferrule.SessionOptions(matmul_precision="high"))
    assert_same(session.run(None, {"a": a, "c": np.array(True)}), [np.int32(a) @ np.int32(w)], 0, 0)


@pytest.mark.parametrize("channels", [1, 24])
def test_a_large_max_pool(channels):
    settings = {"kernel_shape": [5, 9], "pads": [2, 0, 1, 4], "dilations": [2, 1]}
    OneNode("MaxPool", normal(2, channels, 40, 70), **settings).matches_onnxruntime()


@pytest.mark.parametrize(("dtype", "mode"), [(np.float32, "nearest"), (np.float32, "linear"), (np.uint8, "nearest")])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_resizing_a_picture_with_its_channels_last(dtype, mode, channels):
    x = uniform_integers(0, 255, 2, 33, 21, channels, dtype=dtype)
    OneNode("Resize", x, None, None, ints(2, 20, 50, channels), mode=mode).matches_reference(atol=1e-3)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 3, 20])
def test_top_k_and_hardmax_of_long_rows(largest, k):
    x = np.round(normal(4, 3001), 1)
    x[1, 2500], x[2, 0], x[3, -1] = np.nan, np.nan, 9
    keys = np.nan_to_num(x, nan=99)
    order = np.argsort(-keys if largest else keys, 1, kind="stable")[:, :k]
    OneNode("TopK", x, ints(k), outputs=2, largest=largest).gives(np.take_along_axis(x, order, 1), order)
    OneNode("Hardmax", x).gives(np.float32(np.arange(3001) == keys.argmax(1)[:, None]))


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("shape", [(3, 7, 600), (2, 1, 5), (1, 900, 9)])
def test_cumulative_sums_of_columns(exclusive, reverse, shape):
    x = uniform_integers(-9, 9, *shape)
    sums = np.flip(np.flip(x, 1).cumsum(1), 1) if reverse else x.cumsum(1)
    OneNode("CumSum", x, np.int64(1), exclusive=exclusive, reverse=reverse).gives(sums - x * exclusive)


@pytest.mark.parametrize("planes", [2, 3])
def test_transposing_a_few_planes(planes):
    for x in (normal(planes, 40003), normal(40003, planes)):
        OneNode("Transpose", x).gives(x.T, rtol=0, atol=0)


def test_a_long_range():
    OneNode("Range", *ints(7, -400000, -3)).gives(np.arange(7, -400000, -3))
