"""Trained public models, which are kept outside the repository."""

import gzip

import numpy as np
import onnx
from onnx import numpy_helper

import ferrule
from small_models import assert_same, run_peer


def read_idx(path, header_bytes):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def test_mnist_gets_as_many_digits_right_as_it_should(shared):
    images = read_idx(shared / "data/mnist/t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 1, 28, 28)
    labels = read_idx(shared / "data/mnist/t10k-labels-idx1-ubyte.gz", 8)
    session = ferrule.InferenceSession(shared / "cases/real/mnist-12/model.onnx")
    (image_input,) = session.get_inputs()
    guesses = [session.run(None, {image_input.name: image / np.float32(255)})[0].argmax() for image in images]
    assert np.count_nonzero(guesses == labels) == 9890


def test_every_case_passes_the_check_command(cli, shared):
    report = cli.json("check", shared / "cases/real", shared / "cases/reports")
    assert report["passed"] == report["cases"] > 0


def test_onnxruntime_runs_every_model_after_optimizing(cli, shared, tmp_path):
    paths = sorted(shared.glob("cases/real/*/model.onnx"))
    assert paths
    for path in paths:
        cli.run("optimize", path, "-o", "out.onnx")
        files = sorted(path.parent.glob("test_data_set_0/input_*.pb"))
        inputs = ferrule.InferenceSession(path).get_inputs()
        feed = {
            arg.name: numpy_helper.to_array(onnx.load_tensor(file)) for arg, file in zip(inputs, files, strict=True)
        }
        assert_same(run_peer(tmp_path / "out.onnx", **feed), run_peer(path, **feed), tolerance=1e-4)
