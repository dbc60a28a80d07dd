"""`ferrule devices --check`, and the command line on a GPU."""

import json

import numpy as np
import onnx

from conftest import output_of
from gpu_support import BUILD, needs_gpu

pytestmark = needs_gpu


def test_every_check_passes():
    report = json.loads(output_of(BUILD / "ferrule", "devices", "--check", "--json"))
    checks = report["devices"][1]["checks"]
    assert len(checks) > 20
    assert [check for check in checks if not check["passed"]] == []


def test_an_engine_file_is_built_for_the_shapes_of_its_samples(tmp_path):
    text = '<opset_import: ["" : 21]> g (float[N, 64] x) => (float[N, N] y) { t = Transpose(x) y = MatMul(x, t) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    x = np.random.default_rng(0).standard_normal((9, 64), np.float32)
    np.save(tmp_path / "x.npy", x)
    on_gpu = ["x.npy", "--providers", "cuda", "-o"]
    output_of(BUILD / "ferrule", "build", "model.onnx", *on_gpu, "model.engine", cwd=tmp_path)
    assert b"tuned choices" in (tmp_path / "model.engine").read_bytes()
    output_of(BUILD / "ferrule", "run", "model.engine", *on_gpu, "y.npy", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x @ x.T, atol=1e-4)
