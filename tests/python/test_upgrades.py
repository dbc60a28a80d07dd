"""Operators of old opsets keep their own meaning."""

import numpy as np
import pytest
from onnx import defs, helper, numpy_helper

import ferrule
from small_models import assert_same, floats, load, of_nodes, parse, run, run_peer

X = floats(2, 3, 4)
IMAGE = floats(1, 4, 5, 6)
EMPTY = np.float32([])
CHANNEL = [floats(3), floats(1, 3)[0], floats(1, 1, 3)[0, 0], np.abs(floats(3))]
BATCH_MEAN, BATCH_VARIANCE = X.mean((0, 2)), X.var((0, 2))
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def case(op_type, opset, inputs, expected=None, outputs=1, **attributes):
    """Without `expected`, ONNX Runtime gives the answer. It has no kernels for the oldest versions."""
    expected = expected if expected is None or isinstance(expected, list) else [expected]
    count = outputs if expected is None else len(expected)
    return pytest.param(op_type, opset, inputs, attributes, count, expected, id=f"{op_type}-{opset}")


def normalized(mean, variance, scale=CHANNEL[0], bias=CHANNEL[1]):
    mean, variance, scale, bias = (v.reshape(3, -1) for v in (mean, variance, scale, bias))
    return (X - mean) / np.sqrt(variance + np.float32(1e-5)) * scale + bias


def group_normalized(scale, bias):
    groups = IMAGE.reshape(2, -1)
    standard = (groups - groups.mean(1, keepdims=True)) / np.sqrt(groups.var(1, keepdims=True) + np.float32(1e-5))
    return (standard * scale[:, None] + bias[:, None]).reshape(IMAGE.shape)


def nearest_tf_half_pixel(size, rounding):
    columns = np.clip(rounding((np.arange(size) + 0.5) * 6 / size), 0, 5)
    return IMAGE[..., columns.astype(int)]


def resize_for_nn(size, mode, rounding):
    inputs = [IMAGE, EMPTY, EMPTY, np.int64([1, 4, 5, size])]
    attributes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": mode}
    return case("Resize", 11, inputs, nearest_tf_half_pixel(size, rounding), **attributes)


CASES = [
    *(case(op, 11, [X], axis=axis) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in (0, 1, 2, -1, -2)),
    case("Softmax", 1, [X]),
    case("Softmax", 11, [floats(2, 0, 3)], floats(2, 0, 3)),
    *(case(f"Reduce{name}", 12, [np.abs(X)], axes=[0, -1], keepdims=0) for name in REDUCTIONS),
    case("ReduceMean", 17, [X]),
    case("Add", 6, [X, floats(3)], X + floats(3)[:, None], broadcast=1, axis=1),
    case("Mul", 1, [X, floats(2, 3)], X * floats(2, 3)[..., None], broadcast=1, axis=0, consumed_inputs=[0]),
    case("Sub", 6, [X, floats(4)], X - floats(4), broadcast=1),
    case("Less", 1, [X, floats()], floats() > X, broadcast=1, axis=1),
    case("PRelu", 6, [X, floats(3)], np.where(X < 0, X * floats(3)[:, None], X)),
    case("Gemm", 6, [X[0], X[1].T.copy(), floats(3)], X[0] @ X[1].T + floats(3), broadcast=1),
    case("Cast", 1, [X], X.astype(np.float64), to="DOUBLE"),
    case("Concat", 1, [X, X], np.concatenate([X, X], 1)),
    case("Reshape", 1, [X], X.reshape(2, 12), shape=[0, -1]),
    case("Tile", 1, [X, np.float32(2), np.float32(1)], np.tile(X, (1, 2, 1))),
    case("Selu", 1, [X * 9], 1.0507 * np.where(X > 0, X * 9, 1.6732 * np.expm1(X * 9))),
    case("GlobalLpPool", 1, [X], np.abs(X).sum(2, keepdims=True), p=1.0),
    case("Clip", 1, [X.astype(np.float64)], np.maximum(X, -0.5).astype(np.float64), min=-0.5),
    case("Clip", 6, [np.float32([-1, 1, np.inf])], min=0.0),
    case("Pad", 1, [X[0]], np.pad(X[0], [(1, 0), (0, 2)]), paddings=[1, 0, 0, 2]),
    case("Pad", 10, [X.astype(np.float64)], pads=[0, 1, 2, 0, 0, 1], value=1.5),
    case("Pad", 10, [X], pads=[0, 1, 2, 0, 0, 1], mode="reflect"),
    case("Slice", 9, [X], starts=[1, -3], ends=[9, -1], axes=[0, 2]),
    case("Slice", 9, [X], starts=[1], ends=[2]),
    case("Split", 1, [X, np.float32([1, 3])], np.split(X, [1], 2), axis=2),
    case("Split", 11, [X], outputs=2, axis=1, split=[2, 1]),
    case("Split", 13, [X], outputs=2, axis=2),
    case("Squeeze", 11, [floats(1, 2, 1)], axes=[-1]),
    case("Squeeze", 11, [floats(1, 2, 1)]),
    case("Unsqueeze", 11, [X], axes=[0, -1]),
    case("TopK", 9, [X], outputs=2, k=2, axis=1),
    case("Scatter", 9, [X[0], np.int64([[2, 0, 1, 0]]), floats(1, 4)]),
    case("Dropout", 6, [X], X, is_test=1, ratio=0.3),
    case("Dropout", 7, [X], [X, np.ones_like(X)], ratio=0.3),
    case("Dropout", 10, [X], [X, np.ones(X.shape, bool)], ratio=0.3),
    case("BatchNormalization", 6, [X, *CHANNEL], normalized(*CHANNEL[2:]), is_test=1, spatial=1),
    case("BatchNormalization", 7, [X, X[0], X[1], floats(3, 4), np.abs(X[0])], spatial=0),
    case(
        "BatchNormalization",
        9,
        [X, *CHANNEL],
        [
            normalized(BATCH_MEAN, BATCH_VARIANCE),
            (CHANNEL[2] + BATCH_MEAN) / 2,
            (CHANNEL[3] + BATCH_VARIANCE) / 2,
            BATCH_MEAN,
            BATCH_VARIANCE,
        ],
        momentum=0.5,
    ),
    case("GroupNormalization", 18, [IMAGE, X[0, 0, :2], X[0, 1, :2]], group_normalized(*X[0, :2, :2]), num_groups=2),
    case("Upsample", 1, [IMAGE], IMAGE.repeat(2, 2).repeat(3, 3), height_scale=2.0, width_scale=3.0),
    case("Upsample", 7, [IMAGE], scales=[1.0, 1.0, 1.5, 2.0], mode="linear"),
    case("Upsample", 9, [IMAGE, np.float32([1, 1, 1.7, 3])]),
    *(
        case("Resize", 10, [IMAGE, np.float32([1, 1, *scales])], mode=mode)
        for mode in ("nearest", "linear")
        for scales in ((1.7, 2), (0.6, 0.7), (0.7, 2.4))
    ),
    case("Resize", 11, [IMAGE, EMPTY, EMPTY, np.int64([1, 4, 7, 4])], mode="linear"),
    case("Resize", 11, [IMAGE, EMPTY, np.float32([1, 1, 2, 2])], mode="cubic"),
    *(resize_for_nn(size, "floor", np.floor) for size in (3, 8, 12)),
    *(resize_for_nn(size, "round_prefer_floor", lambda x: np.ceil(x - 0.5)) for size in (3, 8, 12)),
    *(case("GridSample", 16, [IMAGE, floats(1, 3, 3, 2) / 2], mode=mode) for mode in ("bilinear", "bicubic")),
    case("RoiAlign", 10, [IMAGE, np.float32([[0.5, 1, 4, 3.5]]), np.int64([0])], output_height=2, output_width=2),
    case("DFT", 17, [floats(2, 4, 8, 1)]),
    case("DFT", 17, [floats(2, 4, 8, 1)], axis=2),
    case("STFT", 17, [floats(2, 16), np.int64(4), floats(8)]),
    case("Affine", 1, [X], 2 * X + 3, alpha=2.0, beta=3.0),
    case("ImageScaler", 1, [X[None]], 2 * X[None] + np.float32([[[1]], [[2]]]), scale=2.0, bias=[1.0, 2.0]),
]


@pytest.mark.parametrize("is_constant", [False, True], ids=["inputs", "initializers"])
@pytest.mark.parametrize(("op_type", "opset", "arrays", "attributes", "count", "expected"), CASES)
def test_old_operator(op_type, opset, arrays, attributes, count, expected, is_constant):
    feed = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    node = helper.make_node(op_type, list(feed), [f"y{i}" for i in range(count)], **attributes)
    initializers = [numpy_helper.from_array(feed.pop(name), name) for name in list(feed)[1:] if is_constant]
    model = of_nodes([node], feed, node.output, opset, initializers)
    assert_same(run(model, **feed), expected or run_peer(model, **feed))


def test_old_softmax_on_an_input_of_unknown_rank():
    model = parse("g (float[] x) => (y) { y = Softmax<axis = 1>(x) }", opset=11)
    session = load(model)
    for x in (X, X[0], IMAGE):
        assert_same(session.run(None, {"x": x}), run_peer(model, x=x))


@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_with_a_batch_axis(lengths, direction):
    model = parse(
        f"""g (int64[2] lengths, float[2, 4] start, float[2, 3, 4] x, float[4] step) => (total, sums) {{
            total, sums = Scan({lengths}, start, x) <num_scan_inputs = 1, directions = [{direction}],
                body = b (float[4] sum, float[4] item) => (float[4] next, float[4] copy) {{
                    next = Sum(sum, item, step)
                    copy = Identity(next)
                }}>
        }}""",
        opset=8,
    )
    feed = {"lengths": np.int64([3, 2]), "start": floats(2, 4), "x": X, "step": floats(4)}
    assert_same(run(model, **feed), run_peer(model, **feed))


@pytest.mark.parametrize(
    ("declared", "default", "x"),
    [
        ("string", "default_int64 = 7", np.array(["b", "z"], object)),
        ("int64", 'default_string = "?"', np.int64([1, 5])),
    ],
)
def test_label_encoder_with_one_list(declared, default, x):
    text = f"""g ({declared}[2] x) => (y) {{
        copy = Identity(x)
        y = ai.onnx.ml.LabelEncoder<classes_strings = ["a", "b"], {default}>(copy)
    }}"""
    model = parse(text, domains=[("ai.onnx.ml", 1)])
    assert run(model, x=x)[0].tolist() == ([1, 7] if declared == "string" else ["b", "?"])


def test_an_attribute_that_the_version_lacks_is_refused():
    with pytest.raises(ferrule.InvalidModelError, match="'axes' is not an attribute"):
        load(parse("g (float[1] x) => (y) { y = Squeeze<axes = [0]>(x) }", opset=13))


def test_every_operator_that_lost_an_attribute_has_a_case():
    """A new release of the onnx package then points at the upgrades that it calls for."""
    history = [schema for schema in defs.get_all_schemas_with_history() if schema.domain == ""]
    newest = {schema.name: schema for schema in sorted(history, key=lambda schema: schema.since_version)}
    # Many operators lost these together, and a few cases stand for all of them.
    common = {"consumed_inputs", "output_sequence"}
    changed = {
        schema.name
        for schema in history
        if set(schema.attributes) - set(newest[schema.name].attributes) - common
        and "broadcast" not in schema.attributes
    }
    assert changed - {parameters.values[0] for parameters in CASES} == {"Scan"}
