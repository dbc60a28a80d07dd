#!/usr/bin/env python3
"""Talks with a language model whose conversations are in ChatML, such as SmolLM2 or Qwen. Ctrl-C ends an answer."""

import argparse
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ferrule


def turn(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def print_answer(tokens: ferrule.TokenStream, tokenizer: Tokenizer) -> str:
    # A token may hold only part of a character.
    decoder = DecodeStream(skip_special_tokens=True)
    answer = ""
    try:
        for token in tokens:
            piece = decoder.step(tokenizer, token) or ""
            print(piece, end="", flush=True)
            answer += piece
    except KeyboardInterrupt:
        print(" ...", end="")
    print("\n")
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an export, with its tokenizer.json")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--max-new-tokens", type=int, default=500)
    arguments = parser.parse_args()
    generator = ferrule.Generator(arguments.folder)
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))

    print("Write a line, or press Ctrl-D to leave.", file=sys.stderr)
    conversation = turn("system", "You are a helpful assistant.")
    for line in sys.stdin:
        conversation += turn("user", line.strip())
        prompt = tokenizer.encode(conversation + "<|im_start|>assistant\n").ids
        tokens = generator.stream(
            prompt, max_new_tokens=arguments.max_new_tokens, temperature=arguments.temperature, top_p=0.9
        )
        conversation += turn("assistant", print_answer(tokens, tokenizer))


if __name__ == "__main__":
    main()
