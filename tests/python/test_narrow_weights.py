"""Weights of 16 bits stay that narrow, from the file to the kernel."""

import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from conftest import output_of
from one_node import normal
from small_models import load, parse, run_peer

# The nodes, and the shapes of the input and of the weights for a width of `n`.
USES = {
    "MatMul": ("y = MatMul (x, w)", lambda n: ([2, n], [n, n + 8])),
    "on the left": ("y = MatMul (w, x)", lambda n: ([2, n, 3], [n + 8, n])),
    "a batch of them": ("y = MatMul (x, w)", lambda n: ([3, 2, 5, n], [2, n, n // 2])),
    "Einsum": ('y = Einsum <equation = "nk,bk->bn"> (w, x)', lambda n: ([2, n], [n + 8, n])),
    "Einsum with heads": ('y = Einsum <equation = "bk,khd->hbd"> (x, w)', lambda n: ([3, n], [n, 2, n // 2])),
    "Gemm": ("y = Gemm <transB = 1> (x, w)", lambda n: ([2, n], [n + 8, n])),
    "Gemm on the left": ("y = Gemm <alpha = 0.5> (w, x)", lambda n: ([n, 2], [n + 8, n])),
    "Gemm with all its attributes": (
        "k = Constant <value_floats = [1.0, 2.0]> () c = CastLike (k, x)"
        " y = Gemm <transA = 1, transB = 1, beta = 3.0> (w, x, c)",
        lambda n: ([2, n], [n, n + 8]),
    ),
    "transposed": ("t = Transpose (w) y = MatMul (x, t)", lambda n: ([2, n], [n + 8, n])),
    "cast and transposed": (
        "f = Cast <to = 1> (w) t = Transpose (f) a = Cast <to = 1> (x) p = MatMul (a, t) y = CastLike (p, x)",
        lambda n: ([2, n], [n + 8, n]),
    ),
    "cast and looked up": (
        "f = Cast <to = 1> (w) i = ArgMax <keepdims = 0> (x) r = Gather (f, i) y = CastLike (r, x)",
        lambda n: ([9, 2], [n, n]),
    ),
    "Conv": ("y = Conv <pads = [1, 1, 1, 1]> (x, w)", lambda n: ([1, n // 3, 12, 12], [n // 3, n // 3, 3, 3])),
    "grouped": ("y = Conv <group = 2> (x, w)", lambda n: ([1, n, 3, 3], [n, n // 2, 1, 2])),
    "scaled": (
        "c = Conv (x, w) k = Constant <value_float = 0.3> () s = CastLike (k, x) y = Mul (c, s)",
        lambda n: ([1, n, 2, 2], [n, n, 1, 1]),
    ),
    "ConvTranspose": ("y = ConvTranspose (x, w)", lambda n: ([1, n // 2, 2, 2], [n // 2, n // 2, 2, 2])),
}


def model_of(use, x, weights):
    kind = {"float32": "float"}.get(weights.dtype.name, weights.dtype.name)
    model = parse(f"g ({kind}{list(x.shape)} x) => (y) {{ {USES[use][0]} }}", opset=22)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("use", USES)
def test_results_are_those_of_the_same_weights_in_float(use, dtype):
    x, weights = (normal(*shape, dtype=dtype) for shape in USES[use][1](210))
    (expected,) = run_peer(model_of(use, np.float32(x), np.float32(weights)), x=np.float32(x))
    (y,) = load(model_of(use, x, weights)).run(None, {"x": x})
    np.testing.assert_allclose(np.float32(y), expected, rtol=float(ml_dtypes.finfo(dtype).eps) * 2, atol=1e-3)


LOAD_WITHIN = """
import resource, sys, ferrule
taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + int(sys.argv[2]), resource.RLIM_INFINITY))
ferrule.InferenceSession(sys.argv[1], ferrule.SessionOptions(intra_op_num_threads=1))
print("loaded")
"""


@pytest.mark.parametrize("use", USES)
def test_a_model_loads_with_no_room_for_its_weights_as_floats(use, tmp_path):
    x, weights = (np.full(shape, 0.1, np.float16) for shape in USES[use][1](4608))
    weights.flat[0] = 0.3
    onnx.save(model_of(use, x, weights), tmp_path / "model.onnx")
    assert output_of(sys.executable, "-c", LOAD_WITHIN, tmp_path / "model.onnx", weights.nbytes * 3 // 2) == "loaded\n"


def test_a_batch_of_weights_stays_aligned_with_its_input_under_mixed_precision():
    x, weights = normal(4, 2048, 96), normal(4, 96, 96)
    model = parse("g (float[4, 2048, 96] x) => (y) { p = MatMul (x, w) q = MatMul (p, w) y = MatMul (q, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    options = ferrule.SessionOptions(mixed_precision=True)
    (y,) = ferrule.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    expected = x @ weights @ weights @ weights
    np.testing.assert_allclose(y, expected, atol=np.abs(expected).max() * 2e-3)
