"""`ferrule tune`. Its choices follow the clock, so these tests hold only what it promises whatever it chooses."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule

RANDOM = np.random.default_rng(0)
BATCHES = RANDOM.standard_normal((12, 48, 256), np.float32)


def save(path, nodes, inputs, weights=(), opset=21):
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(next(iter(inputs.values()))))],
        [numpy_helper.from_array(RANDOM.standard_normal(shape, np.float32) / 16, name) for name, shape in weights],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), path)
    return path


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.delenv("FERRULE_MATMUL_PRECISION", raising=False)
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["wide"]),
        helper.make_node("Relu", ["wide"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "w2", "b"], ["y"], transB=1),
    ]
    weights = [("w1", (256, 1024)), ("w2", (256, 1024)), ("b", (256,))]
    return save(tmp_path / "model.onnx", nodes, {"x": ["rows", 256]}, weights)


def outputs(path, engine=ferrule):
    session = engine.InferenceSession(str(path))
    return np.array([session.run(None, {"x": x})[0] for x in BATCHES])


def errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=(1, 2)) / np.linalg.norm(expected, axis=(1, 2))


@pytest.mark.parametrize("max_error", [1e-7, 1e-3, 0.1])
def test_the_file_keeps_the_error_and_is_what_was_reported(model, tmp_path, capfd, max_error):
    shares = []
    report = ferrule.tune(model, list(BATCHES), tmp_path / "t.engine", max_error=max_error, progress=shares.append)
    seen = errors(outputs(tmp_path / "t.engine"), outputs(model))
    assert seen.max() <= max_error
    assert seen[3::4].max() == pytest.approx(report.variants["tuned"].error, rel=1e-3)
    assert list(report.variants) == ["highest", "high", "medium", "int8", "tuned"]
    assert report.variants["int8"].weight_bytes < report.variants["highest"].weight_bytes / 3
    assert len(report.layers) == 2
    assert "3 of 12 samples" in str(report)
    assert shares == sorted(shares)
    assert shares[-1] == 1
    assert "packed anew" not in capfd.readouterr().err


def test_onnx_runtime_runs_the_qdq_form(model, tmp_path):
    report = ferrule.tune(model.read_bytes(), BATCHES, tmp_path / "t.onnx", max_error=0.05)
    written = onnx.load(tmp_path / "t.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert set(report.layers.values()) <= {"highest", "int8"}
    assert sum(node.op_type == "QuantizeLinear" for node in written.graph.node) == [*report.layers.values()].count(
        "int8"
    )
    assert errors(outputs(tmp_path / "t.onnx"), outputs(model)).max() <= 0.05
    # Its own rewrite of these nodes saturates on processors without VNNI.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    theirs = onnxruntime.InferenceSession(str(tmp_path / "t.onnx"), options).run(None, {"x": BATCHES[0]})[0]
    assert errors(theirs[None], outputs(model)[:1]) <= 0.05


def test_the_choices_outlive_a_rebuild_and_another_processor(cli, model, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", BATCHES)
    assert cli.json("tune", model, "x.npy", "--max-error", "0.001", "-o", "t.engine")["held_back"] == 3
    cli.run("build", "t.engine", "-o", "again.engine")
    np.testing.assert_array_equal(outputs(tmp_path / "again.engine"), outputs(tmp_path / "t.engine"))
    expected = outputs(model)
    monkeypatch.setenv("FERRULE_ISA", "baseline")
    assert errors(outputs(tmp_path / "t.engine"), expected).max() <= 0.001


def test_files_and_folders_fill_one_sample_after_another(cli, tmp_path):
    save(tmp_path / "pair.onnx", [helper.make_node("MatMul", ["a", "b"], ["y"])], {"a": [4, 8], "b": [8, 2]})
    for index in range(3):
        case = tmp_path / f"data/set_{index}"
        case.mkdir(parents=True)
        for name, shape in (("input_0", (4, 8)), ("input_1", (8, 2)), ("output_0", (4, 2))):
            onnx.save_tensor(numpy_helper.from_array(RANDOM.random(shape, np.float32)), case / f"{name}.pb")
    (tmp_path / "data/._input_0.pb").write_bytes(b"a resource fork")
    (tmp_path / "data/README.md").write_text("Three samples.")
    assert cli.json("tune", "pair.onnx", "data", "--max-error", "0.01", "-o", "t.engine")["samples"] == 3


@pytest.mark.parametrize("command", [["tune", "x.npy", "--max-error", "0.01"], ["build", "--weights", "int8"]])
def test_attention_stays_one_node(cli, tmp_path, command):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["q"]),
        helper.make_node("Attention", ["q", "x", "x"], ["y"], is_causal=1, q_num_heads=2, kv_num_heads=2),
    ]
    save(tmp_path / "attention.onnx", nodes, {"x": [1, 128, 128]}, [("w", (128, 128))], opset=23)
    np.save(tmp_path / "x.npy", RANDOM.standard_normal((2, 128, 128), np.float32))
    cli.run(command[0], "attention.onnx", *command[1:], "-o", "t.engine")
    placement = ferrule.InferenceSession(tmp_path / "t.engine").engine.placement()
    assert "ScaledDotProductAttention" in [node.op_type for node in placement]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_error": 0}, "must be above 0"),
        ({"max_error": float("nan")}, "must be above 0"),
        ({"samples": []}, "two samples or more"),
        ({"samples": BATCHES[0, :1]}, "two samples or more"),
        ({"samples": [{"z": x} for x in BATCHES]}, "'z'"),
        ({"samples": list(BATCHES[:, :, :9])}, "256"),
        ({"output": "model.onnx"}, "replace its source"),
        ({"output": "nowhere/t.engine"}, "nowhere"),
        ({"options": ferrule.SessionOptions(matmul_precision="high")}, "must be unset"),
    ],
)
def test_what_cannot_be_tuned_is_refused_and_nothing_is_written(model, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.tune(model, **{"samples": BATCHES, "output": "t.engine", "max_error": 0.01, **change})
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_random_model_is_refused(tmp_path):
    path = save(tmp_path / "noise.onnx", [helper.make_node("RandomNormalLike", ["x"], ["y"])], {"x": [48, 256]})
    with pytest.raises(ferrule.InvalidArgumentError, match="from one run to the next"):
        ferrule.tune(path, BATCHES, tmp_path / "t.engine", max_error=0.01)
