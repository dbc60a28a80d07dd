#!/usr/bin/env python3
"""Races the Generator against onnxruntime-genai under the traffic of a service: traffic.py FOLDER [--rounds N]

FOLDER is an export of onnxruntime-genai's builder. The prompts are random, so only the chat reuses a prefix.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Protocol

import numpy as np
import onnxruntime_genai as genai

import ferrule

THREADS, NEW_TOKENS, REQUESTS, TURNS, TURN_LENGTH = 2, 48, 8, 10, 60
random = np.random.default_rng(0)


def prompt_of(length: int) -> list[int]:
    return [int(token) for token in random.integers(100, 20000, length)]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Engine(Protocol):
    def start(self, prompt: list[int]) -> None:
        """Begins a text, and makes its first token."""

    def go_on(self, count: int) -> None:
        """Makes more of its tokens."""

    def add_turn(self, tokens: list[int]) -> None:
        """Adds to the text, and makes the first token after that."""

    def batch(self, prompts: list[list[int]]) -> None:
        """Makes NEW_TOKENS for each."""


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    engines: list[Engine] = [Ferrule(arguments.folder), Genai(arguments.folder)]
    rounds = [[measure(engine) for engine in engines] for _ in range(arguments.rounds)]
    for name in rounds[0][0]:
        own, peer = (1e3 * median(results[side][name] for results in rounds) for side in (0, 1))
        print(f"{name:28} {own:8.1f} and {peer:8.1f} ms, {peer / own:.2f}x")
