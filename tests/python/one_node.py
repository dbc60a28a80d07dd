"""Models of a single node, the engines that run them, and the comparison of their results."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ferrule

OPSETS = {"": 22, "ai.onnx.ml": 3, "com.microsoft": 1}


def normal(*shape, dtype=np.float32):
    """Normally distributed values that depend only on the shape."""
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def uniform_integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def words(*values):
    return np.array(values, object)


class OneNode:
    """`op` may start with a domain. Inputs that are None are omitted."""

    def __init__(self, op, *inputs, outputs=1, opset=None, **attributes):
        domain, _, op_type = op.rpartition(".")
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        self.node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)
        self.feed = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
        self.opsets = OPSETS | ({domain: opset} if opset else {})

    def model(self, constants=(), static=False):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape if static else [None] * value.ndim
            )
            for name, value in self.feed.items()
            if name not in constants
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output]
        initializers = [numpy_helper.from_array(self.feed[name], name) for name in constants]
        graph = helper.make_graph([self.node], "one_node", inputs, outputs, initializers)
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, constants=(), threads=0):
        options = ferrule.SessionOptions()
        options.intra_op_num_threads = threads
        session = ferrule.InferenceSession(self.model(constants, static=bool(constants)).SerializeToString(), options)
        return session.run(None, {name: value for name, value in self.feed.items() if name not in constants})

    def on_onnxruntime(self):
        return run_on_onnxruntime(self.model(static=True), self.feed)

    def on_reference(self):
        return ReferenceEvaluator(self.model()).run(None, self.feed)

    def gives(self, *expected, rtol=1e-4, atol=1e-5):
        """Checks the node with every size dynamic, and with fixed sizes and all inputs but the first as weights."""
        for constants in ([], list(self.feed)[1:]):
            assert_same(self.run(constants), list(expected), rtol, atol)

    def matches_onnxruntime(self, **tolerances):
        self.gives(*self.on_onnxruntime(), **tolerances)

    def matches_reference(self, **tolerances):
        self.gives(*self.on_reference(), **tolerances)


def run_on_onnxruntime(model, feed):
    """The outputs of a model, or of the one at a path, with no optimization."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def assert_same(actual, expected, rtol, atol):
    """Compares optionals, sequences, maps and tensors. Only floating-point elements may differ at all."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for item, wanted in zip(actual, expected, strict=True):
            assert_same(item, wanted, rtol, atol)
    elif isinstance(expected, dict):
        assert {key: float(value) for key, value in actual.items()} == expected
    else:
        expected = np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "Obiu":
            np.testing.assert_array_equal(actual, expected)
        else:
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol=rtol, atol=atol)
