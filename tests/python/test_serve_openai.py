"""OpenAI's protocol, through its own client."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import onnx
import openai
import pydantic
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

import ferrule
from ferrule._plain_tokenizer import plain_tokenizer
from one_node import normal
from servers import (
    MAX_SEQ_LENGTH,
    WORDS,
    save_chat_model,
    save_embedder,
    save_reranker,
    serving,
    wait_until,
    write_json,
)
from small_decoders import LIMIT
from small_encoders import MASKED_MEAN, encoder
from small_models import run_peer

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # Of `client.completions`.

DENSE = {"linear.weight": normal(3, 8), "linear.bias": normal(3)}
HELLO = [{"role": "user", "content": "Grüß dich"}]
GREEDY = {"model": "chat", "temperature": 0, "max_tokens": 24}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("openai")


@pytest.fixture(scope="module")
def server(folder):
    dense = save_embedder(folder / "dense", {"pooling_mode": "cls"}, ["Pooling", "Dense"])
    write_json(dense, {"2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"}})
    save_file(DENSE, dense / "2_Dense/model.safetensors")
    both = save_embedder(
        folder / "both", {"pooling_mode_lasttoken": True, "pooling_mode_max_tokens": True}, ["Pooling"]
    )
    others = save_embedder(folder / "mean"), save_reranker(folder / "reranker"), save_chat_model(folder / "chat")
    with serving(folder, dense, both, *others) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def local(server, folder):
    return ferrule.TextGenerator(folder / "chat")


def states_of(*words):
    ids = np.int64([[WORDS.index(word) for word in words]])
    return run_peer(encoder(), input_ids=ids, attention_mask=np.ones_like(ids))[0][0]


def unit(vector):
    return vector / np.linalg.norm(vector)


def embedding_of(text):
    return unit(states_of("[CLS]", *text.split()[: MAX_SEQ_LENGTH - 2], "[SEP]").mean(0))


def test_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["dense", "both", "mean", "reranker", "chat"]
    assert client.models.retrieve("chat").object == "model"


@pytest.mark.parametrize("form", [openai.omit, "float"])
def test_each_text_gets_its_embedding(client, form):
    texts = [" ".join(WORDS[3 + i % 5 : 4 + i % 23]) for i in range(70)]
    result = client.embeddings.create(model="mean", input=texts, encoding_format=form)
    np.testing.assert_allclose([each.embedding for each in result.data], [*map(embedding_of, texts)], atol=1e-4)
    assert result.usage.prompt_tokens == sum(min(len(text.split()) + 2, MAX_SEQ_LENGTH) for text in texts)


def test_clients_at_once_get_their_own(client):
    texts = [" ".join(WORDS[3 + i : 4 + 2 * i]) for i in range(16)] * 4
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda text: client.embeddings.create(model="mean", input=text).data[0].embedding, texts)
    np.testing.assert_allclose([*results], [*map(embedding_of, texts)], atol=1e-4)


def test_the_configuration_decides_the_pooling(client):
    states = states_of("[CLS]", "a", "b", "[SEP]")
    expected = {
        "dense": np.tanh(DENSE["linear.weight"] @ states[0] + DENSE["linear.bias"]),
        "both": np.concatenate([states.max(0), states[-1]]),
    }
    for model, vector in expected.items():
        np.testing.assert_allclose(
            client.embeddings.create(model=model, input="a b").data[0].embedding, vector, atol=1e-4
        )


def test_tokens_may_be_given_and_dimensions_cut(client):
    result = client.embeddings.create(model="mean", input=[1, 3, 2], dimensions=3)
    np.testing.assert_allclose(result.data[0].embedding, unit(embedding_of("a")[:3]), atol=1e-4)


def test_documents_are_ranked(server):
    documents = ["b", "c d", "e f g"]
    scores = [1 / (1 + np.exp(-states_of("[CLS]", "a", "[SEP]", *each.split())[0, 0])) for each in documents]
    body = {"model": "reranker", "query": "a", "documents": documents, "top_n": 2, "return_documents": True}
    assert server.post("/v1/rerank", body).json()["results"] == [
        {"index": i, "relevance_score": pytest.approx(scores[i], abs=1e-4), "document": {"text": documents[i]}}
        for i in np.argsort(scores)[:0:-1]
    ]


def test_a_chat_is_the_generators_text(client, local):
    result = client.chat.completions.create(messages=HELLO, **GREEDY)
    (choice,) = result.choices
    assert (choice.message.role, choice.message.content) == ("assistant", local.generate(HELLO, max_new_tokens=24))
    assert (choice.finish_reason, result.usage.completion_tokens) == ("length", 24)
    assert result.usage.prompt_tokens == len(local.encode(HELLO))
    follow_up = [*HELLO, choice.message, {"role": "user", "content": [{"type": "text", "text": "And?"}]}]
    assert client.chat.completions.create(messages=follow_up, **GREEDY).usage.prompt_tokens > result.usage.total_tokens


def test_a_stream_adds_up_to_the_whole(client):
    options = {
        "model": "chat",
        "messages": HELLO,
        "max_tokens": 20,
        "n": 3,
        "seed": 5,
        "logprobs": True,
        "top_logprobs": 2,
    }
    whole = client.chat.completions.create(**options)
    with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert streamed.usage == whole.usage
    assert len({choice.message.content for choice in whole.choices}) == 3
    for pieced, choice in zip(sorted(streamed.choices, key=lambda each: each.index), whole.choices, strict=True):
        assert (pieced.message.content, pieced.finish_reason) == (choice.message.content, choice.finish_reason)
        assert [each.token for each in pieced.logprobs.content] == [each.token for each in choice.logprobs.content]
        assert {len(each.top_logprobs) for each in choice.logprobs.content} == {2}


def test_completions_have_the_generators_logprobs(client, local):
    result = client.completions.create(prompt=["ab", "c"], logprobs=1, **GREEDY)
    for prompt, choice in zip(["ab", "c"], result.choices, strict=True):
        (expected,) = local.generator.complete([local.encode(prompt)], max_new_tokens=24, logprobs=1)
        assert choice.text == local.generate(prompt, max_new_tokens=24)
        np.testing.assert_allclose(
            choice.logprobs.token_logprobs, [each.logprob for each in expected.tokens], atol=1e-3
        )
    chunks = client.completions.create(prompt=local.encode("ab"), stream=True, **GREEDY)
    assert "".join(chunk.choices[0].text for chunk in chunks) == result.choices[0].text


def test_a_stream_that_is_read_counts_as_a_success(server):
    def successes():
        return server.metric("ferrule_requests_total", route="/v1/completions", status="200")

    before = successes()
    server.post("/v1/completions", {"prompt": "a", "stream": True, **GREEDY})
    wait_until(lambda: successes() > before)


@pytest.mark.parametrize(
    "model", [encoder(pooling=MASKED_MEAN), encoder(sizes=f"1, {MAX_SEQ_LENGTH}")], ids=["pooled", "of a fixed length"]
)
def test_other_forms_of_an_export_give_the_same_embedding(tmp_path, model):
    onnx.save(model, save_embedder(tmp_path / "other") / "onnx/model.onnx")
    with serving(tmp_path, tmp_path / "other") as server:
        (result,) = server.post("/v1/embeddings", {"model": "other", "input": "a b"}).json()["data"]
    np.testing.assert_allclose(result["embedding"], embedding_of("a b"), atol=1e-4)


def test_a_bias_and_a_stop_are_obeyed(client, local):
    always_x = {"prompt": "a", "logit_bias": {str(local.encode("x")[0]): 100}, **GREEDY}
    assert client.completions.create(**always_x, stop="xy").choices[0].text == "x" * 24
    (stopped,) = client.completions.create(**always_x, stop=["xxx"]).choices
    assert (stopped.text, stopped.finish_reason) == ("", "stop")


class Verdict(pydantic.BaseModel):
    colour: Literal["red", "grün"]
    is_sure: bool


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # The client's own, of a parsed message.
@pytest.mark.parametrize("seed", range(3))
def test_a_schema_is_followed(client, seed):
    (choice,) = client.chat.completions.parse(model="chat", messages=HELLO, response_format=Verdict, seed=seed).choices
    assert isinstance(choice.message.parsed, Verdict) and choice.finish_reason == "stop"
    assert client.chat.completions.create(messages=[*HELLO, choice.message], tools=[], top_p=0, **GREEDY).choices


@pytest.mark.parametrize(("length", "status"), [(1300, 200), (3000, 413)])
def test_a_long_chain_of_references_does_not_end_the_server(server, length, status):
    chain = {f"{i:x}": {"items": {"$ref": f"#/$defs/{i + 1:x}"}} for i in range(length)} | {f"{length:x}": {}}
    body = {"messages": HELLO, **GREEDY, **schema(**{"$ref": "#/$defs/0", "$defs": chain})}
    assert server.post("/v1/chat/completions", body).status_code in (status, 400)
    assert server.get("/health").ok


def test_a_prompt_that_ends_within_a_character_is_not_repeated(client, local):
    always_x = {"logit_bias": {str(local.encode("x")[0]): 100}, **GREEDY}
    for prompt in ("mine \ufffd", local.encode("mine ü")[:-1]):
        assert client.completions.create(prompt=prompt, **always_x).choices[0].text == "x" * 24


def test_special_tokens_in_users_text_stay_text(client):
    def length(text):
        return client.chat.completions.create(
            messages=[{"role": "user", "content": text}], **GREEDY
        ).usage.prompt_tokens

    assert length("<|end|>") == length("1234567")
    assert client.completions.create(prompt="<|end|>", **GREEDY).usage.prompt_tokens == 7
    assert client.embeddings.create(model="mean", input="[SEP]").usage.prompt_tokens == 5


def test_they_do_in_a_schema_too(client):
    result = client.chat.completions.create(messages=HELLO, **GREEDY, **schema(const="a<|end|>"))
    assert result.choices[0].message.content == '"a<|end|>"'


def test_they_do_in_a_unigram_vocabulary_too():
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), ("<s>", 0), ("<", -5), ("s", -5), (">", -5)], 0))
    tokenizer.add_special_tokens(["<unk>", "<s>"])
    assert plain_tokenizer(tokenizer).encode("<s>").ids == [2, 3, 4]
    assert plain_tokenizer(tokenizer).encode("<unk>").ids == [2, 0, 4]


def schema(**content):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": content}}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "status", "param"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, 400, "tools"),
        ({"store": True}, 400, "store"),
        ({"temperature": 3}, 400, "temperature"),
        ({"top_logprobs": 1}, 400, "top_logprobs"),
        ({"messages": [{"role": "user<|end|>", "content": "a"}]}, 400, "messages.0.role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
            400,
            "messages.0.content.0.image_url",
        ),
        (schema(type="colour"), 400, "response_format"),
        (schema(**{"$ref": "other.json"}), 400, "response_format"),
        ({"logit_bias": {"99999": 1}}, 400, None),
        ({"model": "mean"}, 400, "model"),
        ({"model": "../chat"}, 404, "model"),
        ({"messages": [{"role": "user", "content": "a" * LIMIT}]}, 413, "messages"),
        ({"max_tokens": 10**6}, 413, "max_tokens"),
        ({"n": 1000}, 413, "n"),
    ],
)
def test_what_is_not_obeyed_is_refused_by_name(client, change, status, param, stream):
    with pytest.raises(openai.APIStatusError) as refusal:
        client.chat.completions.create(**({"messages": HELLO, "stream": stream, **GREEDY} | change))
    assert (refusal.value.status_code, refusal.value.param) == (status, param)
    assert refusal.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b"[" * 10**5, b'{"model": "mean", "input": "\\ud800"}', b"\xff"], ids=range(6)
)
def test_a_body_that_is_no_request_is_refused(server, body):
    assert server.post("/v1/embeddings", data=body).status_code == 400


def test_a_body_may_start_with_a_byte_order_mark(server):
    body = json.dumps({"model": "mean", "input": "a", "dimensions": None, "unheard_of": None}, indent=1)
    assert server.post("/v1/embeddings", data=body.replace("\n", "\r\n").encode("utf-8-sig")).status_code == 200
