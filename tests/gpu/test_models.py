"""The models of bench/make_models.py run wholly on the GPU, and give what they give on the CPU."""

import os
from pathlib import Path

import numpy as np
import pytest

import ferrule
from gpu_support import needs_gpu, session_on_gpu

pytestmark = needs_gpu
MODELS = Path(os.environ.get("FERRULE_MODELS", Path(__file__).parents[2] / ".cache/bench"))


@pytest.mark.parametrize("model", sorted(MODELS.glob("*/model.onnx")), ids=lambda path: path.parent.name)
def test_model(model):
    feed = dict(np.load(model.with_name("inputs.npz")))
    session = session_on_gpu(model, enable_profiling=True)
    results = session.run(None, feed)
    assert [event for event in session.engine.take_profile().events if event.device != "cuda"] == []
    for result, expected in zip(results, ferrule.InferenceSession(model).run(None, feed), strict=True):
        assert np.abs(result - expected).max() <= 5e-4 * np.abs(expected).max()
