"""A model of over 2 GB, made here. It needs about 3 GB of memory and 7 GB of disk."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

WIDTH, LAYERS = 4096, 34
SIZE = LAYERS * WIDTH * WIDTH * 4
# The peak is that of the whole process, Python and NumPy included.
PROGRAM = """
import sys, numpy as np, ferrule
{action}
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""
RUN = "np.save('y.npy', ferrule.InferenceSession(sys.argv[1]).run(None, dict(x=np.load('x.npy')))[0])"
BUILD = "ferrule.Builder().build_to_file(ferrule.Network.from_file(sys.argv[1]), 'model.engine')"


@pytest.fixture
def expected(tmp_path):
    random, nodes, weights = np.random.default_rng(0), [], []
    y = random.standard_normal((2, WIDTH), np.float32)
    np.save(tmp_path / "x.npy", y)
    with (tmp_path / "weights").open("wb") as file:
        for layer in range(LAYERS):
            matrix = random.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
            tensor = TensorProto(name=f"w{layer}", dims=matrix.shape, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell()}.items():
                tensor.external_data.add(key=key, value=str(value))
            matrix.tofile(file)
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"y{layer}" if layer else "x", tensor.name], [f"y{layer + 1}"]))
            y = y @ matrix
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, y.shape)] for name in ("x", f"y{LAYERS}")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "large", *ends, weights)), tmp_path / "model.onnx")
    yield y
    for path in tmp_path.iterdir():
        path.unlink()


def test_it_loads_builds_and_runs_in_little_more_than_its_size(tmp_path, expected):
    assert SIZE > 2**31
    for action, file in [(RUN, "model.onnx"), (BUILD, "model.onnx"), (RUN, "model.engine")]:
        kilobytes = subprocess.check_output([sys.executable, "-c", PROGRAM.format(action=action), file], cwd=tmp_path)
        print(f"{'running' if action == RUN else 'building'} {file}: {int(kilobytes) * 1024 / SIZE:.3f} of its size")
        assert int(kilobytes) * 1024 < 1.3 * SIZE
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-3)
