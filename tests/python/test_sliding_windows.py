"""Convolution, pooling, padding and resizing over combinations of their attributes."""

import itertools

import numpy as np
import pytest

import ferrule
from one_node import OneNode, floats, ints, normal, uniform_integers

PADDINGS = [{}, {"pads": [1, 0, 2, 1]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID"}]
STEPS = [[1, 1], [2, 3]]


def explicit_pads(padding, sizes, strides, extents):
    mode = padding.get("auto_pad", "")
    if not mode.startswith("SAME"):
        return padding.get("pads")
    totals = np.maximum((np.subtract(sizes, 1) // strides) * strides + extents - sizes, 0)
    halves = [totals // 2, totals - totals // 2]
    return np.concatenate(halves if mode == "SAME_UPPER" else halves[::-1]).tolist()


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
def test_conv(padding):
    for strides, dilations, group in itertools.product(STEPS, STEPS, [1, 2, 4]):
        inputs = normal(2, 4, 11, 12), normal(8, 4 // group, 3, 3), normal(8)
        settings = {"strides": strides, "dilations": dilations, "group": group}
        pads = explicit_pads(padding, (11, 12), strides, 2 * np.array(dilations) + 1)
        expected = OneNode("Conv", *inputs, pads=pads, **settings).on_onnxruntime()
        OneNode("Conv", *inputs, **settings, **padding).gives(*expected)


@pytest.mark.parametrize("rank", [1, 3])
def test_windows_of_other_ranks(rank):
    x, settings = normal(2, 4, *[6] * rank), {"pads": [1] * rank + [0] * rank, "strides": [2] * rank}
    OneNode("Conv", x, normal(6, 2, *[3] * rank), group=2, **settings).matches_onnxruntime()
    OneNode("ConvTranspose", x, normal(4, 3, *[3] * rank), group=2, **settings).matches_onnxruntime()
    for order in (0, 1):
        OneNode("MaxPool", x, outputs=2, kernel_shape=[2] * rank, storage_order=order, **settings).matches_onnxruntime()


@pytest.mark.parametrize("padding", [*PADDINGS, {"output_shape": [5, 6]}], ids=str)
def test_conv_transpose(padding):
    for strides, dilations, group in itertools.product(STEPS, STEPS, [1, 2]):
        inputs = normal(2, 4, 5, 6), normal(4, 3, 3, 4), normal(3 * group)
        settings = {"strides": strides, "dilations": dilations, "output_padding": [step - 1 for step in strides]}
        if "output_shape" in padding and strides != [1, 1]:
            padding = {"output_shape": [11, 19]}
        OneNode("ConvTranspose", *inputs, group=group, **settings, **padding).matches_onnxruntime()


def pooled_by_definition(x, taps, stride, dilation, pads, ceil_mode, summarize):
    """`summarize` gets a window's values inside the input, and the number of its taps inside the padded input."""
    room = len(x) + sum(pads) - (taps - 1) * dilation - 1
    last = -(-room // stride) if ceil_mode else room // stride
    starts = [i * stride - pads[0] for i in range(last + 1)]
    windows = [range(start, start + taps * dilation, dilation) for start in starts if start < len(x)]
    return floats(
        *(summarize([x[i] for i in w if 0 <= i < len(x)], sum(i < len(x) + pads[1] for i in w)) for w in windows)
    )


@pytest.mark.parametrize(
    ("op", "settings", "summarize"),
    [
        ("MaxPool", {}, lambda values, _: max(values)),
        ("AveragePool", {}, lambda values, _: np.mean(values)),
        ("AveragePool", {"count_include_pad": 1}, lambda values, taps: sum(values) / taps),
        ("LpPool", {"p": 3}, lambda values, _: np.linalg.norm(values, 3)),
    ],
)
def test_pools_treat_padding_and_overhang_as_defined(op, settings, summarize):
    options = itertools.product([6, 7], [2, 3], [1, 2, 3], [1, 2], [(0, 0), (1, 0), (0, 1), (1, 1)], [0, 1])
    for size, taps, stride, dilation, pads, ceil_mode in options:
        x = normal(size) - 3
        expected = pooled_by_definition(x, taps, stride, dilation, pads, ceil_mode, summarize)
        window = {"kernel_shape": [1, taps], "strides": [1, stride], "dilations": [1, dilation], "ceil_mode": ceil_mode}
        node = OneNode(op, x[None, None, None], pads=[0, pads[0], 0, pads[1]], **window, **settings)
        node.gives(expected[None, None, None])


@pytest.mark.parametrize(("mode", "pads"), [("SAME_UPPER", (0, 1)), ("SAME_LOWER", (1, 0))])
def test_average_pool_counts_automatic_padding(mode, pads):
    x = normal(5)
    expected = np.convolve(np.pad(x, pads), floats(0.5, 0.5), "valid")
    node = OneNode("AveragePool", x[None, None], kernel_shape=[2], auto_pad=mode, count_include_pad=1)
    node.gives(expected[None, None])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_before_it_pads(mode):
    x = normal(3, 5)
    for before, after in itertools.product([-2, 0, 1, 7], repeat=2):
        cropped = x[:, max(-before, 0) : 5 + min(after, 0)]
        expected = np.pad(cropped, [(0, 0), (max(before, 0), max(after, 0))], mode)
        OneNode("Pad", x, ints(before, after), None, ints(-1), mode=mode).gives(expected)


COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
SPANNING_COORDINATES = ["align_corners", "tf_crop_and_resize"]
FILTERS = [
    *({"nearest_mode": rule} for rule in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    *({"mode": m, "antialias": a, "exclude_outside": e} for m in ["linear", "cubic"] for a in (0, 1) for e in (0, 1)),
]


@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_crop_and_resize"])
def test_resize(coordinates):
    x = normal(1, 2, 8, 5)
    roi = floats(0, 0, 0.125, -0.25, 1, 1, 0.75, 1) if coordinates == "tf_crop_and_resize" else None
    targets = [(floats(1, 1, 2, 2),), (floats(1, 1, 0.5, 1.5),), (None, ints(1, 2, 3, 10))]
    if coordinates in SPANNING_COORDINATES:
        x = normal(1, 2, 8, 6)  # The reference evaluator spans a fractional length where there is one.
    for settings, target in itertools.product(FILTERS, targets):
        OneNode("Resize", x, roi, *target, coordinate_transformation_mode=coordinates, **settings).matches_reference()


@pytest.mark.parametrize("coordinates", SPANNING_COORDINATES)
def test_resize_spans_the_whole_length_when_the_scale_gives_a_fractional_one(coordinates):
    roi = floats(0, 0, 0, 0, 1, 1, 1, 1) if coordinates == "tf_crop_and_resize" else None
    for mode, scale in itertools.product(["nearest", "linear", "cubic"], [0.6, 1.5]):
        inputs = normal(1, 2, 7, 9), roi, floats(1, 1, scale, scale)
        OneNode("Resize", *inputs, mode=mode, coordinate_transformation_mode=coordinates).matches_onnxruntime()


def test_max_unpool_returns_values_to_where_max_pool_found_them():
    x, window = normal(2, 3, 5, 7), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, indices = OneNode("MaxPool", x, outputs=2, **window).run()
    node = OneNode("MaxUnpool", pooled, indices, ints(*x.shape), **window)
    node.gives(np.where(np.isin(x, pooled), x, 0))
    node.matches_onnxruntime()


def test_resize_rounds_with_scales_that_no_float_holds():
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for scale in (0.7, 1.2, 1 / 3):
        OneNode("Resize", normal(1, 1, 30, 10), None, floats(1, 1, scale, scale), **settings).matches_onnxruntime()


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode):
    for padding, align in itertools.product(["zeros", "border", "reflection"], [0, 1]):
        inputs = normal(2, 3, 4, 5), normal(2, 6, 3, 2)
        OneNode("GridSample", *inputs, mode=mode, padding_mode=padding, align_corners=align).matches_onnxruntime()


def test_regions():
    x, boxes = normal(2, 3, 9, 8), floats(1, 2, 9, 12, -3, 0, 20, 7.5, 4, 4, 4, 4).reshape(3, 4)
    for mode, samples, origin in itertools.product(["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"]):
        settings = {"mode": mode, "sampling_ratio": samples, "coordinate_transformation_mode": origin}
        node = OneNode("RoiAlign", x, boxes, ints(1, 0, 1), output_height=2, spatial_scale=0.5, opset=16, **settings)
        node.matches_onnxruntime()
    regions = np.hstack([floats(1, 0, 1)[:, None], boxes])
    OneNode("MaxRoiPool", x, regions, pooled_shape=[2, 3], spatial_scale=0.5, opset=16).matches_onnxruntime()


def test_deform_conv_with_groups():
    inputs = normal(2, 4, 5, 6), normal(6, 2, 2, 3), normal(2, 24, 2, 4), normal(6), normal(2, 12, 2, 4)
    OneNode("DeformConv", *inputs, group=2, offset_group=2, strides=[2, 1]).matches_onnxruntime()


def test_quantized_conv_with_a_scale_for_each_filter():
    x, w = uniform_integers(0, 99, 2, 4, 6, 5, dtype=np.uint8), uniform_integers(-50, 50, 6, 2, 3, 3, dtype=np.int8)
    weights = w, abs(normal(6)) / 50, np.zeros(6, np.int8)
    output = np.float32(0.7), np.uint8(120), uniform_integers(-900, 900, 6, dtype=np.int32)
    node = OneNode("QLinearConv", x, np.float32(0.1), np.uint8(7), *weights, *output, group=2, pads=[1, 1, 1, 1])
    node.matches_onnxruntime()


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("MaxPool", {}, 5),
        ("AveragePool", {}, 2.5),
        ("AveragePool", {"count_include_pad": 1}, 15 / (2**31 - 1) ** 2),
        ("LpPool", {"p": 1}, 15),
    ],
)
def test_a_window_far_larger_than_its_input_costs_no_more_than_that(name, attributes, expected, level):
    x = np.arange(6, dtype=np.float32).reshape(1, 1, 2, 3).repeat(16, 1)
    node = OneNode(name, x, kernel_shape=[2**31 - 1] * 2, auto_pad="SAME_LOWER", **attributes)
    options = ferrule.SessionOptions(graph_optimization_level=getattr(ferrule.GraphOptimizationLevel, level))
    (y,) = ferrule.InferenceSession(node.model().SerializeToString(), options).run(None, node.feed)
    np.testing.assert_allclose(y, np.full_like(x, expected), rtol=1e-6)
