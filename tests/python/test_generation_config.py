"""generation_config.json is obeyed as transformers obeys it, or else named in a warning."""

import json

import numpy as np
import onnxruntime
import pytest

import ferrule
from one_node import normal
from small_decoders import LIMIT, logits_of, save_decoder, save_encoder

START, FEATURES = 7, {"features": normal(1, 30, 8)}


class Export:
    def __init__(self, folder):
        self.folder, self.warnings = folder, []
        save_decoder(folder / "decoder_model_merged.onnx", past="merged", has_encoder=True)
        save_decoder(folder / "reference.onnx", past=False, has_encoder=True)
        save_encoder(folder)
        (self.states,) = onnxruntime.InferenceSession(folder / "encoder_model.onnx").run(None, FEATURES)

    def generator(self, settings, file="generation_config.json"):
        (self.folder / file).write_text(json.dumps(settings))
        options = ferrule.SessionOptions(logger=ferrule.Logger(sink=lambda _, text: self.warnings.append(text)))
        return ferrule.Generator(self.folder, options)

    def generate(self, settings, prompt=(), **options):
        return self.generator(settings).generate(prompt, encoder_inputs=FEATURES, **{"max_new_tokens": 12} | options)

    def greedy(self, prompt, count=12, process=lambda tokens, logits: None):
        """What ONNX Runtime gives, if `process` changes the logits of each step."""
        tokens = list(prompt)
        for _ in range(count):
            logits = logits_of(self.folder / "reference.onnx", tokens, encoder_hidden_states=self.states)[-1]
            process(tokens, logits)
            tokens.append(int(logits.argmax()))
        return tokens[len(prompt) :]


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path)


def test_forced_bos_token_id(export):
    assert export.generate({"forced_bos_token_id": 0}) == [0, *export.greedy([START, 0], 11)]
    assert export.generate({"forced_bos_token_id": 0}, [START, 5]) == export.greedy([START, 5])


def test_forced_eos_token_id(export):
    settings, free = {"forced_eos_token_id": 2, "eos_token_id": 2}, export.greedy([START])
    assert export.generate(settings) == free[:11]
    assert export.generate(settings, stop_tokens=[]) == [*free[:11], 2]
    assert export.generate(settings | {"max_length": 6}, max_new_tokens=None) == free[:4]
    assert export.generate(settings | {"max_length": 6}, suppress_tokens=[2]) == free
    assert export.warnings == []


def test_forced_decoder_ids_win_over_suppressed_tokens(export):
    (first,) = export.greedy([START], 1)
    tokens = export.generate({"forced_decoder_ids": [[1, None], [2, 40], [3, 41]], "suppress_tokens": [40]})
    assert tokens == [first, 40, 41, *export.greedy([START, first, 40, 41], 9, lambda _, x: x.put(40, -np.inf))]


def test_whisper_starts_with_its_likeliest_language_and_no_timestamps(export):
    settings = {
        "forced_decoder_ids": [[1, None], [2, 40]],
        "lang_to_id": {"a": 20, "b": 21},
        "no_timestamps_token_id": 50,
    }
    (language,) = export.greedy([START], 1, lambda _, logits: logits.put([20, 21], logits[20:22] + 99))
    assert export.generate(settings) == [language, 40, 50, *export.greedy([START, language, 40, 50], 9)]
    assert export.generate(settings, [START, 21, 40]) == export.greedy([START, 21, 40])


def test_suppress_tokens(export):
    banned = export.greedy([START], 3)
    expected = export.greedy([START], process=lambda _, logits: logits.put(banned, -np.inf))
    assert export.generate({"suppress_tokens": [*banned, 99999]}) == expected


@pytest.mark.parametrize(
    ("settings", "prompt", "forced"),
    [
        ({}, [START, 3], []),
        ({"forced_bos_token_id": 3}, [START], [3]),
        ({"forced_decoder_ids": [[1, 3]]}, [START], [3]),
    ],
)
def test_begin_suppress_tokens_hold_for_the_first_free_token(export, settings, prompt, forced):
    banned = export.greedy([START, 3], 1)
    expected = export.greedy(
        [START, 3], 12 - len(forced), lambda text, x: x.put(banned if len(text) == 2 else [], -np.inf)
    )
    assert export.generate(settings | {"begin_suppress_tokens": banned}, prompt) == forced + expected


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_repeat_ngram_size(export, size):
    def process(tokens, logits):
        seen = {tuple(tokens[i : i + size]) for i in range(len(tokens))}
        logits[[(*tokens[len(tokens) - size + 1 :], token) in seen for token in range(len(logits))]] = -np.inf

    expected = export.greedy([START], 30, process)
    assert export.generate({"no_repeat_ngram_size": size}, max_new_tokens=30) == expected != export.greedy([START], 30)


def test_min_length_counts_the_prompt(export):
    (stop,) = export.greedy([START, 3], 1)
    expected = export.greedy([START, 3], process=lambda text, x: x.put([stop] if len(text) < 8 else [], -np.inf))
    assert export.generate({"eos_token_id": stop, "min_length": 2}, [START, 3]) == []
    assert (
        export.generate({"eos_token_id": stop, "min_length": 8}, [START, 3])
        == expected[: [*expected, stop].index(stop)]
    )


@pytest.mark.parametrize("penalty", [1.8, 0.5])
def test_repetition_penalty(export, penalty):
    def process(tokens, logits):
        logits[tokens] = np.where(logits[tokens] < 0, logits[tokens] * penalty, logits[tokens] / penalty)

    prompt = [START, *range(100, 160)]
    expected = export.greedy(prompt, process=process)
    assert export.generate({"repetition_penalty": penalty}, prompt) == expected
    assert penalty < 1 or expected != export.greedy(prompt)


def test_older_files_and_those_of_onnxruntime_genai_hold_the_keys_too(export):
    for file, settings, token in [
        ("config.json", {"decoder_start_token_id": START, "forced_bos_token_id": 1}, 1),
        ("genai_config.json", {"search": {"forced_bos_token_id": 2}}, 2),
        ("generation_config.json", {"forced_bos_token_id": 3}, 3),
    ]:
        assert export.generator(settings, file).generate(max_new_tokens=1, encoder_inputs=FEATURES) == [token]


def test_other_keys_that_would_change_the_tokens_are_named(export):
    export.generator({"num_beams": 1, "length_penalty": 2, "do_sample": False, "top_k": 50, "max_length": LIMIT})
    export.generator({"bad_words_ids": None, "sequence_bias": [], "transformers_version": "5", "use_cache": True})
    assert export.warnings == []
    export.generator({"num_beams": 4, "length_penalty": 2, "top_k": 50, "bad_words_ids": [[1]], "max_length": 9})
    export.generator({"do_sample": True, "temperature": 0.6})
    assert "generation_config.json' sets num_beams, length_penalty, bad_words_ids, max_length," in export.warnings[0]
    assert "sets do_sample, temperature," in export.warnings[1]


def test_whole_numbers_may_be_written_as_floats(export):
    generator = export.generator({"max_position_embeddings": 48.0, "decoder_start_token_id": 7.0}, "config.json")
    assert generator.max_length == 48
    assert export.generate({"forced_decoder_ids": [[1.0, 9.0]], "eos_token_id": [3e2]}, max_new_tokens=1) == [9]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_length": 4.5}, "'min_length' in .* must be a whole number, but is 4.5"),
        ({"repetition_penalty": 0}, "must be a number above 0"),
        ({"forced_decoder_ids": [1, 2]}, "must be pairs of a position and a token"),
        ({"forced_bos_token_id": 300}, "forces token 300, but the model has 300 tokens"),
    ],
)
def test_wrong_settings_are_named(export, settings, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        export.generate(settings)
