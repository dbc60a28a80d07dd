"""Real architectures through the Batcher, and trained models through the server beside sentence-transformers."""

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from huggingface_hub import snapshot_download

import ferrule
from servers import serving
from test_batcher import check_answers, sentences

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT_MODELS = {
    "bert": SIZES,
    "roberta": SIZES,
    "distilbert": SIZES,
    "mpnet": SIZES,
    "modernbert": SIZES | {"local_attention": 8},
    "llama": SIZES | {"num_key_value_heads": 1, "use_cache": False},
}
IMAGE_MODELS = {
    "resnet": {"depths": [1, 1], "hidden_sizes": [8, 16]},
    "convnext": {"depths": [1, 1], "hidden_sizes": [8, 16], "num_stages": 2},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "vit": SIZES | {"image_size": 32},
}
TEXTS = ["A ferrule is a ring of metal.", "  Grüße aus Köln! ", "", "The tip of an umbrella has one. " * 100]


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(model, feed, path, output="last_hidden_state", *, dynamo=False):
    axes = {0: "batch", 1: "tokens"} if "input_ids" in feed else {0: "batch"}
    sizes = {"dynamic_shapes": (tuple(axes for _ in feed),)} if dynamo else {"dynamic_axes": dict.fromkeys(feed, axes)}
    inputs = tuple(torch.as_tensor(each) for each in feed.values())
    wrapped = FirstOutput(model, list(feed)).eval()
    torch.onnx.export(wrapped, inputs, path, input_names=list(feed), output_names=[output], dynamo=dynamo, **sizes)
    return path


def tiny(kind, config):
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **config))


def verbose():
    return ferrule.SessionOptions(logger=ferrule.Logger(ferrule.Severity.VERBOSE, lambda _, text: print(text[:200])))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind", TEXT_MODELS)
def test_sentences_of_any_length_are_joined(tmp_path, kind, dynamo):
    (example,) = sentences([[1] * 13, [1] * 9 + [0] * 4])
    batcher = ferrule.Batcher(
        export(tiny(kind, TEXT_MODELS[kind]), example, tmp_path / "model.onnx", dynamo=dynamo), verbose()
    )
    assert batcher.joins_requests and batcher.pads_requests
    check_answers(batcher, sentences(*([[1] * length] for length in (17, 18, 19, 20))))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind", IMAGE_MODELS)
def test_pictures_are_joined(tmp_path, kind, dynamo):
    feeds = [{"pixel_values": torch.randn(rows, 3, 32, 32).numpy()} for rows in (2, 1, 1)]
    batcher = ferrule.Batcher(
        export(tiny(kind, IMAGE_MODELS[kind]), feeds[0], tmp_path / "model.onnx", dynamo=dynamo), verbose()
    )
    assert batcher.joins_requests
    check_answers(batcher, feeds)


def exported_folder(name, loader, folder, output):
    snapshot_download(name, local_dir=folder)
    feed = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[:2], padding=True, return_tensors="np")
    export(loader.from_pretrained(folder), dict(feed), folder / "model.onnx", output)
    return folder


def test_embeddings_and_scores_are_those_of_sentence_transformers(tmp_path):
    embedder = exported_folder(
        "sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, tmp_path / "minilm", "last_hidden_state"
    )
    reranker = exported_folder(
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        transformers.AutoModelForSequenceClassification,
        tmp_path / "ms-marco",
        "logits",
    )
    with serving(tmp_path, embedder, reranker, "Xenova/all-MiniLM-L6-v2") as server:
        embeddings = {
            name: np.array(
                [
                    each["embedding"]
                    for each in server.post("/v1/embeddings", {"model": name, "input": TEXTS}).json()["data"]
                ]
            )
            for name in ("minilm", "Xenova/all-MiniLM-L6-v2")
        }
        ranked = server.post("/v1/rerank", {"model": "ms-marco", "query": "What is a ferrule?", "documents": TEXTS})
    expected = sentence_transformers.SentenceTransformer(str(embedder)).encode(TEXTS)
    np.testing.assert_allclose(embeddings["minilm"], expected, atol=1e-5)
    # It has no files of sentence-transformers, so it neither normalizes nor cuts at 256 tokens.
    bare = embeddings["Xenova/all-MiniLM-L6-v2"][:3]
    np.testing.assert_allclose(bare / np.linalg.norm(bare, axis=1, keepdims=True), expected[:3], atol=1e-5)
    scores = sentence_transformers.CrossEncoder(str(reranker)).predict([("What is a ferrule?", each) for each in TEXTS])
    assert {each["index"]: each["relevance_score"] for each in ranked.json()["results"]} == pytest.approx(
        dict(enumerate(scores)), abs=1e-3
    )
