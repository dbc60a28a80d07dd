"""Gradients against differences in float64, and the tuned float32 kernels against those gradients."""

import numpy as np
import pytest

import ferrule as fr
from training_cases import LARGE_LAYERS, LAYERS, OPERATIONS, as_tuple, assert_all_close, case, values_and_gradients


def operator(name, *shapes, extra=(), outputs=1, is_positive=False, **attributes):
    def function(L, *x):
        constants = [None if value is None else fr.tensor(value) for value in extra]
        return fr.call_operator(name, [*x, *constants], attributes, outputs)

    return case(function, *shapes, is_positive=is_positive)


def bounded(name):
    return case(lambda L, x: fr.call_operator(name, [x.tanh() * 0.9]), (5,))


def scatter(name, indices, **attributes):
    return lambda L, x, updates: fr.call_operator(name, [x, fr.tensor(indices), updates], attributes)[0].sin()


def with_lengths(L, x, w, r, peepholes):
    inputs = [x, w, r, None, fr.tensor([3, 1], np.int32), None, None, peepholes]
    return fr.call_operator("LSTM", inputs, {"hidden_size": 1, "direction": "bidirectional"}, 3)


def with_an_empty_sequence(L, x, w, r, state):
    return fr.call_operator("GRU", [x, w, r, None, fr.tensor([0, 2], np.int32), state], {"hidden_size": 1}, 2)


def regions(name, boxes, *extra, **attributes):
    def function(L, x):
        inputs = [x, fr.tensor(boxes, x.dtype), *map(fr.tensor, extra)]
        return fr.call_operator(name, inputs, attributes)[0].sin()

    return case(function, (2, 2, 4, 5))


BOXES = [[0.3, 0.2, 3.6, 2.9], [-2, 1, 2.5, 6], [0.3, 0.2, 3.1, 2.2]]
GATES = ["HardSigmoid", "ScaledTanh", "Softsign", "Affine", "Elu", "Softplus"]

# What only imported models use.
OPERATORS = {
    **{name: operator(name, (7,)) for name in ("Selu", "HardSigmoid", "HardSwish", "Swish", "Mish", "Floor")},
    **{name: operator(name, (2, 3), (3,)) for name in ("PRelu", "Sum", "Mean", "RMSNormalization")},
    **{name: operator(name, (2, 3), extra=[[1]]) for name in ("ReduceL1", "ReduceL2", "ReduceSumSquare")},
    **{
        name: operator(name, (1, 2, 3, 2))
        for name in ("GlobalAveragePool", "GlobalMaxPool", "Flatten", "Transpose", "Trilu")
    },
    "Reciprocal": operator("Reciprocal", (3,), is_positive=True),
    "Gemm": operator("Gemm", (3, 2), (3, 4), (1, 4), transA=1, alpha=0.5, beta=2.0),
    "Gemm of transposes": operator("Gemm", (3, 2), (4, 3), transA=1, transB=1),
    "Conv in one axis": operator("Conv", (1, 2, 6), (2, 2, 2), auto_pad="SAME_LOWER", strides=[1]),
    "Conv in three": operator("Conv", (1, 1, 3, 3, 4), (2, 1, 2, 2, 3), auto_pad="SAME_UPPER", strides=[1, 2, 2]),
    "InstanceNormalization": operator("InstanceNormalization", (2, 2, 3), (2,), (2,)),
    "Clip by tensors": case(lambda L, x, bound: fr.call_operator("Clip", [x, -bound.abs(), bound.abs()]), (9,), ()),
    "Pad": case(lambda L, x, value: fr.call_operator("Pad", [x, fr.tensor([1, -1, 0, 2]), value])[0].sin(), (2, 3), ()),
    "Slice backwards": operator("Slice", (3, 5), extra=[[2, -1], [0, -9], [0, 1], [-1, -2]]),
    "Tile": operator("Tile", (2, 3), extra=[[2, 3]]),
    "GatherND": operator("GatherND", (2, 3, 2), extra=[[[1, 2], [1, 2], [0, 0]]]),
    "ScatterND": case(scatter("ScatterND", [[2], [0]]), (3, 2), (2, 2)),
    "ScatterElements": case(scatter("ScatterElements", [[2, 2], [0, 1]], axis=1, reduction="add"), (2, 3), (2, 2)),
    "GRU that resets first": operator("GRU", (2, 2, 2), (1, 3, 2), (1, 3, 1), (1, 6), outputs=2, hidden_size=1),
    "InstanceNormalization of single values": operator("InstanceNormalization", (3, 2), (2,), (2,)),
    "GRU with an empty sequence": case(with_an_empty_sequence, (2, 2, 1), (1, 3, 1), (1, 3, 1), (1, 2, 1)),
    **{name: bounded(name) for name in ("Asin", "Acos", "Atanh")},
    **{name: operator(name, (7,)) for name in ("Atan", "Sinh", "Cosh", "Asinh", "Expm1", "Softsign", "Celu", "Shrink")},
    "ThresholdedRelu": operator("ThresholdedRelu", (7,), alpha=0.1),
    "Acosh": case(lambda L, x: fr.call_operator("Acosh", [x + 1]), (5,), is_positive=True),
    **{name: operator(name, (2, 3), is_positive=True) for name in ("Log1p", "ReduceLogSum")},
    "Mod": operator("Mod", (5,), (5,), fmod=1),
    "CumSum": operator("CumSum", (2, 4), extra=[1], exclusive=1),
    "TopK": case(lambda L, x: fr.call_operator("TopK", [x, fr.tensor([2])], {}, 2)[0].sin(), (2, 4)),
    **{
        f"Pad by {mode}": operator("Pad", (2, 3), extra=[[1, 2, 0, 1]], mode=mode)
        for mode in ("reflect", "edge", "wrap")
    },
    "DepthToSpace": operator("DepthToSpace", (1, 4, 1, 2), blocksize=2),
    "SpaceToDepth": operator("SpaceToDepth", (1, 1, 2, 4), blocksize=2),
    "CenterCropPad": operator("CenterCropPad", (2, 4), extra=[[4, 2]]),
    "ReverseSequence": operator("ReverseSequence", (3, 2), extra=[[3, 2]]),
    "GatherND in batches": operator("GatherND", (2, 3, 2), extra=[[[2], [0]]], batch_dims=1),
    "TensorScatter": operator("TensorScatter", (2, 4, 2), (2, 2, 2), extra=[[1, 2]]),
    **{f"LpNormalization {p}": operator("LpNormalization", (2, 3), p=p) for p in (1, 2)},
    "LRN": operator("LRN", (1, 5, 2, 1), size=4, alpha=0.5),
    "GroupNormalization": operator("GroupNormalization", (2, 4, 3), (4,), (4,), num_groups=2),
    "RNN": operator(
        "RNN", (3, 2, 2), (2, 3, 2), (2, 3, 3), (2, 6), outputs=2, hidden_size=3, direction="bidirectional"
    ),
    **{
        f"Resize, {mode}": operator("Resize", (1, 2, 3, 4), extra=[None, None, [1, 2, 5, 3]], mode=mode)
        for mode in ("nearest", "linear", "cubic")
    },
    **{
        f"GridSample, {mode}, {padding}": operator(
            "GridSample",
            (1, 2, 3, 4),
            (1, 2, 3, 2),
            mode=mode,
            padding_mode=padding,
            align_corners=int(mode == "cubic"),
        )
        for mode in ("nearest", "linear", "cubic")
        for padding in ("zeros", "border", "reflection")
    },
    "Resize of a crop": operator(
        "Resize",
        (3, 4),
        extra=[[0.2, 0.1, 0.9, 1.3], None, [2, 5]],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
    ),
    "AffineGrid": operator("AffineGrid", (2, 2, 3), extra=[[2, 1, 2, 3]]),
    "Einsum": operator("Einsum", (2, 1, 3), (2, 3, 2), (4,), equation="...ij,...jk,l->...ki"),
    "Einsum that broadcasts": operator("Einsum", (1, 3), (2, 3), equation="...j,...j"),
    "Einsum of a diagonal": operator("Einsum", (3, 3, 2), equation="iij->i"),
    "Attention": operator("Attention", (1, 2, 3, 2), (1, 1, 3, 2), (1, 1, 3, 3), is_causal=1),
    "Attention with a trained bias": operator(
        "Attention", (1, 1, 2, 2), (1, 1, 3, 2), (1, 1, 3, 2), (2, 3), softcap=2.0
    ),
    "SoftmaxCrossEntropyLoss": operator("SoftmaxCrossEntropyLoss", (2, 3), extra=[[2, 0]]),
    "depthwise Conv": operator("Conv", (2, 3, 4, 5), (3, 1, 3, 3), group=3, pads=[1, 0, 1, 2]),
    "strided depthwise Conv": operator("Conv", (2, 3, 5, 5), (3, 1, 3, 3), group=3, pads=[1] * 4, strides=[2, 2]),
    "LSTM with lengths": case(with_lengths, (3, 2, 1), (2, 4, 1), (2, 4, 1), (2, 3)),
    "LSTM of other gates": operator(
        "LSTM",
        (3, 2, 1),
        (2, 4, 1),
        (2, 4, 1),
        outputs=3,
        hidden_size=1,
        direction="bidirectional",
        activations=GATES,
        clip=0.9,
        input_forget=1,
    ),
    "GRU with the batch first": operator(
        "GRU", (2, 3, 2), (1, 6, 2), (1, 6, 2), outputs=2, hidden_size=2, layout=1, activations=["LeakyRelu", "Tanh"]
    ),
    **{
        f"{name} by {reduction}": case(scatter(name, indices, reduction=reduction), (3, 2), (3, 2))
        for name, indices in (("ScatterND", [[2], [0], [2]]), ("ScatterElements", [[2, 1], [0, 1], [2, 0]]))
        for reduction in ("mul", "max", "min", "mean")
    },
    "CumProd": operator("CumProd", (2, 5), extra=[1]),
    "CumProd backwards": operator("CumProd", (3, 2), extra=[-2], exclusive=1, reverse=1),
    "LogCumSumExp": operator("LogCumSumExp", (2, 5), axis=1),
    "Det": operator("Det", (2, 4, 4)),
    "Det of one number": operator("Det", (1, 1)),
    "Col2Im": operator("Col2Im", (1, 8, 6), extra=[[4, 3], [2, 2]], pads=[1, 0, 0, 1], strides=[2, 1]),
    **{f"GlobalLpPool {p}": operator("GlobalLpPool", (1, 2, 3), p=p) for p in (1, 2, 3)},
    "LpPool": operator("LpPool", (1, 2, 4, 4), kernel_shape=[3, 2], strides=[2, 1], ceil_mode=1, p=3),
    "DFT": operator("DFT", (2, 5, 2)),
    "DFT of reals, padded": operator("DFT", (3, 2, 1), extra=[6, 0], onesided=1),
    "DFT back, cut short": operator("DFT", (1, 5, 2), extra=[3], inverse=1),
    **{f"DFT back to {n} reals": operator("DFT", (1, 4, 2), extra=[n], inverse=1, onesided=1) for n in (4, 7, 10)},
    "STFT": case(lambda L, x, window: fr.call_operator("STFT", [x, fr.tensor(2), window]), (2, 9, 1), (4,)),
    "DeformConv": operator(
        "DeformConv",
        (1, 4, 3, 4),
        (2, 2, 2, 2),
        (1, 16, 2, 2),
        (2,),
        (1, 8, 2, 2),
        group=2,
        offset_group=2,
        strides=[1, 2],
    ),
    **{
        f"RoiAlign, {mode}": regions("RoiAlign", BOXES, [1, 0, 1], mode=mode, output_height=2)
        for mode in ("avg", "max")
    },
    "MaxRoiPool": regions("MaxRoiPool", [[1, *box] for box in BOXES], pooled_shape=[2, 2]),
    "GroupedMatMul": case(
        lambda L, x, w, bias: fr.call_operator("GroupedMatMul", [x, w, fr.tensor([[2, 0], [2, 2]]), bias]),
        (2, 3),
        (3, 3, 2),
        (3, 2),
    ),
    "OneHot": case(lambda L, x: fr.call_operator("OneHot", [fr.tensor([2, 0]), fr.tensor(3), x])[0].sin(), (2,)),
    "Range": case(lambda L, x: fr.call_operator("Range", [x[0], x[0] + 2.5 * x[1], x[1]])[0].to(x.device).sin(), (2,)),
    "Unique": case(lambda L, x: fr.call_operator("Unique", [fr.cat([x, x])], {"axis": 0})[0].sin(), (3, 2)),
}


def prepared(cases, name, dtype, device="cpu"):
    """A function of no arguments, and the tensors that it depends on."""
    chosen = cases[name]
    inputs = [fr.tensor(array, requires_grad=True) for array in chosen.arrays(dtype)]
    if callable(chosen.function):
        return lambda: chosen.function(fr, *inputs), inputs
    fr.manual_seed(1)
    make, call = chosen.function
    module = make(fr)
    for parameter in module.parameters():
        parameter.data += fr.randn(parameter.shape) / 8
    module.to(dtype).to(device)
    return lambda: call(fr, module, *inputs), [*inputs, *module.parameters()]


SMALL = OPERATIONS | OPERATORS | LAYERS


@pytest.mark.parametrize("name", SMALL)
def test_differences_agree_to_first_and_second_order(name):
    function, variables = prepared(SMALL, name, np.float64)
    assert fr.gradcheck(lambda *_: function(), variables, atol=1e-7, rtol=1e-5)
    assert fr.gradgradcheck(lambda *_: function(), variables, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("name", SMALL | LARGE_LAYERS)
def test_float32_agrees_with_float64_on_any_number_of_threads(name):
    def results(dtype, threads):
        fr.set_num_threads(threads)
        function, variables = prepared(SMALL | LARGE_LAYERS, name, dtype)
        return values_and_gradients(fr, function(), variables)

    narrow = results(np.float32, 1)
    assert_all_close(results(np.float32, 3), narrow, 0)
    assert_all_close(narrow, results(np.float64, 0), 1e-4)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_history_does_not_change_the_result(name):
    function, _ = prepared(OPERATORS, name, np.float64)
    outputs = [y.detach().numpy() for y in as_tuple(function())]
    with fr.no_grad():
        assert_all_close(outputs, [y.numpy() for y in as_tuple(function())], 1e-9)


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (lambda x: fr.call_operator("Det", [x]), [[0, 2], [0, 3]], [[3, 0], [-2, 0]]),
        (lambda x: fr.call_operator("CumProd", [x, fr.tensor(0)]), [2, 0, 3], [1, 8, 0]),
        (lambda x: fr.call_operator("GlobalLpPool", [x]), [[[0, 0]]], [[[0, 0]]]),
        (
            lambda x: fr.call_operator("ScatterND", [x[:1], fr.tensor([[0], [0]]), x[1:]], {"reduction": "mul"}),
            [2, 0, 3],
            [0, 6, 0],
        ),
    ],
)
def test_zeros_have_gradients_too(function, values, expected):
    x = fr.tensor(values, np.float64, requires_grad=True)
    function(x)[0].sum().backward()
    assert x.grad.tolist() == expected


@pytest.mark.parametrize("name", [name for name in OPERATORS if name.startswith(("LSTM", "GRU"))])
def test_a_recurrence_by_steps_means_what_the_operator_does(name, tmp_path):
    class Whole(fr.Module):
        def forward(self, *inputs):
            return OPERATORS[name].function(fr, *inputs)

    arrays = OPERATORS[name].arrays(np.float32)
    fr.export(Whole(), tuple(arrays), tmp_path / "model.onnx", batch_axis=None)
    expected = fr.InferenceSession(tmp_path / "model.onnx").run(None, {f"input_{i}": x for i, x in enumerate(arrays)})
    assert_all_close([y.numpy() for y in Whole()(*map(fr.tensor, arrays))], expected, 1e-5)


def test_dropout_passes_the_check_with_a_fixed_seed():
    def dropped(x):
        fr.manual_seed(3)
        return fr.nn.Dropout(0.4)(x * x)

    x = fr.randn(9, dtype=np.float64, requires_grad=True)
    assert fr.gradcheck(dropped, x)
    assert fr.gradgradcheck(dropped, x)


def test_the_checker_finds_a_wrong_gradient():
    x = fr.tensor([1, 2], np.float64, requires_grad=True)
    with pytest.raises(
        fr.InvalidArgumentError, match="output element 0 by element 0 of input 0 is 1, but differences give"
    ):
        fr.gradcheck(lambda x: x * x.detach(), x)
    with pytest.raises(fr.InvalidArgumentError, match="differences need double"):
        fr.gradcheck(fr.sin, fr.ones(1, requires_grad=True))
