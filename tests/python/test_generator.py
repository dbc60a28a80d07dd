import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from one_node import normal
from small_decoders import LAYERS, LIMIT, VOCABULARY, WIDTH, logits_of, prompt_of, save_decoder, save_encoder


def assert_follows_model(generator, reference, prompt, count, margin=1e-3, encoder_inputs=None, **others):
    """Each token is the likeliest that may be chosen."""
    tokens = generator.generate(prompt, max_new_tokens=count, suppress_tokens=prompt[:9], encoder_inputs=encoder_inputs)
    logits = logits_of(reference, prompt + tokens[:-1], **others)[len(prompt) - 1 :]
    logits[:, prompt[:9]] = -np.inf
    assert len(tokens) == count
    assert len(set(tokens)) > 2
    assert (logits.max(1) - logits[np.arange(count), tokens]).max() <= margin


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    save_decoder(folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": LIMIT, "eos_token_id": None}))
    return folder


@pytest.fixture(scope="module")
def generator(folder):
    return ferrule.Generator(folder)


@pytest.mark.parametrize("form", ["added", "selected", "batchless", "standard", "grouped", "unusual"])
def test_greedy_tokens_are_those_of_the_whole_text(form, tmp_path):
    save_decoder(tmp_path / "model.onnx", form)
    generator = ferrule.Generator(tmp_path)
    assert generator.keeps_cache_in_place == (form != "unusual")
    # These cross the steps of the window, of the capacity and of a long prompt's pieces.
    for length, count in [(1, 70), (240, 40), (530, 30), (5, 30)]:
        assert_follows_model(generator, tmp_path / "model.onnx", prompt_of(length), count)


@pytest.mark.parametrize("form", ["added", "grouped"])
def test_float16(form, tmp_path):
    save_decoder(tmp_path / "model.onnx", form, np.float16)
    save_decoder(tmp_path / "reference.onnx", form)
    generator = ferrule.Generator(tmp_path)
    assert generator.keeps_cache_in_place
    assert_follows_model(generator, tmp_path / "reference.onnx", prompt_of(20), 60, margin=0.05)


@pytest.mark.parametrize("has_encoder", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {"decoder_model_merged": "merged"},
        {"decoder_model": False, "decoder_with_past_model": True},
        {"decoder_model": False},
    ],
    ids=["merged", "two_decoders", "no_past"],
)
def test_layouts_of_an_export(files, has_encoder, tmp_path):
    for name, past in (files | {"reference": False}).items():
        save_decoder(tmp_path / f"{name}.onnx", past=past, has_encoder=has_encoder)
    inputs, others = None, {}
    if has_encoder:
        save_encoder(tmp_path)
        inputs = {"features": normal(1, 30, 8)}
        others["encoder_hidden_states"] = onnxruntime.InferenceSession(tmp_path / "encoder_model.onnx").run(
            None, inputs
        )[0]
    generator = ferrule.Generator(tmp_path)
    assert generator.keeps_cache_in_place == any(files.values())
    assert_follows_model(generator, tmp_path / "reference.onnx", prompt_of(4), 70, encoder_inputs=inputs, **others)
    if has_encoder:
        options = {"max_new_tokens": 5, "encoder_inputs": inputs}
        assert generator.generate(**options) == generator.generate([7], **options)
        with pytest.raises(ferrule.InvalidArgumentError, match="whose inputs are missing: 'features'"):
            generator.generate([7])


SHORT = 600
IS_LONG = {
    "length of the mask": lambda write, positions: write.Greater(write.size("attention_mask", 1), SHORT),
    "last position": lambda write, positions: write.GreaterOrEqual(write.ReduceMax(positions, keepdims=0), SHORT),
    "last position plus one": lambda write, positions: write.Less(SHORT, write.Add(write.ReduceMax(positions), 1)),
    "only in the configuration": lambda write, positions: write.Cast(
        write.Div(write.size("attention_mask", 1), SHORT + 1), to=onnx.TensorProto.BOOL
    ),
}


def assert_each_token_is_that_of_the_whole_text(folder, prompt, count):
    tokens = ferrule.Generator(folder).generate(prompt, max_new_tokens=count)
    for i, token in enumerate(tokens):
        logits = logits_of(folder / "reference.onnx", prompt + tokens[:i])[-1]
        assert logits.max() - logits[token] <= 1e-3, f"token {i} after a prompt of {len(prompt)}"


@pytest.mark.parametrize("past", [True, "merged"])
@pytest.mark.parametrize("form", IS_LONG)
def test_a_text_that_passes_the_short_table_of_long_rope_has_the_long_one_throughout(form, past, tmp_path):
    def embed(write, words, positions):
        short, long = (write.Gather(write.weight(name, LIMIT, WIDTH), positions) for name in ("short", "long"))
        return write.Mul(write.Where(IS_LONG[form](write, positions), long, short), 4.0)

    save_decoder(tmp_path / "model.onnx", past=past, embed=embed)
    save_decoder(tmp_path / "reference.onnx", past=False, embed=embed)
    if form == "only in the configuration":
        (tmp_path / "config.json").write_text(json.dumps({"original_max_position_embeddings": SHORT}))
    assert_each_token_is_that_of_the_whole_text(tmp_path, prompt_of(680), 6)
    assert_each_token_is_that_of_the_whole_text(tmp_path, prompt_of(SHORT - 3), 10)


def test_a_dynamically_quantized_model_reads_its_prompt_whole(tmp_path):
    def embed(write, words, positions):
        return write.DequantizeLinear(*write.DynamicQuantizeLinear(words, outputs=3))

    save_decoder(tmp_path / "model.onnx", embed=embed)
    generator = ferrule.Generator(tmp_path, ferrule.SessionOptions(enable_profiling=True))
    generator.generate(prompt_of(680), max_new_tokens=1)
    assert len({event.run for event in generator.take_profile().events}) == 1


@pytest.mark.parametrize("level", list(ferrule.GraphOptimizationLevel))
def test_every_level_of_optimization(level, folder):
    generator = ferrule.Generator(folder, ferrule.SessionOptions(graph_optimization_level=level))
    assert_follows_model(generator, folder / "model.onnx", prompt_of(9), 30)


def test_a_token_moves_no_more_than_its_own_keys_and_values(folder):
    generator = ferrule.Generator(folder, ferrule.SessionOptions(enable_profiling=True))
    stream = generator.stream(prompt_of(400))
    next(stream), generator.take_profile(), next(stream)
    events = generator.take_profile().events
    assert sum(event.kernel == "paged attention" for event in events) == LAYERS
    assert all(event.bytes < 400 * 16 for event in events if event.kernel == "copy")


def test_a_seed_repeats_a_text(generator):
    first, again, other = (
        generator.generate([1], max_new_tokens=30, temperature=0.9, top_k=50, top_p=0.95, seed=seed)
        for seed in (5, 5, 6)
    )
    assert first == again != other


def test_stop_tokens(generator, tmp_path):
    tokens = generator.generate([1], max_new_tokens=20, temperature=2, seed=0)
    stream = generator.stream([1], temperature=2, seed=0, stop_tokens={tokens[8]})
    assert stream.stop_token is None
    assert list(stream) == tokens[: tokens.index(tokens[8])]
    assert (stream.stop_token, list(stream)) == (tokens[8], [])

    save_decoder(tmp_path / "model.onnx")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[3], tokens[8]]}))
    assert ferrule.Generator(tmp_path).generate([1], temperature=2, seed=0) == tokens[: tokens.index(tokens[3])]


def test_the_limit_of_the_model(generator, folder):
    assert generator.max_length == LIMIT
    assert len(generator.generate(prompt_of(LIMIT - 2))) == 3
    with pytest.raises(
        ferrule.InvalidArgumentError, match="the prompt has 701 tokens, but the model reads at most 700"
    ):
        generator.stream(prompt_of(LIMIT + 1))
    assert len(ferrule.Generator(folder, max_length=10).generate([1])) == 10


def test_cancelling(generator):
    options = ferrule.RunOptions()
    stream = generator.stream([1], run_options=options)
    next(stream)
    options.terminate = True
    with pytest.raises(ferrule.CancelledError):
        next(stream)
    assert len(generator.generate([1], max_new_tokens=3)) == 3


def test_texts_do_not_disturb_each_other(generator):
    def text(seed):
        return generator.generate(prompt_of(seed + 1), max_new_tokens=80, temperature=1, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(8))) == list(map(text, range(8)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": []}, "the prompt is empty"),
        ({"prompt": "Hello"}, "a tokenizer makes them of text"),
        ({"prompt": [[1], [2]]}, "one text at a time"),
        ({"prompt": [-1]}, "negative"),
        ({"prompt": [VOCABULARY]}, "index 300 is out of range"),
        ({"temperature": -1}, "the temperature must be 0 or more"),
        ({"top_k": 0}, "top_k must be 1 or more"),
        ({"top_p": 1.5}, "top_p must be above 0"),
        ({"seed": -1}, "the seed is -1"),
        ({"max_new_tokens": -1}, "max_new_tokens must be 0 or more"),
        ({"suppress_tokens": [VOCABULARY]}, "the model has 300 tokens"),
        ({"encoder_inputs": {"x": [1.0]}}, "no encoder"),
    ],
)
def test_wrong_arguments(generator, arguments, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        generator.generate(**({"prompt": [1]} | arguments))


def test_models_that_do_not_suit(digits, folder, tmp_path):
    with pytest.raises(ferrule.FileError, match="has none of"):
        ferrule.Generator(tmp_path)
    with pytest.raises(ferrule.UnsupportedError, match="does not know what to give the input"):
        ferrule.Generator(digits)
    model = onnx.load(folder / "model.onnx")
    del model.graph.output[-1]
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(ferrule.Error, match="no output that continues its input"):
        ferrule.Generator(tmp_path)
    (tmp_path / "config.json").write_text('{"eos_token_id": "</s>"}')
    with pytest.raises(ferrule.Error, match="must be a whole number"):
        ferrule.Generator(tmp_path)
