"""Short chains of nodes that other engines and optimizers have got wrong, and their near neighbours.

The faults of single operators are in test_windows.py and test_operator_corners.py.
"""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ferrule
from one_node import assert_same, floats, ints, normal, run_on_onnxruntime
from small_models import parse, run


def check_chain(nodes, x, outputs="y", opset=21, **weights):
    """Compares nodes in ONNX's text form, which read the input `x`, with ONNX Runtime's unoptimized results."""
    graph = onnx.parser.parse_graph(f"chain () => ({outputs}) {{ {nodes} }}")
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    for shape in (x.shape, [None] * x.ndim):
        graph.ClearField("input")
        graph.input.append(helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), shape))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
        results = ferrule.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        assert_same(results, run_on_onnxruntime(model, {"x": x}), 1e-4, 1e-5)


@pytest.mark.parametrize(
    "window",
    [
        "Conv (p, w)",
        "Conv <pads = [1, 0, 0, 1]> (p, w)",
        'Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (p, w)',
        "MaxPool <kernel_shape = [2, 2]> (p)",
        "AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (p)",
        "AveragePool <kernel_shape = [3, 3], strides = [2, 2], count_include_pad = 1> (p)",
    ],
)
def test_pad_before_a_window(window):
    all_pads = [(0, 0, 1, 1, 0, 0, 1, 2), (0, 0, -1, 1, 0, 0, 0, -2), (1, 0, 1, 0, 0, 0, 0, 0)]
    for pads, (mode, value) in itertools.product(all_pads, [("constant", 0), ("constant", 2), ("edge", 0)]):
        nodes = f'p = Pad <mode = "{mode}"> (x, pads, value) y = {window}'
        check_chain(nodes, normal(1, 2, 7, 8) - 4, pads=ints(*pads), value=np.float32(value), w=normal(3, 2, 3, 3))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_old_softmax_spans_all_later_axes(op):
    for opset, axis in itertools.product([11, 13], ["", "<axis = 0>", "<axis = -2>", "<axis = 2>"]):
        check_chain(f"y = {op} {axis} (x)", normal(2, 3, 4), opset=opset)


@pytest.mark.parametrize("middle", ["BOOL", "INT8", "INT64", "FLOAT16", "BFLOAT16", "DOUBLE"])
def test_cast_there_and_back_loses_what_it_should(middle):
    there = f"t = Cast <to = {getattr(onnx.TensorProto, middle)}> (x)"
    check_chain(f"{there} y = Cast <to = 6> (t)", np.int32([0, 1, -3, 300, 4099]))
    check_chain(f"{there} y = Cast <to = 1> (t)", floats(0, 0.4, -2.7, 100.123))


@pytest.mark.parametrize("sign", [1, -1])
def test_weights_that_only_a_nested_branch_reads(sign):
    nodes = """
        positive = Greater (x, zero)
        y = If (positive) <
            then_branch = outer () => (float[3] a) {
                a = If (positive) <then_branch = inner () => (float[3] b) { b = Mul (x, w) },
                                   else_branch = other () => (float[3] c) { c = Identity (v) }>
            },
            else_branch = last () => (float[3] d) { d = Identity (v) }>"""
    check_chain(nodes, floats(2 * sign), zero=floats(0), w=normal(3), v=floats(4, 5, 6))


@pytest.mark.parametrize(
    ("shape", "first", "second"),
    [
        ((2, 3, 4), (0, [4, 6]), (0, [0, 2, -1])),
        ((2, 3, 4), (0, [0, -1]), (0, [0, 4, -1])),
        ((2, 0, 3), (1, [0, 6]), (1, [3, 0])),
        ((2, 0, 3), (1, [3, 0]), (0, [5, 0])),
        ((2, 0, 3), (0, [3, 0]), (1, [0, 7])),
    ],
)
def test_zeros_in_a_chain_of_reshapes(shape, first, second):
    nodes = f"t = Reshape <allowzero = {first[0]}> (x, a) y = Reshape <allowzero = {second[0]}> (t, b)"
    check_chain(nodes, normal(*shape), a=ints(*first[1]), b=ints(*second[1]))


@pytest.mark.parametrize("mean_axes", [[-1], [1], [1, 2], [0, 2]], ids=str)
def test_layer_norm_spelled_out_over_any_axes(mean_axes):
    nodes = """
        mean = ReduceMean (x, first) centered = Sub (x, mean) power = Pow (centered, exponent)
        variance = ReduceMean (power, second) padded = Add (variance, epsilon) deviation = Sqrt (padded)
        unit = Div (centered, deviation) scaled = Mul (unit, scale) y = Add (scaled, scale)"""
    for second, exponent, scale in itertools.product([mean_axes, [2]], [2, 4], [normal(4), normal(4, 1)]):
        weights = {"first": ints(*mean_axes), "second": ints(*second), "exponent": np.float32(exponent)}
        check_chain(nodes, normal(2, 4, 4), epsilon=np.float32(1e-3), scale=scale, **weights)


@pytest.mark.parametrize("outputs", ["y", "y, normalized", "convolved, y", "y, twice"])
def test_values_inside_a_fusable_chain_stay_readable(outputs):
    nodes = """
        convolved = Conv <group = 2> (x, w) normalized = BatchNormalization (convolved, a, b, b, a)
        y = Relu (normalized) twice = Add (normalized, convolved)"""
    check_chain(nodes, normal(1, 4, 5, 5), outputs, w=normal(6, 2, 3, 3), a=abs(normal(6)), b=normal(6))


@pytest.mark.parametrize("op", ["Concat <axis = 1>", "Add", "Mul", "MatMul", "Max"])
def test_one_transposed_tensor_read_twice(op):
    nodes = f"t = Transpose <perm = [0, 2, 1]> (x) u = {op} (t, t) y = Transpose <perm = [0, 2, 1]> (u)"
    for outputs in ("y", "y, t"):
        check_chain(nodes, normal(2, 3, 3), outputs)


@pytest.mark.parametrize("trips", [0, 2])
@pytest.mark.parametrize("item", ["Identity (s)", "MatMul (s, w) item2 = Relu (item1)", "Reshape (s, shape)"])
def test_loop_stacks_what_follows_from_a_carried_value(trips, item):
    last, shape = ("item2", "2, 5") if "MatMul" in item else ("item1", "4, 2" if "Reshape" in item else "2, 4")
    nodes = f"""
        z, y = Loop (trips, go, x) <body = step (int64 i, bool on, float[2, 4] s)
                                             => (bool again, float[2, 4] next, float[{shape}] {last}) {{
            again = Identity (on) next = Neg (s) item1 = {item}
        }}>"""
    check_chain(nodes, normal(2, 4), "y, z", trips=np.int64(trips), go=True, w=normal(4, 5), shape=ints(4, -1))


def test_loop_without_a_count_or_a_condition_ends_when_its_body_says():
    nodes = """
        y = Loop ("", "", x) <body = step (int64 i, bool on, float[3] s) => (bool again, float[3] next) {
            again = Less (i, last) next = Add (s, s)
        }>"""
    check_chain(nodes, normal(3), last=np.int64(2))


@pytest.mark.parametrize(
    "doomed",
    [
        "rows = Gather (table, beyond) sum = ReduceSum <keepdims = 0> (rows) a = Add (x, sum)",
        "s = Reshape (x, doubled) a = MeanVarianceNormalization (s)",
    ],
)
def test_branch_that_would_fail_but_is_not_taken(doomed):
    nodes = f"""
        shape = Shape (x) doubled = Add (shape, shape) top = ReduceMax <keepdims = 0> (x) huge = Greater (top, limit)
        y = If (huge) <then_branch = fails () => (float[] a) {{ {doomed} }},
                       else_branch = works () => (float[] b) {{ b = Neg (x) }}>"""
    check_chain(nodes, normal(3), limit=np.float32(100), table=normal(4, 5000), beyond=ints(7, 9))


def test_computed_size_of_zero_copies_a_size_in_reshape():
    nodes = """
        size = Shape <start = 2> (x) plane = ReduceSum <keepdims = 0> (x, last) shape = Concat <axis = 0> (size, last)
        y = Reshape (plane, shape) rows = Shape <end = 1> (y) difference = Sub (rows, size)"""
    for size in (0, 3):
        check_chain(nodes, normal(2, 3, size), "y, difference", last=ints(-1))


def test_computed_size_of_minus_one_is_inferred_in_reshape():
    nodes = """
        size = Shape <end = 1> (x) shape = Sub (zero, size) y = Reshape <allowzero = 1> (x, shape)
        count = Shape (y) sum = Add (count, size)"""
    check_chain(nodes, normal(1, 6), "y, sum", zero=ints(0))


@pytest.mark.parametrize("shape", [(1, 16, 0, 3), (2, 16, 3, 0)])
def test_separable_convolution_of_nothing_but_padding(shape):
    model = parse("""chain (float[N, 16, H, W] x, float[16] b) => (y) {
        wide = Conv (x, mix) filtered = Conv <group = 16, pads = [2, 2, 2, 2]> (wide, taps, b) y = Conv (filtered, mix)
    }""")
    mix, bias = normal(16, 16, 1, 1), normal(16)
    model.graph.initializer.extend(map(numpy_helper.from_array, [mix, normal(16, 1, 3, 3)], ["mix", "taps"]))
    pixel = (mix[:, :, 0, 0] @ bias)[:, None, None]
    expected = np.broadcast_to(pixel, (shape[0], 16, shape[2] + 2, shape[3] + 2))
    assert_same(run(model, x=normal(*shape), b=bias), [expected], 1e-4, 1e-5)
