"""ONNX Runtime's configuration entries, and denormal floats."""

import numpy as np
import pytest
from onnx import numpy_helper

import ferrule
from small_models import load, parse

DENORMAL = np.float32(1e-40)


def denormal_product():
    model = parse("g (float[256, 256] x) => (y) { y = MatMul (x, tiny) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full((256, 256), DENORMAL), "tiny"))
    return model


def session_with(entries, warnings=None, **settings):
    logger = ferrule.Logger(sink=lambda _, text: warnings.append(text)) if warnings is not None else None
    options = ferrule.SessionOptions(logger=logger, **settings)
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return load(denormal_product(), options)


def test_denormals_are_zero_on_every_thread_for_the_one_session_that_asks():
    feed = {"x": np.ones((256, 256), np.float32)}
    plain = session_with({"session.set_denormal_as_zero": "0"}, intra_op_num_threads=4)
    for flushing in (session_with({"session.set_denormal_as_zero": "1"}), session_with({}, denormal_as_zero=True)):
        assert not flushing.run(None, feed)[0].any()
        with pytest.raises(ferrule.CancelledError):
            flushing.run(None, feed, ferrule.RunOptions(timeout=0))
        assert DENORMAL * np.float32(2) > 0
        assert plain.run(None, feed)[0].all()


def test_the_profile_names_denormal_weights(cli, save):
    quick = "profile", save(denormal_product()), "--runs", 1
    assert cli.json(*quick)["denormals"]["weights"] == [{"name": "tiny", "count": 256 * 256}]
    assert "'tiny' has the most" in cli.run(*quick).stdout
    assert "denormals" not in cli.json(*quick, "--denormal-as-zero")


def test_keys_that_stand_for_options_are_obeyed(tmp_path):
    entries = {"session.enable_cpu_mem_arena": "0", "session.optimized_model_filepath": str(tmp_path / "out.onnx")}
    session = session_with(entries)
    session.run(None, {"x": np.ones((256, 256), np.float32)})
    assert session.engine.memory_usage().reserved == 0
    assert (tmp_path / "out.onnx").exists()
    with pytest.raises(ferrule.InvalidArgumentError, match="graph_optimization_level': expected one of disable_all"):
        session_with({"session.graph_optimization_level": "most"})


@pytest.mark.parametrize(
    ("key", "value", "warns"),
    [
        ("session.disable_quant_qdq", "1", True),
        ("session.disable_quant_qdq", "0", False),
        ("optimization.enable_gelu_approximation", "1", True),
        ("mlas.enable_gemm_fastmath_arm64_bfloat16", "1", True),
        ("session.intra_op_thread_affinities", "1;2", True),
        ("session.from_a_later_release", "on", True),
        ("session.intra_op.allow_spinning", "1", False),
        ("session.use_env_allocators", "1", False),
        ("my.own.key", "1", False),
    ],
)
def test_a_key_that_matters_and_is_not_obeyed_is_named(key, value, warns):
    warnings = []
    session_with({key: value}, warnings)
    assert [key in text for text in warnings] == [True] * warns
