#!/usr/bin/env python3
"""Races a training step against eager PyTorch, with Adam, at batch 64 and on 2 threads: training.py [MODEL...]"""

import argparse
import resource
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch

import ferrule

BATCH, THREADS, CLASSES = 64, 2, 10
LETTERS, EMBEDDING, HIDDEN, STEPS = 80, 32, 128, 32


def mlp(library: Any) -> Any:
    nn = library.nn
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, CLASSES))


def cnn(library: Any) -> Any:
    nn = library.nn
    first, second = ([nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for a, b in ((1, 32), (32, 64)))
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, CLASSES))


def cnn_pooled_once(library: Any) -> Any:
    nn = library.nn
    features = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, CLASSES))


def text_model(library: Any, recurrence: Any, run: Callable[[Any], Any]) -> Any:
    """A module that holds the layers, and whose `forward` joins them."""
    model = library.nn.ModuleList(
        [library.nn.Embedding(LETTERS, EMBEDDING), recurrence, library.nn.Linear(HIDDEN, LETTERS)]
    )
    model.forward = lambda letters: model[2](run(model[0](letters)).reshape(-1, HIDDEN))
    return model


def lstm_of_operations(library: Any) -> Any:
    gates = library.nn.Linear(EMBEDDING + HIDDEN, 4 * HIDDEN)

    def run(steps: Any) -> Any:
        state = cell = library.zeros(BATCH, HIDDEN)
        states = []
        for step in steps.unbind():
            admit, keep, news, reveal = gates(library.cat([step, state], 1)).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
            state = reveal.sigmoid() * cell.tanh()
            states.append(state)
        return library.stack(states)

    return text_model(library, gates, run)


def lstm_layer(library: Any) -> Any:
    layer = library.nn.LSTM(EMBEDDING, HIDDEN)
    return text_model(library, layer, lambda steps: layer(steps)[0])


MODELS = {make.__name__: make for make in (mlp, cnn, cnn_pooled_once, lstm_of_operations, lstm_layer)}


def make_step(library: Any, name: str, compiles: bool = False) -> Callable[[], None]:
    library.set_num_threads(THREADS)
    model, random = MODELS[name](library), np.random.default_rng(0)
    optimizer = library.optim.Adam(model.parameters())

    def make_batch() -> list[Any]:
        if name.startswith("lstm"):
            return [random.integers(LETTERS, size=(STEPS, BATCH)), random.integers(LETTERS, size=STEPS * BATCH)]
        return [random.random((BATCH, 1, 28, 28), np.float32), random.integers(CLASSES, size=BATCH)]

    batches = [[library.tensor(array) for array in make_batch()] for _ in range(64)]

    def step(x: Any, labels: Any) -> None:
        optimizer.zero_grad()
        library.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    run = library.compile(step) if compiles else step
    return lambda: run(*batches[random.integers(len(batches))])


def milliseconds(step: Callable[[], None]) -> float:
    time.sleep(0.3)  # For the other library's threads to stop spinning.
    times: list[float] = []
    while sum(times) < 0.4 or len(times) < 5:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return median(times) * 1e3


def resident_megabytes() -> float:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 1e6


def race(name: str, rounds: int) -> None:
    ours, compiled, theirs = make_step(ferrule, name), make_step(ferrule, name, compiles=True), make_step(torch, name)
    memory = []
    for _ in range(5):
        milliseconds(ours)
        memory.append(resident_megabytes())
    times = np.array([[milliseconds(step) for step in (ours, compiled, theirs)] for _ in range(rounds)])
    own, as_one_plan, peer = np.median(times, axis=0)
    speedups = np.median(times[:, 2:] / times, axis=0)
    print(
        f"{name:20} PyTorch {peer:6.2f} ms; eager {own:6.2f} ms, {speedups[0]:.2f}x; "
        f"compiled {as_one_plan:6.2f} ms, {speedups[1]:.2f}x; memory grew by {memory[-1] - memory[0]:.1f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    for chosen in arguments.models:
        race(chosen, arguments.rounds)
