"""A Gather or a Slice moves up through the nodes whose rows are independent."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from one_node import assert_same, ints, normal, run_on_onnxruntime

WEIGHTS = {
    "w": normal(8, 12),
    "v": normal(12, 8),
    "gain": normal(8),
    "first": np.int64(0),
    "last": ints(-1),
    "one": ints(1),
    "end": ints(999),
}
LAYER = """
    h = LayerNormalization(x, gain)
    up = MatMul(h, w)
    active = Gelu(up)
    down = MatMul(active, v)
    sum = Add(down, h)
    z = LayerNormalization(sum, gain)
"""


def rows_of_each_gemm(cli, tmp_path, steps, outputs="y"):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[n, 5, 8] x) => ({outputs}) {{ {LAYER} {steps} }}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in WEIGHTS.items())
    feed = {"x": normal(2, 5, 8)}
    assert_same(
        ferrule.InferenceSession(model.SerializeToString()).run(None, feed), run_on_onnxruntime(model, feed), 1e-4, 1e-4
    )
    onnx.save(model, tmp_path / "in.onnx")
    cli.run("profile", "in.onnx", "--dim", "n=1", "--runs", 1, "--trace", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    return [event["args"]["flops"] / (2 * WEIGHTS["w"].size) for event in events if event["cat"] in {"gemm", "gemv"}]


@pytest.mark.parametrize(
    ("steps", "outputs", "rows"),
    [
        ("y = Gather<axis = 1>(z, first)", "y", [1, 1]),
        ("y = Gather<axis = -2>(z, last)", "y", [1, 1]),
        ("y = Slice(z, one, end, one)", "y", [4, 4]),
        ("y = Gather<axis = 1>(z, first)", "y, active", [5, 1]),
        ("y = Gather<axis = 1>(z, first)", "y, z", [5, 5]),
        ("y = Gather<axis = 2>(z, first)", "y", [5, 5]),
        ("s = Softmax<axis = 1>(z) y = Gather<axis = 1>(s, first)", "y", [5, 5]),
        ("m = ReduceMean(z, one) s = Sub(z, m) y = Gather<axis = 1>(s, first)", "y", [5, 5]),
        ("m = ReduceMean(x, one) s = Sub(z, m) y = Gather<axis = 1>(s, last)", "y", [1, 1]),
    ],
)
def test_gemms_compute_the_rows_that_are_read(cli, tmp_path, steps, outputs, rows):
    assert rows_of_each_gemm(cli, tmp_path, steps, outputs) == rows
