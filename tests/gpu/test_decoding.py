"""Language models, with their KV cache and their sampling on the GPU."""

import numpy as np
import pytest

import ferrule
from gpu_support import needs_gpu, needs_simulation, take_log
from small_decoders import LIMIT, VOCABULARY, prompt_of, save_decoder, save_encoder
from test_shared_steps import assert_scores_are_the_models, check_batch, check_translations

pytestmark = needs_gpu


def load(model, profiling=False, placement=None, **options):
    settings = ferrule.SessionOptions(enable_profiling=profiling, placement=placement or ferrule.Placement())
    return ferrule.Generator(model, settings, providers=["cuda"], max_length=LIMIT, **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder") / "model.onnx"
    save_decoder(path, "grouped")
    return path


@pytest.mark.parametrize("form", ["added", "selected", "standard", "grouped", "masked_window", "recurrent"])
def test_texts_share_steps_that_are_wholly_there(form, tmp_path):
    save_decoder(tmp_path / "model.onnx", form)
    generator = load(tmp_path, profiling=True)
    assert generator.shares_steps
    check_batch(generator, tmp_path / "model.onnx", [prompt_of(length) for length in (1, 63, 150)], count=6)
    events = generator.take_profile().events
    assert form == "recurrent" or {event.device for event in events} == {"cuda"}
    assert {event.device for event in events if event.kernel == "paged attention"} == {"cuda"}


@pytest.mark.parametrize(("cache_type", "tolerance"), [(np.float16, 0.02), (np.int8, 0.3)])
def test_a_narrow_cache(model, cache_type, tolerance):
    check_batch(load(model, kv_cache_type=cache_type), model, [prompt_of(70), prompt_of(5)], 6, tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1.5, "top_k": 20, "top_p": 0.9, "seed": 1},
        {"temperature": 0.8, "seed": 2, "repetition_penalty": 1.3},
        {"prompt_lookup_num_tokens": 3, "logit_bias": {5: 30, 6: 30}},
        {"num_beams": 3},
    ],
)
def test_the_tokens_are_the_cpus(model, options):
    def texts(generator):
        completions = generator.complete([prompt_of(60), prompt_of(9)], max_new_tokens=12, **options)
        return [[token.id for token in text.tokens] for text in completions]

    assert texts(load(model)) == texts(ferrule.Generator(model, max_length=LIMIT))


def test_pages_are_reused_and_copied(model):
    generator, first = load(model), prompt_of(100)
    for prompt in (first, [*first[:80], 5, 6], first):
        (text,) = generator.complete([prompt], max_new_tokens=4, logprobs=0)
        assert_scores_are_the_models(model, prompt, text)
    assert generator.kv_cache_usage().reused_tokens >= 80 + 64


def test_a_model_with_an_encoder(tmp_path):
    save_encoder(tmp_path)
    for name, past in {"decoder_model_merged": "merged", "reference": False}.items():
        save_decoder(tmp_path / f"{name}.onnx", past=past, has_encoder=True)
    check_translations(load(tmp_path), tmp_path, [prompt_of(7), prompt_of(3)], range(2), count=4)


def test_a_model_whose_texts_take_turns(tmp_path):
    save_decoder(tmp_path / "model.onnx", past=False)
    generator = load(tmp_path)
    assert not generator.shares_steps
    assert generator.generate([1, 2], max_new_tokens=4) == ferrule.Generator(tmp_path).generate(
        [1, 2], max_new_tokens=4
    )


def test_attention_may_be_placed_on_the_cpu_with_its_cache(model):
    generator = load(model, placement=ferrule.Placement(cpu_only=True))
    check_batch(generator, model, [prompt_of(9)], count=3)


@needs_simulation
def test_a_step_is_one_graph_between_its_tables_and_its_token(model):
    stream = load(model).stream(prompt_of(5), max_new_tokens=VOCABULARY, temperature=1, seed=0)
    for _ in range(5):
        take_log()
        next(stream)
    log = take_log()
    assert log["submissions"] == 4  # The upload of the tables, the graph, the sampling, and the download of a token.
    assert log["launches"]["download"] == 1
