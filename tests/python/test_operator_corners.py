"""The corners of the standard operators that the conformance suite leaves out."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, parser

import ferrule
from one_node import OneNode, assert_same, floats, ints, normal, uniform_integers, words

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def test_slice_agrees_with_python():
    x = normal(2, 5)
    bounds = [LOWEST, -6, -5, -1, 0, 2, 5, HIGHEST]
    session = ferrule.InferenceSession(OneNode("Slice", x, *[ints(1)] * 4).model().SerializeToString())
    for start, end, step in itertools.product(bounds, bounds, [LOWEST, -2, -1, 1, 3, HIGHEST]):
        feed = {"x0": x, "x1": ints(start), "x2": ints(end), "x3": ints(1), "x4": ints(step)}
        # Unlike Python, ONNX clamps a start before the first element to that element, whatever the step.
        np.testing.assert_array_equal(session.run(None, feed)[0], x[:, max(start, -5) : end : step])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_integers_truncate_and_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = np.array([7, -7, 7, -7, low], dtype), np.array([2, 2, -2, -2, -1], dtype)
    OneNode("Div", a, b).gives(np.array([3, -3, -3, 3, low], dtype))
    OneNode("Mod", a, b).gives(np.array([1, 1, -1, -1, 0], dtype))
    OneNode("Mod", a, b, fmod=1).gives(np.array([1, -1, 1, -1, 0], dtype))
    OneNode("Add", dtype([high]), dtype([1])).gives(dtype([low]))
    OneNode("Abs", dtype([low])).gives(dtype([low]))


def test_large_integers_stay_exact():
    big = 2**62 + 1
    OneNode("Pow", ints(3, -1, 2), ints(39, -3, -1)).gives(ints(3**39, -1, 0))
    OneNode("ReduceSum", ints(big, 2)).gives(ints(big + 2))
    OneNode("MatMul", ints(big, 1), ints(1, 1)).gives(np.int64(big + 1))
    OneNode("Range", *ints(big, big + 2, 1)).gives(ints(big, big + 1))
    OneNode("Cast", words(str(big), " +2.9", "-1e2"), to=TensorProto.INT64).gives(ints(big, 2, -100))
    OneNode("BitShift", np.uint8([1, 1]), np.uint8([7, 8]), direction="LEFT").gives(np.uint8([128, 0]))


@pytest.mark.parametrize("shapes", [[(2, 1), (2, 1), (2, 3)], [(), (1,), (40,)], [(2, 1, 1), (), (3, 1), (4, 1, 3, 1)]])
def test_a_later_input_may_be_the_one_that_gives_the_shape(shapes):
    inputs = [normal(*shape, dtype=np.float64) + i for i, shape in enumerate(shapes)]
    stacked = np.stack(np.broadcast_arrays(*inputs))
    for op, function in [("Sum", np.sum), ("Mean", np.mean), ("Max", np.max), ("Min", np.min)]:
        OneNode(op, *inputs).gives(function(stacked, axis=0))
    integers = [np.int64(100 * value) for value in inputs]
    OneNode("Max", *integers).gives(np.int64(100 * stacked).max(axis=0))


def test_numbers_become_text_and_back():
    numbers, texts = floats(0.1, -2, np.inf, -np.inf, np.nan), words("0.1", "-2", "INF", "-INF", "NaN")
    OneNode("Cast", numbers, to=TensorProto.STRING).gives(texts)
    OneNode("Cast", texts, to=TensorProto.FLOAT).gives(numbers, rtol=0, atol=0)


def test_nan_propagates():
    x = floats(1, np.nan, -1)
    for op in ["Relu", "Sigmoid", "Tanh", "Sign", "HardSigmoid", "HardSwish", "Gelu", "Elu", "Softplus", "Mish", "Erf"]:
        np.testing.assert_array_equal(np.isnan(OneNode(op, x).run()[0]), np.isnan(x), op)
    for op, function in [("Max", np.maximum), ("Min", np.minimum)]:
        OneNode(op, x, np.roll(x, 1)).gives(function(x, np.roll(x, 1)))
        OneNode(f"Reduce{op}", x).gives(floats(np.nan))
        OneNode(f"Arg{op}", x).gives(ints(1))
    OneNode("Clip", x, np.float32(0), np.float32(0.5)).gives(floats(0.5, np.nan, 0))
    OneNode("TopK", x, ints(2), outputs=2).gives(floats(np.nan, 1), ints(1, 0))


def test_large_arguments_do_not_overflow():
    x = floats(-1000, 1000)
    OneNode("Sigmoid", x).gives(floats(0, 1))
    OneNode("Softplus", x).gives(floats(0, 1000))
    OneNode("LogSoftmax", x).gives(floats(-2000, 0))
    OneNode("ReduceLogSumExp", x).gives(floats(1000))
    OneNode("ReduceLogSumExp", floats(-np.inf, -np.inf)).gives(floats(-np.inf))


EMPTY = normal(2, 0, 3)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (OneNode("ReduceSum", EMPTY, ints(1)), np.zeros((2, 1, 3))),
        (OneNode("ReduceProd", EMPTY, ints(1), keepdims=0), np.ones((2, 3))),
        (OneNode("ReduceMax", EMPTY, ints(1, 2)), np.full((2, 1, 1), -np.inf)),
        (OneNode("ReduceMean", EMPTY, ints(2)), np.zeros((2, 0, 1))),
        (OneNode("Concat", EMPTY, normal(2, 1, 3), EMPTY, axis=1), normal(2, 1, 3)),
        (OneNode("MatMul", normal(0, 3), normal(3)), np.zeros(0)),
        (OneNode("MatMul", normal(4, 0), EMPTY), np.zeros((2, 4, 3))),
        (OneNode("Gemm", normal(2, 0), normal(0, 3), normal(3)), np.tile(normal(3), (2, 1))),
        (OneNode("Einsum", EMPTY, EMPTY, equation="bij,bik->jk"), np.zeros((3, 3))),
        (OneNode("Conv", normal(0, 2, 4, 4), normal(3, 2, 3, 3)), np.zeros((0, 3, 2, 2))),
        (OneNode("Conv", normal(1, 0, 2), normal(1, 0, 1), floats(5)), np.full((1, 1, 2), 5)),
        (OneNode("MaxPool", normal(0, 2, 4), kernel_shape=[2]), np.zeros((0, 2, 3))),
        (OneNode("Pad", EMPTY, ints(0, 1, 0, 0, 1, 0)), np.zeros((2, 2, 3))),
        (OneNode("Gather", normal(2, 5, 3), ints(), axis=1), EMPTY),
        (OneNode("ScatterND", normal(3), ints().reshape(0, 1), floats()), normal(3)),
        (OneNode("Expand", normal(2, 1, 3), ints(0, 1)), EMPTY),
        (OneNode("Tile", normal(2, 1, 3), ints(1, 0, 1)), EMPTY),
        (OneNode("Softmax", EMPTY, axis=1), EMPTY),
        (OneNode("LayerNormalization", EMPTY, normal(3)), EMPTY),
        (OneNode("Unique", EMPTY, axis=1), EMPTY),
        (OneNode("Compress", normal(2, 2, 3), np.zeros(2, bool), axis=1), EMPTY),
        (OneNode("Det", normal(0, 0)), np.ones(())),
        (OneNode("Attention", *[normal(0, 2, 4)] * 3, q_num_heads=2, kv_num_heads=2, opset=23), normal(0, 2, 4)),
    ],
    ids=lambda value: value.node.op_type if isinstance(value, OneNode) else "",
)
def test_empty_tensors(node, expected):
    node.gives(expected.astype(np.float32))


def recurrent_inputs(op, directions, with_bias):
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 5
    bias = normal(directions, 2 * width) if with_bias else None
    inputs = [normal(4, 3, 2), normal(directions, width, 2), normal(directions, width, 5) / 2, bias]
    inputs += [np.int32([4, 0, 2]), normal(directions, 3, 5)]
    return [*inputs, -normal(directions, 3, 5), normal(directions, 15)] if op == "LSTM" else inputs


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3], "activation_beta": [0.0]}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.4}),
        (
            "LSTM",
            {"activations": ["HardSigmoid", "Softsign", "Relu"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
    ],
)
def test_recurrent_layers(op, settings):
    for direction, with_bias in itertools.product(["forward", "reverse", "bidirectional"], [False, True]):
        count = 2 if direction == "bidirectional" else 1
        common = {name: value * count if isinstance(value, list) else value for name, value in settings.items()}
        common |= {"direction": direction, "hidden_size": 5, "outputs": 3 if op == "LSTM" else 2}
        inputs = recurrent_inputs(op, count, with_bias)
        node = OneNode(op, *inputs, **common)
        y, *states = node.on_onnxruntime()
        node.gives(y, *states)
        batch_first = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
        OneNode(op, *batch_first, layout=1, **common).gives(
            y.transpose(2, 0, 1, 3), *[s.swapaxes(0, 1) for s in states]
        )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("bA,c", [(2, 3), (4,)]),
        ("a...b,b->...a", [(2, 3, 4, 5), (5,)]),
        ("ij,ij,->", [(2, 3), (1, 3), ()]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape) for shape in shapes]
    OneNode("Einsum", *operands, equation=equation).gives(np.einsum(equation, *operands))


@pytest.mark.parametrize("length", [1, 2, 7, 16, 400, 1009])
def test_fourier_transforms_of_any_length(length):
    def parts(spectrum):
        return np.stack([spectrum.real, spectrum.imag], -1)

    x, exact = normal(2, 20, 2, dtype=np.float64), {"rtol": 1e-10, "atol": 1e-10}
    signal, size = x[..., 0] + 1j * x[..., 1], np.int64(length)
    OneNode("DFT", x, size).gives(parts(np.fft.fft(signal, length)), **exact)
    OneNode("DFT", x, size, inverse=1).gives(parts(np.fft.ifft(signal, length)), **exact)
    OneNode("DFT", x[..., :1], size, onesided=1).gives(parts(np.fft.rfft(signal.real, length)), **exact)
    OneNode("DFT", x, size, onesided=1, inverse=1).gives(np.fft.irfft(signal, length)[..., None], **exact)


def test_stft_takes_a_real_signal_with_or_without_its_last_axis():
    x, window = normal(2, 50), normal(20)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, 20, 1)[:, ::7] * window)
    for signal in (x, x[..., None]):
        OneNode("STFT", signal, np.int64(7), window).gives(np.stack([spectra.real, spectra.imag], -1))


def test_quantized_product_with_parameters_for_each_row_and_column():
    a, b = np.uint8([[1, 200, 3], [4, 5, 6]]), np.int8([[1, -2], [3, 4], [-100, 6]])
    a_zero, b_zero = np.uint8([1, 9]), np.int8([-1, 2])
    sums = (a - np.int32(a_zero)[:, None]) @ (b - np.int32(b_zero))
    OneNode("MatMulInteger", a, b, a_zero, b_zero).gives(sums)
    levels = np.clip(np.rint(sums * floats(0.5, 0.25)[:, None] * floats(1, 2) / 4) + 3, -128, 127).astype(np.int8)
    inputs = a, floats(0.5, 0.25), a_zero, b, floats(1, 2), b_zero, floats(4), np.int8([3])
    OneNode("QLinearMatMul", *inputs).gives(levels)


def test_attention_combines_a_boolean_mask_with_causality():
    q, k, v, mask = normal(1, 2, 3, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 5), np.array([True, False, True])
    scores = np.where(mask & np.tri(3, dtype=bool), q @ k.swapaxes(2, 3) / 2, -np.inf)
    weights = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    OneNode("Attention", q, k, v, mask, is_causal=1, opset=24).gives(weights @ v)


def test_text_beyond_ascii():
    node = OneNode("StringNormalizer", words("ÉTÉ", "Привет"), stopwords=["été"], case_change_action="UPPER")
    node.gives(words("ПРИВЕТ"))
    OneNode("RegexFullMatch", words("é" * 100_000, "e"), pattern="(é|x)*").gives(np.array([True, False]))


def run_text(text, **feed):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    return ferrule.InferenceSession(model.SerializeToString()).run(None, feed)


@pytest.mark.parametrize(("trips", "go"), [(0, True), (3, False), (3, True)])
def test_loop_grows_what_it_carries(trips, go):
    text = """main (int64 trips, bool go, float[2] x) => (float[n] grown, float[m, 2] seen) {
        grown, seen = Loop (trips, go, x) <body = step (int64 i, bool on, float[k] last)
                => (bool a, float[j] b, float[2] c) {
            a = Identity (on)
            b = Concat <axis = 0> (last, x)
            c = Neg (x)
        }>
    }"""
    x, count = floats(1, 2), trips * go
    results = run_text(text, trips=np.array(trips), go=np.array(go), x=x)
    assert_same(results, [np.tile(x, count + 1), np.tile(-x, (count, 1))], 0, 0)


@pytest.mark.parametrize("length", [0, 3])
def test_scan_backward_along_another_axis(length):
    text = """main (float[2] start, float[2, n] x) => (float[2] total, float[2, n] totals) {
        total, totals = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[2] last, float[2] item) => (float[2] a, float[2] b) {
                a = Add (last, item)
                b = Identity (a)
            }> (start, x)
    }"""
    x = normal(2, length)
    assert_same(run_text(text, start=floats(0, 0), x=x), [x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1]], 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        (OneNode("RandomUniform", shape=[40_000], low=1.0, high=3.0, seed=1.0), 2, 3**-0.5),
        (OneNode("RandomUniformLike", normal(40_000, dtype=np.float16), seed=2.0), 0.5, 12**-0.5),
        (OneNode("RandomNormal", shape=[40_000], mean=1.0, scale=2.0, seed=0.5), 1, 2),
        (OneNode("RandomNormalLike", np.zeros(40_000, bool), dtype=TensorProto.DOUBLE, seed=3.0), 0, 1),
        (OneNode("Bernoulli", np.full(40_000, 0.2), seed=4.0), 0.2, 0.4),
        (OneNode("Multinomial", np.log(floats(0.8, 0.2))[None] + 5, sample_size=40_000, seed=5.0), 0.2, 0.4),
        (OneNode("Dropout", np.ones(40_000), np.float32(0.2), np.True_, seed=6), 1, 0.5),
    ],
    ids=lambda value: value.node.op_type if isinstance(value, OneNode) else "",
)
def test_random_draws_follow_their_distribution_and_their_seed(node, mean, deviation):
    session = ferrule.InferenceSession(node.model().SerializeToString())
    first, second = (session.run(None, node.feed)[0].astype(np.float64) for _ in range(2))
    assert first.mean() == pytest.approx(mean, abs=4 * deviation / first.size**0.5)
    assert first.std() == pytest.approx(deviation, rel=0.03)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(node.run()[0], first)


def test_scatter_reduces_repeated_indices_in_any_type():
    for dtype, (reduction, function) in itertools.product(
        [np.float16, np.int8, np.uint64, bool],
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}.items(),
    ):
        x, indices, updates = ints(1, 0, 3).astype(dtype), ints(0, 1, 0), ints(100, 2, 3).astype(dtype)
        expected = x.copy()
        function.at(expected, indices, updates)
        OneNode("ScatterElements", x, indices, updates, reduction=reduction).gives(expected)


def test_constant_of_shape_takes_the_type_of_its_value():
    value = helper.make_tensor("value", TensorProto.INT16, [1], [-3])
    OneNode("ConstantOfShape", ints(), value=value).gives(np.int16(-3))


def test_results_do_not_depend_on_the_number_of_threads():
    x = normal(3, 16, 40, 40, dtype=np.float64)
    for node in [
        OneNode("Conv", x, normal(8, 16, 3, 3, dtype=np.float64)),
        OneNode("ConvTranspose", x, normal(16, 8, 3, 3, dtype=np.float64)),
        OneNode("MatMul", x, x),
        OneNode("TopK", x, ints(5), outputs=2),
        OneNode("DFT", x[..., None]),
        OneNode("LayerNormalization", x, x[0, 0, 0], outputs=3),
        OneNode("GRU", normal(50, 6, 30), normal(1, 90, 30), normal(1, 90, 30) / 9, outputs=2),
    ]:
        for threads in (2, 3, 7):
            assert_same(node.run(threads=threads), node.run(threads=1), 0, 0)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_short_rows_keeps_the_first_of_equals(largest):
    x = uniform_integers(0, 4, 200, 9).astype(np.float32)
    order = np.argsort(-x if largest else x, axis=1, kind="stable")[:, :3]
    OneNode("TopK", x, ints(3), outputs=2, largest=largest).gives(np.take_along_axis(x, order, 1), order)
    extreme = np.full((1, 4), np.iinfo(np.int64).min if largest else np.iinfo(np.int64).max)
    OneNode("TopK", extreme, ints(4), outputs=2, largest=largest).gives(extreme, ints(0, 1, 2, 3)[None])


def test_a_profile_counts_only_the_rows_that_a_gather_reads():
    node = OneNode("Gather", normal(1000, 8), ints(3, 5))
    session = ferrule.InferenceSession(node.model().SerializeToString(), ferrule.SessionOptions(enable_profiling=True))
    session.run(None, node.feed)
    rows, indices = 2 * 8 * 4, 2 * 8
    assert [event.bytes for event in session.engine.take_profile().events] == [2 * rows + indices]
