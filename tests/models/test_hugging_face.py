"""Real models from Hugging Face give the answers that ONNX Runtime gives. This is `make test-models`."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from tokenizers import Tokenizer

import ferrule
from exports import EXPORTERS, MODELS, exported

TEXTS = [
    "Yes.",
    "The kettle is on.",
    "A narrow path follows the river as far as the old mill, and then climbs through the beech woods.",
    "Quarterly revenue rose by 4.2 percent, although the cost of shipping doubled.",
    "Où est la bibliothèque ?",
    "When the tide goes out, the bay empties almost completely, and people walk across it. " * 8,
]


def both(model):
    return ferrule.InferenceSession(model), onnxruntime.InferenceSession(model)


def assert_close(actual, expected, tolerance):
    """No element is further off than `tolerance` times the largest one."""
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(), strict=True)


def test_minilm_at_several_shapes_in_one_session():
    name = "Xenova/all-MiniLM-L6-v2"
    ours, theirs = both(hf_hub_download(name, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.no_truncation()
    for batch in [*([text] for text in TEXTS), TEXTS[:2], TEXTS[:5], TEXTS, TEXTS[:1]]:
        tokens = tokenizer.encode_batch(batch)
        feed = {
            "input_ids": np.int64([text.ids for text in tokens]),
            "attention_mask": np.int64([text.attention_mask for text in tokens]),
            "token_type_ids": np.int64([text.type_ids for text in tokens]),
        }
        np.testing.assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_exported_model(name, exporter):
    path, feed = exported(name, exporter)
    ours, theirs = both(path)
    assert_close(ours.run(None, feed), theirs.run(None, feed), 1e-4)


def test_piper_voice_without_noise():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ours, theirs = both(hf_hub_download("rhasspy/piper-voices", voice))
    ids = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")).read_text())["phoneme_id_map"]
    for phonemes in ("həloʊ", "ðə kɛtəl ɪz ɔn."):  # noqa: RUF001
        sequence = np.int64([[number for symbol in f"^_{'_'.join(phonemes)}_$" for number in ids[symbol]]])
        feed = {"input": sequence, "input_lengths": np.int64([sequence.size]), "scales": np.float32([0, 1, 0])}
        assert_close(ours.run(None, feed), theirs.run(None, feed), 1e-3)


def test_kokoro_on_both_sides_of_its_spectrum():
    """Its vocoder takes the phases of silent bins, which rounding alone decides, so whole runs cannot be compared."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    model.graph.output.add(name=stft.output[0])
    feed = {
        "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.float32([1]),
    }
    ours, theirs = both(model.SerializeToString())
    waveform, spectrum = theirs.run(None, feed)
    # The spectrum is that of sines of some 10,000 radians, which a float holds only to 1e-3.
    assert_close(ours.run(stft.output, feed), [spectrum], 1e-2)

    stft.CopyFrom(helper.make_node("Constant", [], stft.output, value=numpy_helper.from_array(spectrum)))
    assert_close(ferrule.InferenceSession(model.SerializeToString()).run(["waveform"], feed), [waveform], 1e-4)
