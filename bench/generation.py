#!/usr/bin/env python3
"""Races the Generator against ONNX Runtime on exported decoders: generation.py FOLDER... [--rounds N]"""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime

import ferrule

PROMPT_LENGTH, NEW_TOKENS, THREADS = 256, 64, 2
Tokens = Callable[[list[int]], Iterator[int]]


class OnnxRuntimeLoop:
    """Greedy decoding with bound outputs, so that no cache passes through NumPy.

    GroupQueryAttention is given one buffer for past and present, which is its fastest way.
    """

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self.session = onnxruntime.InferenceSession(path, options)
        graph = onnx.load(path, load_external_data=False).graph
        self.shares_buffers = any(node.op_type == "GroupQueryAttention" for node in graph.node)
        self.inputs = {spec.name: spec for spec in self.session.get_inputs()}
        self.pasts = [name for name in self.inputs if name.startswith("past")]
        tables = [table.dims[1] for table in graph.initializer if table.name == "cos_cache"]
        self.head_size = 2 * tables[0] if tables else self.inputs[self.pasts[0]].shape[3]

    def empty_cache(self, name: str) -> onnxruntime.OrtValue:
        length = PROMPT_LENGTH + NEW_TOKENS if self.shares_buffers else 0
        shape = 1, self.inputs[name].shape[1], length, self.head_size
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32))

    def __call__(self, tokens: list[int]) -> Iterator[int]:
        cache, length = [self.empty_cache(name) for name in self.pasts], 0
        binding = self.session.io_binding()
        while True:
            positions = np.arange(length, length := length + len(tokens))[None]
            feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, length), np.int64)}
            for name, array in (feed | {"position_ids": positions}).items():
                if name in self.inputs:
                    binding.bind_cpu_input(name, array)
            binding.bind_output("logits")
            for name, value in zip(self.pasts, cache, strict=True):
                present = name.replace("past_key_values", "present")
                if not self.shares_buffers:
                    binding.bind_ortvalue_input(name, value)
                    binding.bind_output(present)
                elif positions[0, 0] == 0:
                    binding.bind_ortvalue_input(name, value)
                    binding.bind_ortvalue_output(present, value)
            self.session.run_with_iobinding(binding)
            logits, *presents = binding.get_outputs()
            cache = cache if self.shares_buffers else presents
            tokens = [int(logits.numpy()[0, -1].argmax())]
            yield tokens[0]


def measure(generate: Tokens, prompt: list[int]) -> tuple[float, float, list[int]]:
    """Tokens a second for the prompt and after it, and the tokens."""
    time.sleep(0.3)  # For the other engine's threads to stop spinning.
    start = time.perf_counter()
    stream = generate(prompt)
    first = next(stream)
    middle = time.perf_counter()
    others = list(islice(stream, NEW_TOKENS - 1))
    return len(prompt) / (middle - start), len(others) / (time.perf_counter() - middle), [first, *others]


def bytes_per_token(folder: Path, prompt: list[int]) -> float:
    """The weights and the cache that one step of decoding reads. A lookup reads only a row of its table."""
    generator = ferrule.Generator(folder, ferrule.SessionOptions(enable_profiling=True))
    stream = generator.stream(prompt, max_new_tokens=NEW_TOKENS, stop_tokens=[])
    next(stream)
    generator.take_profile()
    next(stream)
    return sum(event.bytes for event in generator.take_profile().events if "MatMul" in event.op_type)


def race(folder: Path, rounds: int) -> None:
    generator = ferrule.Generator(folder, ferrule.SessionOptions(intra_op_num_threads=THREADS))
    engines: list[Tokens] = [
        lambda prompt: generator.stream(prompt, max_new_tokens=NEW_TOKENS, stop_tokens=[]),
        OnnxRuntimeLoop(folder / "model.onnx"),
    ]
    # Random tokens would be followed by a loop, so the model writes its own prompt.
    prompt = generator.generate([1], max_new_tokens=PROMPT_LENGTH, temperature=0.9, seed=0, stop_tokens=[])
    results = [[measure(engine, prompt) for engine in engines] for _ in range(rounds + 1)][1:]
    line = f"{folder.name:16}"
    for name, speeds in (
        ("prompt", [(ours[0], theirs[0]) for ours, theirs in results]),
        ("decoding", [(ours[1], theirs[1]) for ours, theirs in results]),
    ):
        own, peer = (median(side) for side in zip(*speeds, strict=True))
        line += f"  {name} {own:6.0f} and {peer:6.0f} tokens/s, {median(a / b for a, b in speeds):.2f}x"
    line += f"  reading {median(ours[1] for ours, _ in results) * bytes_per_token(folder, prompt) / 1e9:.1f} GB/s"
    ours, theirs = (result[2] for result in results[0])
    equal = next((i for i in range(NEW_TOKENS) if ours[i] != theirs[i]), NEW_TOKENS)
    print(f"{line}  the first {equal} tokens are equal", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    for model in arguments.folders:
        race(model, arguments.rounds)
