"""The models of bench/make_models.py run wholly on the GPU, and give what they give on the CPU."""

import os
from pathlib import Path

import numpy as np
import pytest

import ferrule
from gpu_support import launches_in, needs_gpu, needs_simulation, session_on_gpu, take_log

pytestmark = needs_gpu
MODELS = Path(os.environ.get("FERRULE_MODELS", Path(__file__).parents[2] / ".cache/bench"))
# Each with the unit roundoff of its operands.
SETTINGS = {
    "highest": ({}, 2**-24),
    "high": ({"matmul_precision": "high"}, 2**-11),
    "mixed": ({"mixed_precision": True}, 2**-11),
    "medium": ({"matmul_precision": "medium"}, 2**-8),
}
# With random weights, ResNet-50 magnifies a rounding some tens of times, on the CPU too.
MAGNIFICATION = {"resnet50": 64, "bert_base_s128": 4}
# As docs/cuda.md gives them.
LAUNCHES = {"resnet50": [57, 57, 57, 57], "bert_base_s128": [105, 105, 129, 130]}


def feed_of(folder):
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent; bench/make_models.py writes it")
    return dict(np.load(folder / "inputs.npz"))


@pytest.mark.parametrize("model", sorted(MODELS.glob("*/model.onnx")), ids=lambda path: path.parent.name)
def test_model(model):
    feed = feed_of(model.parent)
    session = session_on_gpu(model, enable_profiling=True)
    results = session.run(None, feed)
    assert [event for event in session.engine.take_profile().events if event.device != "cuda"] == []
    for result, expected in zip(results, ferrule.InferenceSession(model).run(None, feed), strict=True):
        assert np.abs(result - expected).max() <= 5e-4 * np.abs(expected).max()


@needs_simulation
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", LAUNCHES)
def test_a_warm_run_is_one_graph_of_so_many_kernels(name, setting):
    feed, model = feed_of(MODELS / name), MODELS / name / "model.onnx"
    options, roundoff = SETTINGS[setting]
    tolerance = max(5e-4, MAGNIFICATION[name] * roundoff)
    session = ferrule.InferenceSession(model, ferrule.SessionOptions(**options), ["cuda"])
    session.run(None, feed)
    take_log()
    result = session.run(None, feed)[0]
    log = take_log()
    expected = ferrule.InferenceSession(model).run(None, feed)[0]
    assert np.linalg.norm(result - expected) <= tolerance * np.linalg.norm(expected)
    assert (log["submissions"], launches_in(log)) == (1, LAUNCHES[name][list(SETTINGS).index(setting)])
