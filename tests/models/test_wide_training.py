"""The models of `make bench-wide` that have float weights can be fine-tuned."""

import os
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr

MODELS = Path(os.environ.get("FERRULE_MODELS", Path(__file__).parents[2] / ".cache/bench")) / "wide"
# These take text, or keep their weights in attributes, or have none.
UNTRAINABLE = {"boosted_trees", "forest_zipmap", "logistic", "picture_resize", "tf_idf"}


@pytest.mark.parametrize("name", sorted({path.parent.name for path in MODELS.glob("*/inputs.npz")} - UNTRAINABLE))
def test_the_loss_falls_in_a_compiled_step(name, capfd):
    path, feed = MODELS / name / "model.onnx", dict(np.load(MODELS / name / "inputs.npz"))
    expected = fr.InferenceSession(path).run(None, feed)[0]
    target = expected / 2 + expected.std()
    model = fr.Module.from_onnx(path)
    optimizer = fr.optim.Adam(model.parameters(), lr=1e-7)  # Deep networks of random weights are steep.

    @fr.compile
    def step(feed, target):
        optimizer.zero_grad()
        outputs = model(**feed)
        loss = fr.nn.functional.mse_loss(outputs[0] if isinstance(outputs, tuple) else outputs, target)
        (loss / loss.detach()).backward()
        optimizer.step()
        return loss

    losses = [float(step(feed, target)) for _ in range(3)]
    assert losses[0] == pytest.approx(np.mean((expected - target) ** 2), rel=1e-3)
    assert losses[0] > losses[1] > losses[2]
    assert capfd.readouterr().err == ""
