#!/usr/bin/env python3
"""Teaches an ONNX classifier of light digits, such as the model zoo's mnist-12, to read dark ones on a light ground."""

import argparse

import ferrule as fr


def percent_right(model: fr.Module, pixels: fr.Tensor, labels: fr.Tensor) -> float:
    with fr.no_grad():
        return 100 * float(model(pixels).argmax(1).eq(labels).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", help="an IDX file, of which the last fifth is kept for testing")
    parser.add_argument("labels")
    parser.add_argument("output")
    parser.add_argument("--freeze", nargs="+", default=[], help="names of weights, with * for any text")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    pixels, labels = fr.data.read_idx(arguments.images, arguments.labels)
    inverted, known = 1 - pixels, len(labels) * 4 // 5
    model = fr.Module.from_onnx(arguments.model, arguments.freeze)
    print(f"Before: {percent_right(model, inverted[known:], labels[known:]):.1f}% of the unseen digits are right.")

    optimizer = fr.optim.Adam(model.parameters(), lr=3e-3)
    loader = fr.data.DataLoader([inverted[:known], labels[:known]], batch_size=32, shuffle=True)
    for _ in range(arguments.epochs):
        for x, y in loader:
            optimizer.zero_grad()
            fr.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    print(f"After: {percent_right(model, inverted[known:], labels[known:]):.1f}%.")
    model.save(arguments.output)


if __name__ == "__main__":
    main()
