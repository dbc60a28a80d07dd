"""Small models for tests, and ways to run them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

import ferrule
from one_node import run_on_onnxruntime


def parse(text, opset=21, ir_version=10, domains=()):
    """A model from ONNX's textual syntax. Each further domain is a name and a version."""
    imports = ", ".join(f'"{name}": {version}' for name, version in [("", opset), *domains])
    return parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}")


def declare(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def of_nodes(nodes, feed, outputs, opset=21, initializers=()):
    """A model whose inputs are like the arrays of `feed`, and whose outputs have no declared type."""
    inputs = [declare(name, array) for name, array in feed.items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], initializers)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def returning(weight):
    """A model whose only output is an initializer."""
    tensor = numpy_helper.from_array(weight, "weight") if isinstance(weight, np.ndarray) else weight
    return of_nodes([], {}, [tensor.name], opset=25, initializers=[tensor])


def identity(value_type):
    graph = helper.make_graph(
        [helper.make_node("Identity", ["x"], ["y"])],
        "identity",
        [helper.make_value_info("x", value_type)],
        [helper.make_value_info("y", value_type)],
    )
    return helper.make_model(graph)


def tensor_identity(dtype, shape=None):
    return identity(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))


def load(model, options=None):
    return ferrule.InferenceSession(model.SerializeToString(), options)


def run(model, **feed):
    return load(model).run(None, feed)


def run_peer(model, **feed):
    """As `run`, on ONNX Runtime."""
    return run_on_onnxruntime(model, feed)


def floats(*shape):
    """Normally distributed values that depend only on the shape."""
    return np.random.default_rng([1, *shape]).standard_normal(shape).astype(np.float32)


def assert_same(actual, expected, tolerance=1e-5):
    """Compares arrays in type, shape and value, and lists and dicts item by item."""
    if isinstance(expected, list):
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted, tolerance)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_equal(actual, expected, strict=True)


def arithmetic():
    """Two inputs and two outputs, with dynamic sizes and metadata."""
    model = parse(
        "arithmetic (float[N, 2] a, float[?, ?] b) => (float[N, 2] sum, float[N, 2] product)"
        "{ sum = Add(a, b) product = Mul(a, b) }"
    )
    model.model_version, model.producer_name = 7, "tests"
    helper.set_model_props(model, {"colour": "grün"})
    return model


def every_kind():
    """Strings, integers, booleans and a sequence of maps."""
    return parse(
        """kinds (string[N] text, int64[M] count, float[1, 2] scores)
           => (string[N] doubled, int64[M] negated, bool[M] less, seq(map(int64, float[])) maps) {
             doubled = StringConcat(text, text)
             negated = Neg(count)
             less = Less(count, negated)
             maps = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 9]>(scores)
           }""",
        domains=[("ai.onnx.ml", 3)],
    )


def scale_by_library():
    """It needs tests/programs/operator_library.cpp."""
    return parse(
        "scale (float[N] x) => (float[N] y) <float[1] offset = {10}> { y = test.library.Scale<factor = 3>(x, offset) }",
        domains=[("test.library", 1)],
    )


def endless():
    return parse(
        """endless (float[1] x) => (float[1] y) <bool yes = {1}> {
             y = Loop("", yes, x) <body = body (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
               on = Identity(go)
               w = Sin(v)
             }>
           }"""
    )
