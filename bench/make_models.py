#!/usr/bin/env python3
"""Exports the benchmark suite: real architectures with seeded random weights.

Writes FOLDER/<name>/model.onnx and inputs.npz, for each model that is not there yet. Their quantized and 16-bit forms
go in FOLDER/narrow/<name>_<form>.
"""

import argparse
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision.models as tv
import transformers as hf
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

EAGER = {"attn_implementation": "eager"}


@dataclass
class Export:
    model: Any
    feed: dict[str, Any]
    dynamic_axes: dict[str, dict[int, str]] | None = None
    dynamo: bool = False


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """Calls a model by keyword and returns its first output."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *args: Any) -> Any:
        return self.model(**dict(zip(self.names, args, strict=True)))[0]


def vision(model: Any, size: tuple[int, ...] = (224, 224)) -> Export:
    image = torch.randn(1, 3, *size)
    # Real batch statistics keep random activations in range.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, *size))
    return Export(model, {"input": image}, {"input": {0: "batch"}})


def bert(length: int, **config: int) -> Export:
    feed = {
        "input_ids": torch.randint(5, 20000, (1, length)),
        "attention_mask": torch.ones(1, length, dtype=torch.long),
    }
    model = hf.BertModel(hf.BertConfig(**config, **EAGER))
    return Export(FirstOutput(model, list(feed)), feed, {name: {0: "batch", 1: "seq"} for name in feed})


def minilm(length: int) -> Export:
    return bert(length, hidden_size=384, num_hidden_layers=6, intermediate_size=1536)


def fixed_shape(model: Any, name: str, *shape: int) -> Export:
    return Export(FirstOutput(model, [name]), {name: torch.randn(*shape)})


SUITE: dict[str, Callable[[], Export]] = {
    "resnet50": lambda: vision(tv.resnet50()),
    "mobilenet_v2": lambda: vision(tv.mobilenet_v2()),
    "efficientnet_b0": lambda: vision(tv.efficientnet_b0()),
    "vit_b16": lambda: fixed_shape(hf.ViTModel(hf.ViTConfig(**EAGER)), "pixel_values", 1, 3, 224, 224),
    "minilm_s16": lambda: minilm(16),
    "minilm_s128": lambda: minilm(128),
    "bert_base_s128": lambda: bert(128),
    "whisper_tiny_enc": lambda: fixed_shape(
        hf.WhisperModel(hf.WhisperConfig(**EAGER)).encoder, "input_features", 1, 80, 3000
    ),
    "lstm": lambda: fixed_shape(torch.nn.LSTM(80, 256, 2, bidirectional=True), "input", 100, 1, 80),
}
NARROW = {
    "minilm_s128": ["int8", "f16"],
    "resnet50": ["qdq", "uint8", "f16"],
    "mobilenet_v2": ["qdq", "uint8", "f16"],
}


def is_complete(folder: Path) -> bool:
    """The inputs are written last."""
    return (folder / "inputs.npz").exists()


def write(folder: Path, make: Callable[[], Export]) -> None:
    print(f"Exporting {folder}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    export = make()
    # Biases start at 0 and scales at 1, which would hide an engine that drops them.
    with torch.no_grad():
        for parameter in export.model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    axes: dict[str, Any] = {"dynamic_axes": export.dynamic_axes}
    if export.dynamo and export.dynamic_axes:
        shapes = tuple(map(export.dynamic_axes.get, export.feed))
        takes_varargs = inspect.getfullargspec(export.model.forward).varargs
        axes = {"dynamic_shapes": (shapes,) if takes_varargs else shapes}
    torch.onnx.export(
        export.model.eval(),
        tuple(export.feed.values()),
        folder / "model.onnx",
        input_names=list(export.feed),
        opset_version=20 if export.dynamo else 17,
        dynamo=export.dynamo,
        external_data=False,
        verbose=False,
        **axes,
    )
    np.savez(folder / "inputs.npz", **{name: tensor.numpy() for name, tensor in export.feed.items()})


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        self.feeds = iter([dict(np.load(folder / "inputs.npz"))])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def write_narrow(source: Path, form: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    original, narrow = source / "model.onnx", folder / "model.onnx"
    if form == "int8":
        quantization.quantize_dynamic(original, narrow, weight_type=quantization.QuantType.QInt8)
    elif form == "f16":
        onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=True), narrow)
    else:
        quantization.quant_pre_process(original, narrow, skip_symbolic_shape=True)
        activations = quantization.QuantType.QUInt8 if form == "uint8" else quantization.QuantType.QInt8
        quantization.quantize_static(narrow, narrow, Calibration(source), activation_type=activations)
    (folder / "inputs.npz").write_bytes((source / "inputs.npz").read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    warnings.filterwarnings("ignore")
    for name, make in SUITE.items():
        if not is_complete(root / name):
            write(root / name, make)
    for name, forms in NARROW.items():
        for form in forms:
            if not is_complete(folder := root / "narrow" / f"{name}_{form}"):
                write_narrow(root / name, form, folder)


if __name__ == "__main__":
    main()
