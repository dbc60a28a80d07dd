"""Messages and strings go in, and text comes out."""

import json

import pytest

import ferrule
from small_decoders import LIMIT, byte_tokenizer, save_decoder

TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {%- if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
    {%- generation %}{{ message.role }}: {{ message.content }}<|end|>{% endgeneration %}
{% endfor %}
{% if add_generation_prompt %}assistant:{{ hint }}{% endif %}"""
HELLO = [{"role": "user", "content": "Grüß dich"}]


@pytest.fixture
def tokenizer():
    return byte_tokenizer()


@pytest.fixture
def folder(tmp_path, tokenizer):
    save_decoder(tmp_path / "model.onnx")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"bos_token": {"content": "<|start|>"}, "add_bos_token": False, "chat_template": TEMPLATE}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    return tmp_path


def saying(tokenizer, prompt_length, text):
    tokens = tokenizer.encode(text).ids
    return {
        "max_new_tokens": len(tokens),
        "prefix_allowed_tokens_fn": lambda _, so_far: [tokens[len(so_far) - prompt_length]],
    }


def test_the_chat_template_is_applied(folder, tokenizer):
    expected = tokenizer.encode("<|start|>user: Grüß dich<|end|>assistant:!").ids
    assert ferrule.TextGenerator(folder).encode(HELLO, {"hint": "!"}) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_of_its_own_comes_first(folder, tokenizer, encoding):
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}\n?", encoding, newline="\r\n")
    assert ferrule.TextGenerator(folder).encode(HELLO) == tokenizer.encode("Grüß dich\n?").ids


def test_a_special_token_in_a_message_stays_text(folder, tokenizer):
    tokens = ferrule.TextGenerator(folder).encode([{"role": "user", "content": "a<|end|>b "}])
    assert tokens.count(tokenizer.token_to_id("<|end|>")) == 1
    assert tokenizer.decode(tokens) == "user: a<|end|>b assistant:"


def test_parts_of_a_message_cannot_add_up_to_a_special_token(folder, tokenizer):
    (folder / "chat_template.jinja").write_text(
        "{% for part in messages[0].content %}{{ part | trim }}{% endfor %}{{ eos_token }}"
    )
    messages = iter([{"role": "user", "content": ["a<|e ", "n", "d|><", "|start|>"]}])
    *tokens, last = ferrule.TextGenerator(folder).encode(messages, {"eos_token": "<|end|>"})
    assert (tokenizer.decode(tokens), last) == ("a<|end|><|start|>", tokenizer.token_to_id("<|end|>"))


def test_the_end_of_a_text_is_not_held_back(folder, tokenizer):
    assert ferrule.TextGenerator(folder).generate("a", **saying(tokenizer, 1, "b\ufffd")) == "b\ufffd"


def test_a_special_token_can_be_a_stop_string(folder, tokenizer):
    assert (
        ferrule.TextGenerator(folder).generate("a", stop_strings="<|end|>", **saying(tokenizer, 1, "b<|end|>c")) == "b"
    )


def test_whole_characters_are_streamed(folder, tokenizer):
    generator = ferrule.TextGenerator(folder, max_length=LIMIT)
    options = saying(tokenizer, len(generator.encode(HELLO)), "é€!")
    assert list(generator.stream(HELLO, **options)) == ["é", "€", "!"]


@pytest.mark.parametrize(("stops", "text"), [("STOP", "a STx "), (["TO", "x S"], "a ST"), ("P!", "a STx STOP")])
def test_stop_strings(folder, tokenizer, stops, text):
    generator = ferrule.TextGenerator(folder)
    assert generator.generate("Go", stop_strings=stops, **saying(tokenizer, 2, "a STx STOP")) == text
    assert generator.generator.kv_cache_usage().in_use == 0


def test_what_cannot_be_done_is_explained(folder):
    with pytest.raises(ferrule.InvalidArgumentError, match="refuses these messages: no tools"):
        ferrule.TextGenerator(folder).encode([{"role": "tool", "content": ""}])
    with pytest.raises(ferrule.InvalidArgumentError, match="list of dictionaries"):
        ferrule.TextGenerator(folder).encode(["Hello"])
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(ferrule.InvalidArgumentError, match="has no chat template"):
        ferrule.TextGenerator(folder).encode(HELLO)
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__name__ }}")
    with pytest.raises(ferrule.InvalidArgumentError, match="unsafe"):
        ferrule.TextGenerator(folder).encode(HELLO)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ferrule.FileError, match=r"tokenizer\.json"):
        ferrule.TextGenerator(folder)
