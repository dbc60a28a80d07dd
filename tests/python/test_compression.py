"""`ferrule build --weights`."""

import numpy as np
import onnx
import pytest

import ferrule
from one_node import OneNode, normal
from small_decoders import save_decoder


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compressed(model, weights):
    network = ferrule.Network.from_bytes(model.SerializeToString())
    return ferrule.InferenceSession(ferrule.Builder().build(network, ferrule.BuilderConfig(weights=weights)))


# The errors are those of rounding normal numbers to so many bits.
@pytest.mark.parametrize(("weights", "error"), [("f16", 2e-4), ("int8", 6e-3), ("int4", 8e-2)])
@pytest.mark.parametrize(
    "node",
    [
        OneNode("MatMul", normal(2, 9, 200), normal(200, 50)),
        OneNode("Gemm", normal(200, 9), normal(50, 200), normal(50), transA=1, transB=1, alpha=0.5, beta=2.0),
    ],
)
def test_products(node, weights, error):
    (actual,) = compressed(node.model(list(node.feed)[1:]), weights).run(None, {"x0": node.feed["x0"]})
    assert error / 2 < relative_error(actual, node.run()[0]) < error * 1.3


@pytest.mark.parametrize(("width", "error"), [(96, 6e-3), (50, 3e-4)])
def test_embeddings_keep_at_least_eight_bits(width, error):
    node = OneNode("Gather", normal(200, width), np.arange(200))
    (actual,) = compressed(node.model(["x0"]), "int4").run(None, {"x1": node.feed["x1"]})
    assert 0 < relative_error(actual, node.feed["x0"]) < error


def test_weights_that_do_not_fit_stay_as_they_are(capfd):
    node = OneNode("MatMul", normal(3, 200), normal(200, 50) * 1e5)
    (actual,) = compressed(node.model(["x1"]), "f16").run(None, {"x0": node.feed["x0"]})
    assert relative_error(actual, node.run()[0]) < 1e-6
    assert "no weights were compressed" in capfd.readouterr().err


@pytest.mark.parametrize(("weights", "share"), [("f16", 0.5), ("int8", 0.26), ("int4", 0.16)])
def test_the_command_reports_sizes_and_changes(cli, tmp_path, weights, share):
    node = OneNode("MatMul", normal(9, 256), normal(256, 64))
    onnx.save(node.model(["x1"]), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", node.feed["x0"])
    report = cli.json("build", "m.onnx", "x.npy", "-o", "m.engine", "--weights", weights)
    assert report["weight_bytes"] / report["weight_bytes_before"] == pytest.approx(share, abs=0.01)
    (actual,) = ferrule.InferenceSession(tmp_path / "m.engine").run(None, {"x0": node.feed["x0"]})
    assert report["outputs"]["y0"]["relative_error"] == pytest.approx(relative_error(actual, node.run()[0]), rel=0.01)
    assert "y0: relative error" in cli.run("build", "m.onnx", "x.npy", "-o", "m.engine", "--weights", weights).stdout


def test_a_mapped_table_does_not_count_as_packed_anew(cli, tmp_path):
    onnx.save(OneNode("Gather", normal(2000, 128), np.arange(9)).model(["x0"]), tmp_path / "m.onnx")
    cli.run("build", "m.onnx", "-o", "m.engine", "--weights", "int8")
    assert cli.run("bench", "m.engine", "--runs", 1).stderr == ""


def test_the_command_refuses_to_replace_its_source(cli, tmp_path):
    onnx.save(OneNode("Relu", normal(2)).model(), tmp_path / "m.onnx")
    assert "would replace its source" in cli.error("build", "m.onnx", "-o", "./m.onnx")


@pytest.mark.parametrize("form", ["added", "grouped"])
def test_a_compressed_decoder_generates(cli, tmp_path, form):
    save_decoder(tmp_path / "model.onnx", form)
    cli.run("build", "model.onnx", "-o", "model.engine", "--weights", "f16")
    generators = [ferrule.Generator(tmp_path / name) for name in ("model.engine", "model.onnx")]
    assert generators[0].keeps_cache_in_place
    assert generators[0].generate([1, 2], max_new_tokens=8) == generators[1].generate([1, 2], max_new_tokens=8)
