"""A session that is given back its past binds one small plan for each token, whatever its number of layers."""

import numpy as np
import onnxruntime
import pytest

import ferrule
import small_decoders
from small_decoders import HEAD_SIZE, SHARED_HEADS, save_decoder


def decoder_of(layers, form, folder, monkeypatch):
    monkeypatch.setattr(small_decoders, "LAYERS", layers)
    monkeypatch.setattr(small_decoders, "LAYER_PARTS", [(i, part) for i in range(layers) for part in ("key", "value")])
    save_decoder(folder / f"{layers}.onnx", form)
    return folder / f"{layers}.onnx"


def steps_of(session, counts):
    """Yields the feed and the results of each run."""
    names = [spec.name for spec in session.get_outputs()]
    past = {name: np.zeros((2, SHARED_HEADS, 0, HEAD_SIZE), np.float32) for name in names[1:]}
    for length, count in zip(np.cumsum(counts), counts, strict=True):
        feed = {name.replace("present", "past_key_values"): value for name, value in past.items()}
        feed["input_ids"] = np.random.default_rng(length).integers(0, 300, (2, count))
        feed["attention_mask"] = np.ones((2, length), np.int64)
        results = session.run(None, feed)
        past = dict(zip(names[1:], results[1:], strict=True))
        yield feed, results


@pytest.mark.parametrize("form", ["added", "standard", "grouped", "masked_window"])
def test_layers_that_share_a_plan_give_their_own_results(form, tmp_path, monkeypatch):
    path = decoder_of(4, form, tmp_path, monkeypatch)
    peer = onnxruntime.InferenceSession(path)
    for feed, results in steps_of(ferrule.InferenceSession(path), [60, 1, 1, 1]):
        for result, expected in zip(results, peer.run(None, feed), strict=True):
            np.testing.assert_allclose(result, expected, atol=2e-4 * np.abs(expected).max())


@pytest.mark.parametrize("form", ["added", "standard", "grouped"])
def test_what_a_token_binds_does_not_grow_with_the_layers(form, tmp_path, monkeypatch):
    def bytes_per_token(layers):
        session = ferrule.InferenceSession(decoder_of(layers, form, tmp_path, monkeypatch))
        sizes = [session.engine.memory_usage().plans for _ in steps_of(session, [3, 1, 1, 1])]
        return sizes[-1] - sizes[-2]

    assert 0 < bytes_per_token(12) == bytes_per_token(4)


def test_an_error_names_its_own_layer(tmp_path, monkeypatch):
    session = ferrule.InferenceSession(decoder_of(4, "added", tmp_path, monkeypatch))
    *_, (feed, _) = steps_of(session, [3, 1])
    feed["past_key_values.3.key"] = feed["past_key_values.3.key"][:1]
    with pytest.raises(ferrule.InvalidArgumentError, match=r"past_key_values\.3\.key"):
        session.run(None, feed)
