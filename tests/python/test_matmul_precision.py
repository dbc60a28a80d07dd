"""The ways to choose `matmul_precision`, and which of them wins."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((8, 512), np.float32)
WEIGHTS = RANDOM.standard_normal((512, 256), np.float32)
LEVELS = ["highest", "high", "medium"]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.delenv("FERRULE_MATMUL_PRECISION", raising=False)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "projection",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    path = tmp_path / "model.onnx"
    path.write_bytes(helper.make_model(graph).SerializeToString())
    return path


def result(path, level=None):
    options = ferrule.SessionOptions(matmul_precision=level, log_severity_level=3)
    return ferrule.InferenceSession(path, options).run(None, {"x": X})[0]


def built(model, level):
    path = model.with_name(f"{level}.engine")
    config = ferrule.BuilderConfig(matmul_precision=level)
    ferrule.Builder().build_to_file(ferrule.Network.from_file(model), path, config)
    return path


@pytest.mark.parametrize(("level", "error"), [("highest", 2.0**-20), ("high", 2.0**-11), ("medium", 2.0**-8)])
def test_each_level_keeps_its_promise(model, level, error):
    exact = X.astype(np.float64) @ WEIGHTS
    assert np.linalg.norm(result(model, level) - exact) < error * np.linalg.norm(exact)


def test_high_takes_another_kernel(cli, model):
    if not cli.json("build", model, "-o", "model.engine")["instruction_set"].startswith("avx"):
        pytest.skip("`high` runs on FMA here")
    assert not np.array_equal(result(model, "high"), result(model, "highest"))


def test_it_is_unset_by_default_and_then_means_highest(model):
    assert ferrule.SessionOptions().matmul_precision is None
    np.testing.assert_array_equal(result(model), result(model, "highest"))


@pytest.mark.parametrize("in_file", LEVELS)
def test_the_option_wins_over_the_variable_and_that_over_the_file(model, monkeypatch, in_file):
    expected = {level: result(model, level) for level in LEVELS}
    engine = built(model, in_file)
    np.testing.assert_array_equal(result(engine), expected[in_file])
    for in_variable in LEVELS:
        monkeypatch.setenv("FERRULE_MATMUL_PRECISION", in_variable)
        for path in (model, engine):
            np.testing.assert_array_equal(result(path), expected[in_variable])
            for in_option in LEVELS:
                np.testing.assert_array_equal(result(path, in_option), expected[in_option])


def test_an_engine_file_has_the_weights_of_its_level(model, capfd):
    ferrule.InferenceSession(built(model, "high"))
    assert "packed anew" not in capfd.readouterr().err


@pytest.mark.parametrize(("level", "version"), [("highest", 1), ("high", 2)])
def test_only_a_file_that_needs_it_has_version_2(model, level, version):
    assert int.from_bytes(built(model, level).read_bytes()[8:16], "little") == version


def test_the_session_builder_sets_it(model):
    session = ferrule.SessionBuilder().with_matmul_precision("high").load(model)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], result(model, "high"))


def test_the_command_line_sets_it_and_keeps_it_in_a_file(cli, model, tmp_path):
    np.save(tmp_path / "x.npy", X)
    cli.run("run", model, "x.npy", "--matmul-precision", "high", "-o", "direct.npy")
    cli.run("build", model, "--matmul-precision", "high", "-o", "first.engine")
    cli.run("build", "first.engine", "-o", "second.engine")
    cli.run("run", "second.engine", "x.npy", "-o", "stored.npy")
    for name in ("direct.npy", "stored.npy"):
        np.testing.assert_array_equal(np.load(tmp_path / name), result(model, "high"))


def test_a_wrong_name_is_refused_with_its_source(model, monkeypatch):
    with pytest.raises(
        ferrule.InvalidArgumentError, match="matmul_precision is 'low', but must be one of: highest, high"
    ):
        result(model, "low")
    monkeypatch.setenv("FERRULE_MATMUL_PRECISION", "fast")
    with pytest.raises(ferrule.InvalidArgumentError, match="FERRULE_MATMUL_PRECISION is 'fast'"):
        result(model)
