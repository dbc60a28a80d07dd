#!/usr/bin/env python3
"""Talks with a language model that has a chat template, such as SmolLM2 or Qwen. Ctrl-C ends an answer."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

import ferrule


def print_answer(pieces: Iterable[str]) -> str:
    answer = ""
    try:
        for piece in pieces:
            print(piece, end="", flush=True)
            answer += piece
    except KeyboardInterrupt:
        print(" ...", end="")
    print("\n")
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an export, with its tokenizer and chat template")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--max-new-tokens", type=int, default=500)
    arguments = parser.parse_args()
    generator = ferrule.TextGenerator(arguments.folder)

    print("Write a line, or press Ctrl-D to leave.", file=sys.stderr)
    messages = [{"role": "system", "content": "You are a helpful assistant."}]
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        pieces = generator.stream(
            messages, max_new_tokens=arguments.max_new_tokens, temperature=arguments.temperature, top_p=0.9
        )
        messages.append({"role": "assistant", "content": print_answer(pieces)})


if __name__ == "__main__":
    main()
