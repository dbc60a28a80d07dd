#!/usr/bin/env python3
"""Embeds the sentences of this manual with MiniLM, in batches of 32, with skip_padding and without it."""

import re
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ferrule

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH, BATCHES, ROUNDS, THREADS = 32, 16, 5, 2


def padded_batches() -> list[dict[str, Any]]:
    manual = "\n\n".join(page.read_text() for page in sorted(Path(__file__).parents[1].glob("docs/*.md")))
    prose = " ".join(text for text in manual.split("\n\n") if text[:1].isalpha())
    sentences = re.split(r"(?<=\.)\s+(?=[A-Z])", prose)[: BATCH * BATCHES]
    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    batches = [tokenizer.encode_batch(sentences[first : first + BATCH]) for first in range(0, len(sentences), BATCH)]
    return [
        {name: np.array([getattr(text, field) for text in batch]) for name, field in fields.items()}
        for batch in batches
    ]


def session_of(engine: Any, **settings: bool) -> Any:
    options = engine.SessionOptions(**settings)
    options.intra_op_num_threads = THREADS
    return engine.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)


def main() -> None:
    feeds = padded_batches()
    masks = [feed["attention_mask"] for feed in feeds]
    print(f"The batches are {sum(map(np.sum, masks)) / sum(map(np.size, masks)):.0%} full.")
    sessions = {
        "skip_padding": session_of(ferrule, skip_padding=True),
        "without it": session_of(ferrule),
        "ONNX Runtime": session_of(onnxruntime),
    }
    times: dict[str, list[float]] = {name: [] for name in sessions}
    results = {}
    for _ in range(ROUNDS):
        for name, session in sessions.items():
            start = time.perf_counter()
            results[name] = [session.run(None, feed)[0] for feed in feeds]
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        error = max(
            np.abs(ours - theirs * mask[..., None]).max()
            for ours, theirs, mask in zip(results["skip_padding"], results[name], masks, strict=True)
        )
        ratio = median(seconds) / median(times["skip_padding"])
        print(f"{name:13} {median(seconds) / len(feeds) * 1e3:6.1f} ms a batch  {ratio:.2f}x  difference {error:.0e}")


if __name__ == "__main__":
    main()
