"""Texts share their steps and a paged KV cache, and none is changed by the others."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from small_decoders import (
    HEAD_SIZE,
    LAYERS,
    LIMIT,
    SHARED_HEADS,
    VOCABULARY,
    WIDTH,
    logits_of,
    prompt_of,
    save_decoder,
    save_encoder,
)

PAGE = 64


def load(model, **options):
    return ferrule.Generator(model, ferrule.SessionOptions(enable_profiling=True), max_length=LIMIT, **options)


@pytest.fixture(scope="module")
def page_bytes(model):
    """Values are padded to the width of a GEMM's tile, so this depends on the processor."""
    generator = load(model)
    generator.generate([1], max_new_tokens=2)
    held, plain = generator.kv_cache_usage().reserved, PAGE * LAYERS * 2 * SHARED_HEADS * HEAD_SIZE * 4
    assert plain <= held <= plain * (HEAD_SIZE + 64) / (2 * HEAD_SIZE)
    return held


def count_steps(generator):
    return len({event.run for event in generator.take_profile().events})


def assert_scores_are_the_models(model, prompt, text, tolerance=1e-3, **others):
    ids = [token.id for token in text.tokens]
    logits = logits_of(model, prompt + ids[:-1], **others)[len(prompt) - 1 :]
    expected = logits[np.arange(len(ids)), ids] - np.logaddexp.reduce(logits, axis=1)
    np.testing.assert_allclose([token.logprob for token in text.tokens], expected, atol=tolerance)


def check_batch(generator, model, prompts, count=20, tolerance=1e-3):
    texts = generator.complete(prompts, max_new_tokens=count, temperature=1.5, seed=0, logprobs=0)
    for prompt, text in zip(prompts, texts, strict=True):
        assert len(text.tokens) == count
        assert_scores_are_the_models(model, prompt, text, tolerance)
    assert generator.kv_cache_usage().in_use == 0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder") / "model.onnx"
    save_decoder(path)
    return path


@pytest.mark.parametrize("form", ["added", "selected", "standard", "grouped", "masked_window", "recurrent"])
def test_prompts_of_any_lengths_share_each_step(form, tmp_path):
    save_decoder(tmp_path / "model.onnx", form)
    generator = load(tmp_path)
    assert generator.shares_steps
    check_batch(generator, tmp_path / "model.onnx", [prompt_of(length) for length in (1, 63, 64, 65, 600, 7)])
    assert count_steps(generator) < 32


def test_a_tensor_of_no_features_has_no_axis_to_follow(tmp_path):
    def embed(write, words, positions):
        left_over = write.Slice(words, write.size(words, [2]), [2**62], [2])
        return write.Concat(write.Tanh(words), left_over, axis=2)

    save_decoder(tmp_path / "model.onnx", embed=embed)
    generator = load(tmp_path)
    assert generator.shares_steps
    check_batch(generator, tmp_path / "model.onnx", [prompt_of(5), prompt_of(9)])


def test_a_model_whose_rows_depend_on_each_other_is_not_batched(tmp_path):
    def embed(write, words, positions):
        return write.DequantizeLinear(*write.DynamicQuantizeLinear(words, outputs=3))

    save_decoder(tmp_path / "model.onnx", embed=embed)
    generator, prompts = load(tmp_path), [prompt_of(5), prompt_of(9)]
    assert not generator.shares_steps
    alone = [generator.generate(prompt, max_new_tokens=9) for prompt in prompts]
    assert generator.generate_batch(prompts, max_new_tokens=9) == alone


def test_a_model_whose_positions_depend_on_the_length_is_not_cut_by_other_traffic(tmp_path):
    def embed(write, words, positions):
        places = write.Cast(positions, to=onnx.TensorProto.FLOAT)
        return write.Unsqueeze(write.Div(places, write.Max(write.ReduceMax(places), 128.0)), [1])

    save_decoder(tmp_path / "model.onnx", embed=embed)
    assert not load(tmp_path).shares_steps


def test_neighbouring_seeds_share_no_samples(model):
    options = {"max_new_tokens": 9, "temperature": 5, "num_return_sequences": 3}
    texts = [text for seed in (1, 2) for text in load(model).generate_batch([[1]], seed=seed, **options)]
    assert len(set(map(tuple, texts))) == 6


def test_a_beam_search_invents_no_text(model):
    with pytest.raises(ferrule.InvalidArgumentError, match="allow only 1 texts"):
        load(model).complete(
            [[1]], max_new_tokens=3, num_beams=2, num_return_sequences=2, prefix_allowed_tokens_fn=lambda *_: [5]
        )


def test_results_show_their_fields(model):
    generator = load(model)
    (text,) = generator.complete([[1]], max_new_tokens=1)
    assert repr(text).startswith(f"Completion(tokens=[GeneratedToken(id={text.tokens[0].id}, ")
    assert repr(generator.kv_cache_usage()).startswith("KvCacheUsage(in_use=0, reserved=")


@pytest.mark.parametrize("shared", [1, 63, 64, 100, 128, 200])
def test_a_prompt_takes_the_pages_of_an_earlier_text(model, shared):
    generator, first = load(model), prompt_of(200)
    check_batch(generator, model, [first], count=1)
    check_batch(generator, model, [[*first[:shared], (first[shared % 200] + 1) % VOCABULARY, *prompt_of(30)]])
    assert generator.kv_cache_usage().reused_tokens == shared
    check_batch(generator, model, [first])


def test_a_page_is_not_reused_after_another_start(model):
    generator, tail = load(model), prompt_of(2 * PAGE)
    for start in (1, 2):
        check_batch(generator, model, [[start] * PAGE + tail])
    assert generator.kv_cache_usage().reused_tokens == 0


def test_samples_of_one_prompt_read_it_once(model):
    generator, prompt = load(model), prompt_of(3 * PAGE + 1)
    texts = generator.complete([prompt], max_new_tokens=9, temperature=2, seed=1, num_return_sequences=4, logprobs=0)
    assert len({tuple(token.id for token in text.tokens) for text in texts}) == 4
    assert generator.kv_cache_usage().reused_tokens == 3 * 3 * PAGE
    for text in texts:
        assert_scores_are_the_models(model, prompt, text)


def test_texts_are_preempted_when_memory_is_short(model, page_bytes):
    generator = load(model, kv_cache_limit=5 * page_bytes)
    check_batch(generator, model, [prompt_of(50, seed) for seed in range(6)], count=120)
    usage = generator.kv_cache_usage()
    assert usage.preemptions > 0
    assert usage.reserved <= usage.limit <= 5 * page_bytes


def test_a_text_that_can_never_fit_fails_alone(model, page_bytes):
    generator = load(model, kv_cache_limit=2 * page_bytes)
    other = generator.stream([1], max_new_tokens=30)
    first = next(other)
    with pytest.raises(ferrule.OutOfMemoryError, match="raise kv_cache_limit"):
        generator.generate(prompt_of(3 * PAGE))
    assert [first, *other] == load(model).generate([1], max_new_tokens=30)


def test_a_bad_token_fails_alone(model):
    generator = load(model)
    other = generator.stream([1], max_new_tokens=30)
    first = next(other)
    with pytest.raises(ferrule.InvalidArgumentError, match="out of range"):
        generator.generate([VOCABULARY])
    assert [first, *other] == load(model).generate([1], max_new_tokens=30)


def test_a_sliding_window_frees_its_old_pages(tmp_path, page_bytes):
    save_decoder(tmp_path / "model.onnx", "grouped")
    check_batch(load(tmp_path, kv_cache_limit=3 * page_bytes), tmp_path / "model.onnx", [prompt_of(300)], count=300)


@pytest.mark.parametrize("form", ["masked_window", "evicting"])
def test_layers_with_a_window_free_their_pages_while_the_others_keep_theirs(form, tmp_path, page_bytes):
    save_decoder(tmp_path / "model.onnx", form)
    model = onnx.load(tmp_path / "model.onnx")
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "sliding_window_cache":
            attribute.i = 0
    onnx.save(model, tmp_path / "reference.onnx")
    generator = load(tmp_path, kv_cache_limit=(10 + 3) * page_bytes // 2)
    check_batch(generator, tmp_path / "reference.onnx", [prompt_of(300)], count=300)


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    path = tmp_path_factory.mktemp("recurrent") / "model.onnx"
    save_decoder(path, "recurrent")
    return path


def test_a_recurrent_state_is_reused_from_snapshots(recurrent):
    generator, first = load(recurrent), prompt_of(150)
    answer = generator.generate(first, max_new_tokens=10)
    for prompt, reused in [(first + answer + [5], 159), ([*first[:140], 5], 128), ([*first[:100], 5], 0)]:
        before = generator.kv_cache_usage().reused_tokens
        check_batch(generator, recurrent, [prompt])
        assert generator.kv_cache_usage().reused_tokens - before == reused


def test_a_recurrent_state_survives_preemption_beams_and_wrong_guesses(recurrent, page_bytes):
    tight = load(recurrent, kv_cache_limit=5 * page_bytes)
    check_batch(tight, recurrent, [prompt_of(50, seed) for seed in range(6)], count=120)
    assert tight.kv_cache_usage().preemptions > 0
    (best,) = load(recurrent).complete([prompt_of(60)], max_new_tokens=9, num_beams=3, logprobs=0)
    assert_scores_are_the_models(recurrent, prompt_of(60), best)
    options = {"max_new_tokens": 150, "logit_bias": {5: 30, 6: 30, 7: 30}}
    assert load(recurrent).generate([5], prompt_lookup_num_tokens=4, **options) == tight.generate([5], **options)


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("translator")
    save_encoder(folder)
    for name, past in {"decoder_model_merged": "merged", "reference": False}.items():
        save_decoder(folder / f"{name}.onnx", past=past, has_encoder=True)
    return folder


def check_translations(generator, folder, prompts, seeds, count=20):
    inputs = [
        {"features": np.random.default_rng(seed).standard_normal((1, 9 + seed // 2, 8), np.float32)} for seed in seeds
    ]
    texts = generator.complete(
        prompts, encoder_inputs=inputs, max_new_tokens=count, temperature=1.5, seed=0, logprobs=0
    )
    for prompt, feed, text in zip(prompts, inputs, texts, strict=True):
        (states,) = onnxruntime.InferenceSession(folder / "encoder_model.onnx").run(None, feed)
        assert_scores_are_the_models(folder / "reference.onnx", prompt, text, encoder_hidden_states=states)
    assert generator.kv_cache_usage().in_use == 0


def test_pages_are_reused_only_with_the_same_inputs_of_the_encoder(translator):
    generator, prompt = load(translator), prompt_of(100)
    check_translations(generator, translator, [prompt] * 4, range(4))
    assert generator.kv_cache_usage().reused_tokens == 0
    generator.take_profile()
    check_translations(generator, translator, [prompt] * 4, range(4))
    assert generator.kv_cache_usage().reused_tokens == 4 * 99
    assert count_steps(generator) == 20, "the encoder has not run again, and the texts have shared each step"


def test_the_results_of_an_encoder_count_against_the_limit(translator, page_bytes):
    encoded_bytes = LAYERS * 2 * 200 * WIDTH * 4
    generator = load(translator, kv_cache_limit=2 * encoded_bytes + 4 * page_bytes)
    check_translations(generator, translator, [prompt_of(50)] * 5, range(380, 385), count=100)
    usage = generator.kv_cache_usage()
    assert usage.preemptions > 0
    assert usage.reserved <= usage.limit
    with pytest.raises(ferrule.OutOfMemoryError, match="raise kv_cache_limit"):
        check_translations(generator, translator, [[1]], [2000])


def test_bad_inputs_of_an_encoder_fail_alone(translator):
    generator, options = load(translator), {"encoder_inputs": {"features": np.ones((1, 5, 8), np.float32)}}
    other = generator.stream([1], max_new_tokens=30, **options)
    first = next(other)
    with pytest.raises(ferrule.InvalidArgumentError, match="features"):
        generator.generate([1], encoder_inputs={"features": np.ones((1, 5, 9), np.float32)})
    assert [first, *other] == load(translator).generate([1], max_new_tokens=30, **options)


@pytest.mark.parametrize(("dtype", "tolerance", "share"), [(np.float16, 0.05, 0.5), (np.int8, 0.5, 0.32)])
def test_a_narrow_cache(model, dtype, tolerance, share):
    narrow, wide = load(model, kv_cache_type=dtype), load(model)
    check_batch(narrow, model, [prompt_of(100), prompt_of(3)], tolerance=tolerance)
    check_batch(wide, model, [prompt_of(100), prompt_of(3)])
    assert narrow.kv_cache_usage().reserved <= share * wide.kv_cache_usage().reserved


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kv_cache_limit": 100}, "one page of 64 tokens takes"), ({"kv_cache_type": np.int32}, "not of int32")],
)
def test_wrong_options_of_the_cache(model, options, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        load(model, **options)


def test_an_unread_stream_holds_nobody_up(model, page_bytes):
    generator = load(model, kv_cache_limit=2 * page_bytes)
    idle = generator.stream(prompt_of(70), max_new_tokens=40)
    first = next(idle)
    check_batch(generator, model, [prompt_of(90)])
    assert [first, *idle] == load(model).generate(prompt_of(70), max_new_tokens=40)


def test_requests_that_end_in_any_way_leave_no_page_in_use(model, page_bytes):
    generator = ferrule.Generator(model, max_length=LIMIT, kv_cache_limit=8 * page_bytes)

    def request(seed):
        choose, options = random.Random(seed), ferrule.RunOptions()
        prompt = prompt_of(choose.choice([3, 70, 140]), seed % 5)
        stream = generator.stream(prompt, max_new_tokens=6, run_options=options)
        tokens = [next(stream) for _ in range(choose.randrange(7))]
        if seed % 3 == 0:
            options.terminate = True
            with pytest.raises(ferrule.CancelledError):
                next(stream)
        return tuple(prompt), tokens

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(request, range(1000)))
    assert generator.kv_cache_usage().in_use == 0
    alone = {prompt: load(model).generate(prompt, max_new_tokens=6) for prompt in dict(results)}
    assert all(tokens == alone[prompt][: len(tokens)] for prompt, tokens in results)


def test_async_streams(model):
    generator, prompts = load(model), [prompt_of(length) for length in (3, 30, 80)]

    async def read(prompt):
        return [token async for token in generator.stream(prompt, max_new_tokens=12)]

    async def read_all():
        return await asyncio.gather(*map(read, prompts))

    assert asyncio.run(read_all()) == load(model).generate_batch(prompts, max_new_tokens=12)


def test_prompt_lookup_gives_the_same_tokens_in_fewer_steps(model):
    plain, guessing = load(model), load(model)
    options = {"max_new_tokens": 150, "logit_bias": {5: 30, 6: 30}}
    assert guessing.generate([5], prompt_lookup_num_tokens=4, **options) == plain.generate([5], **options)
    assert count_steps(guessing) < count_steps(plain)
