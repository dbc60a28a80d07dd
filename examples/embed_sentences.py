#!/usr/bin/env python3
"""Ranks sentences by how near they are in meaning to a question, with all-MiniLM-L6-v2.

The model (90 MB) is downloaded from Hugging Face on the first run.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

MODEL = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How do I keep bread from going stale?"
SENTENCES = [
    "The night train to Vienna leaves at ten.",
    "Wrap the loaf in a cloth and store it somewhere cool.",
    "Most cats sleep for more than half of the day.",
]


def embed(session: ferrule.InferenceSession, tokenizer: Tokenizer, texts: list[str]) -> NDArray[np.float32]:
    """One vector of unit length for each text: the mean of its tokens."""
    tokens = tokenizer.encode_batch(texts)
    mask = np.array([text.attention_mask for text in tokens])
    feed = {"input_ids": [text.ids for text in tokens], "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    (states,) = session.run(None, feed)
    sums = (states * mask[..., np.newaxis]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    session = ferrule.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()

    vectors = embed(session, tokenizer, [QUESTION, *SENTENCES])
    print(QUESTION)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
