"""The options that choose tokens, against their definitions."""

import itertools

import numpy as np
import pytest

import ferrule
from small_decoders import LIMIT, VOCABULARY, logits_of, save_decoder

PROMPT = [4, 9, 4, 250]


@pytest.fixture(scope="module", params=["added", "unusual"], ids=["shared steps", "unshared steps"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder") / "model.onnx"
    save_decoder(path, request.param)
    return path


@pytest.fixture(scope="module")
def generator(model):
    return ferrule.Generator(model, max_length=LIMIT)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def test_penalties_and_biases(generator, model):
    options = {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": -0.9}
    tokens = generator.generate(PROMPT, max_new_tokens=40, logit_bias={17: 3}, **options)
    for i, logits in enumerate(logits_of(model, PROMPT + tokens[:-1])[len(PROMPT) - 1 :]):
        logits[17] += 3
        seen, counts = list(set(PROMPT + tokens[:i])), np.bincount(tokens[:i], minlength=VOCABULARY)
        logits[seen] = np.where(logits[seen] < 0, logits[seen] * 1.3, logits[seen] / 1.3)
        scores = logits - 0.4 * (counts > 0) + 0.9 * counts
        assert scores.max() - scores[tokens[i]] < 1e-3


def test_min_p(generator, model):
    logits = logits_of(model, PROMPT)[-1] / 2
    drawn = generator.generate_batch(
        [PROMPT], max_new_tokens=1, temperature=2, min_p=0.3, seed=0, num_return_sequences=500
    )
    assert {token for (token,) in drawn} == set(np.flatnonzero(logits >= logits.max() + np.log(0.3)))


def test_the_likeliest_tokens_are_listed(generator, model):
    expected = log_softmax(logits_of(model, PROMPT)[-1])
    ids, logprobs = zip(*generator.stream(PROMPT, logprobs=3).next_with_logprobs().top_logprobs, strict=True)
    assert list(ids) == np.argsort(-expected)[:3].tolist()
    np.testing.assert_allclose(logprobs, expected[list(ids)], atol=1e-4)


def test_a_stop_sequence_is_held_back_until_it_is_settled(generator):
    options = {"max_new_tokens": 20, "temperature": 3, "seed": 2}
    tokens = generator.generate(PROMPT, **options)
    near_miss = [*tokens[2:4], (tokens[4] + 1) % VOCABULARY]
    assert generator.generate(PROMPT, stop_sequences=[near_miss, tokens[9:12]], **options) == tokens[:9]


def test_a_callback_masks_tokens(generator):
    def allowed(index, tokens):
        return [index + len(tokens)]

    assert generator.generate_batch([[1], [1, 1]], max_new_tokens=3, prefix_allowed_tokens_fn=allowed) == [
        [1, 2, 3],
        [3, 4, 5],
    ]
    with pytest.raises(ZeroDivisionError):
        generator.generate(PROMPT, prefix_allowed_tokens_fn=lambda *_: 1 / 0)


def test_enough_beams_find_the_likeliest_texts(generator, model):
    alphabet = [3, 50, 200]

    def score(text):
        scores = log_softmax(logits_of(model, [*PROMPT, *text[:-1]])[len(PROMPT) - 1 :])
        return scores[np.arange(len(text)), text].sum()

    best = sorted(map(list, itertools.product(alphabet, repeat=3)), key=score, reverse=True)
    options = {"num_beams": 9, "num_return_sequences": 4, "prefix_allowed_tokens_fn": lambda *_: alphabet}
    assert generator.generate_batch([PROMPT], max_new_tokens=3, **options) == best[:4]
    assert generator.kv_cache_usage().in_use == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_p": 2}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"logit_bias": {VOCABULARY: 1}}, "the model has 300 tokens"),
        ({"stop_sequences": [[]]}, "a stop sequence is empty"),
        ({"num_beams": 2, "temperature": 1}, "neither samples"),
        ({"length_penalty": 2}, "needs num_beams"),
        ({"num_return_sequences": 2}, "needs sampling"),
        ({"logprobs": 2}, "gives no logprobs"),
    ],
)
def test_wrong_options(generator, options, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        generator.generate_batch([PROMPT], max_new_tokens=2, **options)
