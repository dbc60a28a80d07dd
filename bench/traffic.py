#!/usr/bin/env python3
"""Races the Generator under the traffic of a service: traffic.py FOLDER GGUF [--rounds N] [--text FILE]

FOLDER is an export of onnxruntime-genai's builder, and GGUF the same model for llama.cpp. The prompts are random, so
only the chat reuses a prefix. With a text, it gives each engine's perplexity on the start of that instead.
"""

import argparse
import time
from collections.abc import Callable
from itertools import chain, pairwise
from pathlib import Path
from statistics import median
from typing import Any, Protocol

import llama_cpp
import numpy as np
import onnxruntime_genai as genai
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

THREADS, NEW_TOKENS, REQUESTS, TURNS, TURN_LENGTH = 2, 48, 8, 10, 60
PASSAGES, PASSAGE_LENGTH = 4, 512
random = np.random.default_rng(0)


def prompt_of(length: int) -> list[int]:
    return [int(token) for token in random.integers(100, 20000, length)]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def logprob_of(logits: NDArray[np.float32], token: int) -> float:
    return float(logits[token] - np.logaddexp.reduce(logits.astype(np.float64)))


class Engine(Protocol):
    def start(self, prompt: list[int]) -> None:
        """Begins a text, and makes its first token."""

    def go_on(self, count: int) -> None:
        """Makes more of its tokens."""

    def add_turn(self, tokens: list[int]) -> None:
        """Adds to the text, and makes the first token after that."""

    def batch(self, prompts: list[list[int]]) -> None:
        """Makes NEW_TOKENS for each."""

    def logprobs(self, text: list[int]) -> list[float]:
        """Of each token after the first, read one at a time."""


class Ferrule:
    def __init__(self, folder: Path) -> None:
        self.generator = ferrule.Generator(folder, ferrule.SessionOptions(intra_op_num_threads=THREADS))

    def start(self, prompt: list[int]) -> None:
        self.text, self.stream = list(prompt), self.generator.stream(prompt, stop_tokens=[])
        self.go_on(1)

    def go_on(self, count: int) -> None:
        self.text += [next(self.stream) for _ in range(count)]

    def add_turn(self, tokens: list[int]) -> None:
        del self.stream
        self.start(self.text + tokens)

    def batch(self, prompts: list[list[int]]) -> None:
        del self.stream
        self.generator.generate_batch(prompts, max_new_tokens=NEW_TOKENS, stop_tokens=[])

    def logprobs(self, text: list[int]) -> list[float]:
        (forced,) = self.generator.complete(
            [text[:1]],
            max_new_tokens=len(text) - 1,
            stop_tokens=[],
            logprobs=0,
            prefix_allowed_tokens_fn=lambda _, so_far: [text[len(so_far)]],
        )
        return [token.logprob or 0.0 for token in forced.tokens]


class Genai:
    def __init__(self, folder: Path) -> None:
        config = genai.Config(str(folder))
        config.overlay(f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {THREADS}}}}}}}}}')
        self.model = genai.Model(config)

    def open(self, batch_size: int, length: int) -> None:
        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(batch_size=batch_size, min_length=length, max_length=length, do_sample=False)
        self.generator = genai.Generator(self.model, parameters)

    def start(self, prompt: list[int]) -> None:
        self.open(1, len(prompt) + TURNS * (TURN_LENGTH + NEW_TOKENS))
        self.add_turn(prompt)

    def go_on(self, count: int) -> None:
        for _ in range(count):
            self.generator.generate_next_token()

    def add_turn(self, tokens: list[int]) -> None:
        self.generator.append_tokens(np.array(tokens, np.int32))
        self.go_on(1)

    def batch(self, prompts: list[list[int]]) -> None:
        self.open(len(prompts), len(prompts[0]) + NEW_TOKENS + 1)
        self.generator.append_tokens(np.array(prompts, np.int32))
        self.go_on(NEW_TOKENS)

    def logprobs(self, text: list[int]) -> list[float]:
        self.open(1, len(text))
        results = []
        for token, following in pairwise(text):
            self.generator.append_tokens(np.array([token], np.int32))
            results.append(logprob_of(self.generator.get_output("logits").ravel(), following))
        return results


class LlamaCpp:
    """A single text has a context to itself, since llama.cpp is slower in one that is made for several."""

    def __init__(self, path: Path) -> None:
        llama_cpp.llama_backend_init()
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))
        self.contexts = {count: self.new_context(count) for count in (1, REQUESTS)}
        self.tokens = llama_cpp.llama_batch_init(2048, 0, 1)

    def new_context(self, texts: int) -> Any:
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max = 2304, texts
        parameters.n_threads = parameters.n_threads_batch = THREADS
        return llama_cpp.llama_init_from_model(self.model, parameters)

    def open(self, texts: int) -> None:
        self.context, self.length = self.contexts[texts], 0
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)

    def read(self, pieces: list[list[int]]) -> None:
        """Appends a piece of one length to each text, and chooses the tokens that follow."""
        count, batch = len(pieces[0]), self.tokens
        batch.n_tokens = len(pieces) * count
        for i, token in enumerate(chain(*pieces)):
            batch.token[i], batch.pos[i], batch.logits[i] = token, self.length + i % count, (i + 1) % count == 0
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, i // count
        if llama_cpp.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama.cpp has failed to decode")
        self.length += count
        self.logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits(self.context), (len(pieces), self.vocabulary))
        self.chosen: list[list[int]] = self.logits.argmax(1, keepdims=True).tolist()

    def start(self, prompt: list[int]) -> None:
        self.open(1)
        self.read([prompt])

    def go_on(self, count: int) -> None:
        for _ in range(count):
            self.read(self.chosen)

    def add_turn(self, tokens: list[int]) -> None:
        self.read([self.chosen[0] + tokens])

    def batch(self, prompts: list[list[int]]) -> None:
        self.open(len(prompts))
        self.read(prompts)
        self.go_on(NEW_TOKENS - 1)

    def logprobs(self, text: list[int]) -> list[float]:
        self.open(1)
        results = []
        for token, following in pairwise(text):
            self.read([[token]])
            results.append(logprob_of(self.logits[0], following))
        return results


def measure(engine: Engine) -> dict[str, float]:
    time.sleep(0.3)  # For the other engine's threads to stop spinning.
    seconds = {"a prompt of 512": seconds_of(lambda: engine.start(prompt_of(512)))}
    for context in (64, 2000):
        engine.start(prompt_of(context))
        seconds[f"a token after {context}"] = seconds_of(lambda: engine.go_on(NEW_TOKENS)) / NEW_TOKENS
    engine.start(prompt_of(TURN_LENGTH))
    for _ in range(TURNS - 1):
        engine.go_on(8)
        seconds[f"the first token of turn {TURNS}"] = seconds_of(lambda: engine.add_turn(prompt_of(TURN_LENGTH)))
    seconds[f"{REQUESTS} requests"] = seconds_of(lambda: engine.batch([prompt_of(32) for _ in range(REQUESTS)]))
    return seconds


def race(engines: dict[str, Engine], count: int) -> None:
    rounds = [[measure(engine) for engine in engines.values()] for _ in range(count)]
    print(" " * 28, *(f"{name:>12}" for name in engines))
    for name in rounds[0][0]:
        own, *peers = (1e3 * median(results[side][name] for results in rounds) for side in range(len(engines)))
        print(f"{name:28}", *(f"{ms:9.1f} ms" for ms in (own, *peers)), f" {min(peers) / own:.2f}x")


def compare_perplexities(engines: dict[str, Engine], tokens: list[int]) -> None:
    passages = [tokens[i * PASSAGE_LENGTH : (i + 1) * PASSAGE_LENGTH] for i in range(PASSAGES)]
    for name, engine in engines.items():
        print(f"{name:12} {np.exp(-np.mean([engine.logprobs(passage) for passage in passages])):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path)
    arguments = parser.parse_args()
    folder = arguments.folder
    engines: dict[str, Engine] = {
        "Ferrule": Ferrule(folder),
        "genai": Genai(folder),
        "llama.cpp": LlamaCpp(arguments.gguf),
    }
    if arguments.text:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        compare_perplexities(engines, tokenizer.encode(arguments.text.read_text(encoding="utf-8")).ids)
    else:
        race(engines, arguments.rounds)
