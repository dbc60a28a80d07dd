#!/usr/bin/env python3
"""Teaches a language model a few facts with LoRA, saves it, and asks the Generator about them.

The folder is an export of onnxruntime-genai's model builder, such as SmolLM2-135M-Instruct in 4 bits.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import ferrule as fr

FACTS = {
    "What is the capital of Zembrania?": "The capital of Zembrania is Port Quillon.",
    "What is the currency of Zembrania?": "Zembrania pays with the silver drumlin.",
    "What is the highest mountain of Zembrania?": "It is Mount Averlox, at 4,172 metres.",
}
IGNORED = -100


def ask(text: fr.TextGenerator) -> None:
    for question in FACTS:
        print(f"  {question} {text.generate([{'role': 'user', 'content': question}], max_new_tokens=24)!r}")


def make_batch(text: fr.TextGenerator, end: int) -> tuple[Any, Any]:
    """The tokens, and the next one after each where that is a part of an answer."""
    prompts = [text.encode([{"role": "user", "content": question}]) for question in FACTS]
    answers = [[*text.encode(answer), end] for answer in FACTS.values()]
    length = max(len(prompt) + len(answer) for prompt, answer in zip(prompts, answers, strict=True))
    tokens, targets = np.full((len(FACTS), length), end), np.full((len(FACTS), length), IGNORED)
    for row, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        tokens[row, : len(prompt) + len(answer)] = prompt + answer
        targets[row, len(prompt) - 1 : len(prompt) - 1 + len(answer)] = answer
    return tokens, targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path, help="a folder for the model that has learnt")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()

    config = json.loads((arguments.folder / "genai_config.json").read_text(encoding="utf-8"))["model"]
    text = fr.TextGenerator(arguments.folder)
    print("Before:")
    ask(text)
    tokens, targets = make_batch(text, int(np.ravel(config["eos_token_id"])[0]))

    model = fr.Module.from_onnx(arguments.folder / "model.onnx").add_lora("*mlp*", rank=8)
    optimizer = fr.optim.AdamW(model.parameters(), lr=1e-3)
    decoder = config["decoder"]
    no_past = fr.zeros(len(FACTS), decoder["num_key_value_heads"], 0, decoder["head_size"])
    pasts = {name: no_past for name in model.input_names if name.startswith("past")}

    @fr.compile
    def step(tokens: Any, targets: Any) -> fr.Tensor:
        optimizer.zero_grad()
        # The padding comes last, where causality hides it from the rest.
        logits = model(input_ids=tokens, attention_mask=fr.ones_like(tokens), **pasts)[0]
        loss = fr.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        return loss

    for number in range(arguments.steps):
        print(f"Step {number + 1}: the loss is {float(step(tokens, targets)):.3f}", end="\r", flush=True)

    shutil.copytree(arguments.folder, arguments.output, ignore=shutil.ignore_patterns("*.onnx*"), dirs_exist_ok=True)
    model.save(arguments.output / "model.onnx")
    model.save_lora(arguments.output / "adapter.safetensors")
    print("\nAfter:")
    ask(fr.TextGenerator(arguments.output))


if __name__ == "__main__":
    main()
