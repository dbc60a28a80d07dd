#!/usr/bin/env python3
"""Trains the demo's digit classifier, and writes it, its labels and a few test pictures beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ferrule as fr
from ferrule import nn

FOLDER = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PICTURED = ["two", "four", "seven"]
SIDE = 8
BRIGHTEST = 16
ENLARGEMENT = 8


def train(images: NDArray[np.float32], digits: NDArray[np.int64]) -> nn.Module:
    fr.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(SIDE * SIDE, 64), nn.ReLU(), nn.Linear(64, len(LABELS)))
    optimizer = fr.optim.AdamW(model.parameters(), lr=3e-3)
    loader = fr.data.DataLoader([images, digits], batch_size=64, shuffle=True)
    for _ in range(80):
        for x, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
    model.append(nn.Softmax())
    return model


def save_picture(pixels: NDArray[np.float32], path: Path) -> None:
    grey = np.round(pixels.reshape(SIDE, SIDE) * 255).astype(np.uint8)
    Image.fromarray(grey.repeat(ENLARGEMENT, axis=0).repeat(ENLARGEMENT, axis=1)).save(path, optimize=True)


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    images = (pixels / BRIGHTEST).astype(np.float32).reshape(-1, 1, SIDE, SIDE)
    train_pixels, test_pixels, train_digits, test_digits = train_test_split(images, digits, random_state=0)
    model = train(train_pixels, train_digits)
    accuracy = np.mean(model(fr.tensor(test_pixels)).argmax(1).numpy() == test_digits)
    print(f"{accuracy:.1%} of {len(test_digits)} test digits are right")

    credit = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak, CC BY 4.0"
    fr.export(
        model,
        test_pixels[:1],
        FOLDER / "model.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        description="Reads a light digit on a dark ground, with pixels from 0 to 1.",
        metadata={"data": credit, "test_accuracy": f"{accuracy:.3f}"},
    )
    (FOLDER / "labels.txt").write_text("\n".join(LABELS) + "\n")
    for label in PICTURED:
        save_picture(test_pixels[test_digits == LABELS.index(label)][0], FOLDER / f"{label}.png")


if __name__ == "__main__":
    main()
