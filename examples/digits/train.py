#!/usr/bin/env python3
"""Trains the demo's digit classifier, and writes it, its labels and a few test pictures beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PICTURED = ["two", "four", "seven"]
SIDE = 8
BRIGHTEST = 16
ENLARGEMENT = 8


def to_onnx(classifier: MLPClassifier, accuracy: float) -> onnx.ModelProto:
    names = ["hidden_weights", "output_weights", "hidden_bias", "output_bias"]
    arrays = [*classifier.coefs_, *classifier.intercepts_]
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["pixels"]),
            helper.make_node("Gemm", ["pixels", "hidden_weights", "hidden_bias"], ["sums"]),
            helper.make_node("Relu", ["sums"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "output_weights", "output_bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["probabilities"]),
        ],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, SIDE, SIDE])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", len(LABELS)])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in zip(names, arrays, strict=True)],
    )
    model = helper.make_model(
        graph,
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21)],
        doc_string="Reads a light digit on a dark ground, with pixels from 0 to 1.",
    )
    credit = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak, CC BY 4.0"
    helper.set_model_props(model, {"data": credit, "test_accuracy": f"{accuracy:.3f}"})
    return model


def save_picture(pixels: NDArray[np.float64], path: Path) -> None:
    grey = np.round(pixels.reshape(SIDE, SIDE) * 255).astype(np.uint8)
    Image.fromarray(grey.repeat(ENLARGEMENT, axis=0).repeat(ENLARGEMENT, axis=1)).save(path, optimize=True)


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    train_pixels, test_pixels, train_digits, test_digits = train_test_split(pixels / BRIGHTEST, digits, random_state=0)
    classifier = MLPClassifier(hidden_layer_sizes=(64,), max_iter=1000, random_state=0).fit(train_pixels, train_digits)
    accuracy = classifier.score(test_pixels, test_digits)
    print(f"{accuracy:.1%} of {len(test_digits)} test digits are right")

    onnx.save(to_onnx(classifier, accuracy), FOLDER / "model.onnx")
    (FOLDER / "labels.txt").write_text("\n".join(LABELS) + "\n")
    for label in PICTURED:
        save_picture(test_pixels[test_digits == LABELS.index(label)][0], FOLDER / f"{label}.png")


if __name__ == "__main__":
    main()
