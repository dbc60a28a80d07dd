"""Weights that the options give in the place of the model's own."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ferrule
from small_models import of_nodes

FEED = {"x": np.ones((1, 40), np.float32)}
OWN, GIVEN = np.ones((40, 40), np.float32), np.full((40, 40), 2, np.float32)


@pytest.fixture
def path(tmp_path):
    model = of_nodes(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], FEED, ["y"], initializers=[numpy_helper.from_array(OWN, "w")]
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


def first_output(engine, path, options):
    return engine.InferenceSession(str(path), options).run(None, FEED)[0][0, 0]


@pytest.mark.parametrize("engine", [ferrule, onnxruntime])
def test_an_initializer_is_replaced(engine, path):
    options, value = engine.SessionOptions(), engine.OrtValue.ortvalue_from_numpy(GIVEN)
    options.add_initializer("w", value)
    assert first_output(engine, path, options) == 80


@pytest.mark.parametrize("engine", [ferrule, onnxruntime])
@pytest.mark.parametrize("as_file", [False, True])
def test_external_data_need_not_be_on_disk(engine, as_file, path):
    (path.parent / "weights.bin").unlink()
    options, value, data = engine.SessionOptions(), engine.OrtValue.ortvalue_from_numpy(GIVEN), GIVEN.tobytes()
    if as_file:
        options.add_external_initializers_from_files_in_memory(["weights.bin"], [data], [len(data)])
    else:
        options.add_external_initializers(["w"], [value])
    assert first_output(engine, path, options) == 80


def test_what_does_not_fit_is_refused(path):
    options = ferrule.SessionOptions()
    options.add_initializer("w", GIVEN[:3])
    with pytest.raises(ferrule.Error, match=r"float\[40,40\], but the options give float\[3,40\]"):
        first_output(ferrule, path, options)
    options = ferrule.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["./weights.bin"], [b"short"], [5])
    with pytest.raises(ferrule.Error, match="needs 6400 bytes"):
        first_output(ferrule, path, options)


def test_a_name_that_the_model_lacks_is_warned_of(path, capfd):
    options = ferrule.SessionOptions()
    options.add_initializer("v", GIVEN)
    assert first_output(ferrule, path, options) == 40
    assert "an initializer 'v', but the model has none" in capfd.readouterr().err
